"""The typed settings of a run. Their defaults are in conf/config.yaml."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ots.budget import Budget
from ots.questions import Orders, QuestionType


def _text(value: object) -> object:
    """YAML turns yes into True and 1234e56 into a float, and the text cannot be had back."""
    if isinstance(value, bool | float):
        raise ValueError(
            f"this was read as {value!r}, not as text. Put it in quotes: 'yes' in a file, "
            "or \"key='yes'\" on the command line"
        )
    return str(value) if isinstance(value, int) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


Text = Annotated[str, BeforeValidator(_text)]
Columns = Annotated[list[Text], BeforeValidator(_listed), Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ModelSettings(_Section):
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
        if bool(self.repo) == bool(self.url):
            raise ValueError(
                "give either model=custom model.repo=ID_OR_FOLDER or model=http model.url=URL"
            )
        if self.url:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("model.url must look like http://127.0.0.1:8000")
            if parts.username or parts.query:
                raise ValueError("model.url is saved, so put the key in TYPESAFE_API_KEY instead")
        return self

    @property
    def title(self) -> str:
        return self.name or Path(self.repo or "server").name


class TaskSettings(_Section):
    name: Text | None
    source: Literal["file", "hub", "bundled"]
    path: Text | None
    sheet: Text | None
    repo: Text | None
    subset: Text | None
    split: Text | None
    revision: Text | None
    limit: PositiveInt | None
    type: QuestionType
    question: Text | None
    question_column: Text | None
    question_format: Literal["as_written", "sentence"]
    options: dict[Text, Text | None] | None
    options_column: Text | None
    state: Columns
    label: Columns
    group: Text | None
    id: Text | None
    tag: Text | None
    credit: str | None

    @field_validator("options", mode="before")
    @classmethod
    def _list_has_no_descriptions(cls, options: Any) -> Any:
        if not isinstance(options, list):
            return options
        if any(isinstance(option, dict | list) for option in options):
            raise ValueError("write a list of names, or lines of 'name: description' with no dash")
        names = [_text(option) for option in options]
        if len(set(names)) < len(names):
            raise ValueError("an option is listed twice; remove one")
        return dict.fromkeys(names)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.path or (self.source == "hub" and self.repo)):
            raise ValueError(
                "set task.repo=OWNER/NAME" if self.source == "hub" else "set task.path=FILE"
            )
        if bool(self.question) == bool(self.question_column):
            raise ValueError(
                "set exactly one of \"task.question='Is it urgent?'\" (for every row) and "
                "task.question_column=NAME (one a row)"
            )
        return self

    @property
    def title(self) -> str:
        return self.name or self.repo or Path(self.path or "").stem


class StudySettings(_Section):
    name: Literal["calibration", "order", "length"]
    samples: int = Field(24, ge=2, le=1000)
    lengths: list[Annotated[int, Field(ge=1, le=1_000_000)]] = []


class ReadoutSettings(_Section):
    orders: Orders


class TransferSettings(_Section):
    tasks: list[TaskSettings]
    models: list[ModelSettings]


class BudgetSettings(_Section):
    max_state_tokens: PositiveInt
    max_question_tokens: PositiveInt
    max_resident_tokens: PositiveInt
    max_total_tokens: PositiveInt

    def limits(self) -> Budget:
        return Budget(**self.model_dump())


class ReportSettings(_Section):
    text: bool


class CacheSettings(_Section):
    dir: Path


class RaySettings(_Section):
    address: str | None
    workers: PositiveInt
    cpus_per_worker: PositiveInt | None
    gpus_per_worker: float = Field(ge=0)


class Settings(_Section):
    model: ModelSettings
    task: TaskSettings
    study: StudySettings
    readout: ReadoutSettings
    transfer: TransferSettings
    budget: BudgetSettings
    report: ReportSettings
    risk: float = Field(gt=0, lt=1)
    seed: int = Field(ge=0)
    cache: CacheSettings
    executor: Literal["local", "ray"]
    ray: RaySettings
