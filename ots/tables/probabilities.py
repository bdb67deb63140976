"""Another system's probabilities, in a table's own columns, as a source."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ots.batch import Example, Given
from ots.errors import OtsError
from ots.sources.rounding import sum_to_one
from ots.sources.source import COLUMNS
from ots.tables.cells import (
    INTEGER,
    as_typed,
    cell_text,
    folded,
    is_missing,
    label_key,
    label_text,
    listed,
    quoted,
)
from ots.tables.columns import Column, named
from ots.tables.rows import Row
from ots.tables.schema import LabelSchema

_ROUNDING = Decimal("0.001")  # How far past 0 or 1 another system's arithmetic may stray.


@dataclass(frozen=True)
class ProbabilityColumns:
    names: str | dict[str, str]  # A noul's P(yes) column, or each option's column.
    # Their values, if they came beside the table and not in it.
    array: np.ndarray | None = field(default=None, compare=False)
    holds: ClassVar[str] = "probabilities"

    @classmethod
    def of(cls, given: Any, label: str, options: list[str]) -> Self:
        """From a column's name or number, a mapping of options to those, or an array."""
        if isinstance(given, Mapping):
            return cls({as_typed(key): _name(each, label) for key, each in given.items()})
        if isinstance(given, Iterable) and not isinstance(given, str):
            return cls(*_as_columns(given, label, options))
        return cls(_name(given, label))

    @property
    def options(self) -> list[str]:
        return [] if isinstance(self.names, str) else list(self.names)

    @cached_property
    def columns(self) -> list[Column]:
        names = [self.names] if isinstance(self.names, str) else self.names.values()
        return [named("probability", name) for name in names]

    @property
    def title(self) -> str:
        return f"column {self.names}" if isinstance(self.names, str) else COLUMNS

    @property
    def saved(self) -> dict[str, Any]:
        return {"probability": self.names}

    def fitted(self, rows: Sequence[Row], schemas: Sequence[LabelSchema]) -> Self:
        """With its columns under the words of the labels."""
        if isinstance(self.names, str) or len(set(schemas)) > 1:
            return self
        columns, words = list(self.names.values()), schemas[0].written.values()
        pairs = zip(words, self._order(schemas[0]), strict=True)
        return replace(self, names={word: columns[at] for word, at in pairs})

    def read(self, rows: Sequence[Row], schemas: Sequence[LabelSchema]) -> list[Given]:
        """In the order of each row's options, and empty where any is missing."""
        given: list[Given] = [()] * len(rows)
        if rows and not self.options and schemas[0].type != "noul":
            raise OtsError(
                f"A {schemas[0].type} needs a column of probabilities for each option.",
                "In {probability}, map each option to its column.",
            )
        parsed = {
            index: [_probability(row, column) for column in self.columns]
            for index, row in enumerate(rows)
            if not any(is_missing(row.values.get(column)) for column in self.columns)
        }
        if not self.options:
            for index, (yes,) in parsed.items():
                given[index] = float(1 - yes), float(yes)
            return given
        orders = {each: self._order(each) for each in dict.fromkeys(schemas[at] for at in parsed)}
        add_up = sum_to_one(np.array(list(parsed.values()), float).reshape(-1, len(self.columns)))
        for (index, values), adds_up in zip(parsed.items(), add_up, strict=True):
            total = sum(values, Decimal(0))
            if not adds_up:
                raise OtsError(
                    f"{rows[index].place}: the options' probabilities add up to {float(total):g}, "
                    "not to 1.",
                    "Correct the row.",
                    "Or check that {probability} names each option's own column.",
                )
            scale = Decimal(1) if math.isclose(total, 1) else total
            given[index] = tuple(float(values[at] / scale) for at in orders[schemas[index]])
        return given

    def _order(self, schema: LabelSchema) -> list[int]:
        """For each option, which of the columns holds its probability."""
        options = [schema.named(key) for key in self.options]
        if None in options:  # They may go by number, as the labels do.
            options = [schema.find(label_text(key)) for key in self.options]
        if Counter(options) != Counter(range(len(schema.names))):
            raise OtsError(
                f"There are probabilities for {listed(self.options)}, and the options are "
                f"{listed(schema.names)}.",
                "In {probability}, give exactly one column for each option.",
            )
        return [options.index(option) for option in range(len(options))]


def _probability(row: Row, column: Column) -> Decimal:
    """Exact, so that 1 - 0.93 is 0.07."""
    text = folded(cell_text(row.values[column]))
    with suppress(InvalidOperation):
        value = Decimal(text.removesuffix("%").replace(",", ".")).scaleb(-2 * text.endswith("%"))
        if -_ROUNDING <= value <= 1 + _ROUNDING:
            return min(max(value, Decimal(0)), Decimal(1))
    raise OtsError(
        f"{row.place}: {quoted(row.values[column])} in the column {column.names[0]!r} is not a "
        "probability. Write a number from 0 to 1, or a percentage such as 93%."
    )


def _name(column: object, label: str) -> str:
    if not isinstance(column, str | int | np.integer):
        raise OtsError(
            f"The probabilities of {label!r} hold a {type(column).__name__} in place of a column.",
            "Give the columns' names, or one array with a column for each option.",
        )
    return str(column)


def _as_columns(
    given: Any, label: str, options: list[str]
) -> tuple[str | dict[str, str], np.ndarray]:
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


def check_array_order(examples: list[Example], names: list[str], label: str) -> None:
    """An array's columns are read in the options' order, but scikit-learn sorts its classes."""
    in_order = sorted(names, key=int) if all(map(INTEGER.fullmatch, names)) else sorted(names)
    gains = []
    for row in examples:
        if row.given and (right := row.label) is not None:
            top = row.given.index(max(row.given))
            gains.append((in_order[top] == names[right]) - (top == right))
    if sum(gains) > 3 * math.sqrt(sum(map(abs, gains))):  # A sign test, at three deviations.
        raise OtsError(
            f"The probabilities of {label!r} are read in the order {listed(names)}, but they fit "
            f"the labels far better in the order {listed(in_order)}.",
            "Put the array's columns in the options' order, or name them: "
            "pandas.DataFrame(array, columns=classifier.classes_).",
        )
