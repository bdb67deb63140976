"""Read the probabilities that another system gave, from a row's cells."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from ots.errors import OtsError
from ots.sources.columns import sum_to_one
from ots.tables.asked import Asked
from ots.tables.cells import cell_text, folded, listed, quoted
from ots.tables.rows import Row
from ots.tables.scheme import Scheme

# A spreadsheet's errors in any language, and what programs and people write for no value.
_MISSING = re.compile(r"#.+|err:\d+|-?nan|<?n[./]?a\.?>?|null|none|\\n|[-?.\u2010-\u2015]*")


def is_missing(cell: object) -> bool:
    return bool(_MISSING.fullmatch(folded(cell_text(cell))))


def read_probabilities(
    rows: Sequence[Row], asked: Asked, schemes: Sequence[Scheme]
) -> list[tuple[float, ...] | None]:
    """In the order of each row's options, and None where any is missing."""
    given: list[tuple[float, ...] | None] = [None] * len(rows)
    if not (columns := asked.probabilities_at):
        return given
    if not isinstance(asked.probability, Mapping) and asked.type != "noul":
        raise OtsError(
            f"A {asked.type} needs a column of probabilities for each option.",
            "In {probability}, map each option to its column.",
        )
    parsed = {
        index: [_parse(row.values[column], column.names[0], row.place) for column in columns]
        for index, row in enumerate(rows)
        if not any(is_missing(row.values.get(column)) for column in columns)
    }
    if not isinstance(asked.probability, Mapping):
        for index, (yes,) in parsed.items():
            given[index] = float(1 - yes), float(yes)
        return given
    orders = {
        scheme: column_order(list(asked.probability), scheme)
        for scheme in dict.fromkeys(schemes[index] for index in parsed)
    }
    add_up = sum_to_one(np.array(list(parsed.values()), float).reshape(-1, len(columns)))
    for (index, values), adds_up in zip(parsed.items(), add_up, strict=True):
        total = sum(values, Decimal(0))
        if not adds_up:
            raise OtsError(
                f"{rows[index].place}: the options' probabilities add up to {float(total):g}, not "
                "to 1.",
                "Correct the row.",
                "Or check that {probability} names each option's own column.",
            )
        scale = Decimal(1) if math.isclose(total, 1) else total
        given[index] = tuple(float(values[at] / scale) for at in orders[schemes[index]])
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
    """Exact, so that 1 - 0.93 is 0.07."""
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
