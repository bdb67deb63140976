"""XLSX."""

import datetime
import logging
import math
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import count, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from ots.errors import OtsError
from ots.tables.cells import header_key, is_blank, listed, quoted
from ots.tables.columns import HEADER_SEARCH_ROWS, find_header, locate
from ots.tables.formats.formulas import uncalculated
from ots.tables.formats.output import Layout, WriteRow, as_written, excel_length
from ots.tables.source import PlacedCells, Table, Wanted, check_size, count_above, empty, one_each

_log = logging.getLogger(__name__)
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
_MOST_DIGITS = 15  # Excel drops the rest of a number's.
_FIRST_DAY = datetime.date(1900, 3, 1)  # Its calendar is wrong before this.
_TIME_FORMATS = {  # A datetime is also a date, so it comes first.
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def read(path: Path, wanted: Wanted) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path.name, sum(member.file_size for member in archive.infolist()))
            with CalamineWorkbook.from_path(path) as book:
                sheet, header_row = _choose_sheet(path.name, book, wanted)
            formulas = uncalculated(archive, sheet.name)
    except (zipfile.BadZipFile, CalamineError, KeyError, ParseError) as error:
        raise OtsError(
            f"{path.name} is not a readable workbook ({error}). Save it again as .xlsx, "
            "without a password."
        ) from None
    if sheet.start is None:
        raise empty(path.name)
    left = sheet.start[1]  # The rows start at the first column that holds anything.
    *above, header = (list(map(_value, row)) for row in islice(sheet.iter_rows(), header_row + 1))
    positions = locate(header, wanted.columns, path.name)
    wanted.check_rows(path.name, sheet.end[0] - header_row)
    for column, cell in formulas.items():
        problem = f"{path.name}, cell {cell}: the formula has no saved value"
        if column - left in positions.values():
            raise OtsError(f"{problem}. Open the file in a spreadsheet, recalculate, and save it.")
        if wanted.whole:
            _log.warning("%s, so the output lacks that column's results.", problem)

    # A merged cell's value stands in its first row alone. A merged title or header is left so.
    merged_from = defaultdict(list)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if header_row < top < bottom and 0 <= column - left < len(header):
            merged_from[top].append((column - left, bottom))

    def records() -> Iterator[PlacedCells]:
        running: dict[int, tuple[int, Any]] = {}
        for index, row in islice(enumerate(sheet.iter_rows()), header_row + 1, None):
            cells = list(map(_value, row))
            running |= {at: (bottom, cells[at]) for at, bottom in merged_from.get(index, ())}
            if not all(map(is_blank, cells)):  # Else it only makes the row above taller.
                for at, (bottom, value) in running.items():
                    cells[at] = value if index <= bottom else cells[at]
            yield f"row {index + 1}", cells

    return Table(path.name, header, one_each(positions), records, count_above(above), is_grid=True)


def _choose_sheet(name: str, book: Any, wanted: Wanted) -> tuple[Any, int]:
    sheets = {
        title: book.get_sheet_by_name(title)
        for title in book.sheet_names
        if wanted.sheet is None or header_key(title) == header_key(wanted.sheet)
    }
    if not sheets:
        raise OtsError(
            f"{name} has no sheet {wanted.sheet!r}. Set task.sheet to one of: "
            f"{listed(book.sheet_names)}."
        )
    fits = {
        title: find_header(
            list(islice(sheet.iter_rows(), HEADER_SEARCH_ROWS)) if sheet.start else [],
            wanted.columns,
        )
        for title, sheet in sheets.items()
    }
    best = max(fits, key=lambda title: fits[title][0])
    enough = max(fits[best][0][0], sum(column.required for column in wanted.columns), 1)
    complete = [title for title, ((found, _), _) in fits.items() if found == enough]
    if len(complete) > 1:
        raise OtsError(
            f"{name} has the data on several sheets. Set task.sheet to one of: {listed(complete)}."
        )
    return sheets[best], fits[best][1]


def _value(cell: Any) -> Any:
    """A sheet has one type of number, and the reader gives an empty cell as empty text."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return None if cell == "" else cell


@contextmanager
def write(path: Path, layout: Layout) -> Iterator[WriteRow]:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    _check_limit(layout.row_count + 1, MAX_SHEET_ROWS, "rows")
    _check_limit(len(layout.header), MAX_SHEET_COLUMNS, "columns")
    length, place = layout.longest_text
    _check_limit(length, MAX_CELL_LENGTH, f"characters in a cell ({place})")
    book = Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
    sheet, numbers = book.add_worksheet(), count()
    sheet.freeze_panes(1, 0)
    styles = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}

    def write_row(cells: Sequence[Any]) -> None:
        _check_limit((row := next(numbers)) + 1, MAX_SHEET_ROWS, "rows")
        for at, value in enumerate(cells):
            if isinstance(value, bool):
                sheet.write_boolean(row, at, value)
            elif _fits_as_number(value):
                sheet.write_number(row, at, value)
            elif kind := _time_kind(value):
                sheet.write_datetime(row, at, value, styles[kind])
            elif text := as_written(value):
                if 2 * len(text) > MAX_CELL_LENGTH:
                    what = f"characters in a cell (row {row + 1}, {quoted(text)})"
                    _check_limit(excel_length(text), MAX_CELL_LENGTH, what)
                if text.startswith("<r>"):  # XlsxWriter would take it for its own markup.
                    sheet.write_rich_string(row, at, text[0], text[1], text[2:])
                else:
                    sheet.write_string(row, at, text)

    try:
        write_row(layout.header)
        yield write_row
        book.close()
    except FileCreateError as error:
        raise OSError(str(error)) from None
    finally:
        sheet.row_data_fh.close()  # The rows' scratch file, which only book.close() would close.


def _check_limit(found: int, most: int, what: str) -> None:
    if found > most:
        raise OtsError(
            f"The output has {found:,} {what}, and a sheet holds {most:,}. "
            "Write .csv, .jsonl or .parquet instead."
        )


def _fits_as_number(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return value.is_finite() and len(value.as_tuple().digits) <= _MOST_DIGITS
    return isinstance(value, int) and abs(value) < 10**_MOST_DIGITS


def _time_kind(value: Any) -> type | None:
    if getattr(value, "tzinfo", None) is not None:
        return None
    if isinstance(value, datetime.date) and value.toordinal() < _FIRST_DAY.toordinal():
        return None
    return next((kind for kind in _TIME_FORMATS if isinstance(value, kind)), None)
