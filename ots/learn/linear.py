"""The linear learners that a head stacks, and the stack that weighs them under log loss.

A new learner is a function and a line in `LINEAR`. It takes vectors (rows x components, of about
unit length), their labels and the number of options. It returns weights (components x options)
and an intercept for each option.
"""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh
from threadpoolctl import ThreadpoolController

from ots.arrays import Floats, Indices, Singles, normalise
from ots.learn.calibrators import FREE, Bounds, fit_softmax
from ots.rules.head import Probe, standardise
from ots.rules.stored import Array

Linear = tuple[np.ndarray, np.ndarray]
LinearLearner = Callable[[Singles, Indices, int], Linear]

_INVERSE_PENALTY = 30
_UNSEEN_CLASS = -5.0
# The sphere that a covariance is shrunk halfway to has the same total variance in so many
# directions. A number that grew with the rows would make a fold's fit unlike the whole one.
_SPHERE_DIRECTIONS = 384
_SAMPLE_ROWS = 2000  # The cost of finding directions grows with the cube of this.
# Of a block's typical spread. Without it, the rounding noise of a flat feature would be magnified.
_SPREAD_FLOOR = 0.1
_NOISE = 1e-5  # Of the largest variance.
# Finding them takes longer than a small fit. At the first fit, a backend has loaded its own too.
_thread_pools = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[object]:
    """NumPy and SciPy each bring a BLAS, whose idle threads spin and starve the other's.

    A fit goes back and forth between the two, and on two cores it then takes six times as long.
    """
    return cast(AbstractContextManager[object], _thread_pools().limit(limits=1, user_api="blas"))


def ridge(vectors: Singles, labels: Indices, options: int, *, penalty: float) -> Linear:
    """Least squares on one-hot labels. It does best with few options."""
    targets = np.eye(options, dtype=np.float32)[labels]
    centre, shares = vectors.mean(axis=0), targets.mean(axis=0)
    centred = vectors - centre
    weights = solve(centred.T @ centred, penalty, centred.T @ targets)
    return weights, shares - centre @ weights


def logistic(vectors: Singles, labels: Indices, options: int) -> Linear:
    """Multinomial logistic regression, in which every class has the same total weight."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    weights, intercept = np.zeros((vectors.shape[1], options)), np.full(options, _UNSEEN_CLASS)
    seen = np.unique(labels)
    intercept[seen] = 0
    if len(seen) == 1:
        return weights, intercept
    model = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", tol=1e-3)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(vectors, labels)
    own = seen[1:] if len(seen) == 2 else seen  # Of two classes, the first stays at 0.
    weights[:, own], intercept[own] = model.coef_.T, model.intercept_
    return weights, intercept


def discriminant(vectors: Singles, labels: Indices, options: int) -> Linear:
    """The projection on each class's mean, whitened by the shrunk covariance within classes."""
    members = np.eye(options, dtype=np.float32)[labels]
    means = members.T @ vectors / np.maximum(members.sum(axis=0), 1)[:, None]
    residuals = vectors - means[labels]
    within = residuals.T @ residuals / len(labels)
    sphere = max(float(np.trace(within)), 1e-3) / _SPHERE_DIRECTIONS
    weights = solve(within, sphere, means.T)
    lengths = np.sqrt(np.maximum((weights * means.T).sum(axis=0), 1e-9))
    return weights / lengths, np.zeros(options)


def solve(scatter: np.ndarray, diagonal: float, right: np.ndarray) -> np.ndarray:
    scatter[np.diag_indices_from(scatter)] += diagonal
    factor = cho_factor(scatter, overwrite_a=True, check_finite=False)
    return np.asarray(cho_solve(factor, right, check_finite=False))


LINEAR: dict[str, LinearLearner] = {
    "ridge": partial(ridge, penalty=0.1),
    "stiff ridge": partial(ridge, penalty=3.0),
    "logistic": logistic,
    "discriminant": discriminant,
}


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
    _, count, width = scores.shape
    offered, with_bias = np.asarray(np.isfinite(scores).all(axis=1)), width <= MOST_BIASES
    parts = np.where(offered, scores.swapaxes(0, 1), 0.0)
    parts -= parts.mean(axis=2, keepdims=True)
    # Out of the way of the bias, and on one scale, the optimiser needs few steps.
    means = parts.mean(axis=1) * with_bias
    parts -= means[:, None]
    spreads = np.maximum(parts.std(axis=(1, 2)), 1e-9)
    parts = np.ascontiguousarray(parts / spreads[:, None, None])
    bounds: list[Bounds] = [*[(0, None)] * count, *[FREE if with_bias else (0, 0)] * width]
    scales, bias = fit_softmax(parts, offered, labels, np.full(count + width, _PRIOR), bounds)
    scales *= (spreads > 1e-9) / spreads
    return Stack(scales, bias - scales @ means)


class Scaling(NamedTuple):
    """It standardises vectors, and gives them no more components than the rows can fill."""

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
