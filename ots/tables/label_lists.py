"""Read a cell that holds several labels: a real list, a list written as text, or joined labels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ots.errors import OtsError
from ots.tables.cells import (
    as_typed,
    cell_items,
    cell_text,
    folded,
    from_json,
    label_key,
    quoted,
    without_numpy_types,
    without_stop,
)
from ots.tables.columns import LABEL_STUDIO_REMEDY
from ots.tables.labels import marks_no_label

NONE = "none"  # Says that no label applies, as an empty list does.

_CLEAR_JOINT = re.compile("[;|\n\uff1b]")
# These may also be part of a name. doccano joins with #, which neither C# nor #urgent is cut at.
_DOUBTFUL_JOINT = re.compile("[,\uff0c\u3001]|(?<=[^\\s,;|])#(?=[^\\s#,;|])")
_JOINT = re.compile(f"{_CLEAR_JOINT.pattern}|{_DOUBTFUL_JOINT.pattern}")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]|\{([^{}]*)\}|c?\(([^()]*)\)")
_HASHTAGS = re.compile(r"(?:#\w+\s*){2,}")
_NUMBERS = re.compile(r"[\d\s]+")
_JOINED_NUMBERS = re.compile(r"[\d,;|]+")


class LabelLists:
    """Reads cells of one column. `written` has each label's name, and how the column writes it.

    `class_names` are what a dataset's numbers stand for.
    """

    def __init__(self, written: Mapping[str, object], class_names: Sequence[str] = ()) -> None:
        self._name_of = {_key(name): name for name in written}
        self._name_of |= {_key(each): name for name, each in written.items()}
        for number, class_name in enumerate(class_names):
            self._name_of.setdefault(str(number), self._name_of.get(_key(class_name), class_name))
        self._most_pieces = max((len(_JOINT.split(key)) for key in self._name_of), default=1)

    def read(self, cell: object, place: str) -> list[str] | None:
        """The labels by their names, and any others as they were typed. None if unlabelled."""
        text = _text(cell)
        items = [text] if _key(text) in self._name_of else _items(cell, place)
        if isinstance(items, str):
            items = self._split(items)
            if not items or (len(items) == 1 and self._is_mark(items[0])):
                return None
        found = {self._name_of.get(_key(item), item): _key(item) for item in items}
        if NONE in self._name_of or NONE not in found.values():
            return list(found)
        if set(found.values()) != {NONE}:
            raise OtsError(
                f"{place}: {quoted(cell)} says both that no label applies and that some do.",
                "Correct the cell.",
                f"If {NONE} is a label like any other, list every label in {{options}}.",
            )
        return []

    def _is_mark(self, text: str) -> bool:
        return _key(text) not in self._name_of and marks_no_label(text)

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


def labels_in(cells: Iterable[tuple[object, str]]) -> list[str]:
    """Each label that these cells hold, in its commonest spelling. A cell comes with its place."""
    spellings, pieces, has_clear_joints = Counter[str](), Counter[str](), False
    for cell, place in cells:
        items = _items(cell, place)
        own = _filled(_CLEAR_JOINT.split(items)) if isinstance(items, str) else items
        (pieces if isinstance(items, str) else spellings).update(own)
        has_clear_joints |= len(own) > 1
    listed, whole = set(map(_key, spellings)), set(map(_key, spellings + pieces))
    for piece, count in pieces.items():
        parts = _filled(_DOUBTFUL_JOINT.split(piece))
        # Where the column joins labels in another way, a comma is likely part of a name.
        is_joined = not has_clear_joints or any(_key(part) in whole for part in parts)
        for label in parts if is_joined and _key(piece) not in listed else [piece]:
            spellings[label] += count
    names: dict[str, str] = {}
    for spelling in sorted(spellings, key=lambda text: (-spellings[text], text.swapcase())):
        if _key(spelling) != NONE and not marks_no_label(spelling):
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
