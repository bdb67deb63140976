"""The columns in which `ots-predict --pick` says how each row was chosen."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ots.tables.cells import header_key, label_key
from ots.tables.columns import Column

Mark = Literal["picked", "random"]
PICKED: Mark = "picked"
RANDOM: Mark = "random"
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
