"""Read pandas' frames, and Arrow's batches, which Parquet, datasets and polars all come as."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ots.errors import OtsError, first_line
from ots.tables.cells import header_key
from ots.tables.source import BATCH_ROWS, PlacedCells, RawTable, Wanted, one_each


def open_arrow(
    name: str, schema: Any, batches: Callable[[list[str] | None], Iterable[Any]], wanted: Wanted
) -> RawTable:
    """`batches` gives the named columns, or all of them."""
    found = wanted.locate(schema.names, name).values()
    kept = range(len(schema)) if wanted.whole else sorted(set(found))
    header = [schema.names[at] for at in kept]

    def records() -> Iterator[PlacedCells]:
        number = 0
        for batch in batches(None if wanted.whole else header):
            columns = [
                python_values(column, heading, name, number + 1)
                for heading, column in zip(header, batch.columns, strict=True)
            ]
            for cells in zip(*columns, strict=True):
                number += 1
                yield f"row {number}", list(cells)

    positions = wanted.locate(header, name)
    return RawTable(
        name,
        header,
        one_each(positions),
        records,
        class_names={
            column: names
            for column, at in positions.items()
            if (names := _class_names(schema, header[at]))
        },
        arrow_types={index: schema.field(at).type for index, at in enumerate(kept)},
        arrow_metadata=schema.metadata,
    )


def open_stream(data: Any, name: str, wanted: Wanted) -> RawTable:
    """Anything with `__arrow_c_stream__`. It is held, since a stream may be readable only once."""
    import pyarrow as pa

    try:
        table = pa.table(data)
    except (pa.ArrowException, OSError) as error:
        raise OtsError(
            f"Cannot read rows from a {type(data).__name__} ({first_line(error)}).",
            "Pass a whole table, with named columns.",
        ) from None

    def batches(columns: list[str] | None) -> Iterable[Any]:
        return list((table if columns is None else table.select(columns)).to_batches(BATCH_ROWS))

    wanted.check_rows(name, len(table))
    return open_arrow(name, table.schema, batches, wanted)


def python_values(column: Any, heading: str, name: str, first_row: int) -> list[Any]:
    """Arrow's dates and durations reach further than Python's."""
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError) as error:
        if len(column) > 1:  # Halving finds the row.
            half = len(column) // 2
            early = python_values(column[:half], heading, name, first_row)
            return early + python_values(column[half:], heading, name, first_row + half)
        raise OtsError(
            f"{name}, row {first_row}: the {column.type} in the column {heading!r} cannot be read "
            f"({first_line(error)}).",
            "Correct or blank it, or store the column as text. A date must lie in the years 1 to "
            "9999.",
        ) from None


def _class_names(schema: Any, column: str) -> list[str] | None:
    """What the numbers of a `ClassLabel` column, or of a list of them, stand for."""
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        return list(feature.get("feature", feature)["names"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def open_frame(frame: Any, name: str, wanted: Wanted) -> RawTable:
    import pandas as pd
    import pyarrow as pa

    wanted.check_rows(name, len(frame))
    width, taken = frame.shape[1], set(map(header_key, frame.columns))
    levels = [n for n in frame.index.names if n is not None and header_key(n) not in taken]
    names = [*frame.columns, *levels]  # A named index serves as a column, if it is asked for.
    found = wanted.locate(names, name).values()
    kept = sorted({*found, *range(width if wanted.whole else 0)})
    header = [names[at] for at in kept]
    arrays = [
        (frame.iloc[:, at] if at < width else frame.index.get_level_values(names[at])).array
        for at in kept
    ]

    def plain(value: Any) -> Any:
        """Python's own value for one of NumPy's or pandas', and None for a missing one."""
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if pd.isna(value) is True:
            return None
        return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value

    def records() -> Iterator[PlacedCells]:
        for start in range(0, len(frame), BATCH_ROWS):
            part = slice(start, start + BATCH_ROWS)
            columns = [
                python_values(pa.array(array[part]), heading, name, start + 1)
                if isinstance(array.dtype, pd.ArrowDtype)
                else array[part].tolist()
                for heading, array in zip(header, arrays, strict=True)
            ]
            for label, *cells in zip(frame.index[part], *columns, strict=True):
                yield f"index {label}", list(map(plain, cells))

    types = {
        at: pa.array(pd.Series(array[:0])).type
        for at, array in enumerate(arrays)
        if array.dtype.kind in "biufmM" and not isinstance(array.dtype, pd.SparseDtype)
    }
    positions = one_each(wanted.locate(header, name))
    return RawTable(name, header, positions, records, arrow_types=types)
