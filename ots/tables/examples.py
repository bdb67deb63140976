"""The rows that a study works on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ots.arrays import Indices
from ots.questions import Content, Orders, Question, QuestionType, option_names
from ots.reading.readout import Item, Wants
from ots.rules.origin import MultiPart
from ots.rules.panel import Said, Systems

# Among the reasons why rows are left out. results.json stores it, so its spelling is fixed.
BEYOND_LIMIT = "beyond task.limit"

LabelType = Literal["bool", "int"]


class Example(NamedTuple):
    id: str
    group: int
    document: Content
    question: Question
    label: int | None  # An index into the question's options.
    place: str  # Where the user will find it, such as "tickets.csv, row 12".
    tag: str | None = None
    row: int = 0  # Its position among the input's data rows, from 0.
    probabilities: tuple[float, ...] | None = None  # Another system's, in the options' order.
    picked: bool = False  # Chosen rather than drawn at random, so it may fit and never certifies.
    drawn: bool = False  # Whether `--pick` drew it at random.
    name: str = ""  # What `--pick` called it, for want of a document.
    new_class: str = ""  # In an audit, a label that is no option.
    said: tuple[Said, ...] = ()  # By each of the other systems.
    votes: Mapping[str, int] = {}  # Each rater's label.
    written_tag: str = ""  # In its own capitals.

    @property
    def given(self) -> str:
        """What other systems said of it, by which a row without a document is known again."""
        return repr((self.probabilities, self.said))

    def item(self, orders: Orders) -> Item:
        return Item(self.document, self.question, orders, self.place)


@dataclass(frozen=True)
class Task:
    name: str
    type: QuestionType
    examples: list[Example]
    source: str = ""
    credit: str | None = None
    left_out: dict[str, int] = field(default_factory=dict)  # Rows, by reason.
    label_column: str = "label"
    state_columns: tuple[str, ...] = ("text",)
    label_names: list[str] | None = None  # How the label column writes one question's options.
    label_type: LabelType | None = None  # Where the label column does not hold text.
    probability_columns: str | dict[str, str] | None = None  # By `label_names`.
    systems: Systems | None = None
    raters: tuple[str, ...] = ()  # Their columns.
    ties: tuple[Example, ...] = ()  # Rows that are left out because their raters tie.
    unused_labels: tuple[str, ...] = ()  # Label columns that were named and found, but not read.
    part: MultiPart | None = None  # Where this is one label of a column with several a row.
    has_documents: bool = True
    near_duplicates: int = 0  # Texts that are grouped with an earlier one that they nearly repeat.
    preface: str = ""  # Rows that the prompt shows as examples, and their documents.
    shown: tuple[Content, ...] = ()
    digest_with_shown: str | None = None
    consulted: frozenset[int] = frozenset()  # Groups whose labels had a say in those examples.

    def items(self, orders: Orders, wants: Wants = "logits") -> list[Item]:
        return [
            Item(row.document, row.question, orders, row.place, wants, self.preface)
            for row in self.examples
        ]

    @cached_property
    def labels(self) -> Indices:
        """-1 where there is none."""
        return np.array([-1 if row.label is None else row.label for row in self.examples])

    @cached_property
    def groups(self) -> Indices:
        return np.array([row.group for row in self.examples])

    @cached_property
    def picked(self) -> np.ndarray:
        return np.array([row.picked for row in self.examples])

    @cached_property
    def fit_only(self) -> np.ndarray:
        """The rows that may never certify."""
        return np.asarray(self.picked | np.isin(self.groups, list(self.consulted)))

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @cached_property
    def only_question(self) -> Question | None:
        first = self.examples[0].question
        return first if all(row.question is first for row in self.examples) else None

    @cached_property
    def options(self) -> list[list[str]]:
        if self.only_question:
            return [option_names(self.only_question)] * len(self.examples)
        return [option_names(row.question) for row in self.examples]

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
