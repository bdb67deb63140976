"""Array types, and arithmetic on log-probabilities.

Those are rows x options. A row with fewer options than the widest is padded with -inf.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Flags = NDArray[np.bool_]
Key = TypeVar("Key")

# What is known of some rows. `logits` are rows x options. A model's hidden `states` and an
# `encoder`'s vectors are rows x blocks x width. Other systems' `judgements` are rows x systems.
# Any of them may be absent.
FeatureName = Literal["logits", "states", "encoder", "judgements"]
Features = Mapping[FeatureName, np.ndarray]


_FEW_OPTIONS = 7  # Up to here, NumPy adds in the same order in either layout.


def by_column(values: np.ndarray) -> np.ndarray:
    """The same array, laid out so that work along short rows is several times as fast."""
    return np.asfortranarray(values) if values.shape[-1] <= _FEW_OPTIONS else values


def log_total(logprobs: Floats) -> Floats:
    """The log of the summed probability along the last axis."""
    logprobs = by_column(logprobs)
    top = logprobs.max(axis=-1)
    return np.asarray(top + np.log(np.exp(logprobs - top[..., None]).sum(axis=-1)))


def normalise(logprobs: Floats) -> Floats:
    logprobs = by_column(logprobs)
    shifted = logprobs - logprobs.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def top_options(
    logprobs: Floats, precedence: Sequence[int] | None = None, cutoff: float | None = None
) -> Indices:
    """Each row's likeliest option. Of several, the first in `precedence`, or else in the row.

    With a `cutoff`, the answer is yes wherever its probability reaches that.
    """
    if cutoff is not None:
        return (np.exp(logprobs[:, 1]) >= cutoff).astype(np.int64)
    order = np.array(precedence or range(logprobs.shape[1]))
    return np.asarray(order[np.exp(logprobs)[:, order].argmax(axis=1)])


def log_odds(logprobs: Floats) -> Floats:
    """Each option against the rest. Stays distinct where the probabilities round to 1."""
    rows, best = np.arange(len(logprobs)), logprobs.argmax(axis=1)
    others = logprobs.copy()
    others[rows, best] = -np.inf
    shares = normalise(logprobs)
    odds = shares - np.log1p(-np.minimum(np.exp(shares), 0.5))
    odds[rows, best] = logprobs[rows, best] - log_total(others)
    return np.asarray(odds)


def unpadded(widths: Sequence[int]) -> Flags:
    """Rows x options: the places that rows of these widths fill."""
    return np.asarray(np.arange(max(widths)) < np.array(widths)[:, None])


def padded(rows: Sequence[Sequence[Any]], filler: float = -np.inf) -> Floats:
    filled = unpadded(list(map(len, rows)))
    matrix = np.full(filled.shape, filler)
    matrix[filled] = list(chain.from_iterable(rows))
    return matrix


def percentiles(values: Floats, among: Floats) -> Floats:
    """From 0 to 1. Equal values share their middle rank. scipy.stats is slow to import."""
    ranked = np.sort(among)
    below, up_to = ranked.searchsorted(values, "left"), ranked.searchsorted(values, "right")
    return (below + up_to) / 2 / len(ranked)


def numbered(groups: Indices) -> Indices:
    """From 0, with no gaps."""
    return np.unique(groups, return_inverse=True)[1]


def shuffled(groups: Indices, random: np.random.Generator) -> Indices:
    """Each row's group, by its place in a random order of the groups."""
    return random.permutation(len(np.unique(groups)))[numbered(groups)]


def rows_by(keys: Iterable[Key | None]) -> dict[Key, Indices]:
    """Each key's rows, commonest first. None is no key."""
    rows: dict[Key, list[int]] = {}
    for row, key in enumerate(keys):
        if key is not None:
            rows.setdefault(key, []).append(row)
    return {key: np.array(rows[key]) for key in sorted(rows, key=lambda key: -len(rows[key]))}
