"""Read a pandas DataFrame."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ots.tables.arrow import python_values
from ots.tables.cells import header_key
from ots.tables.source import BATCH_ROWS, PlacedCells, Table, Wanted, one_each


def open_frame(frame: Any, name: str, wanted: Wanted) -> Table:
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
    return Table(name, header, positions, records, arrow_types=types)
