"""Any kind of data as one stream of rows, for loading, predicting, picking and auditing."""

import json
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ots.errors import OtsError
from ots.questions import Content, as_text, clean_state, is_blank_document
from ots.tables.cells import cell_text, header_key, is_blank
from ots.tables.columns import Column, Fields, locate
from ots.tables.formats import open_file
from ots.tables.formats.common import as_written, excel_length
from ots.tables.frames import HubDataset, open_dataset, open_frame, open_hub, open_stream
from ots.tables.source import RawTable, Wanted

NOT_TEXT = "the document is not Unicode text or JSON"
EMPTY = "blank"
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|count)( result| rows)?:?", re.I)
_FIGURE = re.compile(r"[-+($€£]*\s?\d[\d.,\s]*[%)$€£]?")


class Row(NamedTuple):
    position: int  # Among the input's data rows, from 0.
    place: str  # Where the user will find it, such as "tickets.csv, row 12".
    values: dict[Column, Any]  # Of the wanted columns.
    cells: list[Any]  # One for each of the header's, if the table is read whole.
    document: Content | None  # Empty if it is blank, and None if it is `NOT_TEXT`.
    aside: str | None  # Why the row holds no data, if it does not.


class Rows:
    """It can be iterated more than once. `columns` are wanted besides those of `fields`.

    A table that is `whole` is passed on with all its columns. It is read through once here, so that
    a fault stops a job before it starts.
    """

    def __init__(
        self,
        data: Any,
        fields: Fields,
        columns: Sequence[Column] = (),
        optional: Collection[Column] = (),
        *,
        whole: bool = False,
    ) -> None:
        columns = [each for each in dict.fromkeys([*fields.columns, *columns]) if each.names]
        self.optional = {*optional, *(column for column in columns if not column.setting)}
        self.path = Path(data).expanduser() if isinstance(data, str | PathLike) else None
        self.table = _open(self.path or data, Wanted(columns, self.optional, fields, whole))
        self.fields, self.name, self.header = fields, self.table.name, self.table.header
        self.document_at = list(filter(self.has, fields.document_at))
        self.needs_documents = any(column not in optional for column in self.document_at)
        self._whole = whole
        self.count, self.longest_text = 0, (0, "")
        self._types: set[tuple[int, type]] = set()
        if whole:
            self._read_through()

    def __iter__(self) -> Iterator[Row]:
        records, keys = self.table.records(), list(map(header_key, self.header))
        top = list(islice(records, 2))
        # Qualtrics writes each column's question under its name, and then its id.
        extra = max((n for n, row in enumerate(top, 1) if _has_import_ids(row[1])), default=0)
        for position, (place, cells) in enumerate(chain(top, records)):
            aside = "continuing the header" if position < extra else self._why_aside(cells, keys)
            values = self.table.pick(cells)
            document = "" if aside else _document(values, self.document_at)
            kept = cells if self._whole else []
            yield Row(position, f"{self.name}, {place}", values, kept, document, aside)

    def has(self, column: Column) -> bool:
        return column in self.table.positions

    def has_name(self, name: str) -> bool:
        return header_key(name) in map(header_key, self.header)

    def find(self, name: str) -> int | None:
        """Where a column stands in a whole table's header, in any case or spacing."""
        column = Column("label", (name,))
        return locate(self.header, [column], self.name, optional=[column]).get(column)

    def types_in(self, name: str) -> set[type]:
        """Those of a whole table's values in that column."""
        wanted = self.find(name)
        return {kind for at, kind in self._types if at == wanted} - {type(None)}

    def _why_aside(self, cells: list[Any], header_keys: list[str]) -> str | None:
        if all(map(is_blank, cells)):
            return EMPTY if self.table.is_grid else None
        if all(_could_be(cell, key) for cell, key in zip(cells, header_keys, strict=True)):
            return "repeating the header"
        return "of totals" if _is_total(cells) else None

    def _read_through(self) -> None:
        for place, cells in self.table.records():
            self.count += 1
            self._types.update(enumerate(map(type, cells)))
            for cell in cells:
                text = as_written(cell) if isinstance(cell, dict | list | bytes) else cell
                if isinstance(text, str) and 2 * len(text) > self.longest_text[0]:
                    found = excel_length(text), f"{self.name}, {place}"
                    self.longest_text = max(self.longest_text, found, key=lambda pair: pair[0])


def _open(data: Any, wanted: Wanted) -> RawTable:
    if isinstance(data, Path):
        return open_file(data, wanted)
    if isinstance(data, HubDataset):
        return open_hub(data, wanted)
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        return open_frame(data, "data", wanted)
    if "datasets" in sys.modules and isinstance(data, sys.modules["datasets"].Dataset):
        return open_dataset(data, "data", wanted)
    if hasattr(data, "__arrow_c_stream__"):
        return open_stream(data, "data", wanted)
    raise OtsError(
        f"Cannot read rows from a {type(data).__name__}.",
        "Pass a file's path, a DataFrame of pandas or polars, an Arrow table, or one split of a "
        "dataset, as a datasets.Dataset.",
    )


def _document(values: Mapping[Column, Any], columns: Sequence[Column]) -> Content | None:
    """One column is the document itself. Several make an object with their names as keys."""

    def content(cell: object) -> Content:
        text = cell_text(cell)
        return clean_state(json.loads(text)) if isinstance(cell, dict | list) else text

    try:
        parts = {column.names[0]: content(values[column]) for column in columns}
        if is_blank_document(parts):
            return ""
        document: Content = parts if len(parts) > 1 else next(iter(parts.values()))
        as_text(document)
    except OtsError:
        return None
    return document


def _could_be(cell: object, key: str) -> bool:
    return not (isinstance(cell, str) and len(cell) > 2 * len(key) + 50) and header_key(cell) == key


def _has_import_ids(cells: list[Any]) -> bool:
    texts = [text for text in map(cell_text, cells) if text]
    return bool(texts) and all(text[2:].startswith("ImportId") for text in texts)


def _is_total(cells: list[Any]) -> bool:
    texts = (cell_text(cell) for cell in cells if not is_blank(cell))
    if not _TOTAL.fullmatch(next(texts, "")):
        return False
    figures = list(texts)
    # Beside a single digit, the word is as likely a document, and the digit its label.
    return all(map(_FIGURE.fullmatch, figures)) and any(len(f.lstrip("+-")) > 1 for f in figures)
