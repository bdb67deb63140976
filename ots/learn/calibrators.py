"""Fit corrections. Each fitter takes log-probabilities and labels."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, isotonic_regression, minimize
from scipy.special import expit, logit

from ots.arrays import Flags, Floats, Indices, by_column, log_odds, normalise
from ots.rules.scorer import Correction

# More rows than this many probabilities' worth no longer move a fit of so few parameters.
_MAX_CELLS = 1_000_000
_LEAST_SCALE = 1e-3
_MOST_STEPS = 100
_SETTLED = 1e-12  # A step that gains less log loss a row than this is the last.

Fitter = Callable[[Floats, Indices], Correction]
Bounds = tuple[float | None, float | None]
FREE: Bounds = None, None


def fit_nothing(logprobs: Floats, labels: Indices) -> Correction:
    return Correction()


def content_free_fitter(content_free: Floats) -> Fitter:
    """Divide out what the model answers when there is no document. It uses no labels."""
    return lambda logprobs, labels: Correction(bias=tuple((-normalise(content_free)).tolist()))


def fit_platt(logprobs: Floats, labels: Indices) -> Correction:
    """`p = sigmoid(a * gap + b)`, on Platt's smoothed targets, which keep `a` finite."""
    gaps = logprobs[:, 1] - logprobs[:, 0]
    yes = int(labels.sum())
    targets = np.where(labels == 1, (yes + 1) / (yes + 2), 1 / (len(labels) - yes + 2))
    centre, spread = gaps.mean(), gaps.std()
    spread = spread if spread > 1e-9 else np.inf  # Equal gaps say nothing: the slope is 0.
    inputs = np.array([(gaps - centre) / spread, np.ones(len(gaps))])
    slope, offset = _logistic_weights(inputs, targets)
    return Correction(float(slope / spread), (0.0, float(offset - slope * centre / spread)))


def _logistic_weights(inputs: Floats, targets: Floats) -> Floats:
    """Newton's method, as in Lin, Lin and Weng (2007). It takes a fifth of L-BFGS's time."""

    def loss(weights: Floats) -> float:
        logits = weights @ inputs
        return float(np.logaddexp(0, logits).sum() - targets @ logits)

    weights, ridge = np.zeros(len(inputs)), 1e-12 * np.eye(len(inputs))
    lowest = loss(weights)
    for _ in range(_MOST_STEPS):
        shares = expit(weights @ inputs)
        slopes = inputs @ (shares - targets)
        step = np.linalg.solve((inputs * (shares * (1 - shares))) @ inputs.T + ridge, slopes)
        if not step @ slopes > _SETTLED * len(targets):
            return np.asarray(weights - step)
        while (tried := loss(weights - step)) > lowest:
            step /= 2
        weights, lowest = weights - step, tried
    return weights


def fit_offset(logprobs: Floats, labels: Indices) -> Correction:
    """Platt with its slope held at 1. What the slope can still gain is a fault of sharpness."""
    gaps = logprobs[:, 1] - logprobs[:, 0]
    share = (labels.sum() + 1) / (len(labels) + 2)
    reach = np.abs(gaps).max() + 50
    return Correction(bias=(0.0, brentq(lambda b: expit(gaps + b).mean() - share, -reach, reach)))


def fit_gentle_slope(logprobs: Floats, labels: Indices) -> Correction:
    """Platt where its slope is lost in noise: half a standard error above 0 keeps the ranking."""
    spread = (logprobs[:, 1] - logprobs[:, 0]).std()
    share = (labels.sum() + 1) / (len(labels) + 2)
    slope = 0.5 / np.sqrt(len(labels) * share * (1 - share)) / spread if spread > 1e-9 else 1.0
    return fit_offset(slope * logprobs, labels)._replace(scale=float(slope))


def fit_temperature(logprobs: Floats, labels: Indices) -> Correction:
    """The log loss is convex in the scale, so its slope has at most one root."""
    logprobs, labels = _thin(logprobs, labels)
    (logits, spread), offered = _unit_logits(logprobs), by_column(np.isfinite(logprobs))
    observed = (smoothed_targets(offered, labels) * logits).sum()

    def slope(scale: float) -> float:
        shares = np.exp(scale * logits) * offered  # Each row's largest logit is 0.
        return float(((shares * logits).sum(axis=1) / shares.sum(axis=1)).sum() - observed)

    if slope(_LEAST_SCALE) >= 0:
        return Correction(_LEAST_SCALE / spread if logits.any() else 1.0)
    low, high = _LEAST_SCALE, 1.0
    while slope(high) < 0:
        low, high = high, 4 * high
    return Correction(brentq(slope, low, high, rtol=1e-9) / spread)


def fit_bias(logprobs: Floats, labels: Indices) -> Correction:
    """A temperature and a bias for each option, which a standard normal prior pulls towards 0."""
    logprobs, labels = _thin(logprobs, labels)
    (logits, spread), width = _unit_logits(logprobs), logprobs.shape[1]
    priors, bounds = np.append(0.0, np.ones(width)), [(_LEAST_SCALE, None), *[FREE] * width]
    (scale,), bias = fit_softmax(logits[None], np.isfinite(logprobs), labels, priors, bounds)
    return Correction(float(scale / spread), tuple(bias.tolist()))


def _unit_logits(logprobs: Floats) -> tuple[Floats, float]:
    """Logits of unit size, which are 0 where no option is offered, and the size that they had."""
    logprobs = by_column(logprobs)
    offered = np.isfinite(logprobs)
    logits = np.where(offered, logprobs - logprobs.max(axis=1, keepdims=True), 0.0)
    spread = float(np.sqrt(np.mean(logits[offered] ** 2))) or 1.0
    return logits / spread, spread


def smoothed_targets(offered: Flags, labels: Indices) -> Floats:
    """One row's worth of doubt keeps a scale finite when every answer is right."""
    doubt = 1 / (len(labels) + 2)
    targets = offered * (doubt / (offered.sum(axis=1, keepdims=True) - 1))
    targets[np.arange(len(labels)), labels] = 1 - doubt
    return np.asarray(targets)


def fit_softmax(
    parts: Floats, offered: Flags, labels: Indices, priors: Floats, bounds: list[Bounds]
) -> tuple[Floats, Floats]:
    """A scale for each of the parts (parts x rows x options), and a bias for each option.

    `priors` and `bounds` are of the scales and then the biases. A prior is a normal's precision.
    """
    count, rows, width = parts.shape
    targets, padding = smoothed_targets(offered, labels), np.where(offered, 0.0, -np.inf)

    def loss(values: Floats) -> tuple[float, Floats]:
        fitted = normalise(np.tensordot(values[:count], parts, 1) + values[count:] + padding)
        misses, pull = np.exp(fitted) - targets, priors * values
        value = values @ pull / 2 - (targets * np.where(offered, fitted, 0.0)).sum()
        slopes = np.append(np.tensordot(parts, misses, 2), misses.sum(axis=0)) + pull
        return float(value / rows), slopes / rows

    start = np.append(np.full(count, 1 / count), np.zeros(width))
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return best[:count], best[count:]


def fit_isotonic(logprobs: Floats, labels: Indices, *, is_noul: bool = False) -> Correction:
    """A rising curve through the centres of the isotonic blocks: for yes, or for every option."""
    logprobs, labels = _thin(logprobs, labels)
    odds, outcomes = log_odds(logprobs), np.arange(logprobs.shape[1]) == labels[:, None]
    used = np.isfinite(odds)
    if is_noul:
        used[:, 0] = False
    levels, level_of, counts = np.unique(odds[used], return_inverse=True, return_counts=True)
    hits = np.bincount(level_of, outcomes[used])
    starts = isotonic_regression(hits / counts, weights=counts).blocks[:-1]
    sizes = np.add.reduceat(counts, starts)
    centres = np.add.reduceat(levels * counts, starts) / sizes
    # Half a row on each side keeps a pure block from claiming certainty.
    shares = isotonic_regression((np.add.reduceat(hits, starts) + 0.5) / (sizes + 1), weights=sizes)
    knots = tuple(zip(centres.tolist(), logit(shares.x).tolist(), strict=True))
    return Correction(knots=knots, is_noul=is_noul)


def _thin(logprobs: Floats, labels: Indices) -> tuple[Floats, Indices]:
    if logprobs.size <= _MAX_CELLS:
        return logprobs, labels
    rows = np.random.default_rng(0).permutation(len(labels))[: _MAX_CELLS // logprobs.shape[1]]
    return logprobs[rows], labels[rows]


def majority(offered: Flags, labels: Indices) -> Floats:
    """The baseline that reads nothing: the labels' frequencies, the same for every row."""
    counts = np.bincount(labels, minlength=offered.shape[1]) + 0.5
    return normalise(np.where(offered, np.log(counts), -np.inf))
