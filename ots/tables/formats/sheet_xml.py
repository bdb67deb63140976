"""What a sheet's XML shows and calamine does not: how far it reaches, and its unsaved formulas."""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from xml.etree import ElementTree

from ots.errors import OtsError

# calamine takes 32 bytes for every cell up to the last row and column, and aborts if it cannot.
_HARMLESS_AREA, _MOST_AREA, _MOST_AREA_A_CELL = 5_000_000, 40_000_000, 100
_FORMULA = re.compile(rb"<(\w+:)?f[ >]")
_FILLED_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]+)(\d+)["'][^<>]*(?<!/)>(?!</)""")


def check_reach(name: str, archive: zipfile.ZipFile, sheet: str, *, is_alone: bool) -> None:
    """From the cells themselves: the size that a sheet states counts formats too, or is false."""
    filled, lowest, rightmost = 0, (b"A", b"1"), (b"A", b"1")
    for piece in _pieces(archive, sheet):
        cells = _FILLED_CELL.findall(piece)
        filled += len(cells)
        lowest = max([lowest, *cells], key=lambda cell: int(cell[1]))
        rightmost = max([rightmost, *cells], key=lambda cell: (len(cell[0]), cell[0]))
    area = int(lowest[1]) * (_column(rightmost[0].decode()) + 1)
    if area <= min(max(_HARMLESS_AREA, _MOST_AREA_A_CELL * filled), _MOST_AREA):
        return
    remedies = ["Delete what lies outside the table, or save the table as .csv."]
    if not is_alone:
        remedies.append("If the table is on another sheet, name that one with {sheet}.")
    ends = " and ".join(b"".join(cell).decode() for cell in dict.fromkeys([lowest, rightmost]))
    raise OtsError(
        f"{name}: the sheet {sheet!r} reaches as far as {ends}. That makes {area:,} cells, of "
        f"which only {filled:,} hold anything.",
        *remedies,
    )


def uncalculated(archive: zipfile.ZipFile, sheet: str) -> dict[int, str]:
    """For each column (from 0) that has formulas with no saved value, the first one's cell."""
    if not any(map(_FORMULA.search, _pieces(archive, sheet))):  # Far quicker than parsing.
        return {}
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    # Some libraries save 0 for every formula, and ask the spreadsheet to calculate on opening.
    unsure = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    missing: dict[int, str] = {}
    zeros: dict[int, str] = {}
    calculated = set()
    with archive.open(_part_of(archive, sheet)) as file:
        for _, element in ElementTree.iterparse(file):
            if not element.tag.endswith("}row"):
                continue
            for cell in element.iterfind("{*}c[@r]"):
                if cell.find("{*}f") is None:
                    continue
                name, value = cell.attrib["r"], cell.findtext("{*}v")
                if not value and cell.get("t") not in ("str", "inlineStr"):
                    missing.setdefault(_column(name), name)
                elif unsure and value == "0":
                    zeros.setdefault(_column(name), name)
                else:
                    calculated.add(_column(name))
            element.clear()
    return {column: name for column, name in zeros.items() if column not in calculated} | missing


def _part_of(archive: zipfile.ZipFile, sheet: str) -> str:
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    entry = {one.get("name"): one for one in book.iterfind("{*}sheets/{*}sheet")}[sheet]
    link = {key.rpartition("}")[2]: value for key, value in entry.items()}["id"]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {one.get("Id"): one.attrib["Target"] for one in links}[link]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _pieces(archive: zipfile.ZipFile, sheet: str) -> Iterator[bytes]:
    """The sheet's rows, some whole ones at a time."""
    with archive.open(_part_of(archive, sheet)) as file:
        rest = b""
        while chunk := file.read(1 << 20):
            rows, _, rest = (rest + chunk).rpartition(b"row>")
            yield rows


def _column(cell: str) -> int:
    letters = cell.rstrip("0123456789").upper()
    return reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, letters, 0) - 1
