"""The linear learners that a head stacks, and the stack that weighs them under log loss.

A new learner is a function and a line in `LINEAR`. It takes vectors (rows x components, of about
unit length), their labels and the number of options. It returns weights (components x options)
and an intercept for each option.
"""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from ots.arrays import Floats, Indices, Singles, normalise

Linear = tuple[np.ndarray, np.ndarray]
LinearLearner = Callable[[Singles, Indices, int], Linear]

_INVERSE_PENALTY = 30
_UNSEEN_CLASS = -5.0
# The sphere that a covariance is shrunk halfway to has the same total variance in so many
# directions. A number that grew with the rows would make a fold's fit unlike the whole one.
_SPHERE_DIRECTIONS = 384


def one_blas_thread() -> AbstractContextManager[object]:
    """NumPy and SciPy each bring a BLAS, whose idle threads spin and starve the other's.

    A fit goes back and forth between the two, and on two cores it then takes six times as long.
    """
    return cast(AbstractContextManager[object], threadpool_limits(1, user_api="blas"))


def ridge(vectors: Singles, labels: Indices, options: int, *, penalty: float) -> Linear:
    """Least squares on one-hot labels. It does best with few options."""
    targets = np.eye(options, dtype=np.float32)[labels]
    centre, shares = vectors.mean(axis=0), targets.mean(axis=0)
    centred = vectors - centre
    weights = _solve(centred.T @ centred, penalty, centred.T @ targets)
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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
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
    weights = _solve(within, sphere, means.T)
    lengths = np.sqrt(np.maximum((weights * means.T).sum(axis=0), 1e-9))
    return weights / lengths, np.zeros(options)


def _solve(scatter: np.ndarray, diagonal: float, right: np.ndarray) -> np.ndarray:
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
