"""The part of results.json that every study has. The first files lack keys with defaults."""

import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
from pydantic import Field

from ots.backends.models import ModelIdentity
from ots.questions import QuestionType
from ots.records import Record, added
from ots.settings import Orders
from ots.sources.source import kind_of
from ots.stats.bootstrap import Estimate
from ots.tables.benchmark import BenchmarkSummary

FORMAT_VERSION = 1
COLUMNS = ["method", "metric", "value", "low", "high"]  # Of `Results.tidy_rows`.


class Label(Record):
    name: str  # As the label column writes it, which is also how ots-predict and ots-audit do.
    meaning: str | None = added()  # The option's wording, where `name` is only a code for it.


class TaskSummary(Record):
    name: str
    type: QuestionType
    rows: int
    groups: int
    source: str
    credit: str | None
    left_out: dict[str, int]
    data_sha256: str
    label: str | None = None
    question: str | None = None  # Where every row has the same.
    labels: dict[str, Label] | None = added()  # By option, where every row has the same question.
    has_documents: bool = True
    near_duplicates: int = 0
    benchmark: BenchmarkSummary | None = added()
    raters: list[str] | None = added()  # The columns whose majority is the label.
    data_sha256_with_examples: str | None = None  # With the rows that the prompt shows.

    @property
    def has_classes(self) -> bool:
        """Where each row has its own options, they are no classes."""
        return self.question is not None or self.type == "noul"

    @property
    def citation(self) -> str:
        return self.benchmark.citation if self.benchmark else self.source


class ModelSummary(ModelIdentity):
    repo: str
    answered_by: str | None

    @property
    def is_local(self) -> bool:
        return kind_of(self) == "local"

    @property
    def citation(self) -> str:
        return f"{self.repo} (revision {self.revision[:12]})" if self.revision else self.repo


class RunSummary(Record):
    rows_computed: int
    rows_cached: int
    readout_seconds: float
    rows_rounded: int
    rows_bounded: int = 0


class RawMass(Record):
    median: float
    share_low: float


class Provenance(Record):
    date: str
    hardware: str
    versions: dict[str, str]
    prompt_version: int
    orders: Orders
    seed: int
    ece_bins: int = 10
    # What followed `ots-run`: its flags, then its overrides. Both are None for a run from Python.
    flags: list[str] | None = None
    overrides: list[str] | None = None

    @property
    def overridden(self) -> dict[str, str]:
        pairs = (each.partition("=") for each in self.overrides or [])
        return {key.lstrip("+"): _unquoted(value) for key, _, value in pairs}


class Results(Record):
    format_version: int
    study: str
    task: TaskSummary
    model: ModelSummary
    run: RunSummary
    raw_mass: RawMass | None
    prompt: str | None
    provenance: Provenance
    notes: list[str] = Field(default_factory=list)

    def class_name(self, option: str) -> str:
        """What the user's label column calls an option."""
        if self.task.labels:
            return self.task.labels[option].name
        return f"level {option}" if self.task.type == "score" else option

    def tidy_rows(self) -> list[dict[str, Any]]:
        """The figures with one on each row, for data frames and sweeps."""
        return [row for name, record in self.figures().items() for row in tidy(name, record)]

    def figures(self) -> Mapping[str, Record]:
        """By the name that they have in the column `method`."""
        return {}


def _unquoted(value: str) -> str:
    if value[:1] in "'\"" and len(value) > 1:
        return value[1:-1].replace("\\" + value[0], value[0])
    return value.replace("\\ ", " ")


def tidy(method: str, figures: Record) -> list[dict[str, Any]]:
    estimates = [(metric, each) for metric, each in figures if isinstance(each, Estimate)]
    return [{"method": method, "metric": metric, **dict(each)} for metric, each in estimates]


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = named[1] if named else platform.processor()
    return f"{processor}, {psutil.cpu_count()} cores, {platform.system()} {platform.machine()}"
