"""Standardise a source's vectors, and give them no more coordinates than the rows can fill."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ots.arrays import Singles
from ots.rules.head import Probe, standardise
from ots.rules.stored import Array

_SAMPLE_ROWS = 2000  # The cost of finding directions grows with the cube of this.
# Of a block's typical spread. Without it, the rounding noise of a flat feature would be magnified.
_SPREAD_FLOOR = 0.1
_NOISE = 1e-5  # Of the largest variance.


class Scaling(NamedTuple):
    centre: Singles  # blocks x width
    spread: Singles

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Scaling":
        some = sample_of(vectors)
        centre = some.mean(axis=0, dtype=np.float32)
        spread = np.sqrt(np.square(some - centre).mean(axis=0))
        spread += _SPREAD_FLOOR * np.median(spread, axis=1, keepdims=True) + 1e-6
        return cls(centre, spread)

    def probe(self, weights: np.ndarray) -> Probe:
        """`weights` are for whole vectors of unit length, and a probe's for blocks of that."""
        return Probe(
            centre=Array.of(self.centre),
            spread=Array.of(self.spread),
            weights=Array.of(weights / np.sqrt(len(self.centre))),
        )

    def directions(self, vectors: np.ndarray, most: int) -> tuple[Singles, Singles]:
        """The main directions (coordinates x directions), and the mean square along each."""
        rows = standardise(sample_of(vectors), *self) / np.float32(np.sqrt(len(self.centre)))
        wide = rows.shape[1] > len(rows)
        squares, axes = eigh(rows @ rows.T if wide else rows.T @ rows, driver="evd")
        count = int(np.clip((squares > _NOISE * squares[-1]).sum(), 1, most))
        squares, axes = np.maximum(squares[-count:], 1e-12), axes[:, -count:]
        return rows.T @ (axes / np.sqrt(squares)) if wide else axes, squares / len(rows)


def sample_of(vectors: np.ndarray) -> np.ndarray:
    if len(vectors) <= _SAMPLE_ROWS:
        return vectors
    return np.asarray(vectors[np.random.default_rng(0).permutation(len(vectors))[:_SAMPLE_ROWS]])
