"""XLSX, with drop-down lists of the options in the label cells that it writes."""

import datetime
import logging
import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import count, islice, zip_longest
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from ots.errors import OtsError
from ots.tables.cells import header_key, is_blank, listed, quoted
from ots.tables.columns import HEADER_SEARCH_ROWS, find_header
from ots.tables.formats.common import Layout, WriteRow, as_written, excel_length, write_sheet_text
from ots.tables.formats.sheet_xml import check_reach, uncalculated
from ots.tables.source import PlacedCells, RawTable, Wanted, check_size, count_above, empty

_log = logging.getLogger(__name__)
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
_MOST_DIGITS = 15  # Excel drops the rest of a number's.
_FIRST_DAY = datetime.date(1900, 3, 1)  # Its calendar is wrong before this.
_MOST_INLINE = 255  # The characters of a drop-down list, with the commas between the options.
_PLAIN_NUMBER = re.compile(r"0|-?[1-9]\d*")
_TIME_FORMATS = {  # A datetime is also a date, so it comes first.
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def read(path: Path, wanted: Wanted) -> RawTable:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path.name, sum(member.file_size for member in archive.infolist()))
            with CalamineWorkbook.from_path(path) as book:
                sheet, header_row = _choose_sheet(path.name, archive, book, wanted)
            formulas = uncalculated(archive, sheet.name)
    except (zipfile.BadZipFile, CalamineError, KeyError, ParseError) as error:
        raise OtsError(
            f"{path.name} is not a readable workbook ({error}). Save it again as .xlsx, "
            "without a password."
        ) from None
    if sheet.start is None:
        raise empty(path.name)
    left = sheet.start[1]  # The rows start at the first column that holds anything.
    *above, header = islice(_rows(path.name, sheet), header_row + 1)
    positions = wanted.locate(header, path.name)
    wanted.check_rows(
        f"{path.name}, down to its row {sheet.end[0] + 1},", sheet.end[0] - header_row
    )
    for column, cell in formulas.items():
        problem = f"{path.name}, cell {cell}: the formula has no saved value"
        if column - left in map(positions.get, wanted.columns):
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
        for index, cells in islice(enumerate(_rows(path.name, sheet)), header_row + 1, None):
            running |= {at: (bottom, cells[at]) for at, bottom in merged_from.get(index, ())}
            if not all(map(is_blank, cells)):  # Else it only makes the row above taller.
                for at, (bottom, value) in running.items():
                    cells[at] = value if index <= bottom else cells[at]
            yield f"row {index + 1}", cells

    return RawTable(path.name, header, positions, records, count_above(above), is_grid=True)


def _choose_sheet(
    name: str, archive: zipfile.ZipFile, book: Any, wanted: Wanted
) -> tuple[Any, int]:
    """The sheet whose header fits best, and that header's row."""
    titles = [
        title
        for title in book.sheet_names
        if wanted.fields.sheet is None or header_key(title) == header_key(wanted.fields.sheet)
    ]
    if not titles:
        raise OtsError(
            f"{name} has no sheet {wanted.fields.sheet!r}. It has {listed(book.sheet_names)}.",
            "Choose one with {sheet}.",
        )
    fits: dict[str, tuple[int, int]] = {}
    for title in titles:
        check_reach(name, archive, title, is_alone=len(titles) == 1)
        sheet = book.get_sheet_by_name(title)
        top = list(islice(_rows(name, sheet), HEADER_SEARCH_ROWS)) if sheet.start else []
        fit, header_row = find_header(top, wanted.columns)
        if not fits or fit > max(fits.values()):
            best = sheet, header_row
        fits[title] = fit
    required = sum(column not in wanted.optional for column in wanted.columns)
    enough = max(max(fits.values())[0], required, 1)
    complete = [title for title, (found, _) in fits.items() if found == enough]
    if len(complete) > 1:
        raise OtsError(
            f"{name} has the data on several sheets: {listed(complete)}.",
            "Choose one with {sheet}.",
        )
    return best


def _rows(name: str, sheet: Any) -> Iterator[list[Any]]:
    done = 0
    try:
        for row in sheet.iter_rows():
            yield list(map(_value, row))
            done += 1
    except BaseException as error:
        # Far enough below zero, calamine panics, with a class that cannot be imported.
        if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
            raise
        raise OtsError(
            f"{name}, row {done + 1}: a date or duration on the sheet {sheet.name!r} cannot be "
            f"read ({error}).",
            "Correct it, or format the cell as a number.",
        ) from None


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
    offered = {header_key(name): names for name, names in layout.options.items() if names}
    keys = enumerate(map(header_key, layout.header))
    options = {at: offered[key] for at, key in keys if key in offered}
    _offer_as_text(book, sheet, options)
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
                write_sheet_text(sheet, row, at, text)

    try:
        write_row(layout.header)
        yield write_row
        _add_drop_downs(book, sheet, options, next(numbers) - 1)
        book.close()
    except FileCreateError as error:
        raise OSError(str(error)) from None
    finally:
        for each in book.worksheets():
            each.row_data_fh.close()  # Its scratch file, which only book.close() would close.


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


def _offer_as_text(book: Any, sheet: Any, options: Mapping[int, Sequence[str]]) -> None:
    """Call before any row is written. Excel would take a chosen 1-2 for a date, and 007 for 7."""
    for column, names in options.items():
        if any(
            re.search(r"\d|^[-+=]", name) and not _PLAIN_NUMBER.fullmatch(name) for name in names
        ):
            sheet.set_column(column, column, None, book.add_format({"num_format": "@"}))


def _add_drop_downs(book: Any, sheet: Any, options: Mapping[int, Sequence[str]], rows: int) -> None:
    """`options` are by column. Another label may still be typed, after a warning."""
    sources: dict[int, Any] = {column: list(names) for column, names in options.items()}
    if apart := {at: names for at, names in options.items() if not _fits_inline(names)}:
        sources |= _on_hidden_sheet(book, apart)
    for column, source in sources.items():
        rule = {
            "validate": "list",
            "source": source,
            "error_type": "warning",
            "error_message": "This is not one of the options.",
        }
        sheet.data_validation(1, column, max(rows, 1), column, rule)


def _fits_inline(names: Sequence[str]) -> bool:
    is_plain = not any(re.search('[,"\n]', name) for name in names)
    return is_plain and excel_length(",".join(names)) <= _MOST_INLINE


def _on_hidden_sheet(book: Any, options: Mapping[int, Sequence[str]]) -> dict[int, str]:
    """Each list's range. They start so low that no option is read back as a table's heading."""
    from xlsxwriter.utility import xl_range_abs

    sheet, top = book.add_worksheet("ots_options"), HEADER_SEARCH_ROWS
    sheet.hide()
    for row, names in enumerate(zip_longest(*options.values()), top):
        for at, name in enumerate(names):
            if name is not None:
                write_sheet_text(sheet, row, at, name)
    return {
        column: f"={sheet.name}!{xl_range_abs(top, at, top + len(names) - 1, at)}"
        for at, (column, names) in enumerate(options.items())
    }
