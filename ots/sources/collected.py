"""The readouts of a list of items, in their order."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ots.arrays import Flags, Floats, Indices, padded, unpadded
from ots.backends.states import States
from ots.errors import BudgetError
from ots.prompting.readout import Readout
from ots.sources.rounding import floored


@dataclass(frozen=True)
class Collected:
    readouts: list[Readout]
    seconds: float
    unreadable: dict[int, BudgetError]  # Rows past a token limit. Nothing was read of them.
    _was_read: Flags
    _blocks: Indices  # How many blocks of states each row has.
    _states: dict[int, States]  # By that number. Each array has a place for every row.

    @classmethod
    def of(cls, readouts: list[Readout]) -> "Collected":
        """Rows that were read alike just now, outside any store."""
        own = [each.vectors for each in readouts if each.vectors is not None]
        count, rows = len(own[0]) if own else 0, len(readouts)
        vectors = {count: np.array(own)} if own else {}
        return cls(readouts, 0.0, {}, np.ones(rows, bool), np.full(rows, count), vectors)

    @property
    def computed(self) -> int:
        return int(self._was_read.sum())

    @property
    def rows_without_states(self) -> int:
        return len(self.readouts) - int(np.count_nonzero(self._blocks)) - len(self.unreadable)

    @property
    def vectors(self) -> States | None:
        """Rows x blocks x width, or None unless every row has them, from one kind of reading."""
        if self.rows_without_states or len(self._states) != 1:
            return None
        return next(iter(self._states.values()))

    def take(self, rows: slice | Sequence[int] | NDArray[np.integer[Any]]) -> "Collected":
        """These rows, with their share of the time. A slice does not copy the states."""
        index = rows if isinstance(rows, slice) else np.asarray(rows, np.intp)
        numbers, was_read = np.arange(len(self.readouts))[index].tolist(), self._was_read[index]
        blocks = self._blocks[index]
        return Collected(
            [self.readouts[row] for row in numbers],
            self.seconds * int(was_read.sum()) / max(self.computed, 1),
            {at: self.unreadable[row] for at, row in enumerate(numbers) if row in self.unreadable},
            was_read,
            blocks,
            {count: each[index] for count, each in self._states.items() if count in blocks},
        )

    def logprobs(self) -> Floats:
        """Rows x options, padded with -inf, and with a server's rounded zeros made finite."""
        own = [readout.logprobs for readout in self.readouts]
        return floored(padded(own), unpadded(list(map(len, own))))

    def summary(self) -> dict[str, Any]:
        return {
            "rows_computed": self.computed,
            "rows_cached": len(self.readouts) - self.computed - len(self.unreadable),
            "readout_seconds": round(self.seconds, 3),
            "rows_rounded": sum(-math.inf in readout.logprobs for readout in self.readouts),
            "rows_bounded": sum(readout.bounded for readout in self.readouts),
        }


class Gathering:
    """What is known so far, by key. States go straight to their rows of an array."""

    def __init__(self, keys: list[bytes], found: dict[bytes, Readout], skipping: bool) -> None:
        self._keys, self.found, self.skips_unreadable = keys, found, skipping
        self.read: set[bytes] = set()
        self._unreadable: dict[bytes, BudgetError] = {}
        self._places: dict[bytes, list[int]] = defaultdict(list)
        for row, key in enumerate(keys):
            self._places[key].append(row)
        self._blocks = np.zeros(len(keys), np.int64)
        self._states: dict[int, States] = {}

    def count(self, keys: Iterable[bytes]) -> int:
        return sum(len(self._places[key]) for key in keys)

    def refuse(self, keys: Iterable[bytes], error: BudgetError) -> None:
        if not self.skips_unreadable:
            raise error
        self._unreadable |= dict.fromkeys(keys, error)

    def lacks_states(self, key: bytes) -> bool:
        return not self._blocks[self._places[key][0]]

    def put_states(self, key: bytes, states: States) -> None:
        if (count := len(states)) not in self._states:
            self._states[count] = np.zeros((len(self._keys), *states.shape), np.float16)
        for row in self._places[key]:
            self._states[count][row], self._blocks[row] = states, count

    def collected(self, seconds: float) -> Collected:
        refused = self._unreadable
        unreadable = {row: refused[key] for row, key in enumerate(self._keys) if key in refused}
        readouts = [Readout([]) if key in refused else self.found[key] for key in self._keys]
        was_read = np.array([key in self.read for key in self._keys], bool)
        return Collected(readouts, seconds, unreadable, was_read, self._blocks, self._states)
