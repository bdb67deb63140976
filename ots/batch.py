"""Rows and a question about each, with or without labels. Fitting and predicting both take them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from ots.arrays import Features, Flags, Indices, padded, unpadded
from ots.questions import Content, Noul, Question, as_text, option_names

Mark = Literal["picked", "random"]  # How `--pick` chose a row. A picked one never certifies.
PICKED: Mark = "picked"
RANDOM: Mark = "random"
NO_LABEL = -1


class Said(NamedTuple):
    """What another system said of one row. Saved marks of rows hash its `repr`."""

    pick: int
    confidence: float  # From 0 to 1, or NaN.


# What a row's other columns give: a probability for each option, or what each system said.
Given = tuple[float, ...] | tuple[Said, ...]


class Example(NamedTuple):
    document: Content = ""
    question: Question = Noul()  # Any serves where no language model reads the row.
    place: str = "the document"  # Where the user will find it, such as "tickets.csv, row 12".
    label: int | None = None  # An index into the question's options.
    given: Given = ()
    problem: str = ""  # Why it cannot be answered, if it cannot.
    row: int = 0  # Its position among the input's data rows, from 0.
    id: str = ""
    group: int = 0
    tag: str | None = None
    mark: Mark | None = None
    name: str = ""  # What `--pick` called it, for want of a document.
    new_class: str = ""  # In an audit, a label that is no option.
    votes: Mapping[str, int] = {}  # Each rater's label.

    @property
    def is_tied(self) -> bool:
        """Whether it has no label only because its raters are split."""
        return self.label is None and bool(self.votes) and not self.new_class

    @property
    def is_judged(self) -> bool:
        return bool(self.given) and isinstance(self.given[0], Said)

    @property
    def fingerprint(self) -> str:
        """By this, a row without a document is known again."""
        return repr((None, self.given) if self.is_judged else (self.given or None, ()))


@dataclass(frozen=True)
class Batch:
    examples: list[Example]
    has_documents: bool = True

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, rows: Iterable[int]) -> Self:
        return replace(self, examples=[self.examples[row] for row in rows])

    @cached_property
    def labels(self) -> Indices:
        return np.array(
            [NO_LABEL if row.label is None else row.label for row in self.examples], int
        )

    @cached_property
    def groups(self) -> Indices:
        return np.array([row.group for row in self.examples], int)

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @cached_property
    def picked(self) -> Flags:
        return np.array([row.mark == PICKED for row in self.examples], bool)

    @cached_property
    def texts(self) -> list[str]:
        return [as_text(row.document) for row in self.examples]

    @cached_property
    def only_question(self) -> Question | None:
        first = self.examples[0].question
        return first if all(row.question is first for row in self.examples) else None

    @cached_property
    def options(self) -> list[list[str]]:
        if self.only_question:
            return [option_names(self.only_question)] * len(self)
        return [option_names(row.question) for row in self.examples]

    @cached_property
    def offered(self) -> Flags:
        """Rows x options. A row with fewer options than the widest is padded."""
        return unpadded([len(names) for names in self.options])

    @cached_property
    def given(self) -> Features:
        """What the table's own columns say of the rows. In `logits`, a reported 0 is -inf."""
        given = [row.given for row in self.examples]
        if not any(given):
            return {}
        if self.examples[0].is_judged:
            return {"judgements": as_judgements(given)}
        with np.errstate(divide="ignore"):
            return {"logits": np.log(padded(given, 0.0))}


def as_judgements(said: Sequence[Sequence[Said | float]]) -> np.ndarray:
    """Rows x systems, with the fields of `Said`."""
    return np.array([list(row) for row in said], [("pick", int), ("confidence", float)])
