"""Decide a schema from a label column as a whole: its options, and whether labels count them."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from ots.errors import Message, OtsError
from ots.questions import MAX_LEVELS, MAX_OPTIONS, QuestionType
from ots.tables.cells import (
    INTEGER,
    cell_text,
    folded,
    is_missing,
    label_key,
    label_text,
    listed,
    quoted,
    without_stop,
)
from ots.tables.labels import KEEP_AS_OPTION, NO_VALUE, Vote, refuse_respellings, several_labels
from ots.tables.schema import LabelSchema, Options, means_yes_or_no
from ots.tables.source import RawTable
from ots.tables.spec import QuestionSpec

_log = logging.getLogger(__name__)
_SUBHEADING = re.compile(r".+ .+\?|(open-ended )?response")


class _Labelled(NamedTuple):
    """The rows that share their options."""

    options: Options
    labels: set[str]
    place: str  # The first one's.


def schemas_for(
    votes: list[Vote], spec: QuestionSpec, table: RawTable
) -> tuple[list[Vote], list[LabelSchema]]:
    """The votes, by name where a dataset numbers its classes, and each one's schema."""
    if spec.options_at:
        in_quotes = not table.is_grid and all(isinstance(each.cell, str | None) for each in votes)
        return votes, _own_schemas(votes, spec, in_quotes)
    if (class_names := table.class_names.get(spec.label_at)) and not spec.part:
        votes, spec = _with_class_names(votes, spec, class_names)
    return votes, [_shared_schema(votes, spec)] * len(votes)


def _shared_schema(votes: list[Vote], spec: QuestionSpec) -> LabelSchema:
    labels, places = [vote.label for vote in votes], [vote.row.place for vote in votes]
    found = set(map(folded, filter(None, labels)))
    if spec.options:
        options = Options.of(spec.options)
    elif spec.given and spec.given.options and spec.type != "noul":
        options = Options.of(keys := list(map(label_text, spec.given.options)))
        if spec.type == "score":
            options = options_from_labels("score", keys, ["Among the probabilities"] * len(keys))
    elif spec.type == "noul" and found in ({"-1", "1"}, {"-1", "+1"}):
        options = Options.of(["-1", "1"])
    elif spec.type != "noul" and spec.first_number is not None:
        raise nothing_to_count(spec)
    else:
        options = options_from_labels(spec.type, labels, places)
    if spec.labels_are != "auto" or spec.type == "noul":
        return LabelSchema(spec.type, options, spec.first_number, by_name=spec.first_number is None)
    return LabelSchema(spec.type, options, _first_number([_Labelled(options, found, places[0])]))


def nothing_to_count(spec: QuestionSpec) -> OtsError:
    return OtsError(
        f"The labels are {spec.labels_are}, and there are no options to count.",
        "List them in {options}.",
    )


def _own_schemas(votes: list[Vote], spec: QuestionSpec, in_quotes: bool) -> list[LabelSchema]:
    keys = [tuple(cell_text(each.row.values.get(at)) for at in spec.options_at) for each in votes]
    sets: dict[tuple[str, ...], _Labelled] = {}
    for key, vote in zip(keys, votes, strict=True):
        if key not in sets:
            sets[key] = _Labelled(spec.options_of(vote.row), set(), vote.row.place)
        sets[key].labels.update([folded(vote.label)] if vote.label else [])
    if spec.labels_are == "auto" and _are_letters(list(sets.values())):
        for key, one in sets.items():
            sets[key] = one._replace(options=one.options._replace(letters=one.options.by_letter))
    first, counted = _first_number(list(sets.values())), False
    stated = spec.labels_are != "auto" or spec.type == "noul"
    if not stated and (first is not None or not in_quotes):
        counted = _numbers_count_too(list(sets.values()), first)
    schemas = {}
    for key, (options, _, place) in sets.items():
        counts = not options.letters and (counted or not options.has_numbers)
        start = spec.first_number if stated else first if counts else None
        try:
            by_name = spec.first_number is None
            schemas[key] = LabelSchema(spec.type, options, start, by_name=by_name, own=True)
        except OtsError as error:
            raise error.at(place) from None
    return [schemas[key] for key in keys]


def _are_letters(sets: Sequence[_Labelled]) -> bool:
    """Whether every label is a letter, and not for the reason that the options themselves are."""
    pairs = [(label, one.options.listed) for one in sets for label in one.labels]
    is_named = all(label in map(label_key, names) for label, names in pairs)
    return not is_named and all(len(label) == 1 and label.isalpha() for label, _ in pairs)


def _first_number(sets: Sequence[_Labelled]) -> int | None:
    """Whether numbers count from 0 or from 1, if the options that are not numbers show it."""
    worded = [one for one in sets if not one.options.has_numbers and not one.options.letters]
    from_zero = any("0" in one.labels for one in worded)
    from_one = any(str(len(one.options.listed)) in one.labels for one in worded)
    return None if from_zero == from_one else int(from_one)


def _numbers_count_too(sets: Sequence[_Labelled], first: int | None) -> bool:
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
        if all(0 <= int(label) - start < len(one.options.listed) for one, label in pairs)
    ]
    if not all(label in map(label_key, one.options.listed) for one, label in pairs):
        return first in starts
    for start in starts:
        for one, label in pairs:
            if (counted := label_key(one.options.listed[int(label) - start])) != label:
                raise OtsError(
                    f"{one.place}: among the options {listed(one.options.listed)}, the label "
                    f"{label} may name the option {label!r} or count to {counted!r}.",
                    "Set {labels_are} to names, indices (from 0) or positions (from 1).",
                )
    return False


def _with_class_names(
    votes: list[Vote], spec: QuestionSpec, names: list[str]
) -> tuple[list[Vote], QuestionSpec]:
    """A dataset's labels count its classes from 0."""
    if _names_count(names, spec):
        name_of = {str(index): label_text(name) for index, name in enumerate(names)}
        votes = [vote._replace(label=name_of.get(vote.label, vote.label)) for vote in votes]
        return votes, replace(
            spec, options=spec.options or dict.fromkeys(names), labels_are="names"
        )
    if spec.type == "noul" and len(names) == 2 and not spec.options:
        remedy = "To change that, name both with {noul_labels}, the one for no first."
        _log.warning(Message(f"Reading {names[1]!r} as yes.", remedy))
    elif spec.type != "noul" and not Options.of(spec.options or ()).has_numbers:
        return votes, replace(spec, labels_are="indices")
    return votes, spec


def _names_count(class_names: list[str], spec: QuestionSpec) -> bool:
    """Whether a dataset's classes go by name. Otherwise their numbers are positions."""
    if spec.options:  # These may reword the classes.
        return bool(set(map(label_key, class_names)) & set(map(label_key, spec.options)))
    return spec.type != "noul" or any(map(means_yes_or_no, class_names))


def options_from_labels(
    kind: QuestionType, labels: Sequence[str], places: Sequence[str]
) -> Options:
    """Each distinct label, in its commonest spelling. A slip makes no option."""
    if kind == "noul":
        return Options.of(["no", "yes"])
    spellings = Counter(filter(None, labels))
    place_of = dict(zip(reversed(labels), reversed(places), strict=True))
    refuse_no_value(place_of)
    keys = {folded(spelling) for spelling in spellings}
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling in sorted(spellings, key=lambda text: (-spellings[text], text.swapcase())):
        key = folded(spelling)
        if key == without_stop(key) or without_stop(key) not in keys:
            names.setdefault(key, spelling)
            counts[names[key]] += spellings[spelling]
    found = sorted(names.values(), key=str.casefold)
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
        _check_lone_labels(counts, place_of)
    return Options.of(found)


def refuse_no_value(place_of: dict[str, str]) -> None:
    """Beside EU or None, or in a column that has true blanks, NA is a class."""
    for mark in place_of.keys() & NO_VALUE:
        if not any(other.isupper() or is_missing(other) for other in place_of.keys() - {mark}):
            raise OtsError(
                f"{place_of[mark]}: the label {mark} may be a class, or the way that "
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


def _check_lone_labels(counts: Counter[str], place_of: dict[str, str]) -> None:
    lone = [name for name, count in counts.items() if count == 1]
    if lone and median(counts.values()) >= 5:
        common = [name for name, count in counts.items() if count > 1]
        refuse_respellings({name: place_of[name] for name in lone}, common, KEEP_AS_OPTION)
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
