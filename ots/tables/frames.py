"""Read pandas' frames, Hugging Face datasets, and Arrow's batches, which most others come as."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ots.backends.files import HUB_TIMEOUT_SECONDS
from ots.errors import OtsError, first_line
from ots.tables.cells import header_key, listed
from ots.tables.source import BATCH_ROWS, PlacedCells, RawTable, Wanted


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
        positions,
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
    return RawTable(name, header, wanted.locate(header, name), records, arrow_types=types)


_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HubDataset:
    repo_or_folder: str
    subset: str | None = None
    split: str | None = None
    revision: str | None = None


def open_dataset(dataset: Any, name: str, wanted: Wanted) -> RawTable:
    def batches(columns: list[str] | None) -> Iterable[Any]:
        for batch in dataset.with_format("arrow").iter(BATCH_ROWS):
            yield batch.select(columns or schema.names)

    wanted.check_rows(name, len(dataset))
    schema = dataset.features.arrow_schema
    return open_arrow(name, schema, batches, wanted)


def open_hub(hub: HubDataset, wanted: Wanted) -> RawTable:
    import datasets

    source = str(hub.repo_or_folder)
    remedy = "Or download the data, and name the file with {path}."
    problem = None if Path(source).is_dir() else _why_unreachable(source)
    # Left online, datasets retries before it looks in its cache, and no argument stops that.
    was_offline = datasets.config.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = was_offline or bool(problem)
    try:
        dataset = datasets.load_dataset(source, hub.subset, split=hub.split, revision=hub.revision)
    except Exception as error:  # Each of its builders fails in its own way.
        if problem:
            raise OtsError(
                f"Cannot reach the dataset {source} on the Hugging Face hub ({problem}).",
                "Check the name and the connection.",
                remedy,
            ) from None
        raise OtsError(
            f"Cannot load the dataset {source} ({first_line(error)}).",
            "Check {subset}, {split} and {dataset_revision}.",
            remedy,
        ) from None
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
    if problem:
        _log.warning("The hub did not answer, so the cached copy of %s is used.", source)
        # Offline, datasets takes the newest copy whatever was asked. Its folder names its commit.
        if hub.revision and hub.revision not in str(dataset.cache_files):
            _log.warning("That copy may not be of the revision %s.", hub.revision)
    if isinstance(dataset, datasets.DatasetDict):
        if len(dataset) > 1:
            raise OtsError(
                f"{source} has several splits: {listed(list(dataset))}.", "Choose one with {split}."
            )
        (dataset,) = dataset.values()
    return open_dataset(dataset, Path(source).name, wanted)


def _why_unreachable(repo: str) -> str | None:
    import httpx2
    from huggingface_hub import dataset_info

    try:
        dataset_info(repo, timeout=HUB_TIMEOUT_SECONDS)
    except (OSError, ValueError, httpx2.HTTPError) as error:
        return first_line(error)
    return None
