"""Raw readouts on disk as Parquet parts, and hidden states in parts of their own beside them."""

import base64
import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy

from ots.backends.states import States
from ots.prompting.prompt import states_digest
from ots.prompting.readout import Readout
from ots.settings import Folder
from ots.sources.parts import KEY, DamagedError, Parts, checked_bytes
from ots.sources.rounding import MASS_ROUNDING
from ots.sources.work import Pace

FORMAT_VERSION = 1
FLUSH_SECONDS = 3
_FLUSH_BYTES = 16_000_000  # A part is read and written whole.
_PACE_NOTE = "pace"
_FIELDS = {
    "logprobs": pa.list_(pa.float64()),
    "raw_mass": pa.float64(),
    "order_spread": pa.float64(),
    "state_tokens": pa.int64(),
}
_SCHEMA = pa.schema({"key": KEY, **_FIELDS})


class Store:
    """The readouts of one model. `determinants` is all that it contributes to them."""

    def __init__(self, root: Folder, determinants: Mapping[str, Any]) -> None:
        name = hashlib.sha256(json.dumps(determinants, sort_keys=True).encode()).hexdigest()[:24]
        self._folder = Path(root).expanduser() / "readouts" / f"v{FORMAT_VERSION}" / name
        self._determinants = determinants
        self._readouts = Parts(self._folder, ".parquet", self._index_readouts, _read_readouts)
        self._states = Parts(
            self._folder / f"states-{states_digest()}", ".safetensors", _index_states, _read_states
        )
        self._pending: list[tuple[bytes, Readout]] = []
        # A part holds one shape, and the readings of one document may differ in theirs.
        self._pending_states: dict[tuple[int, ...], dict[bytes, States]] = {}
        self._flushed_at = time.monotonic()
        # What a report needs to know of the model when none is loaded, such as its template.
        self.notes: dict[str, str] = {}
        self.pace = Pace()

    def fetch(self, keys: Sequence[bytes]) -> dict[bytes, Readout]:
        """Those that are stored, without their states."""
        found: dict[bytes, Readout] = {}
        for (table, _), rows, _ in self._readouts.holding(keys):
            found |= {row.pop("key"): Readout(**row) for row in table.take(rows).to_pylist()}
        return found

    def fetch_states(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, States]]:
        """One part is in memory at a time, so copy each row and let go of it."""
        for states, rows, places in self._states.holding(keys):
            for row, place in zip(rows, places, strict=True):
                yield keys[place], states[row]

    def _index_readouts(self, path: Path) -> pa.Array:
        table, notes = _read_readouts(path)
        self.pace = max(self.pace, Pace(*map(float, notes.pop(_PACE_NOTE, "").split())))
        self.notes = notes | self.notes
        return table["key"].combine_chunks()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """If the folder cannot be made, this fails before the model has worked."""
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            yield
        finally:
            self.flush()

    def add(self, keys: Sequence[bytes], readouts: Sequence[Readout]) -> None:
        self._pending += zip(keys, readouts, strict=True)
        if time.monotonic() - self._flushed_at >= FLUSH_SECONDS:
            self.flush()

    def add_states(self, key: bytes, states: States) -> None:
        if states.nbytes * len(self._pending_states.get(states.shape, ())) >= _FLUSH_BYTES:
            self._flush_states()
        self._pending_states.setdefault(states.shape, {})[key] = states

    def flush(self) -> None:
        self._flush_states()  # First, so that a crash leaves no row without the states it had.
        if self._pending:
            about = {"format_version": FORMAT_VERSION, "model": self._determinants}
            notes = self.notes | {_PACE_NOTE: f"{self.pace.seconds:.6f} {self.pace.work:.1f}"}
            self._readouts.write(_encode(self._pending, about | {"notes": notes}))
            self._pending.clear()
        self._flushed_at = time.monotonic()

    def _flush_states(self) -> None:
        for shape, pending in list(self._pending_states.items()):
            keys = np.frombuffer(b"".join(pending), np.uint8)
            states = np.stack(list(pending.values()))
            self._states.write(safetensors.numpy.save({"keys": keys, "states": states}))
            del self._pending_states[shape]


def _index_states(path: Path) -> pa.Array:
    """The checksum is left until the part is used, since a wrong key can only be a miss."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            keys = file.get_tensor("keys").tobytes()
        return pa.Array.from_buffers(KEY, len(keys) // KEY.byte_width, [None, pa.py_buffer(keys)])
    except (safetensors.SafetensorError, TypeError, AttributeError):
        raise DamagedError from None


def _read_states(path: Path) -> States:
    return safetensors.numpy.load(checked_bytes(path))["states"]


def _encode(rows: Sequence[tuple[bytes, Readout]], about: Mapping[str, Any]) -> bytes:
    keys, readouts = zip(*rows, strict=True)
    columns = {name: [getattr(readout, name) for readout in readouts] for name in _FIELDS}
    table = pa.table({"key": keys, **columns}, schema=_SCHEMA)
    if any(bounded := [readout.bounded for readout in readouts]):
        table = table.append_column("bounded", pa.array(bounded))
    table = table.replace_schema_metadata({"ots": json.dumps(about)})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True)
    return bytes(sink.getvalue())


def _read_readouts(path: Path) -> tuple[pa.Table, dict[str, str]]:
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
