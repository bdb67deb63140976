"""Decide, for a task as a whole, whether numbers name its options or count them."""

from collections.abc import Sequence
from typing import NamedTuple

from ots.errors import OtsError
from ots.tables.cells import INTEGER, label_key, listed
from ots.tables.scheme import Options


class Labelled(NamedTuple):
    """The rows that share their options."""

    options: Options
    labels: set[str]
    place: str  # The first one's.


def first_number(sets: Sequence[Labelled]) -> int | None:
    """Whether numbers count from 0 or from 1, if the options that are not numbers show it."""
    worded = [one for one in sets if not one.options.has_numbers and not one.options.letters]
    from_zero = any("0" in one.labels for one in worded)
    from_one = any(str(len(one.options.written)) in one.labels for one in worded)
    return None if from_zero == from_one else int(from_one)


def numbers_count_too(sets: Sequence[Labelled], first: int | None) -> bool:
    """Whether the labels also count the options in those rows whose own options are numbers."""
    numeric = [
        one
        for one in sets
        if one.options.has_numbers
        and not one.options.letters
        and not any(one.options.described.values())  # {1: low} says what 1 means.
    ]
    pairs = [(one, label) for one in numeric for label in sorted(one.labels)]
    if not all(INTEGER.fullmatch(label) for _, label in pairs):
        return False
    # The other rows' labels may be names. Then so are these.
    if not all(INTEGER.fullmatch(label) for one in sets for label in one.labels):
        return False
    starts = [
        start
        for start in ((0, 1) if first is None else (first,))
        if all(0 <= int(label) - start < len(one.options.written) for one, label in pairs)
    ]
    if not all(label in map(label_key, one.options.written) for one, label in pairs):
        return first in starts
    for start in starts:
        for one, label in pairs:
            if (counted := label_key(one.options.written[int(label) - start])) != label:
                raise OtsError(
                    f"{one.place}: among the options {listed(one.options.written)}, the label "
                    f"{label} may name the option {label!r} or count to {counted!r}.",
                    "Set {labels_are} to names, indices (from 0) or positions (from 1).",
                )
    return False
