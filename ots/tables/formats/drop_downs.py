"""Drop-down lists of the options, in a sheet's label cells."""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from ots.tables.columns import HEADER_SEARCH_ROWS
from ots.tables.formats.common import excel_length, write_sheet_text

_MOST_INLINE = 255  # Characters, with the commas between the options.
_PLAIN_NUMBER = re.compile(r"0|-?[1-9]\d*")


def offer_as_text(book: Any, sheet: Any, options: Mapping[int, Sequence[str]]) -> None:
    """Call before any row is written. Excel would take a chosen 1-2 for a date, and 007 for 7."""
    for column, names in options.items():
        if any(
            re.search(r"\d|^[-+=]", name) and not _PLAIN_NUMBER.fullmatch(name) for name in names
        ):
            sheet.set_column(column, column, None, book.add_format({"num_format": "@"}))


def add_drop_downs(book: Any, sheet: Any, options: Mapping[int, Sequence[str]], rows: int) -> None:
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
