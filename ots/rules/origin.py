"""What a rule remembers of the rows that it was fitted on."""

import re
from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from ots.questions import Question, option_names
from ots.records import Record, added
from ots.rules.judges import Systems
from ots.rules.promises import Fraction
from ots.rules.stored import RowMarks

_ROUNDING = 0.01
_SPELLINGS = {"bool": re.compile("true|false"), "int": re.compile(r"-?(0|[1-9]\d*)")}


class DocumentTokens(Record):
    shortest: NonNegativeInt
    median: NonNegativeInt
    longest: NonNegativeInt


class FittedOn(Record):
    task: str
    rows: NonNegativeInt
    groups: NonNegativeInt
    data_sha256: str
    document_tokens: DocumentTokens | None


class MultiPart(Record):
    """One of the labels of a column that holds several a row. Each has a yes/no rule."""

    column: str
    label: str
    written: dict[str, str | int]  # Every label of the column, and how the column writes it.

    @property
    def name(self) -> str:
        """What stands for a label column's name."""
        return f"{self.column}: {self.label}"

    @model_validator(mode="after")
    def _is_among_the_labels(self) -> Self:
        if self.label not in self.written or len(set(map(type, self.written.values()))) > 1:
            raise ValueError("written must hold the label, and only text or only numbers")
        return self


class Origin(Record):
    """The labelled table, as far as predicting and auditing need to know it."""

    question: Question
    label: str
    state: list[str]
    answers: list[str]  # How the label column writes each option.
    label_type: Literal["bool", "int"] | None = added()  # Where its cells are not text.
    group: str | None = None
    probability: str | dict[str, str] | None = None
    systems: Systems | None = added()
    raters: list[str] | None = added()  # The columns whose majority was the label.
    multi: MultiPart | None = added()
    answer_shares: list[Fraction]  # Of the rule's answers, by option.
    median_characters: NonNegativeInt | None
    row_marks: RowMarks | None

    @model_validator(mode="after")
    def _fits_its_question(self) -> Self:
        options = len(option_names(self.question))
        if not len(self.answers) == len(set(self.answers)) == options:
            raise ValueError(f"answers must name each of the {options} options once")
        if len(self.answer_shares) != options or abs(sum(self.answer_shares) - 1) > _ROUNDING:
            raise ValueError(f"answer_shares must be {options} shares that add up to 1")
        if isinstance(self.probability, dict) and set(self.probability) != set(self.answers):
            raise ValueError("probability must name a column for each of the answers")
        if isinstance(self.probability, str) and self.question.type != "noul":
            raise ValueError("only a noul's probability can be one column")
        if self.systems and max(self.systems.spellings.values(), default=options) >= options:
            raise ValueError(f"systems.spellings must count the {options} options from 0")
        if self.multi and self.question.type != "noul":
            raise ValueError("only a noul can be one label of a multi")
        if self.label_type and not all(map(_SPELLINGS[self.label_type].fullmatch, self.answers)):
            raise ValueError(f"with this label_type, each answer must be a JSON {self.label_type}")
        return self
