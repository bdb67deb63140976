"""The typed settings of a run."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from experiments.resources import CONF_DIR, DATA_DIR
from ots.errors import OtsError
from ots.prompting.budget import Budget
from ots.settings import KEYS, Settings
from ots.sources.choosing import Checkpoint, Server
from ots.sources.cluster import Cluster
from ots.tables.benchmark import LM_EVAL, BenchmarkTask
from ots.tables.columns import Fields
from ots.tables.frames import HubDataset
from ots.tables.lm_eval_samples import load_samples
from ots.tables.lm_eval_tasks import load_benchmark
from ots.tables.load import load_tasks
from ots.tables.spec import LabelsAre, QuestionSpec, column_source
from ots.tables.task import Task


def keep_text(value: object) -> object:
    """YAML turns yes into True and 1234e56 into a float, and the text cannot be had back."""
    if isinstance(value, bool | float):
        raise ValueError(
            f"this was read as {value!r}, not as text. Put it in quotes: 'yes' in a file, "
            "or \"key='yes'\" on the command line"
        )
    return str(value) if isinstance(value, int) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


Text = Annotated[str, BeforeValidator(keep_text)]
Columns = Annotated[list[Text], BeforeValidator(_listed), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


_GIVE_ONE = "give either model=custom model.repo=ID_OR_FOLDER or model=http model.url=URL"


class ModelSettings(Section):
    # With `auto`, a repo is a local model, and a URL is a System One server.
    kind: Literal["auto", "openai", "columns", "none"] = "auto"
    name: Text | None
    repo: Text | None
    revision: Text | None
    backend: Literal["auto", "mlx", "torch"]
    dtype: Literal["auto", "float32", "bfloat16", "float16"]
    url: str | None
    concurrency: int = Field(ge=1, le=64)
    timeout: PositiveFloat

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        if self.kind in ("columns", "none"):
            if self.repo or self.url:
                raise ValueError(
                    f"model={self.kind} runs no model. Leave out model.repo and model.url"
                )
        elif self.kind == "openai" and (self.repo or not (self.url and self.name)):
            raise ValueError(
                "model=openai needs model.url=http://HOST:PORT/v1 and model.name=NAME, the "
                "server's name for the model, and no model.repo"
            )
        elif bool(self.repo) == bool(self.url):
            raise ValueError(_GIVE_ONE)
        elif self.url:  # A server's source only checks its arguments, and sends nothing.
            try:
                self.named(Budget(), None).source()
            except OtsError as error:
                raise ValueError(error.worded("key").removesuffix(".")) from None
        return self

    def named(self, budget: Budget, cluster: Cluster | None) -> Checkpoint | Server:
        if self.url:
            protocol: Literal["openai", "http"] = "openai" if self.kind == "openai" else "http"
            return Server(
                self.url, self.name, protocol, self.revision, self.concurrency, self.timeout
            )
        if not self.repo:
            raise OtsError(f"This needs a model, and model={self.kind} has none: {_GIVE_ONE}.")
        return Checkpoint(
            self.repo, self.name, self.revision, self.backend, self.dtype, budget, cluster
        )


TaskType = Literal["noul", "choice", "score", "multi"]
_OF_A_BENCHMARK = ("benchmark", "shots", "include")
_OF_ANY_TASK = ("name", "source", "type", "path", "limit", "credit")
_OF_EACH_QUESTION = ("question", "options", "probability", "answer", "confidence", "raters")


def _list_has_no_descriptions(options: Any) -> Any:
    if not isinstance(options, list):
        return options
    if any(isinstance(option, dict | list) for option in options):
        raise ValueError("write a list of names, or lines of 'name: description' with no dash")
    names = [keep_text(option) for option in options]
    if len(set(names)) < len(names):
        raise ValueError("an option is listed twice; remove one")
    return dict.fromkeys(names)


def _pinned_repos() -> dict[str | None, str]:
    """The bundled tasks' datasets, by the revision that each is pinned to."""
    tasks = (yaml.safe_load(path.read_bytes()) for path in (CONF_DIR / "task").glob("*.yaml"))
    return {task["revision"]: task["repo"] for task in tasks if "revision" in task}


OptionList = Annotated[dict[Text, Text | None] | None, BeforeValidator(_list_has_no_descriptions)]


class QuestionSettings(Section):
    """One entry of `task.questions`, or the task's only question."""

    type: TaskType = "noul"
    question: Text | None = None
    options: OptionList = None
    probability: dict[Text, Text] | Text | None = None
    answer: Columns | None = None
    confidence: list[Text | None] | Text | None = None
    raters: Columns | None = None
    labels_are: LabelsAre | None = None


class TaskSettings(QuestionSettings):
    name: Text | None
    source: Literal["file", "hub", "bundled", "lm-eval"]
    path: Text | None
    sheet: Text | None
    encoding: Text | None
    repo: Text | None
    subset: Text | None
    split: Text | None
    revision: Text | None
    benchmark: Text | None
    shots: NonNegativeInt | None
    include: Text | None
    limit: PositiveInt | None
    question_column: Text | None
    question_format: Literal["as_written", "sentence"]
    options_column: Columns | None
    state: Columns | None
    label: Columns
    group: Text | None
    id: Text | None
    tag: Text | None
    credit: str | None
    questions: dict[Text, QuestionSettings] | None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.source == LM_EVAL:
            return self._names_a_benchmark()
        if any(getattr(self, key) is not None for key in _OF_A_BENCHMARK):
            raise ValueError("task.benchmark, task.shots and task.include go with task=lm-eval")
        if not (self.path or (self.source == "hub" and self.repo)):
            raise ValueError(
                "set task.repo=OWNER/NAME" if self.source == "hub" else "set task.path=FILE"
            )
        if self.questions:
            for key in ("question_column", "options_column", *_OF_EACH_QUESTION):
                if getattr(self, key):
                    raise ValueError(
                        f"task.questions describes each question in full, so set task.{key}=null"
                    )
            if unworded := [name for name, one in self.questions.items() if not one.question]:
                raise ValueError(f"set task.questions.{unworded[0]}.question")
        elif bool(self.question) == bool(self.question_column):
            raise ValueError(
                "set exactly one of \"task.question='Is it urgent?'\" (for every row) and "
                "task.question_column=NAME (one a row)"
            )
        return self

    def _names_a_benchmark(self) -> Self:
        if not (self.benchmark or self.path):
            raise ValueError("set task.benchmark=NAME, or model=columns task.path=SAMPLES")
        defaults = yaml.safe_load((CONF_DIR / "config.yaml").read_bytes())["task"]
        for key, value in self:
            is_default = value in (defaults[key], [defaults[key]])
            if not (is_default or key in _OF_A_BENCHMARK + _OF_ANY_TASK):
                raise ValueError(f"lm-eval sets the rows and the prompt, so leave out task.{key}")
        return self

    def load_benchmark(self, seed: int) -> BenchmarkTask:
        if self.path:
            task = load_samples(Path(self.path).expanduser(), self.benchmark, self.limit, seed)
        else:
            include = Path(self.include).expanduser() if self.include else None
            task = load_benchmark(str(self.benchmark), self.shots, include, self.limit, seed)
        return dataclasses.replace(task, name=self.name or task.name, credit=self.credit)

    @property
    def title(self) -> str:
        return self.name or self.benchmark or self.repo or Path(self.path or "").stem

    @property
    def fields(self) -> Fields:
        return Fields(
            **{each.name: getattr(self, each.name) for each in dataclasses.fields(Fields)}
        )

    def data(self) -> Path | HubDataset:
        if self.path is None:
            # With task=boolq task.repo=OTHER, the bundled task's revision no longer applies.
            stale = _pinned_repos().get(self.revision, self.repo) != self.repo
            revision = None if stale else self.revision
            return HubDataset(str(self.repo), self.subset, self.split, revision)
        path = Path(self.path).expanduser()
        if self.source == "bundled" and path.name == self.path and (DATA_DIR / path).is_file():
            return DATA_DIR / path
        if self.source == "hub" and path.is_dir():
            return HubDataset(str(path), self.subset, self.split)
        return path

    def specs(self) -> dict[str, QuestionSpec]:
        """Each question, by the name of its label column."""
        return {
            label: QuestionSpec(
                "noul" if one.type == "multi" else one.type,
                (label,) if self.questions else tuple(self.label),
                one.question,
                self.question_column,
                self.question_format,
                one.options,
                self.options_column,
                one.labels_are or self.labels_are or "auto",
                column_source(label, one.probability, one.answer, one.confidence),
                tuple(one.raters or ()),
                is_multi=one.type == "multi",
            )
            for label, one in (self.questions or {self.label[0]: self}).items()
        }

    def load(self, seed: int, *, keep_unlabelled: bool = False) -> dict[str, Task]:
        if self.source == LM_EVAL:
            return {self.title: self.load_benchmark(seed)}
        specs = self.specs()
        return load_tasks(
            self.data(),
            specs,
            self.fields,
            optional=[each.label_at for each in specs.values() if keep_unlabelled],
            keep_unlabelled=keep_unlabelled,
            limit=self.limit,
            seed=seed,
            name=self.title,
            credit=self.credit,
        )


class StudySettings(Section):
    name: Literal["calibration", "shares", "order", "length"]
    samples: int = Field(24, ge=2, le=1000)
    lengths: list[Annotated[int, Field(ge=1, le=1_000_000)]] = Field(default_factory=list)


class TransferSettings(Section):
    tasks: list[TaskSettings]
    models: list[ModelSettings]


class RunSettings(Section):
    """The library's settings, and those that only the command has."""

    settings: Settings
    model: ModelSettings
    task: TaskSettings
    study: StudySettings
    transfer: TransferSettings
    budget: Budget
    executor: Literal["local", "ray"]
    ray: Cluster

    @model_validator(mode="after")
    def _suits_a_benchmark(self) -> Self:
        live = [each for each in [self.task, *self.transfer.tasks] if each.source == LM_EVAL]
        if any(each.path for each in live):
            if self.model.kind != "columns" or self.transfer.models or live != [self.task]:
                raise ValueError(
                    "task.path names samples that lm-eval has scored already. Use model=columns "
                    "with no transfer, or name a folder of task files in task.include"
                )
        elif live and not all(model.repo for model in [self.model, *self.transfer.models]):
            raise ValueError(
                "Only a local model can score an lm-eval task. For any other, run lm_eval "
                "--log_samples, and then model=columns task=lm-eval task.path=SAMPLES"
            )
        if self.task.source == LM_EVAL and self.study.name != "calibration":
            raise ValueError("An lm-eval task has a fixed prompt. Use study=calibration")
        if self.task.source == LM_EVAL and self.settings.examples:
            raise ValueError("lm-eval chooses the examples. Use task.shots, not readout.examples")
        return self

    @property
    def resolved(self) -> Settings:
        """With the orders that suit the model and the task."""
        if self.task.source == LM_EVAL:
            return dataclasses.replace(self.settings, orders="written")
        model = self.model_of(self.model) if self.model.url else None
        usual = model.usual_orders if isinstance(model, Server) else "balanced"
        return dataclasses.replace(self.settings, orders=self.settings.orders or usual)

    def model_of(self, model: ModelSettings) -> Checkpoint | Server:
        return model.named(self.budget, self.ray if self.executor == "ray" else None)

    @model_validator(mode="before")
    @classmethod
    def _without_sections(cls, config: dict[str, Any]) -> dict[str, Any]:
        """The library's settings stand at the top, or in sections such as `readout`."""
        names = {key: name for name, key in KEYS.items()}
        sections = {key.partition(".")[0] for key in names if "." in key}
        flat = {key: value for key, value in config.items() if key not in sections}
        for key, name in names.items():
            if key != name and name in config:
                raise ValueError(f"{name} is no key. Use {key}")
        for section in sections:
            if not isinstance(config[section], dict):
                raise ValueError(f"{section} holds several keys. Set one of them")
            flat |= {f"{section}.{key}": value for key, value in config[section].items()}
        own = {name: flat.pop(key) for key, name in names.items() if key in flat}
        return {"settings": own} | flat
