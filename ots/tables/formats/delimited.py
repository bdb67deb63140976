"""CSV and TSV."""

import codecs
import csv
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ots.errors import OtsError
from ots.tables.cells import escape_formula, is_blank, quoted, unescape_formula
from ots.tables.columns import HEADER_SEARCH_ROWS, find_header
from ots.tables.formats.common import Layout, WriteRow, as_written, lines_of
from ots.tables.source import (
    MAX_FILE_BYTES,
    PlacedCells,
    RawTable,
    Wanted,
    count_above,
    empty,
    in_blocks,
)

_PROSE = ("state", "question_column")
_BLOCK_CHARACTERS = 1_000_000
_MOST_VALUES = 1000  # A column.
_LONGEST_VALUE = 100
_DIGIT = re.compile(r"\d")
_STARTS_WITH_AMOUNT = re.compile(r"\d+,\d")
_ENDS_WITH_AMOUNT = re.compile(r"\d,\d+$")


class _Parsed(NamedTuple):
    row: int  # As a spreadsheet numbers it.
    first_line: int
    last_line: int
    cells: list[str]


class _Profile:
    """Notices quoting slips that still parse, by how a row differs from the file's other rows.

    It knows how many values the rows have, and which short values each column holds.
    """

    def __init__(self, separator: str, header_width: int) -> None:
        self._separator, self._header_width = separator, header_width
        self._widths: Counter[int] = Counter()
        self._values: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)  # Width, column.
        self._spaced_rows = self._usual_width = 0
        self._shapes: dict[int, set[str]] = {}  # By column, as they are needed.

    def extend(self, rows: Iterable[Sequence[str]]) -> None:
        for cells in rows:
            self._widths[len(cells)] += 1
            self._spaced_rows += any(cell.startswith(" ") for cell in cells[1:])
            for at, cell in enumerate(cells[: self._header_width]):
                seen = self._values[len(cells), at]
                if cell in seen or (len(seen) < _MOST_VALUES and len(cell) <= _LONGEST_VALUE):
                    seen[cell] += 1
        widths = self._widths
        self._usual_width = max(widths, key=lambda width: (widths[width], -width), default=0)
        self._shapes.clear()

    def swallows_rows(self, cells: Sequence[str]) -> bool:
        """Whether a value's line breaks mostly stand between one row's end and another's start."""
        for at, cell in enumerate(cells):
            lines = [line for line in re.split(r"[\r\n]+", cell) if line]
            signs = [self._signs_of_new_row(*pair, at) for pair in pairwise(lines)]
            if sum(signs) >= 2 and 2 * sum(map(bool, signs)) > len(signs):
                return True
        return False

    def spills(self, cells: Sequence[str], at: int) -> bool:
        """Whether the text at `at` seems to run on into the next column."""
        if len(cells) <= max(self._usual_width, at + 1):
            return False
        after = cells[at + 1]
        if not after.strip() or self._likeness(after, at + 1):
            return False
        if len(cells) > self._header_width:
            return True
        # It may be a note that most rows lack. But a comma in prose has a space after it.
        return after.startswith(" ") and 2 * self._spaced_rows < self._widths.total()

    def _signs_of_new_row(self, before: str, after: str, at: int) -> int:
        to_end = max(self._usual_width - 1 - at, 0)
        end = before.rsplit(self._separator, to_end)[1:]
        start = after.split(self._separator, at)[:-1]
        if len(end) < to_end or len(start) < at:
            return 0
        if self._separator == ",":  # The comma of 1,500 separates nothing.
            start = [] if at == 1 and _STARTS_WITH_AMOUNT.match(after) else start
            end = [] if to_end == 1 and _ENDS_WITH_AMOUNT.search(before[-30:]) else end
        columns = [*enumerate(start), *enumerate(end, at + 1)]
        return sum(self._likeness(cell, column) for column, cell in columns if cell.strip())

    def _likeness(self, cell: str, at: int) -> int:
        """2 for a value that the column repeats, 1 for one that it has or is shaped like."""
        values = self._values.get((self._usual_width, at), Counter())
        if at not in self._shapes:
            self._shapes[at] = {_DIGIT.sub("9", value) for value in values}
        return min(values[cell], 2) or int(_DIGIT.sub("9", cell) in self._shapes[at])


def read(path: Path, wanted: Wanted) -> RawTable:
    csv.field_size_limit(MAX_FILE_BYTES)
    # The separator is the one under which some row names the wanted columns.
    parse = partial(_parse, path, wanted.fields.encoding)
    tops = {
        mark: [row.cells for row in islice(parse(mark, strict=False), HEADER_SEARCH_ROWS)]
        for mark in ",;\t|"
    }
    fits = {mark: find_header(top, wanted.columns) for mark, top in tops.items()}
    separator = max(fits, key=lambda mark: fits[mark][0])
    if not tops[separator]:
        raise empty(path.name)
    header_row = fits[separator][1]
    header, left_out = tops[separator][header_row], count_above(tops[separator][:header_row])
    positions = wanted.locate(header, path.name)
    prose = [at for column, at in positions.items() if column.setting in _PROSE]

    is_checked = False

    def checked(rows: Iterator[_Parsed]) -> Iterator[_Parsed]:
        """A row is compared with all before it and the rest of its block, so one pass serves."""
        nonlocal is_checked
        profile, count = _Profile(separator, len(header)), 0
        for block in in_blocks(rows, _size, _BLOCK_CHARACTERS):
            profile.extend(row.cells for row in block if not all(map(is_blank, row.cells)))
            for row in block:
                left_out["blank"] += not row.cells
                wanted.check_rows(path.name, count := count + bool(row.cells))
                _check(path.name, row, len(header), profile, prose)
                yield row
        is_checked = True

    def records() -> Iterator[PlacedCells]:
        rows = islice(parse(separator, strict=True), header_row + 1, None)
        for row in rows if is_checked else checked(rows):
            if row.cells:  # An empty line is no row.
                cells = row.cells[: len(header)]
                yield f"row {row.row}", [*cells, *[None] * (len(header) - len(cells))]

    with path.open("rb") as file:
        has_bom = file.read(3) == codecs.BOM_UTF8
    return RawTable(path.name, header, positions, records, left_out, is_grid=True, has_bom=has_bom)


def _size(row: _Parsed) -> int:
    """Roughly what it takes in memory, in characters."""
    return sum(map(len, row.cells)) + 10 * (len(row.cells) + 1)


def _parse(path: Path, encoding: str | None, separator: str, *, strict: bool) -> Iterator[_Parsed]:
    lines: list[str] = []  # Those of the row that is being read.

    def noted() -> Iterator[str]:
        for line in lines_of(path, encoding):
            lines.append(line)
            yield line

    reader = csv.reader(noted(), delimiter=separator, strict=strict, skipinitialspace=True)
    row, first_line = 1, 1
    try:
        for cells in reader:
            if any(line.startswith(" ") or f"{separator} " in line for line in lines):
                # Spaces are skipped to find a quote after them. Elsewhere they are the cell's own.
                spaced = next(csv.reader(lines, delimiter=separator))
                if len(spaced) == len(cells):
                    pairs = zip(cells, spaced, strict=True)
                    cells = [full if full.lstrip(" ") == cell else cell for cell, full in pairs]
            yield _Parsed(row, first_line, reader.line_num, list(map(unescape_formula, cells)))
            row, first_line = row + 1, reader.line_num + 1
            lines.clear()
    except csv.Error as error:
        last = reader.line_num
        where = (
            f"on line {last}" if last == first_line else f"from line {first_line} to line {last}"
        )
        raise OtsError(
            f"{path.name}, row {row}: a quotation mark is out of place, {where} ({error}). "
            'Put the whole value in quotes, and double each " inside it.'
        ) from None


def _check(name: str, row: _Parsed, width: int, profile: _Profile, prose: list[int]) -> None:
    if row.last_line > row.first_line and profile.swallows_rows(row.cells):
        raise OtsError(
            f"{name}: a quotation mark opens on line {row.first_line} and closes on line "
            f"{row.last_line}, so the lines between would be one value, though they look like "
            'rows. Put each of the two values in quotes, and double each " inside it. '
            "If it is one value, save the file as .xlsx or .jsonl."
        )
    if beyond := [cell for cell in row.cells[width:] if not is_blank(cell)]:
        raise OtsError(
            f"{name}, row {row.row}: the value {quoted(beyond[-1])} is beyond the header's {width} "
            f"columns (line {row.last_line}). Put quotes around text that holds the separator."
        )
    for at in prose:
        if profile.spills(row.cells, at):
            raise OtsError(
                f"{name}, line {row.first_line}: the row has more values than the others, and "
                f"{quoted(row.cells[at + 1])} may be the rest of {quoted(row.cells[at])}. Put "
                "quotes around text that holds the separator, or give every row as many values."
            )


@contextmanager
def write(path: Path, layout: Layout, *, separator: str) -> Iterator[WriteRow]:
    """Excel needs a BOM to read anything but ASCII, and only the last row settles whether it is."""
    needs_bom = layout.table.has_bom

    def write_row(cells: Sequence[Any]) -> None:
        nonlocal needs_bom
        texts = list(map(as_written, cells))
        if not layout.verbatim:
            texts = list(map(escape_formula, texts))
            needs_bom = needs_bom or not all(map(str.isascii, texts))
        writer.writerow(texts)

    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=path.parent) as scratch:
        writer = csv.writer(scratch, delimiter=separator)
        write_row(layout.header)
        yield write_row
        scratch.seek(0)
        with path.open("w", encoding="utf-8-sig" if needs_bom else "utf-8", newline="") as file:
            shutil.copyfileobj(scratch, file)
