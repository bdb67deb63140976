"""Read Arrow's batches, which Parquet files and Hugging Face datasets both come as."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

from ots.tables.columns import locate
from ots.tables.source import PlacedCells, Table, Wanted, one_each


def open_arrow(
    name: str, schema: Any, batches: Callable[[list[str] | None], Iterable[Any]], wanted: Wanted
) -> Table:
    """`batches` gives the named columns, or all of them."""
    found = locate(schema.names, wanted.columns, name).values()
    kept = range(len(schema)) if wanted.whole else sorted(set(found))
    header = [schema.names[at] for at in kept]

    def records() -> Iterator[PlacedCells]:
        numbers = count(1)
        for batch in batches(None if wanted.whole else header):
            for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                yield f"row {next(numbers)}", list(cells)

    positions = locate(header, wanted.columns, name)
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


def _class_names(schema: Any, column: str) -> list[str] | None:
    """What the numbers of a `ClassLabel` column, or of a list of them, stand for."""
    try:
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        return list(feature.get("feature", feature)["names"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
