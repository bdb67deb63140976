"""The `task` section of the settings."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from experiments.fields import Columns, Section, Text, keep_text
from experiments.resources import CONF_DIR, DATA_DIR
from ots.tables.asked import Asked, LabelsAre
from ots.tables.examples import Task
from ots.tables.fields import Fields
from ots.tables.hub import HubDataset
from ots.tables.load import load_tasks
from ots.tables.systems import systems_of

TaskType = Literal["noul", "choice", "score", "multi"]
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


Options = Annotated[dict[Text, Text | None] | None, BeforeValidator(_list_has_no_descriptions)]


class QuestionSettings(Section):
    """One entry of `task.questions`."""

    type: TaskType = "noul"
    question: Text = Field(min_length=1)
    options: Options = None
    probability: dict[Text, Text] | Text | None = None
    answer: Columns | None = None
    confidence: list[Text | None] | Text | None = None
    raters: Columns | None = None
    labels_are: LabelsAre | None = None


class TaskSettings(Section):
    name: Text | None
    source: Literal["file", "hub", "bundled"]
    path: Text | None
    sheet: Text | None
    encoding: Text | None = None
    repo: Text | None
    subset: Text | None
    split: Text | None
    revision: Text | None
    limit: PositiveInt | None
    type: TaskType
    question: Text | None
    question_column: Text | None
    question_format: Literal["as_written", "sentence"]
    options: Options
    options_column: Text | None
    state: Columns | None
    label: Columns
    group: Text | None
    id: Text | None
    tag: Text | None
    credit: str | None
    questions: dict[Text, QuestionSettings] | None = None
    probability: dict[Text, Text] | Text | None = None
    answer: Columns | None = None
    confidence: list[Text | None] | Text | None = None
    raters: Columns | None = None
    labels_are: LabelsAre = "auto"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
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
        elif bool(self.question) == bool(self.question_column):
            raise ValueError(
                "set exactly one of \"task.question='Is it urgent?'\" (for every row) and "
                "task.question_column=NAME (one a row)"
            )
        return self

    @property
    def title(self) -> str:
        return self.name or self.repo or Path(self.path or "").stem

    @property
    def fields(self) -> Fields:
        return Fields(self.state, self.group, self.id, self.tag, self.sheet, self.encoding)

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

    def asked(self) -> dict[str, Asked]:
        """Each question, by the name of its label column."""
        if self.questions:
            return {
                label: Asked(
                    "noul" if one.type == "multi" else one.type,
                    (label,),
                    question=one.question,
                    question_format=self.question_format,
                    options=one.options,
                    labels_are=one.labels_are or self.labels_are,
                    probability=one.probability,
                    systems=systems_of(label, one.answer, one.confidence),
                    raters=tuple(one.raters or ()),
                    is_multi=one.type == "multi",
                )
                for label, one in self.questions.items()
            }
        only = Asked(
            "noul" if self.type == "multi" else self.type,
            tuple(self.label),
            question=self.question,
            question_column=self.question_column,
            question_format=self.question_format,
            options=self.options,
            options_column=self.options_column,
            labels_are=self.labels_are,
            probability=self.probability,
            systems=systems_of(self.label[0], self.answer, self.confidence),
            raters=tuple(self.raters or ()),
            is_multi=self.type == "multi",
        )
        return {self.label[0]: only}

    def load(self, seed: int, need_labels: bool = True, need_state: bool = True) -> dict[str, Task]:
        return load_tasks(
            self.data(),
            self.asked(),
            self.fields,
            limit=self.limit,
            seed=seed,
            name=self.title,
            credit=self.credit,
            need_labels=need_labels,
            need_state=need_state,
        )
