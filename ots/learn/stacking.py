"""Weigh several scores of the same rows against each other, under log loss."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ots.arrays import Floats, Indices, normalise

MOST_BIASES = 10
_PRIOR = 0.1


class Stack(NamedTuple):
    scales: Floats
    bias: Floats

    def apply(self, scores: Floats) -> Floats:
        offered = np.asarray(np.isfinite(scores).all(axis=1))
        logits = np.einsum("rpo,p->ro", np.where(offered[:, None], scores, 0.0), self.scales)
        return normalise(np.where(offered, logits + self.bias, -np.inf))


def fit_stack(scores: Floats, labels: Indices) -> Stack:
    """`scores` are rows x parts x options. Each part gets a scale, which is never negative."""
    rows, count, width = scores.shape
    offered, with_bias = np.isfinite(scores).all(axis=1), width <= MOST_BIASES
    parts = np.where(offered, scores.swapaxes(0, 1), 0.0)
    parts -= parts.mean(axis=2, keepdims=True)
    # Out of the way of the bias, and on one scale, the optimiser needs few steps.
    means = parts.mean(axis=1) * with_bias
    parts -= means[:, None]
    spreads = np.maximum(parts.std(axis=(1, 2)), 1e-9)
    parts = np.ascontiguousarray(parts / spreads[:, None, None])
    doubt = 1 / (rows + 2)  # Keeps the scales finite when every answer is right.
    targets = offered * (doubt / (offered.sum(axis=1, keepdims=True) - 1))
    targets[np.arange(rows), labels] = 1 - doubt
    padding = np.where(offered, 0.0, -np.inf)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        fitted = normalise(
            np.tensordot(parameters[:count], parts, 1) + parameters[count:] + padding
        )
        misses = np.exp(fitted) - targets
        value = (
            _PRIOR * parameters @ parameters / 2 - (targets * np.where(offered, fitted, 0.0)).sum()
        )
        slopes = np.append(np.tensordot(parts, misses, 2), misses.sum(axis=0)) + _PRIOR * parameters
        return float(value / rows), slopes / rows

    bounds = [(0, None)] * count + [(None, None) if with_bias else (0, 0)] * width
    start = np.append(np.full(count, 1 / count), np.zeros(width))
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    scales = best[:count] / spreads * (spreads > 1e-9)
    return Stack(scales, best[count:] - scales @ means)
