"""Open any kind of data, and hold its wanted columns in memory."""

import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ots.errors import OtsError
from ots.questions import Content, as_text, clean_state
from ots.tables.arrow import open_stream
from ots.tables.asides import marked_records
from ots.tables.cells import cell_text, header_key, is_blank
from ots.tables.columns import Column
from ots.tables.formats import open_file
from ots.tables.frames import open_frame
from ots.tables.hub import HubDataset, open_dataset, open_hub
from ots.tables.source import Table, Wanted


class Row(NamedTuple):
    position: int  # Among the input's data rows, from 0.
    place: str
    cells: dict[Column, Any]


def open_table(data: Any, wanted: Wanted) -> Table:
    if isinstance(data, str | PathLike):
        return open_file(Path(data).expanduser(), wanted)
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


def read_rows(source: Table) -> tuple[list[Row], Counter[str]]:
    """The rows that hold data, and the number of the others, by reason."""
    rows, left_out = [], source.left_out.copy()
    for position, (place, cells, reason) in enumerate(marked_records(source)):
        source.count = position + 1
        if reason:
            left_out[reason] += 1
        else:
            rows.append(Row(position, f"{source.name}, {place}", source.pick(cells)))
    return rows, left_out


def name_found(source: Table, column: Column) -> str:
    """Which of the column's names the source has, or else the first."""
    keys = set(map(header_key, source.header))
    return next((name for name in column.names if header_key(name) in keys), column.names[0])


def has_document(cells: Mapping[Column, Any], states: Sequence[Column]) -> bool:
    return not all(is_blank(cells.get(column)) for column in states)


def document(cells: Mapping[Column, Any], states: Sequence[Column], place: str) -> Content:
    """One column is the document itself. Several make an object with their names as keys."""

    def content(cell: object) -> Content:
        text = cell_text(cell)
        return clean_state(json.loads(text)) if isinstance(cell, dict | list) else text

    if not has_document(cells, states):
        return ""
    try:
        parts = {str(column.names[0]): content(cells.get(column)) for column in states}
        state: Content = parts if len(parts) > 1 else next(iter(parts.values()))
        as_text(state)
    except OtsError as error:
        raise error.at(place) from None
    return state
