"""One Parquet part of the store: readouts without their states."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ots.prompting.readout import Readout
from ots.sources.parts import KEY, DamagedError, checked_bytes
from ots.sources.rounding import MASS_ROUNDING
from ots.sources.source import Bounded

_FIELDS = {
    "logprobs": pa.list_(pa.float64()),
    "raw_mass": pa.float64(),
    "order_spread": pa.float64(),
    "state_tokens": pa.int64(),
}
_SCHEMA = pa.schema({"key": KEY, **_FIELDS})


def encode(rows: Sequence[tuple[bytes, Readout]], about: Mapping[str, Any]) -> bytes:
    keys, readouts = zip(*rows, strict=True)
    columns = {name: [getattr(readout, name) for readout in readouts] for name in _FIELDS}
    table = pa.table({"key": keys, **columns}, schema=_SCHEMA)
    if any(bounded := [isinstance(readout, Bounded) for readout in readouts]):
        table = table.append_column("bounded", pa.array(bounded))
    table = table.replace_schema_metadata({"ots": json.dumps(about)})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True)
    return bytes(sink.getvalue())


def decode(table: pa.Table) -> dict[bytes, Readout]:
    columns = table.to_pydict()
    bounded = columns.get("bounded", [False] * len(table))
    rows = zip(columns["key"], bounded, *(columns[name] for name in _FIELDS), strict=True)
    return {key: (Bounded if is_bounded else Readout)(*fields) for key, is_bounded, *fields in rows}


def read(path: Path) -> tuple[pa.Table, dict[str, str]]:
    """Its rows and notes. In the first release, no checksum covered headers or the footer."""
    data = checked_bytes(path)
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        table = file.read(use_threads=False)
        table.validate(full=True)
        footer = file.metadata.metadata
        about = footer[b"ots"]
        copy = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(footer[b"ARROW:schema"])))
        intact = (
            about == copy.metadata[b"ots"]  # Arrow writes it twice.
            and table.select(_SCHEMA.names).schema.equals(_SCHEMA)
            and table.num_rows == file.metadata.num_rows
            and _plausible(table)
            and _matches_statistics(table, file.metadata)
        )
        notes = dict(json.loads(about)["notes"])
    except (pa.ArrowException, ValueError, KeyError, TypeError):
        raise DamagedError from None
    if not intact:
        raise DamagedError
    return table, notes


def _plausible(table: pa.Table) -> bool:
    logprobs = table["logprobs"].combine_chunks().flatten().to_numpy()
    masses = table["raw_mass"].drop_null().to_numpy()
    return bool(
        table["key"].null_count == table["logprobs"].null_count == 0
        and pc.count_distinct(table["key"]).as_py() == len(table)
        and (logprobs < np.inf).all()
        and ((masses >= 0) & (masses <= 1 + MASS_ROUNDING)).all()
    )


def _matches_statistics(table: pa.Table, metadata: pq.FileMetaData) -> bool:
    """A page's header says how it is encoded, and with a wrong one it may still decode."""
    if metadata.num_row_groups != 1:
        return True
    for index, column in enumerate(table.columns):
        chunk = metadata.row_group(0).column(index)
        # Arrow aborts the process if asked for statistics where the two types differ.
        if chunk.physical_type != metadata.schema.column(index).physical_type:
            return False
        if (stated := chunk.statistics) and stated.has_min_max:
            values = pc.list_flatten(column) if pa.types.is_list(column.type) else column
            if pc.min_max(values).as_py() != {"min": stated.min, "max": stated.max}:
                return False
    return True
