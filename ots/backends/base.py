"""The two ways to walk a prefix tree: in packs under a mask, or branch by branch."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.backends.states import Pooling, States, Sums, state_blocks
from ots.backends.tree import Pack, PrefixTree, Query, StatesQuery, Tokens, trunk_pack
from ots.errors import CancelledError, OtsError

NO_STATES = (
    "The hidden states of this architecture cannot be read.",
    "Use {head=never}.",
    "Another model may show them.",
)
READS_AT_ONCE = 64  # Each one takes a vocabulary's worth of logits.


class Step(NamedTuple):
    """What one forward pass yields. There are sums exactly when it had a pooling."""

    logprobs: Floats
    sums: Sums | None = None


Walk = Iterator[tuple[Step, Pooling | None]]
Found = tuple[Floats, list[States]]  # Each query's log-probability, and each probe's states.


def found_in(tree: PrefixTree, target_logprobs: Floats, sums: Sums) -> Found:
    logprobs = tree.totals(target_logprobs)
    if not (np.isfinite(logprobs).all() and np.isfinite(sums).all()):
        raise OtsError("The model's logits overflowed.", "Use {dtype=bfloat16} or {dtype=float32}.")
    return logprobs, [state_blocks(sums, *pools) for pools in enumerate(tree.document_pools)]


class Backend(ABC):
    pack_tokens = 256
    tokens_computed = 0
    # Prompts longer than this have other position frequencies, and so a tree of their own.
    _long_after: int | None = None
    _long = False

    def read(
        self,
        queries: Sequence[Query],
        probes: Sequence[StatesQuery] = (),
        preamble: Tokens = (),
        cancelled: Callable[[], bool] = lambda: False,
    ) -> Found:
        """Queries and probes share their passes. `preamble` is worth keeping between calls."""
        logprobs = np.zeros(len(queries))
        states: dict[int, States] = {}
        for is_long in (False, True):
            self._long = is_long
            asked, probed = self._in_this_tree(queries), self._in_this_tree(probes)
            if asked or probed:
                tree = PrefixTree([queries[i] for i in asked], [probes[i] for i in probed])
                logprobs[asked], found = self._read_tree(tree, preamble, cancelled)
                states.update(zip(probed, found, strict=True))
        return logprobs, [states[index] for index in range(len(probes))]

    def _in_this_tree(self, prompts: Sequence[Query | StatesQuery]) -> list[int]:
        limit = self._long_after or np.inf
        return [i for i, prompt in enumerate(prompts) if (prompt.length > limit) == self._long]

    def _read_tree(
        self, tree: PrefixTree, preamble: Tokens, cancelled: Callable[[], bool]
    ) -> Found:
        parts, sums = [], np.zeros(0, dtype=np.float32)
        for step, pooling in self._walk(tree, preamble):
            if cancelled():
                raise CancelledError("The request was cancelled.")
            parts.append(step.logprobs)
            if pooling and step.sums is not None:
                if not sums.size:
                    depths, _, width = step.sums.shape
                    sums = np.zeros((depths, tree.pool_count, width), dtype=np.float32)
                sums[:, pooling.pools] += step.sums
        return found_in(tree, np.concatenate(parts), sums)

    def close(self) -> None:
        """Let go of the weights, even if a traceback somewhere still refers to this backend."""
        vars(self).clear()

    @abstractmethod
    def _walk(self, tree: PrefixTree, preamble: Tokens) -> Walk:
        """A forward pass at a time, with the log-probabilities of `tree.targets` in order."""


class PackedBackend(Backend):
    """Runs many branches in one pass. Memory follows the longest prompt plus one pack."""

    _trunk: tuple[tuple[Tokens, bool], Any] = (((), False), None)

    def _walk(self, tree: PrefixTree, preamble: Tokens) -> Walk:
        trunk = preamble[: tree.trunk_length(preamble)]
        return self._run_after(trunk, tree.packs(self.pack_tokens, start=len(trunk)))

    def _run_after(self, trunk: Tokens, packs: Iterable[Pack]) -> Walk:
        # The preamble is always a pass of its own, so an answer never depends on earlier requests.
        if (key := (trunk, self._long)) != self._trunk[0]:
            self._trunk = key, self._run(trunk_pack(trunk), None)[1] if trunk else None
            self.tokens_computed += len(trunk)
        cache = self._trunk[1]
        for pack in packs:
            step, cache = self._run(pack, cache)
            self.tokens_computed += len(pack.tokens)
            yield step, pack.pooling

    @abstractmethod
    def _run(self, pack: Pack, cache: Any) -> tuple[Step, Any]:
        """Return what the pack reads and a new cache; leave `cache` as it is."""


class PlainBackend(Backend):
    """Runs the model's own forward pass, and copies its cache wherever the tree branches.

    Copying is the one way back that sliding windows and recurrent state both allow.
    """

    _tail = 1  # Only so many of a pass's last positions get logits.

    def _walk(self, tree: PrefixTree, preamble: Tokens) -> Walk:
        forks: list[tuple[int, Any]] = []
        cache, start = None, 0
        for node, end in enumerate(tree.ends):
            after = node + 1
            is_fork = end > after and tree.ends[after] < end
            reads = tree.reads_in(start, after)
            rows = tree.read_nodes[reads] - after
            self._tail = -int(rows.min(initial=-1))
            is_full = after - start == self.pack_tokens or self._tail == READS_AT_ONCE
            if not (is_fork or end == after or is_full):
                continue
            tokens, pooling = tree.tokens[start:after], tree.pooling(start, after)
            step, cache = self._advance(cache, tokens, rows, tree.targets[reads], pooling)
            self.tokens_computed += after - start
            start = after
            if is_fork:
                forks.append((end, copy.deepcopy(cache)))
            elif end == after:
                while forks and forks[-1][0] <= after:
                    forks.pop()
                cache = copy.deepcopy(forks[-1][1]) if forks else None
            yield step, pooling

    @abstractmethod
    def _advance(
        self, cache: Any, tokens: Indices, rows: Indices, targets: Indices, pooling: Pooling | None
    ) -> tuple[Step, Any]:
        """Append `tokens` to `cache` (None is empty), and read `targets` at `rows` (negative)."""
