"""Each row's label as text, and blank where a cell only marks a row as unlabelled."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ots.errors import Message, OtsError
from ots.tables.asked import Asked
from ots.tables.cells import INTEGER, cell_text, folded, label_key, label_text, listed, quoted
from ots.tables.columns import LABEL_STUDIO_REMEDY
from ots.tables.examples import LabelType
from ots.tables.row_options import row_options
from ots.tables.rows import Row

_log = logging.getLogger(__name__)
KEEP_AS_OPTION = "If it is an option, list every option in {options}."
_SHEET_ERROR = re.compile(r"#(n/a|ref!|value!|div/0!|name\?|num!|null!|spill!|calc!|error!)")
_MARK = re.compile("[?.\u2026\u2010-\u2015-]+")
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_WRITTEN_LIST = re.compile(rf"\[(?:{_QUOTED}(?:,? ?{_QUOTED})*)?\]")


def read_labels(rows: Sequence[Row], asked: Asked, class_names: list[str] | None) -> list[str]:
    column, options_column = asked.label_at, asked.options_at
    declared = {label_key(name) for name in asked.options or class_names or ()}
    if not declared and asked.probability and not isinstance(asked.probability, str):
        declared = set(map(label_key, asked.probability))

    def is_option(label: str, row: Row) -> bool:
        if not options_column.names:
            return folded(label) in declared
        options = row_options(cell_text(row.values.get(options_column)), row.place)
        return folded(label) in map(label_key, options.written)

    labels = [label_text(row.values.get(column)) for row in rows]
    for at, (label, row) in enumerate(zip(labels, rows, strict=True)):
        if label.startswith(("[", "{")) and not is_option(label, row):
            labels[at] = only_item(row.values[column], label, row.place)
    keys = {folded(label) for label in labels if label}
    if keys == {"-1"} and not is_option("-1", first := rows[labels.index("-1")]):
        raise OtsError(
            f"{first.place}: the label is -1, which marks an unlabelled split.",
            "Use labelled rows.",
            "A dataset often has them under {split=validation}.",
        )
    marks = {key for key in keys if _SHEET_ERROR.fullmatch(key)}
    others = {key for key in keys - marks if not _MARK.fullmatch(key)}
    # Beside + or a single other label, - is a class.
    if len(others) > 1 and all(any(map(str.isalnum, key)) for key in others):
        marks = keys - others
    if "-1" in keys and (
        class_names or options_column.names or _minus_one_is_blank(others, asked, declared)
    ):
        marks.add("-1")
    marked = {
        at: label
        for at, (label, row) in enumerate(zip(labels, rows, strict=True))
        if folded(label) in marks and not is_option(label, row)
    }
    if marked:
        _log.warning(
            Message(
                f"Rows labelled {listed(sorted(set(marked.values())))} are taken as unlabelled, "
                f"from {rows[min(marked)].place} on.",
                "To keep them, list every option in {options}.",
            )
        )
    return ["" if at in marked else label for at, label in enumerate(labels)]


def marks_no_label(text: str) -> bool:
    """Whether a cell that holds no option only says that its row has no label."""
    key = folded(text)
    return bool(key == "-1" or _SHEET_ERROR.fullmatch(key) or _MARK.fullmatch(key))


def label_type(types: set[type], names: list[str]) -> LabelType | None:
    """Of a label column whose cells have these types, if it is not text and holds every name."""
    if types == {bool} and set(map(folded, names)) == {"false", "true"}:
        return "bool"
    # pandas turns whole numbers into floats when one is missing.
    if types and types <= {int, float} and all(map(INTEGER.fullmatch, names)):
        return "int"
    return None


def typed_labels(names: list[str], kind: LabelType | None) -> list[Any]:
    """Names that do not spell such values stay text."""
    if kind == "bool" and label_type({bool}, names):
        return [folded(name) == "true" for name in names]
    if kind == "int" and label_type({int}, names):
        return list(map(int, names))
    return names


def several_labels(place: str, labels: list[str], *remedies: str) -> OtsError:
    return OtsError(
        f"{place}: the row has several labels ({listed(labels, 5)}), and a question has one right "
        "answer.",
        "These may be several people's labels: then name the column in {raters}, which takes "
        "their majority.",
        "If they all apply, use {multi}.",
        *remedies,
    )


def cell_items(cell: Any) -> list[Any] | None:
    """What a cell holds that is a list or an object, or the text of one. None for any other."""
    text = label_text(cell)
    if isinstance(cell, str) and _WRITTEN_LIST.fullmatch(text):
        cell = [item[1:-1] for item in re.findall(_QUOTED, text)]  # As pandas saves a list.
    elif isinstance(cell, str) and text.startswith(('{"', '[{"')):
        with suppress(ValueError, RecursionError):
            cell = json.loads(text)
    if isinstance(cell, dict):  # Label Studio writes several choices as {"choices": [...]}.
        cell = cell["choices"] if isinstance(cell.get("choices"), list) else [cell]
    return cell if isinstance(cell, list) else None


def only_item(cell: Any, text: str, place: str) -> str:
    """The one label in such a cell."""
    if (items := cell_items(cell)) is None:
        return text
    if any(isinstance(item, dict) for item in items):
        raise OtsError(
            f"{place}: the label {quoted(text)} is a whole record.",
            "Put the label itself in a column.",
            LABEL_STUDIO_REMEDY,
        )
    labels = list({folded(label): label for label in map(label_text, items) if label}.values())
    if len(labels) > 1:
        raise several_labels(place, labels)
    return labels[0] if labels else ""


def _minus_one_is_blank(keys: set[str], asked: Asked, declared: set[str]) -> bool:
    """On the hub, -1 marks a row without a label. On a scale around 0, it is a level."""
    numbers = {int(key) for key in keys if INTEGER.fullmatch(key.removeprefix("+"))}
    if len(numbers) < len(keys) or any(map(INTEGER.fullmatch, declared)):
        return min(numbers) == -1
    if asked.type == "noul":
        return numbers == {-1, 0, 1}
    if declared:  # From -1 up, the numbers might be the options in turn.
        return min(numbers) == -1 and max(numbers) > len(declared) - 2
    return min(numbers) == -1 and max(numbers) > 1
