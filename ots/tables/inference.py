"""Take a question's options from its labels, without making an option of a slip."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from ots.errors import Message, OtsError
from ots.questions import MAX_LEVELS, MAX_OPTIONS, QuestionType
from ots.tables.cells import INTEGER, folded, is_missing, listed, quoted, without_stop
from ots.tables.labels import KEEP_AS_OPTION, NO_VALUE, several_labels
from ots.tables.schema import Options

_log = logging.getLogger(__name__)
_SUBHEADING = re.compile(r".+ .+\?|(open-ended )?response")


def options_from_labels(
    kind: QuestionType, labels: Sequence[str], places: Sequence[str]
) -> Options:
    """Each distinct label, in its commonest spelling."""
    if kind == "noul":
        return Options.of(["no", "yes"])
    spellings = Counter(filter(None, labels))
    _refuse_no_value(labels, places)
    keys = {folded(spelling) for spelling in spellings}
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling in sorted(spellings, key=lambda text: (-spellings[text], text.swapcase())):
        key = folded(spelling)
        if key == without_stop(key) or without_stop(key) not in keys:
            names.setdefault(key, spelling)
            counts[names[key]] += spellings[spelling]
    found = sorted(names.values(), key=str.casefold)
    place_of = dict(zip(reversed(labels), reversed(places), strict=True))
    if len(found) <= MAX_OPTIONS and found and median(counts.values()) > 2:
        _refuse_subheading(labels[0], places[0], counts)
    if kind == "score":
        found = _levels(found, counts, place_of)
    else:
        _refuse_joined(counts, place_of)
    most = MAX_LEVELS if kind == "score" else MAX_OPTIONS
    if not 2 <= len(found) <= most:
        raise OtsError(
            f"A {kind} has 2 to {most} options, and the labels hold {len(found):,}: "
            f"{listed(found, 5)}.",
            "Check {label}, or list the options in {options}.",
        )
    if kind == "choice":
        _warn_of_lone_labels(counts, place_of)
    return Options.of(found)


def _refuse_no_value(labels: Sequence[str], places: Sequence[str]) -> None:
    """Beside EU or None, or in a column that has true blanks, NA is a class."""
    found = set(labels)
    for mark in found & NO_VALUE:
        if not any(other.isupper() or is_missing(other) for other in found - {mark}):
            raise OtsError(
                f"{places[labels.index(mark)]}: the label {mark} may be a class, or the way that "
                "a program such as R writes a blank.",
                f"List the options in {{options}}. Unless {mark} is one, it counts as blank.",
            )


def _refuse_subheading(label: str, place: str, counts: Counter[str]) -> None:
    if counts[label] == 1 and _SUBHEADING.fullmatch(folded(label)):
        raise OtsError(
            f"{place}: the label {quoted(label)} looks like a second header.",
            "Delete that row.",
            KEEP_AS_OPTION,
        )


def _refuse_joined(counts: Counter[str], place_of: dict[str, str]) -> None:
    keys = {folded(name) for name in counts}
    for name in counts:
        parts = re.split(r" ?[,;|] ?", name)
        joined = len(parts) > 1 and all(folded(part) in keys for part in parts)
        if not joined and re.fullmatch(r"[^#]+(#[^#]+)+", name):  # As doccano joins them.
            parts = name.split("#")
            joined = any(folded(part) in keys for part in parts)
        if joined:
            raise several_labels(place_of[name], parts, KEEP_AS_OPTION)


def _warn_of_lone_labels(counts: Counter[str], place_of: dict[str, str]) -> None:
    lone = [name for name, count in counts.items() if count == 1]
    if lone and median(counts.values()) >= 5:
        _log.warning(
            Message(
                f"Only one row has the label {' or '.join(map(quoted, lone[:10]))} "
                f"({'; '.join(place_of[name] for name in lone[:10])}), which becomes an option.",
                "If that is a slip, correct it.",
                "To confirm the options, list them in {options}.",
            )
        )


def _levels(found: list[str], counts: Counter[str], place_of: dict[str, str]) -> list[str]:
    if not all(map(INTEGER.fullmatch, found)):
        raise OtsError(
            f"The order of the levels {listed(found)} cannot be told from the labels.",
            "List them from low to high, as in {options=[low,medium,high]}.",
        )
    found = sorted(found, key=int)
    if stray := _far_from_scale(found, counts):
        raise OtsError(
            f"{place_of[stray[0]]}: the label {stray[0]} is far from the levels "
            f"{listed([name for name in found if name not in stray])}.",
            "Correct it, or blank it if it means no answer.",
            "Or list every level in {options}.",
        )
    numbers = list(map(int, found))
    if numbers and numbers[-1] - numbers[0] < MAX_LEVELS:
        numbers = list(range(numbers[0], numbers[-1] + 1))
    return list(map(str, dict.fromkeys(numbers)))


def _far_from_scale(levels: list[str], counts: Counter[str]) -> list[str]:
    """The rarer side of a gap that dwarfs the scale, such as 99 beside 1 to 5."""
    gaps = [int(high) - int(low) for low, high in pairwise(levels)]
    if len(gaps) < 2:
        return []
    *others, widest = sorted(gaps)
    if widest < sum(others) or widest <= 3 * others[-1]:
        return []
    cut = gaps.index(widest) + 1
    stray = min(levels[:cut], levels[cut:], key=lambda side: sum(counts[name] for name in side))
    is_rare = 10 * sum(counts[name] for name in stray) <= counts.total()
    if sum(gaps) < MAX_LEVELS:  # The levels between may be merely unused.
        return stray if is_rare and len(levels) - len(stray) > 2 else []
    return stray if is_rare or others[0] == 1 else []
