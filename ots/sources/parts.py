"""A folder of immutable files, and an index of the keys in them.

A part appears by a rename, whole or not at all, and is never written again. So a crash costs only
what was not yet flushed, and any number of runs can share the folder without locks.
"""

import logging
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ots.errors import OtsError

KEY = pa.binary(16)

Rows = NDArray[np.intp]
Content = TypeVar("Content")

_log = logging.getLogger(__name__)


class DamagedError(Exception):
    """A part does not hold what was written."""


class Parts(Generic[Content]):
    """`read_keys` and `read` raise `DamagedError`. Only keys stay in memory, at 16 bytes a row."""

    def __init__(
        self,
        folder: Path,
        suffix: str,
        read_keys: Callable[[Path], pa.Array],
        read: Callable[[Path], Content],
    ) -> None:
        self._folder, self._suffix, self._read_keys, self._read = folder, suffix, read_keys, read
        self._keys: dict[str, pa.Array] = {}

    def holding(self, keys: Sequence[bytes]) -> Iterator[tuple[Content, Rows, Rows]]:
        """Each part with any of these distinct keys, its rows for them, and their places in `keys`.

        Where two runs stored one key, the part that comes last is always the same one.
        """
        for path in self._folder.glob(f"*{self._suffix}"):
            if path.name not in self._keys:
                try:
                    self._keys[path.name] = self._read_keys(path)
                except (DamagedError, OSError):
                    self._skip(path)
        names = sorted(self._keys)
        stored = pa.chunked_array([self._keys[name] for name in names], KEY)
        places = pc.index_in(stored, pa.array(keys, KEY)).fill_null(-1).to_numpy()
        start = 0
        for name in names:
            own = places[start : start + len(self._keys[name])]
            start += len(own)
            if len(rows := np.flatnonzero(own >= 0)):
                try:
                    content = self._read(self._folder / name)
                except FileNotFoundError:  # The folder may be deleted at any time.
                    del self._keys[name]
                except (DamagedError, OSError):
                    self._skip(self._folder / name)
                else:
                    yield content, rows, own[rows].astype(np.intp)

    def _skip(self, path: Path) -> None:
        self._keys[path.name] = pa.array([], KEY)
        _log.warning("Skipping the damaged file %s. Its rows will be read again; delete it.", path)

    def write(self, data: bytes) -> None:
        """The name holds the checksum, so that it covers the file's own metadata too."""
        draft = self._folder / f"{uuid.uuid4().hex}-{zlib.crc32(data):08x}.tmp"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(draft.with_suffix(self._suffix))
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise OtsError(
                f"Cannot write to the readout store {self._folder} ({error}). What was stored "
                "earlier is safe.",
                "Free some space or set {cache_dir}, and run the same command.",
            ) from None


def checked_bytes(path: Path) -> bytes:
    """The first release's parts have no checksum in their names."""
    data, checksum = path.read_bytes(), path.stem.partition("-")[2]
    if checksum and checksum != f"{zlib.crc32(data):08x}":
        raise DamagedError
    return data
