"""Tell the rows that hold data from a sheet's other rows: spacers, more headers and totals."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from ots.tables.cells import cell_text, header_key, is_blank
from ots.tables.source import Table

EMPTY = "blank"
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|count)( result| rows)?:?", re.I)
_FIGURE = re.compile(r"[-+($€£]*\s?\d[\d.,\s]*[%)$€£]?")


def marked_records(source: Table) -> Iterator[tuple[str, list[Any], str | None]]:
    """Each record, with why it holds no data if it does not."""
    records = source.records()
    top = list(islice(records, 2))
    # Qualtrics writes each column's question under its name, and then its id.
    extra = max((count for count, row in enumerate(top, 1) if _has_import_ids(row[1])), default=0)
    keys = list(map(header_key, source.header))
    for index, (place, cells) in enumerate(chain(top, records)):
        if index < extra:
            yield place, cells, "continuing the header"
        elif all(map(is_blank, cells)):
            yield place, cells, EMPTY if source.is_grid else None
        elif all(_could_be(cell, key) for cell, key in zip(cells, keys, strict=True)):
            yield place, cells, "repeating the header"
        else:
            yield place, cells, "of totals" if _is_total(cells) else None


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
