"""What is asked of a table's rows, and in which columns its labels and any given answers stand."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from ots.errors import OtsError
from ots.questions import Choice, Multi, Question, QuestionType, Score, as_text, option_names
from ots.rules.origin import MultiPart
from ots.rules.rule import Rule
from ots.tables.cells import as_typed, cell_text, label_key, listed
from ots.tables.columns import Column, Names, as_list, named
from ots.tables.exports import export_columns
from ots.tables.judges import JudgeColumns, judge_columns
from ots.tables.probabilities import ProbabilityColumns
from ots.tables.rows import Row
from ots.tables.schema import LabelSchema, Options, row_options

LabelsAre = Literal["auto", "names", "indices", "positions"]
ColumnSource = ProbabilityColumns | JudgeColumns


@dataclass(frozen=True)
class QuestionSpec:
    type: QuestionType
    label: tuple[str, ...]  # The first of these columns that exists is used.
    question: str | None = None
    question_column: str | None = None
    question_format: Literal["as_written", "sentence"] = "as_written"
    options: Mapping[str, Any] | None = None  # Each label with its description, or None.
    options_column: Names = None  # One column that lists a row's options, or one for each option.
    labels_are: LabelsAre = "auto"
    given: ColumnSource | None = None
    raters: tuple[str, ...] = ()  # Columns of people's labels. `label` is then only a name.
    ready: Question | None = None  # Asked as it is, in place of one built from the fields above.
    is_multi: bool = False  # A row may have several labels. Loading splits it into its parts.
    part: MultiPart | None = None  # Set where this is the yes/no question for one of those labels.
    rule: Rule | None = None  # Set where it comes from a calibration, which fixes all of the above.

    @classmethod
    def of(
        cls,
        question: Question | Multi,
        label: str,
        probabilities: Any = None,
        *,
        answers: Names = None,
        confidence: object = None,
        raters: Names = None,
        labels_are: LabelsAre = "auto",
        options: Sequence[object] | None = None,
    ) -> Self:
        """`options` is a noul's two labels: first no, then yes."""
        names = _labels(question, label, options)
        columns = names if isinstance(question, Multi) else names or option_names(question)
        common: dict[str, Any] = {"labels_are": labels_are, "raters": tuple(as_list(raters))}
        common["given"] = column_source(label, probabilities, answers, confidence, columns)
        if isinstance(question, Multi):
            common |= {"options": question.options, "is_multi": True}
            return cls("noul", (label,), as_text(question.instructions), **common)
        common["options"] = dict.fromkeys(names) or None
        return cls(question.type, (label,), ready=question, **common)

    @property
    def name(self) -> str:
        return self.part.name if self.part else self.label[0]

    @property
    def first_number(self) -> int | None:
        """That of the first option, where the labels are said to count them."""
        return {"indices": 0, "positions": 1}.get(self.labels_are)

    @property
    def saved_rule(self) -> Rule:
        assert self.rule
        return self.rule

    @cached_property
    def saved_schema(self) -> LabelSchema:
        """Where a calibration fixes the options, so that no labels decide them."""
        schema = LabelSchema(self.type, Options.of(self.options or ["no", "yes"]))
        schema.label_type = self.rule.origin.label_type if self.rule and self.rule.origin else None
        return schema

    @property
    def remembered_raters(self) -> list[str]:
        """Those of a rule's labelled rows, unless others were named. A table may lack them."""
        origin = self.rule and self.rule.origin
        return list(origin.raters or ()) if origin and not self.raters else []

    @cached_property
    def label_at(self) -> Column:
        names = _or_its_holder(*self.label) if self.options_column else tuple(self.label)
        return self.raters_at[0] if self.raters else Column("label", names)

    @cached_property
    def raters_at(self) -> list[Column]:
        return [named("raters", name) for name in self.raters]

    @cached_property
    def question_at(self) -> Column:
        return named("question_column", self.question_column)

    @cached_property
    def options_at(self) -> list[Column]:
        return [Column("options_column", _or_its_holder(n)) for n in as_list(self.options_column)]

    @property
    def given_at(self) -> list[Column]:
        return self.given.columns if self.given and self.given.array is None else []

    @property
    def columns(self) -> list[Column]:
        """All that it reads from the table."""
        labels = self.raters_at or [self.label_at]
        beside = [each for column in labels for each in export_columns(column)]
        beside += [Column(None, (name,)) for name in self.label if len(self.label) > 1]
        return [*labels, *beside, self.question_at, *self.options_at, *self.given_at]

    def options_of(self, row: Row) -> Options:
        cells = [cell_text(row.values.get(column)) for column in self.options_at]
        if len(cells) == 1:
            return row_options(cells[0], row.place)
        while cells and not cells[-1]:  # A row may have fewer options than there are columns.
            cells.pop()
        if "" in cells:
            raise OtsError(f"{row.place}: an option is blank.", "Fill it in, or remove the row.")
        return Options.of(cells)

    def instructions_of(self, row: Row) -> str:
        if not (text := self.question or cell_text(row.values.get(self.question_at))):
            raise OtsError(f"{row.place}: the question is empty. Fill in {self.question_column!r}.")
        if self.question_format == "sentence":
            return text[0].upper() + text[1:].removesuffix("?") + "?"
        return text


def _or_its_holder(*names: str) -> tuple[str, ...]:
    """ARC's choices.text may be a column, or a key in the column choices. So may TruthfulQA's."""
    holders = (re.sub(r"\.(text|choices|labels)$", "", name) for name in names)
    return tuple(dict.fromkeys([*names, *holders]))


def column_source(
    label: str, probability: Any, answers: Names, confidence: object, options: Sequence[str] = ()
) -> ColumnSource | None:
    """`options` name an array's columns."""
    judges = judge_columns(label, answers, confidence)
    if probability is None:
        return judges
    if judges:
        raise OtsError(
            f"{label!r} has both probabilities and answers from other systems.",
            "Leave out {probability} or {answer}.",
        )
    return ProbabilityColumns.of(probability, label, list(options))


def noul_labels(given: Any, label: str) -> list[str]:
    names = [] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if len(names) != 2 or len(set(map(label_key, names)) - {""}) != 2:
        raise OtsError(
            f"The noul {label!r} has two labels, and was given {given!r}.",
            "Name two different ones with {noul_labels}, the one for no first.",
        )
    return list(map(as_typed, names))


def _labels(question: Question | Multi, label: str, given: Sequence[object] | None) -> list[str]:
    """Empty for a noul whose labels are the usual ones."""
    if not isinstance(question, Choice | Score | Multi):
        return [] if given is None else noul_labels(given, label)
    if given is not None:
        raise OtsError(
            f"{label!r} is a {question.type}, so its criteria are its labels.",
            "Leave it out of {noul_labels}.",
        )
    if not isinstance(question, Score):
        return list(question.options if isinstance(question, Multi) else question.criteria)
    levels = [cell_text(level) for level in question.criteria]
    if len(set(levels)) < len(levels):
        raise OtsError(
            f"Two levels of the score {label!r} are the same: {listed(levels)}.", "Reword one."
        )
    return levels
