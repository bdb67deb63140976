"""The columns that a job wants, and finding them in a header or among a grid's first rows."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ots.batch import PICKED, RANDOM, Mark
from ots.errors import OtsError
from ots.tables.cells import cell_text, header_key, is_blank, label_key, listed, quoted

HEADER_SEARCH_ROWS = 50
FIRST_SAMPLE_REMEDY = "If you have no labels yet, draw some rows to label with {first_sample}."
LABEL_STUDIO_REMEDY = (
    "If this is Label Studio's full JSON export, export as JSON-MIN or CSV instead: those give "
    "the text and the label a column each."
)


class Column(NamedTuple):
    setting: str | None  # As in `ots.naming`. None for one that nobody asked for.
    names: tuple[str, ...]  # The first of these that exists is used.


def named(setting: str, name: str | None) -> Column:
    """A column that the user may leave unnamed."""
    return Column(setting, () if name is None or name == "" else (name,))


def locate(
    header: Sequence[object],
    columns: Sequence[Column],
    name: str,
    optional: Collection[Column] = (),
) -> dict[Column, int]:
    keys, positions = [header_key(cell) for cell in header], {}
    for column in columns:
        present = [wanted for wanted in column.names if header_key(wanted) in keys]
        if present:
            if column.setting and keys.count(header_key(present[0])) > 1:
                raise OtsError(f"{name} has two columns named {present[0]!r}.", "Rename one.")
            positions[column] = keys.index(header_key(present[0]))
        elif column not in optional:
            raise _missing(column, header, name)
    return positions


def _missing(column: Column, header: Sequence[object], name: str) -> OtsError:
    found = [text for text in map(cell_text, header) if text]
    remedies = ["Add or rename the column.", f"Or choose one of those with {{{column.setting}}}."]
    if {"data", "annotations"} <= set(found):
        remedies.append(LABEL_STUDIO_REMEDY)
    elif column.setting == "label":
        remedies.append(FIRST_SAMPLE_REMEDY)
    return OtsError(
        f"{name} has no column {' or '.join(map(quoted, column.names))}. Its columns are: "
        f"{listed(found) or 'none'}.",
        *remedies,
    )


def find_header(
    top: Sequence[Sequence[object]], columns: Sequence[Column]
) -> tuple[tuple[int, int], int]:
    """How well the best of a grid's first rows serves as its header, and that row's index."""
    fits = [(_count_found(row, columns), sum(not is_blank(cell) for cell in row)) for row in top]
    if not fits:
        return (0, 0), 0
    found, widest = max(fits)
    # A header may leave one column unnamed, so a slightly wider row below does not displace it.
    enough = (found, min(widest, max(2, widest - 1)))
    return (found, widest), next(index for index, fit in enumerate(fits) if fit >= enough)


def _count_found(header: Sequence[object], columns: Sequence[Column]) -> int:
    keys = {header_key(cell) for cell in header}
    asked_for = [column for column in columns if column.setting]
    return sum(any(header_key(name) in keys for name in column.names) for column in asked_for)


Names = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class Fields:
    """Where a table's rows stand, and which columns describe a row whatever is asked of it."""

    state: Names = "text"  # The document. Several columns make an object, and None makes none.
    group: str | None = None
    id: str | None = None
    tag: str | None = None
    sheet: str | None = None
    encoding: str | None = None  # Of a text file. None is UTF-8.

    @property
    def document_at(self) -> list[Column]:
        return [Column("state", (name,)) for name in as_list(self.state)]

    def at(self, setting: Literal["group", "id", "tag"]) -> Column:
        return named(setting, getattr(self, setting))

    @property
    def columns(self) -> list[Column]:
        return [*self.document_at, self.at("group"), self.at("id"), self.at("tag")]


def as_list(names: Names) -> list[str]:
    """A frame's columns may be named by numbers."""
    if names is None:
        return []
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [str(names)]
    return list(map(str, names))


SAMPLE_COLUMN = "ots_sample"
ROW_COLUMN = "ots_row"  # A name for a row that has no document to be known by.

SAMPLE_AT, ROW_AT = Column("sample", (SAMPLE_COLUMN,)), Column(None, (ROW_COLUMN,))

_HEADLESS = "without a heading"
# A blank heading, and what pandas, polars, Arrow and Excel put in its place.
_NO_HEADING = re.compile(r"(unnamed:?\d+|duplicated\d+|column\d+)?")
_MARKS: dict[str, Mark] = {PICKED: PICKED, RANDOM: RANDOM}


def headless_columns(header: Sequence[object]) -> dict[Column, int]:
    """Pasting rows under another table's header leaves their marks in one of these."""
    return {
        Column(None, (_HEADLESS, str(at))): at
        for at, heading in enumerate(header)
        if _NO_HEADING.fullmatch(header_key(heading))
    }


def mark_of(values: Mapping[Column, Any]) -> Mark | None:
    headless = (cell for column, cell in values.items() if column.names[0] == _HEADLESS)
    keys = map(label_key, [values.get(SAMPLE_AT), *headless])
    return next((_MARKS[key] for key in keys if key in _MARKS), None)
