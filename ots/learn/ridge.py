"""Ridge regression in the dual, with exact leave-one-group-out scores at every penalty."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ots.arrays import Floats, Indices


class Solution(NamedTuple):
    dual: Floats  # rows x targets. The weights are features.T @ dual.
    held_out: Floats  # Each row's prediction from a fit without its group.


class Ridge:
    """One eigendecomposition of the rows' inner products serves every penalty."""

    def __init__(self, kernel: np.ndarray, targets: Floats, groups: Indices) -> None:
        values, self._vectors = eigh(kernel, driver="evd", overwrite_a=True, check_finite=False)
        self._values, self._squares = np.maximum(values, 0), self._vectors**2
        self._targets = targets
        self._projected = self._vectors.T @ targets.astype(kernel.dtype)
        order = np.argsort(groups, kind="stable")
        _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        self._by_size = [
            order[starts[sizes == size, None] + np.arange(size)] for size in set(sizes) if size > 1
        ]

    def solve(self, penalty: float) -> Solution:
        shrink = 1 / (self._values + np.float32(penalty))
        dual = (self._vectors @ (shrink[:, None] * self._projected)).astype(float)
        # With G the penalised kernel's inverse, a group's held-out residuals are G_gg^-1 dual_g.
        residuals = dual / (self._squares @ shrink)[:, None]
        for rows in self._by_size:  # groups x size
            vectors = self._vectors[rows]
            blocks = (vectors * shrink) @ vectors.swapaxes(1, 2)
            residuals[rows] = np.linalg.solve(blocks.astype(float), dual[rows])
        return Solution(dual, self._targets - residuals)
