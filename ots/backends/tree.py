"""Prompts -> prefix tree -> packs of bounded size.

The tree is stored flat, in depth-first order. Node `j` is then an ancestor of node `i` (or `i`
itself) exactly when `j <= i < ends[j]`, and every mask follows from that one comparison.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ots.arrays import Floats, Indices
from ots.backends.states import Pooling

Tokens = tuple[int, ...]


class Query(NamedTuple):
    """Asks for log P(label | prefix + suffix). Queries on one document share one `prefix`."""

    prefix: Tokens
    suffix: Tokens
    label: Tokens

    @property
    def length(self) -> int:
        return len(self.prefix) + len(self.suffix) + len(self.label) - 1


class StatesQuery(NamedTuple):
    """Asks for the hidden states at the end of `prefix` + each suffix, and over the document."""

    prefix: Tokens
    suffixes: tuple[Tokens, ...]
    document: range  # Its positions in `prefix`.
    eighths: int = 8  # Of the layers, no state above so many is needed.

    @property
    def length(self) -> int:
        return len(self.prefix) + max(map(len, self.suffixes))


@dataclass(frozen=True)
class Block:
    """Consecutive tokens of a pack, and the only keys that any of them may attend to."""

    rows: slice
    keys: Indices
    mask: NDArray[np.bool_]


@dataclass(frozen=True)
class Pack:
    """One forward pass. Its keys are the cached ancestors followed by its own tokens."""

    tokens: Indices
    positions: Indices
    mask: NDArray[np.bool_]  # tokens x keys
    keep: Indices  # the keys that the next pack needs
    read_rows: Indices  # the distinct tokens that are needed after the last layer
    logit_rows: Indices  # those whose next-token distribution is read, as indices into read_rows
    target_rows: Indices  # for each target, its index into logit_rows
    targets: Indices
    pooling: Pooling | None = None
    eighths: int = 8  # Of the layers, so many are run. Only all of them give logits.

    def blocks(
        self, size: int, *, read_only: bool = False, window: int | None = None
    ) -> list[Block]:
        """Split attention up, so that its cost follows what a token sees, not the pack's size."""
        mask = self.mask
        if window is not None and self.positions.max() >= window:
            # The cached keys are one path from the root, so they stand at 0, 1, 2, ...
            key_positions = np.concatenate([np.arange(mask.shape[1] - len(mask)), self.positions])
            mask = mask & (key_positions > self.positions[:, None] - window)
        mask = mask[self.read_rows] if read_only else mask
        # Where a token sees far fewer keys than the one before it, another document has begun.
        fresh = np.flatnonzero(np.diff(mask.sum(axis=1)) < -size / 2) + 1
        blocks = []
        for segment in pairwise([0, *fresh.tolist(), len(mask)]):
            for start, stop in _even_spans(*segment, size):
                rows = slice(start, stop)
                keys = np.flatnonzero(mask[rows].any(axis=0))
                blocks.append(Block(rows, keys, np.ascontiguousarray(mask[rows][:, keys])))
        return blocks


def _even_spans(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    count = -(-(stop - start) // size)
    return pairwise(np.linspace(start, stop, count + 1).round().astype(int).tolist())


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    for index, (left, right) in enumerate(zip(first, second, strict=False)):
        if left != right:
            return index
    return min(len(first), len(second))


def _depth_first(queries: Sequence[Query]) -> list[int]:
    """An order in which queries that begin alike are neighbours.

    If one prefix opens another, the two may not meet; the tokens between are then computed twice.
    """
    return sorted(
        range(len(queries)),
        key=lambda index: (queries[index].prefix, queries[index].suffix + queries[index].label),
    )


class PrefixTree:
    """Every distinct prefix of the queries and probes, once.

    Pool `i` holds the read positions of probe `i`, and `document_pools[i]` its document's tokens.
    """

    def __init__(self, queries: Sequence[Query], probes: Sequence[StatesQuery] = ()) -> None:
        self._query_count = len(queries)
        self._eighths = 8 if queries else max((probe.eighths for probe in probes), default=8)
        owners = [index for index, probe in enumerate(probes) for _ in probe.suffixes]
        queries = [*queries, *(Query(p.prefix, end, ()) for p in probes for end in p.suffixes)]
        members: list[tuple[int, int]] = []
        documents: dict[tuple[int, int], int] = {}
        self.document_pools = [0] * len(probes)
        tokens: list[int] = []
        depths: list[int] = []
        ends: list[int] = []
        reads: list[tuple[int, int, int]] = []
        path: list[int] = []
        last_prefix: Tokens = ()
        last_rest: Tokens = ()
        for index in _depth_first(queries):
            prefix, suffix, label = queries[index]
            rest = suffix + label[:-1]
            if prefix is last_prefix:  # Spares walking the document once for each question.
                shared = shared_length(rest, last_rest)
                fresh, depth = rest[shared:], len(prefix) + shared
            else:
                whole = prefix + rest
                depth = shared_length(whole, last_prefix + last_rest)
                fresh = whole[depth:]
            if fresh:
                for node in path[depth:]:
                    ends[node] = len(tokens)
                path[depth:] = range(len(tokens), len(tokens) + len(fresh))
                tokens += fresh
                depths += range(depth, depth + len(fresh))
                ends += [0] * len(fresh)
                last_prefix, last_rest = prefix, rest
            first = len(prefix) + len(suffix) - 1
            reads += [(path[first + step], token, index) for step, token in enumerate(label)]
            if index >= self._query_count:
                owner = owners[index - self._query_count]
                members.append((path[first], owner))
                span = probes[owner].document
                key = path[span.stop - 1], len(span)  # A node stands for all that comes before it.
                if key not in documents:
                    documents[key] = len(probes) + len(documents)
                    members += [(node, documents[key]) for node in path[span.start : span.stop]]
                self.document_pools[owner] = documents[key]
        for node in path:
            ends[node] = len(tokens)

        self.tokens: Indices = np.array(tokens, dtype=np.int64)
        self.depths: Indices = np.array(depths, dtype=np.int64)
        self.ends: Indices = np.array(ends, dtype=np.int64)
        columns = np.array(sorted(reads), dtype=np.int64).reshape(-1, 3).T.copy()
        self.read_nodes, self.targets, self._read_queries = columns
        self._pooled_nodes, self._pools = (
            np.array(sorted(members), dtype=np.int64).reshape(-1, 2).T.copy()
        )
        self._probed_nodes = self._pooled_nodes[self._pools < len(probes)]
        self.pool_count = len(probes) + len(documents)

    def __len__(self) -> int:
        return len(self.tokens)

    def reads_in(self, start: int, stop: int) -> slice:
        """The part of `read_nodes` and `targets` that falls on these nodes."""
        first, last = np.searchsorted(self.read_nodes, [start, stop])
        return slice(int(first), int(last))

    def pooling(self, start: int, stop: int) -> Pooling | None:
        part = slice(*np.searchsorted(self._pooled_nodes, [start, stop]))
        pools, rows = np.unique(self._pools[part], return_inverse=True)
        if not len(pools):
            return None
        members = np.zeros((len(pools), stop - start), dtype=np.float32)
        np.add.at(members, (rows, self._pooled_nodes[part] - start), 1)
        return Pooling(pools, members)

    def trunk_length(self, tokens: Tokens) -> int:
        """How many of `tokens` open every prompt, before anything is read or branches off."""
        shared = shared_length(tokens, tuple(self.tokens[: len(tokens)]))
        length = min(shared, *self.read_nodes[:1], *self._pooled_nodes[:1])
        return int(np.count_nonzero(self.ends[:length] == len(self)))

    def packs(self, size: int, start: int = 0) -> Iterator[Pack]:
        """Even packs of at most `size` tokens. The `start` trunk tokens are cached already."""
        cached = np.arange(start)
        for first, stop in _even_spans(start, len(self), size):
            nodes = np.arange(first, stop)
            keys = np.concatenate([cached, nodes])
            keep = np.flatnonzero(self.ends[keys] > stop)
            reads = self.reads_in(first, stop)
            read, target_rows = np.unique(self.read_nodes[reads], return_inverse=True)
            probed = self._probed_nodes[slice(*np.searchsorted(self._probed_nodes, [first, stop]))]
            needed = np.union1d(read, probed)
            yield Pack(
                tokens=self.tokens[nodes],
                positions=self.depths[nodes],
                mask=(keys <= nodes[:, None]) & (nodes[:, None] < self.ends[keys]),
                keep=keep,
                read_rows=needed - first,
                logit_rows=np.searchsorted(needed, read),
                target_rows=target_rows,
                targets=self.targets[reads],
                pooling=self.pooling(first, stop),
                eighths=self._eighths,
            )
            cached = keys[keep]

    def totals(self, target_logprobs: Floats) -> Floats:
        """Sum one log-probability for each of `targets` into one for each query."""
        totals = np.zeros(self._query_count)
        np.add.at(totals, self._read_queries, target_logprobs)
        return totals


def trunk_pack(tokens: Tokens) -> Pack:
    """A pack that reads nothing and keeps all of `tokens` in the cache."""
    everything, nothing = np.arange(len(tokens)), np.arange(0)
    mask = everything <= everything[:, None]
    return Pack(np.array(tokens), everything, mask, everything, nothing, nothing, nothing, nothing)
