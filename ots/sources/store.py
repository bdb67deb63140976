"""Raw readouts on disk as Parquet parts, and hidden states in parts of their own beside them."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from ots.prompting.prompt import states_digest
from ots.prompting.readout import Readout
from ots.settings import Folder
from ots.sources import readout_parts
from ots.sources.parts import KEY, DamagedError, Parts, checked_bytes
from ots.sources.work import Pace

FORMAT_VERSION = 1
FLUSH_SECONDS = 3
_FLUSH_BYTES = 16_000_000  # A part is read and written whole.

States = NDArray[np.float16]


class Store:
    """The readouts of one model. `determinants` is all that it contributes to them."""

    def __init__(self, root: Folder, determinants: Mapping[str, Any]) -> None:
        name = hashlib.sha256(json.dumps(determinants, sort_keys=True).encode()).hexdigest()[:24]
        self._folder = Path(root).expanduser() / "readouts" / f"v{FORMAT_VERSION}" / name
        self._determinants = determinants
        self._readouts = Parts(self._folder, ".parquet", self._index_readouts, readout_parts.read)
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
            found |= readout_parts.decode(table.take(rows))
        return found

    def fetch_states(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, States]]:
        """One part is in memory at a time, so copy each row and let go of it."""
        for states, rows, places in self._states.holding(keys):
            for row, place in zip(rows, places, strict=True):
                yield keys[place], states[row]

    def _index_readouts(self, path: Path) -> pa.Array:
        table, notes = readout_parts.read(path)
        self.pace = max(self.pace, Pace.taken_from(notes))
        self.notes = notes | self.notes
        return table["key"].combine_chunks()

    def prepare(self) -> None:
        """Fail now, rather than after the model has worked, if the folder cannot be made."""
        self._folder.mkdir(parents=True, exist_ok=True)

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
            notes = self.notes | self.pace.as_note()
            self._readouts.write(readout_parts.encode(self._pending, about | {"notes": notes}))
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
