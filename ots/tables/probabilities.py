"""Read the probabilities that another system gave, from a row's cells."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation

from ots.errors import OtsError
from ots.tables.asked import Asked
from ots.tables.cells import cell_text, folded, listed, quoted
from ots.tables.columns import Column
from ots.tables.scheme import Scheme
from ots.tables.table import Row

_LEAST_SLACK = Decimal("0.01")  # A softmax in half precision is off by nearly this much.
_MOST_SLACK = Decimal("0.2")
# A spreadsheet's errors in any language, and what programs and people write for no value.
_MISSING = re.compile(r"#.+|err:\d+|-?nan|<?n[./]?a\.?>?|null|none|\\n|[-?.\u2010-\u2015]*")


def read_probabilities(
    rows: Sequence[Row], asked: Asked, columns: Sequence[Column], schemes: Sequence[Scheme]
) -> list[tuple[float, ...] | None]:
    """In the order of each row's options, and None where any is missing."""
    given: list[tuple[float, ...] | None] = [None] * len(rows)
    if not columns:
        return given
    if not isinstance(asked.probability, Mapping) and asked.type != "noul":
        raise OtsError(
            f"A {asked.type} needs a column of probabilities for each option.",
            "In {probability}, map each option to its column.",
        )
    parsed = {
        index: [_parse(row.cells[column], column.names[0], row.place) for column in columns]
        for index, row in enumerate(rows)
        if not any(
            _MISSING.fullmatch(folded(cell_text(row.cells.get(column)))) for column in columns
        )
    }
    step = _rounding_step(list(parsed.values()))
    orders: dict[Scheme, list[int]] = {}
    for index, values in parsed.items():
        if isinstance(asked.probability, Mapping):
            if (scheme := schemes[index]) not in orders:
                orders[scheme] = column_order(list(asked.probability), scheme)
            ordered = [values[at] for at in orders[scheme]]
            given[index] = _normalised(ordered, step, rows[index].place)
        else:
            given[index] = float(1 - values[0]), float(values[0])
    return given


def column_order(keys: list[str], scheme: Scheme) -> list[int]:
    """For each option, which of the mapping's columns holds its probability."""
    options = [scheme.named(key) for key in keys]
    if None in options:  # They may go by number, as the labels do.
        options = [scheme.find(cell_text(key)) for key in keys]
    if Counter(options) != Counter(range(len(scheme.names))):
        raise OtsError(
            f"There are probabilities for {listed(keys)}, and the options are "
            f"{listed(scheme.names)}.",
            "In {probability}, give exactly one column for each option.",
        )
    return [options.index(option) for option in range(len(options))]


def _parse(cell: object, column: str, place: str) -> Decimal:
    """Exact, so that the number of its digits still shows how it was rounded."""
    text = folded(cell_text(cell))
    try:
        value = Decimal(text.removesuffix("%").replace(",", "."))
        if 0 <= value <= (100 if text.endswith("%") else 1):
            return value.scaleb(-2) if text.endswith("%") else value
    except InvalidOperation:
        pass
    raise OtsError(
        f"{place}: {quoted(cell)} in the column {column!r} is not a probability. "
        "Write a number from 0 to 1, or a percentage such as 93%."
    )


def _rounding_step(rows: Sequence[Sequence[Decimal]]) -> Decimal:
    """The last digit that any of the probabilities was given to."""
    exponents = (int(value.as_tuple().exponent) for row in rows for value in row)
    return Decimal(1).scaleb(max(min(min(exponents, default=-1), -1), -20))


def _normalised(values: Sequence[Decimal], step: Decimal, place: str) -> tuple[float, ...]:
    total = sum(values, Decimal(0))
    if abs(total - 1) >= min(max(len(values) * step / 2, _LEAST_SLACK), _MOST_SLACK):
        raise OtsError(
            f"{place}: the options' probabilities add up to {float(total):g}, not to 1.",
            "Correct the row.",
            "Or check that {probability} names each option's own column.",
        )
    if math.isclose(total, 1):
        return tuple(map(float, values))
    return tuple(float(value / total) for value in values)
