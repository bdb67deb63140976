"""What is asked of a table's rows, and in which columns the answers stand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from ots.errors import OtsError
from ots.questions import Choice, Multi, Question, QuestionType, Score, as_text, option_names
from ots.rules.origin import MultiPart
from ots.rules.panel import Systems
from ots.tables.cells import cell_text, label_key, label_text, listed
from ots.tables.columns import Column, named

LabelsAre = Literal["auto", "names", "indices", "positions"]  # Indices count from 0, positions 1.
Probability = str | Mapping[str, str]  # A noul's P(yes) column, or each option's column.


@dataclass(frozen=True)
class Asked:
    type: QuestionType
    label: tuple[str, ...]  # The first of these columns that exists is used.
    question: str | None = None
    question_column: str | None = None
    question_format: Literal["as_written", "sentence"] = "as_written"
    options: Mapping[str, Any] | None = None  # Each label with its description, or None.
    options_column: str | None = None
    labels_are: LabelsAre = "auto"
    probability: Probability | None = None
    systems: Systems | None = None  # The columns of other systems' answers.
    raters: tuple[str, ...] = ()  # Columns of people's labels. `label` is then only a name.
    ready: Question | None = None  # Asked as it is, in place of one built from the fields above.
    is_multi: bool = False  # A row may have several labels. Loading splits it into its parts.
    part: MultiPart | None = None  # Set where this is the yes/no question for one of those labels.
    # The values of `probability`'s columns, if they came beside the table and not in it.
    array: np.ndarray | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls,
        question: Question | Multi,
        label: str,
        probability: Any = None,
        *,
        labels_are: LabelsAre = "auto",
        options: Sequence[object] | None = None,
    ) -> Self:
        """`probability` is a column's name or number, a mapping of options to those, or an array.

        `options` is a noul's two labels: first no, then yes.
        """
        names, array = _labels(question, label, options), None
        if isinstance(probability, Mapping):
            probability = {label_text(key): _name(each, label) for key, each in probability.items()}
        elif isinstance(probability, Iterable) and not isinstance(probability, str):
            columns = names if isinstance(question, Multi) else names or option_names(question)
            probability, array = _as_columns(probability, label, columns)
        elif probability is not None:
            probability = _name(probability, label)
        if isinstance(question, Multi):
            return cls(
                "noul",
                (label,),
                question=as_text(question.instructions),
                options=question.options,
                labels_are=labels_are,
                probability=probability,
                is_multi=True,
                array=array,
            )
        return cls(
            question.type,
            (label,),
            options=dict.fromkeys(names) if names else None,
            labels_are=labels_are,
            probability=probability,
            ready=question,
            array=array,
        )

    @cached_property
    def label_at(self) -> Column:
        return self.raters_at[0] if self.raters else Column("label", tuple(self.label))

    @cached_property
    def raters_at(self) -> list[Column]:
        return [named("raters", name) for name in self.raters]

    @cached_property
    def rater_names_at(self) -> list[Column]:
        """Beside a list of labels, Argilla writes a list of who gave each."""
        return [Column(None, (f"{name}.users",)) for name in self.raters]

    @cached_property
    def systems_at(self) -> list[Column]:
        systems = self.systems.columns if self.systems else []
        answers = [named("answer", each.answer) for each in systems]
        return answers + [named("confidence", each.confidence) for each in systems]

    @cached_property
    def question_at(self) -> Column:
        return named("question_column", self.question_column)

    @cached_property
    def options_at(self) -> Column:
        name = self.options_column
        if name and name.endswith(".text"):  # ARC's choices.text.
            return Column("options_column", (name, name.removesuffix(".text")))
        return named("options_column", name)

    @cached_property
    def probabilities_at(self) -> list[Column]:
        if isinstance(self.probability, Mapping):
            return [named("probability", name) for name in self.probability.values()]
        return [named("probability", self.probability)] if self.probability else []

    @property
    def columns(self) -> list[Column]:
        """All that it reads from the table."""
        probabilities = self.probabilities_at if self.array is None else []
        labels = [self.label_at, *self.raters_at[1:], *self.rater_names_at]
        return [*labels, self.question_at, self.options_at, *probabilities, *self.systems_at]


def noul_labels(given: Any, label: str) -> list[str]:
    names = [] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if len(names) != 2 or len(set(map(label_key, names)) - {""}) != 2:
        raise OtsError(
            f"The noul {label!r} has two labels, and was given {given!r}.",
            "Name two different ones with {noul_labels}, the one for no first.",
        )
    return list(map(label_text, names))


def _labels(question: Question | Multi, label: str, given: Sequence[object] | None) -> list[str]:
    """Empty for a noul whose labels are the usual ones."""
    if not isinstance(question, Choice | Score | Multi):
        return [] if given is None else noul_labels(given, label)
    if given is not None:
        raise OtsError(
            f"{label!r} is a {question.type}, so its criteria are its labels.",
            "Leave it out of {noul_labels}.",
        )
    if isinstance(question, Multi):
        return list(question.options)
    if isinstance(question, Choice):
        return list(question.criteria)
    levels = [cell_text(level) for level in question.criteria]
    if len(set(levels)) < len(levels):
        raise OtsError(
            f"Two levels of the score {label!r} are the same: {listed(levels)}.", "Reword one."
        )
    return levels


def _name(column: object, label: str) -> str:
    if not isinstance(column, str | int | np.integer):
        raise OtsError(
            f"The probabilities of {label!r} hold a {type(column).__name__} in place of a column.",
            "Give the columns' names, or one array with a column for each option.",
        )
    return str(column)


def _as_columns(given: Any, label: str, options: list[str]) -> tuple[Probability, np.ndarray]:
    """A calibration remembers columns, so an array's get names that no table is likely to have."""
    if not options:
        raise OtsError(
            f"The probabilities of {label!r} are an array, and nothing names its columns.",
            "List the labels in {options}, in the order of those columns.",
        )
    try:
        array = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise OtsError(
            f"The probabilities of {label!r} are not an array of numbers.",
            "Give such an array, one column's name, or a mapping of options to columns.",
        ) from None
    if array.ndim == 1 or array.shape[1:] == (1,):
        return f"{label}_array", array.reshape(-1, 1)
    if array.shape[1:] != (len(options),):
        raise OtsError(
            f"The probabilities of {label!r} have the shape {array.shape}, and it has "
            f"{len(options)} options.",
            "Give a row for each row of the data, and a column for each option.",
        )
    headings = list(map(label_key, getattr(given, "columns", ())))
    if sorted(headings) == sorted(map(label_key, options)):  # A frame says which is which.
        array = array[:, [headings.index(label_key(name)) for name in options]]
    return {name: f"{label}_array_{name}" for name in options}, array
