"""Read Arrow's batches, which Parquet files, datasets and polars' frames all come as."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ots.errors import OtsError, first_line
from ots.tables.source import BATCH_ROWS, PlacedCells, Table, Wanted, one_each


def open_arrow(
    name: str, schema: Any, batches: Callable[[list[str] | None], Iterable[Any]], wanted: Wanted
) -> Table:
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
    return Table(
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


def open_stream(data: Any, name: str, wanted: Wanted) -> Table:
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
