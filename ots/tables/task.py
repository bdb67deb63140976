"""A table's rows for one question, with where they came from and what was left out."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ots.arrays import Flags
from ots.batch import Batch, Example
from ots.questions import Content, QuestionType
from ots.tables.schema import LabelSchema
from ots.tables.spec import QuestionSpec

# Among the reasons why rows are left out. results.json stores them, so their spelling is fixed.
BEYOND_LIMIT, UNLABELLED, TIED = "beyond task.limit", "without a label", "where the raters tie"


@dataclass(frozen=True, kw_only=True)
class Task(Batch):
    name: str
    spec: QuestionSpec  # Its label column is the one that was found, and its source is fitted.
    schema: LabelSchema | None = None  # Where every row has the same question.
    source: str = ""
    credit: str | None = None
    state_columns: tuple[str, ...] = ("text",)
    group_column: str | None = None
    left_out: dict[str, int] = field(default_factory=dict)  # Rows, by reason.
    ties: tuple[Example, ...] = ()  # Rows that are left out because their raters tie.
    near_duplicates: int = 0  # Texts that are grouped with an earlier one that they nearly repeat.
    notes: tuple[str, ...] = ()
    preface: str = ""  # Rows that the prompt shows as examples, and their documents.
    shown: tuple[Content, ...] = ()
    digest_with_shown: str | None = None
    consulted: frozenset[int] = frozenset()  # Groups whose labels had a say in those examples.

    @property
    def type(self) -> QuestionType:
        return self.spec.type

    @property
    def label_names(self) -> list[str] | None:
        """How the label column writes the options that all rows share."""
        return list(self.schema.written.values()) if self.schema else None

    @property
    def has_classes(self) -> bool:
        """Where each row has its own options, a position in the list is no class."""
        return self.only_question is not None or self.type == "noul"

    @cached_property
    def fit_only(self) -> Flags:
        """The rows that may never certify."""
        return np.asarray(self.picked | np.isin(self.groups, list(self.consulted)))

    def without(self, unwanted: Callable[[Example], object], reason: str) -> "Task":
        kept = [row for row in self.examples if not unwanted(row)]
        left_out = Counter(self.left_out) + Counter({reason: len(self) - len(kept)})
        return replace(self, examples=kept, left_out=dict(left_out))

    def answerable(self) -> "Task":
        return self.without(lambda row: row.problem, "without a probability")

    @cached_property
    def digest(self) -> str:
        """Equal for runs that can be paired: the same documents and right answers, in order."""
        rows = [
            (self._identity(row), None if row.label is None else names[row.label])
            for row, names in zip(self.examples, self.options, strict=True)
        ]
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()

    def _identity(self, row: Example) -> object:
        if self.has_documents:
            return row.document
        return row.id, None if self.only_question else row.question.model_dump()


def describe_left_out(left_out: dict[str, int] | Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
