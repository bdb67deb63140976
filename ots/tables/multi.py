"""The schema of a column with several labels a row. Each label is a yes/no question, a part."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ots.batch import RANDOM
from ots.errors import Message, OtsError
from ots.questions import MAX_OPTIONS, Content, noul_for_label
from ots.rules.origin import MultiPart
from ots.tables.cells import (
    INTEGER,
    as_typed,
    cell_items,
    cell_text,
    folded,
    from_json,
    is_blank,
    label_key,
    listed,
    quoted,
    without_numpy_types,
    without_stop,
)
from ots.tables.columns import LABEL_STUDIO_REMEDY, SAMPLE_COLUMN, mark_of
from ots.tables.exports import ANNOTATION, is_prodigy, refuse_rejection, submitted
from ots.tables.judges import JudgeColumns
from ots.tables.labels import NO_VALUE, Vote, cast_votes, marks_no_label, refuse_respellings
from ots.tables.probabilities import ProbabilityColumns
from ots.tables.rows import Row, Rows
from ots.tables.schemas import nothing_to_count, refuse_no_value
from ots.tables.spec import QuestionSpec

_log = logging.getLogger(__name__)
_FEW_BLANKS, _FEW_BLANKS_SHARE = 10, 0.02
NONE = "none"  # Says that no label applies, as an empty list does.

_CLEAR_JOINT = re.compile("[;|\n\uff1b]")
# These may also be part of a name. doccano joins with #, which neither C# nor #urgent is cut at.
_DOUBTFUL_JOINT = re.compile("[,\uff0c\u3001]|(?<=[^\\s,;|])#(?=[^\\s#,;|])")
_JOINT = re.compile(f"{_CLEAR_JOINT.pattern}|{_DOUBTFUL_JOINT.pattern}")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]|\{([^{}]*)\}|c?\(([^()]*)\)")
_HASHTAGS = re.compile(r"(?:#\w+\s*){2,}")
_NUMBERS = re.compile(r"[\d\s]+")
_JOINED_NUMBERS = re.compile(r"[\d,;|]+")


class MultiSchema:
    """Reads the column that `spec` is a part of."""

    def __init__(self, spec: QuestionSpec, source: Rows) -> None:
        assert spec.part
        self._spec, self.column, self.written = spec, spec.part.column, spec.part.written
        self._name_of = {_key(name): name for name in self.written}
        self._name_of |= {_key(each): name for name, each in self.written.items()}
        for number, class_name in enumerate(source.table.class_names.get(spec.label_at) or ()):
            self._name_of.setdefault(str(number), self._name_of.get(_key(class_name), class_name))
        self._most_pieces = max(len(_JOINT.split(key)) for key in self._name_of)
        self._has_verdicts = is_prodigy(source, source)

    def as_written(self, row: Row) -> list[str | int] | None:
        """As answers are written. A cell that cannot be read stays as it was typed."""
        try:
            labels = self._labels_of(row)
        except OtsError:
            return [cell_text(row.values.get(self._spec.label_at))]
        return None if labels is None else [self.written.get(each, each) for each in labels]

    def votes(self, rows: Sequence[Row]) -> tuple[dict[str, list[list[Vote]]], list[str]]:
        """For each label, every row's yes or no. Then the labels that a calibration lacks."""
        lists, place_of = list(map(self._labels_of, rows)), dict[str, str]()
        for row, own in zip(rows, lists, strict=True):
            for label in own or ():
                place_of.setdefault(label, row.place)
        unknown = {label: place for label, place in place_of.items() if label not in self.written}
        if self._spec.rule and len(unknown) < len(place_of):  # An audit may meet a new label.
            refuse_respellings(unknown, list(self.written))
        elif unknown:
            label, place = next(iter(unknown.items()))
            remedies = ["Correct the label.", "Or add it to {options}."]
            if INTEGER.fullmatch(label):
                remedies.append(
                    "If the numbers count the options from 0, set {labels_are=indices}."
                )
            raise OtsError(
                f"{place}: the label {quoted(label)} is not one of {listed(list(self.written))}.",
                *remedies,
            )
        if None in lists and any(lists) and [] not in lists:
            self._check_blanks(rows, lists)
        votes = {
            label: [
                [Vote(row, "" if own is None else "yes" if label in own else "no")]
                for row, own in zip(rows, lists, strict=True)
            ]
            for label in self.written
        }
        return votes, list(unknown)

    def _check_blanks(self, rows: Sequence[Row], lists: list[list[str] | None]) -> None:
        """No row says none, so a blank may mean that. The rest would then be no fair sample."""
        remedy, blanks = f"Where no label applies, write {NONE}.", lists.count(None)
        pairs = zip(rows, lists, strict=True)
        is_told = all(bool(mark_of(row.values)) == (own is not None) for row, own in pairs)
        if is_told or self._spec.rule or blanks < max(_FEW_BLANKS, _FEW_BLANKS_SHARE * len(rows)):
            told = f"A blank cell in the column {self.column!r} counts as not labelled yet."
            _log.warning(Message(told, remedy))
            return
        raise OtsError(
            f"The column {self.column!r} is blank in {blanks:,} rows, and no row says {NONE}. Does "
            "a blank mean that no label applies, or that the row is not labelled yet?",
            remedy,
            f"If a blank is not labelled yet, write {RANDOM} in a column {SAMPLE_COLUMN} beside "
            "the rows that are.",
        )

    def _labels_of(self, row: Row) -> list[str] | None:
        """By their names, and any others as they were typed. None if the row is unlabelled."""
        (vote,) = cast_votes(row, self._spec, has_verdicts=self._has_verdicts)
        if vote.is_rejected:
            raise refuse_rejection(row.place)
        if is_blank(vote.cell):  # It may have been seen, and given no label.
            return None if is_blank(row.values.get(ANNOTATION)) else []
        text = _text(vote.cell)
        items = [text] if _key(text) in self._name_of else _items(vote.cell, row.place)
        if isinstance(items, str):
            items = self._split(items)
            is_stray = len(items) == 1 and _key(items[0]) not in self._name_of
            if not items or (is_stray and marks_no_label(items[0])):
                return None
        found = {self._name_of.get(_key(item), item): _key(item) for item in items}
        if NONE in self._name_of or NONE not in found.values():
            return list(found)
        if set(found.values()) != {NONE}:
            raise OtsError(
                f"{row.place}: {quoted(vote.cell)} says both that no label applies and that "
                "some do.",
                "Correct the cell.",
                f"If {NONE} is a label like any other, list every label in {{options}}.",
            )
        return []

    def _split(self, text: str) -> list[str]:
        """Cut at every joint, but not inside a known name such as "Tax, legal"."""
        joints = list(_JOINT.finditer(text))
        starts = [0, *(joint.end() for joint in joints)]
        ends = [*(joint.start() for joint in joints), len(text)]
        pieces, first = [], 0
        while first < len(starts):
            last = min(first + self._most_pieces, len(starts)) - 1
            while last > first and _key(text[starts[first] : ends[last]]) not in self._name_of:
                last -= 1
            pieces.append(text[starts[first] : ends[last]])
            first = last + 1
        return _filled(pieces)


def parts_of(spec: QuestionSpec, rows: Sequence[Row], source: Rows) -> list[QuestionSpec]:
    column = next(filter(source.has_name, spec.label), spec.label[0])
    if spec.raters or isinstance(spec.given, JudgeColumns):
        raise OtsError(
            f"{column!r} has several labels a row, and raters' labels and other systems' answers "
            "are read only as one a row.",
            "Give one column of agreed labels. For the answers, use a model or {probability}.",
        )
    if spec.question_column or spec.options_column:
        raise OtsError(
            f"{column!r} has several labels a row, and those need one question and one list of "
            "labels for all rows.",
            "Leave out {question_column} and {options_column}, and set {question}.",
        )
    options = _options(spec, rows, source, column)
    written = _written(list(options), spec, rows, source)
    given = _probabilities(list(options), spec.given, column) if spec.given else {}
    return [
        replace(
            spec,
            is_multi=False,
            part=MultiPart(column=column, label=label, written=written),
            ready=noul_for_label(spec.question, label, description),
            options=None,
            labels_are="auto",
            given=given.get(label),
        )
        for label, description in options.items()
    ]


def _options(
    spec: QuestionSpec, rows: Sequence[Row], source: Rows, column: str
) -> dict[str, Content | None]:
    """Each label with its description: those that were given, or else those in the column."""
    names = list(spec.options or source.table.class_names.get(spec.label_at) or ())
    names = names or (spec.given.options if spec.given else [])
    if not names and spec.first_number is not None:
        raise nothing_to_count(spec)
    names = names or _labels_in((submitted(row, spec.label_at), row.place) for row in rows)
    if not 1 <= len(names) <= MAX_OPTIONS:
        raise OtsError(
            f"A multi has 1 to {MAX_OPTIONS} labels, and the column {column!r} of {source.name} "
            f"holds {len(names):,}{': ' if names else ''}{listed(names, 5)}.",
            "Check {label}.",
            "Each labelled row should name the labels that apply to it.",
        )
    if len(set(map(label_key, names)) - {""}) < len(names):
        raise OtsError(
            f"Two labels differ only in case or spaces, or one is blank: {listed(names)}.",
            "Rename one.",
        )
    return {as_typed(name): (spec.options or {}).get(name) for name in names}


def _written(
    names: list[str], spec: QuestionSpec, rows: Sequence[Row], source: Rows
) -> dict[str, str | int]:
    """How the column writes each label, which is how answers will be written."""
    first = spec.first_number
    class_names = list(map(label_key, source.table.class_names.get(spec.label_at) or ()))
    if class_names and not set(class_names) & set(map(label_key, names)):
        first = 0  # The options reword the dataset's classes.
    if first is not None:
        return {name: number for number, name in enumerate(names, first)}
    cells = [row.values.get(spec.label_at) for row in rows]
    items = [
        item for cell in cells if isinstance(cell, list) for item in cell if not is_blank(item)
    ]
    is_numbers = all(isinstance(item, int | float) for item in items)
    if items and is_numbers and all(map(INTEGER.fullmatch, names)):
        return {name: int(name) for name in names}
    return {name: name for name in names}


def _probabilities(
    names: list[str], given: ProbabilityColumns, column: str
) -> dict[str, ProbabilityColumns]:
    """Each label's column of P(yes)."""
    by_key = dict(zip(map(label_key, given.options), given.columns, strict=False))
    if set(by_key) != set(map(label_key, names)):
        raise OtsError(
            f"{column!r} needs a column of probabilities for each of its labels: {listed(names)}.",
            "In {probability}, map each label to its column.",
        )
    return {name: ProbabilityColumns(by_key[label_key(name)].names[0]) for name in names}


def _labels_in(cells: Iterable[tuple[object, str]]) -> list[str]:
    """Each label that these cells hold, in its commonest spelling. A cell comes with its place."""
    spellings, pieces, has_clear_joints = Counter[str](), Counter[str](), False
    place_of: dict[str, str] = {}
    for cell, place in cells:
        items = _items(cell, place)
        own = _filled(_CLEAR_JOINT.split(items)) if isinstance(items, str) else items
        (pieces if isinstance(items, str) else spellings).update(own)
        has_clear_joints |= len(own) > 1
        place_of.setdefault(as_typed(cell), place)
    refuse_no_value({text: place for text, place in place_of.items() if _key(text) != NONE})
    listed, whole = set(map(_key, spellings)), set(map(_key, spellings + pieces))
    for piece, count in pieces.items():
        parts = _filled(_DOUBTFUL_JOINT.split(piece))
        # Where the column joins labels in another way, a comma is likely part of a name.
        is_joined = not has_clear_joints or any(_key(part) in whole for part in parts)
        for label in parts if is_joined and _key(piece) not in listed else [piece]:
            spellings[label] += count
    names: dict[str, str] = {}
    for spelling in sorted(spellings, key=lambda text: (-spellings[text], text.swapcase())):
        if _key(spelling) != NONE and (spelling in NO_VALUE or not marks_no_label(spelling)):
            names.setdefault(_key(spelling), spelling)
    return sorted(
        names.values(), key=lambda name: name.zfill(9) if name.isdigit() else folded(name)
    )


def _items(cell: Any, place: str) -> list[str] | str:
    """A list's labels, or else text that may join several."""
    if isinstance(cell, str):
        cell = _parsed(cell_text(cell))
    if isinstance(cell, dict):
        cell = cell_items(cell)
    if isinstance(cell, set | frozenset):
        cell = sorted(cell, key=str)
    if not isinstance(cell, list):
        return _text(cell)
    if cell and all(isinstance(item, list | None) for item in cell):  # Argilla's responses.
        lists = [item for item in cell if item is not None]
        if len(lists) <= 1:
            return _items(lists[0], place) if lists else ""
    if any(isinstance(item, dict | list) for item in cell):
        raise OtsError(
            f"{place}: the labels {quoted(cell)} are whole records.",
            "Put a list of the labels' names in a column.",
            LABEL_STUDIO_REMEDY,
        )
    items = _filled(cell)
    keys = list(map(label_key, items))
    if len(set(keys)) < len(keys) and set(keys) <= {"0", "1", "false", "true"}:
        raise OtsError(
            f"{place}: {quoted(cell)} has a yes or no for each label, and names none.",
            "List the names of the labels that apply instead.",
        )
    return items


def _parsed(text: str) -> object:
    """The list or object that the text spells, or else the text without any brackets round it."""
    text = without_numpy_types(text)
    if _HASHTAGS.fullmatch(text):
        return re.findall(r"#\w+", text)
    if text.startswith(("[", "{")) and (parsed := from_json(text)) is not None:
        return parsed or []
    if items := cell_items(text):
        return items
    if not (bracketed := _BRACKETS.fullmatch(text)):
        return text
    inside = "".join(bracketed.groups(""))
    return inside.split() if _NUMBERS.fullmatch(inside) else inside or []


def _text(cell: object) -> str:
    """A lone label 1,0 would be the number 1, but here it is two labels."""
    text = cell_text(cell)
    return text.replace(",", ";") if _JOINED_NUMBERS.fullmatch(text) else text


def _filled(items: Iterable[object]) -> list[str]:
    return list(filter(None, map(as_typed, items)))


def _key(label: object) -> str:
    key = without_stop(label_key(label))
    return key.removeprefix("#") or key
