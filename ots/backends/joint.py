"""Several short requests in one forward pass, each computed as it would be alone.

They share the kept preamble and the matrix products, and nothing else. Each keeps its own tree
and its own attention blocks, and no sum runs over the rows of two. What is left to the backend is
that a row of a product does not depend on the others, and `is_exact` tries that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ots.arrays import Indices
from ots.backends.base import Backend, Found, PackedBackend, Step, found_in
from ots.backends.states import Pooling, Sums
from ots.backends.tree import Block, Pack, PrefixTree, Query, StatesQuery, Tokens

SHORT_TOKENS = 512  # A longer request fills a pass well enough by itself.
PASS_TOKENS = 1024  # More would gain little, and the first request would wait for it.


class Part:
    """One request as one pack, after the `trunk` that it shares with the preamble."""

    def __init__(self, tree: PrefixTree, preamble: Tokens) -> None:
        self.tree, self.trunk = tree, preamble[: tree.trunk_length(preamble)]
        self.tokens = len(tree) - len(self.trunk)
        (pack,) = tree.packs(self.tokens, start=len(self.trunk))
        # A product of a single row takes another kernel, which rounds otherwise.
        rows = np.union1d(pack.read_rows, [0]) if len(pack.read_rows) == 1 else pack.read_rows
        self.pack = replace(
            pack, read_rows=rows, logit_rows=np.searchsorted(rows, pack.read_rows[pack.logit_rows])
        )
        self.pooled = np.flatnonzero(pack.pooling.members.any(axis=0) if pack.pooling else [])

    def found(self, step: Step) -> Found:
        """`step.sums` are the states of the pooled tokens, one by one."""
        pooling, sums = self.pack.pooling, np.zeros(0, dtype=np.float32)
        if step.sums is not None and pooling:
            depths, _, width = step.sums.shape
            sums = np.zeros((depths, self.tree.pool_count, width), dtype=np.float32)
            for pool, counts in zip(pooling.pools, pooling.members[:, self.pooled], strict=True):
                own = np.repeat(np.arange(len(counts)), counts.astype(np.int64))
                sums[:, pool] = step.sums.take(own, axis=1).sum(axis=1)
        return found_in(self.tree, step.logprobs, sums)


def longest_prompt(backend: Backend) -> float:
    """The longest prompt that can share a pass. On the plain path, none can."""
    return (backend._long_after or np.inf) if isinstance(backend, PackedBackend) else 0


def read_jointly(backend: Backend, parts: Sequence[Part]) -> list[Found]:
    """As `Backend.read` for each of `parts`, which have the same trunk."""
    return list(map(Part.found, parts, _steps(backend, parts)))


def is_exact(backend: Backend, preamble: Tokens) -> bool:
    """Whether made-up requests get the same bits alone, among a few, and in a full pass."""
    random = np.random.default_rng(0)

    def some(count: int) -> Tokens:
        return tuple(random.choice(preamble, count).tolist())

    parts = []
    for length, questions in ((4, 1), (13, 1), (30, 3), (91, 12)):
        prefix = preamble + some(length)
        queries = [Query(prefix, some(5), some(1)) for _ in range(questions)]
        probe = StatesQuery(prefix, (queries[0].suffix,), range(len(preamble), len(prefix)))
        parts.append(Part(PrefixTree(queries, [probe]), preamble))
    alone: dict[Part, Step] = {}
    for crowd in (parts[:2], parts, parts * (PASS_TOKENS // sum(part.tokens for part in parts))):
        for part, step in zip(crowd, _steps(backend, crowd), strict=True):
            if part not in alone:
                (alone[part],) = _steps(backend, [part])
            if not all(map(np.array_equal, step, alone[part])):  # type: ignore[arg-type]
                return False
    return True


def _steps(backend: Backend, parts: Sequence[Part]) -> list[Step]:
    assert isinstance(backend, PackedBackend)
    backend._long = False
    ((step, _),) = backend._run_after(parts[0].trunk, [_joined(parts)])
    logprobs = np.split(step.logprobs, _starts([len(part.pack.targets) for part in parts])[1:])
    if step.sums is None:
        return [Step(own) for own in logprobs]
    sums: list[Sums] = np.split(step.sums, _starts([len(part.pooled) for part in parts])[1:], 1)
    return [Step(*own) for own in zip(logprobs, sums, strict=True)]


def _starts(sizes: Sequence[int]) -> list[int]:
    return [0, *np.cumsum(sizes[:-1], dtype=np.int64).tolist()]


def _end_to_end(indices: Sequence[Indices], sizes: Sequence[int]) -> Indices:
    """Indices into several arrays of these sizes, as indices into their concatenation."""
    return np.concatenate([own + start for own, start in zip(indices, _starts(sizes), strict=True)])


@dataclass(frozen=True)
class _JointPack(Pack):
    parts: Sequence[Pack] = ()

    def blocks(
        self, size: int, *, read_only: bool = False, window: int | None = None
    ) -> list[Block]:
        blocks, row, token = [], 0, 0
        for part in self.parts:
            trunk = part.mask.shape[1] - len(part.mask)
            for block in part.blocks(size, read_only=read_only, window=window):
                rows = slice(row + block.rows.start, row + block.rows.stop)
                keys = np.where(block.keys < trunk, block.keys, block.keys + token)
                blocks.append(replace(block, rows=rows, keys=keys))
            row += len(part.read_rows if read_only else part.tokens)
            token += len(part.tokens)
        return blocks


def _joined(parts: Sequence[Part]) -> Pack:
    """The parts' packs side by side, after the trunk that they share."""
    packs, sizes = [part.pack for part in parts], [part.tokens for part in parts]
    logit_rows = _end_to_end([p.logit_rows for p in packs], [len(p.read_rows) for p in packs])
    # A pool for each token, since a sum's rounding would follow its place in the pass.
    pooled = _end_to_end([part.pooled for part in parts], sizes)
    members = (pooled[:, None] == np.arange(sum(sizes))).astype(np.float32)
    return _JointPack(
        tokens=np.concatenate([pack.tokens for pack in packs]),
        positions=np.concatenate([pack.positions for pack in packs]),
        mask=np.zeros((0, 0), dtype=bool),  # Each part has its own.
        keep=np.arange(0),
        read_rows=_end_to_end([pack.read_rows for pack in packs], sizes),
        # Logits come some rows at a time. Of an even number, none is left to be a single row.
        logit_rows=np.append(logit_rows, logit_rows[: len(logit_rows) % 2]),
        target_rows=_end_to_end(
            [pack.target_rows for pack in packs], [len(pack.logit_rows) for pack in packs]
        ),
        targets=np.concatenate([pack.targets for pack in packs]),
        pooling=Pooling(np.arange(len(pooled)), members) if len(pooled) else None,
        eighths=max(pack.eighths for pack in packs),
        parts=packs,
    )
