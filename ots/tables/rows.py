"""Every row and column of a table as it stands, streamed, with each row's document."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ots.errors import OtsError
from ots.questions import Content
from ots.tables.asides import marked_records
from ots.tables.columns import Column, locate
from ots.tables.formats.output import as_written, excel_length
from ots.tables.source import Wanted
from ots.tables.table import document, open_table


class InputRow(NamedTuple):
    position: int  # Among the input's data rows, from 0, as in `Example.row`.
    place: str
    cells: list[Any]  # One for each of the header's.
    document: Content | None
    reason: str | None  # Why there is no document.


class Rows:
    """Read through once when opened, so that a fault stops a job before it starts."""

    def __init__(self, data: Any, state: Sequence[str], sheet: str | None) -> None:
        self._states = [Column("state", (name,)) for name in state]
        self.path = Path(data).expanduser() if isinstance(data, str | PathLike) else None
        self.source = open_table(data, Wanted(self._states, sheet=sheet, whole=True))
        self.name, self.header = self.source.name, self.source.header
        self.count, self.longest_text = 0, (0, "")
        for place, cells in self.source.records():
            self.count += 1
            for cell in cells:
                text = as_written(cell) if isinstance(cell, dict | list | bytes) else cell
                if isinstance(text, str) and 2 * len(text) > self.longest_text[0]:
                    found = excel_length(text), f"{self.name}, {place}"
                    self.longest_text = max(self.longest_text, found, key=lambda pair: pair[0])

    def __iter__(self) -> Iterator[InputRow]:
        for position, (place, cells, aside) in enumerate(marked_records(self.source)):
            place, state, reason = f"{self.name}, {place}", None, None
            if aside and aside != "blank":
                reason = f"a row {aside}"
            else:
                try:
                    state = document(self.source.pick(cells), self._states, place)
                except OtsError:
                    reason = "the document is not Unicode text or JSON"
                if state == "":
                    state, reason = None, "the document is blank"
            yield InputRow(position, place, cells, state, reason)

    def find(self, name: str) -> int | None:
        """Where a column stands in the header, in any case or spacing."""
        column = Column("label", (name,))
        return locate(self.header, [column], self.name, [column]).get(column)


def open_rows(data: Any, state_columns: Sequence[str], sheet: str | None = None) -> Rows:
    """`data` is anything that `load_tasks` takes. The result can be iterated more than once."""
    return Rows(data, [state_columns] if isinstance(state_columns, str) else state_columns, sheet)
