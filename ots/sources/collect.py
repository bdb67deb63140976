"""Get readouts for items: from the store where it has them, from the model where it does not."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ots.arrays import Flags, Floats, Indices, padded, unpadded
from ots.backends.states import States
from ots.errors import BudgetError, OtsError
from ots.prompting.readout import FULL, Item, Readout
from ots.settings import Folder
from ots.sources.progress import Progress
from ots.sources.rounding import floored
from ots.sources.source import Source
from ots.sources.work import ByKey, Pace, in_batches, work

StatesWanted = Literal["never", "auto", "always"]

_WELL_TIMED_SECONDS = 10


@dataclass(frozen=True)
class Collected:
    """The readouts of a list of items, in their order."""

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


class _Gathering:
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


class Collector(AbstractContextManager["Collector"]):
    """The source stays up from one `collect` to the next, until `close`.

    Without a `cache_dir` nothing is stored, and threads may share the collector.
    """

    def __init__(self, source: Source, cache_dir: Folder | None) -> None:
        self._source, self._store = source, None
        if cache_dir is not None:
            from ots.sources.store import Store  # A service starts sooner without Arrow.

            self._store = Store(cache_dir, source.determinants)
        self.title, self.identity = source.title, source.identity
        self.gives = source.gives
        self._has_vectors = self.gives != ("logits",)
        self._pace = Pace()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._source.close()

    @property
    def notes(self) -> dict[str, str]:
        return self._store.notes if self._store else {}

    @property
    def pace(self) -> Pace:
        """This run's or, if that read too little to tell, the longest timing in the store."""
        if self._pace.seconds >= _WELL_TIMED_SECONDS or not self._store:
            return self._pace
        return max(self._pace, self._store.pace)

    def look_up(self, items: Sequence[Item]) -> tuple[list[bytes], dict[bytes, Readout]]:
        """Their keys, and what is stored of them, unless the source has changed since."""
        keys = self._source.keys(items)
        stored = self._store.fetch(keys) if self._store else {}
        self._source.check_unchanged(stored, dict(zip(keys, items, strict=True)))
        return keys, stored

    def unstored(self, items: Sequence[Item]) -> list[bool]:
        """Which of them would have to be read."""
        keys, stored = self.look_up(items)
        return [key not in stored for key in keys]

    def collect(
        self,
        items: Sequence[Item],
        what: str,
        states: StatesWanted = "never",
        *,
        progress: bool | Progress = True,
        faster: Sequence[str] = (),
        skip_unreadable: bool = False,
    ) -> Collected:
        """A readout for each item. `what` names them in messages.

        With `states="always"`, a stored row that lacks its states is read again. So it is with
        "auto", unless the store has every answer and none of their states, as after a run without
        a head. An item that itself wants states always gets them.
        `progress` draws a bar, or is the caller's own, which then moves on by all the items. If the
        wait is long, a bar of our own offers the remedies `faster`.
        An item past a token limit raises `BudgetError`, unless `skip_unreadable`.
        """
        if "logits" not in self.gives:
            items = [item._replace(wants="states", extent=FULL) for item in items]
        if not self._has_vectors:
            if any(item.wants == "states" for item in items):
                raise OtsError(f"{self.title} gives no hidden states. Use a local model for them.")
            states = "never"
        keys, stored = self.look_up(items)
        rows = _Gathering(keys, stored, skip_unreadable)
        with_states = {
            key: item
            for key, item in zip(keys, items, strict=True)
            if self._has_vectors and (item.wants != "logits" or states != "never")
        }
        if self._store and (known := [key for key in with_states if key in rows.found]):
            for key, values in self._store.fetch_states(known):
                rows.put_states(key, values)
        optional = [key for key, item in with_states.items() if item.wants == "logits"]
        if states == "auto" and all(k in rows.found and rows.lacks_states(k) for k in optional):
            with_states = {key: item for key, item in with_states.items() if item.wants != "logits"}
        missing = {
            key: item._replace(wants="both")
            if key in with_states and item.wants == "logits"
            else item
            for key, item in zip(keys, items, strict=True)
            if key not in rows.found or (key in with_states and rows.lacks_states(key))
        }
        is_timed = progress.has_forecast if isinstance(progress, Progress) else not progress
        planned = in_batches(missing, self._source.batch_tokens, start_small=not is_timed)
        batches = list(filter(None, (self._readable(batch, rows) for batch in planned)))
        waiting = sum(map(rows.count, batches))
        bar = progress if isinstance(progress, Progress) else None
        if bar:
            bar.skip(len(items) - waiting)
        started = time.perf_counter()
        if batches:
            with ExitStack() as stack:
                if progress is True:
                    title = f"{self.title} on {what}"
                    bar = stack.enter_context(Progress(waiting, title, "answer", faster))
                self._fill(batches, rows, bar)
        return rows.collected(time.perf_counter() - started if batches else 0.0)

    def collect_each(
        self, lists: Sequence[Sequence[Item]], what: str, **options: Any
    ) -> list[Collected]:
        """Several questions' items in one go, so that a document is encoded once for them all."""
        items = [item for own in lists for item in own]
        collected = self.collect(items, what, **options)
        bounds = accumulate(map(len, lists), initial=0)
        return [collected.take(slice(*span)) for span in pairwise(bounds)]

    def _readable(self, batch: ByKey, rows: _Gathering) -> ByKey:
        try:
            self._source.check(list(batch.values()))
        except BudgetError as error:
            if rows.skips_unreadable and len(batch) > 1:
                return {key: batch[key] for key in batch if self._readable({key: batch[key]}, rows)}
            rows.refuse(batch, error)
            return {}
        return batch

    def _fill(self, batches: list[ByKey], rows: _Gathering, bar: Progress | None) -> None:
        lists = [list(batch.values()) for batch in batches]
        last_done = None  # The first batch is not timed, as it may wait for the model to load.
        storing = self._store.writing() if self._store else nullcontext()
        with closing(self._source.read(lists, self.notes)) as results, storing:
            for index, readouts in results:
                if last_done is not None:
                    seconds = self._pace.seconds + (time.perf_counter() - last_done)
                    self._pace = Pace(seconds, self._pace.work + work(lists[index]))
                last_done = time.perf_counter()
                if isinstance(readouts, BudgetError):
                    rows.refuse(batches[index], readouts)
                else:
                    self._keep(dict(zip(batches[index], readouts, strict=True)), rows)
                if bar:
                    bar.advance(rows.count(batches[index]))

    def _keep(self, readouts: dict[bytes, Readout], rows: _Gathering) -> None:
        new = {}
        for key, readout in readouts.items():
            if readout.vectors is not None:
                rows.put_states(key, readout.vectors)
                if self._store:
                    self._store.add_states(key, readout.vectors)
            if key not in rows.found:  # Else only the states were lacking, and the answer stands.
                new[key] = readout._replace(vectors=None)
        rows.found |= new
        rows.read.update(readouts)
        if self._store:
            self._store.pace = self.pace
            self._store.add(list(new), list(new.values()))
