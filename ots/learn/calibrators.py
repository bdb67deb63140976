"""Fit corrections. Each fitter takes log-probabilities and labels."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, isotonic_regression, minimize
from scipy.special import expit, logit

from ots.arrays import Flags, Floats, Indices, log_odds, normalise
from ots.rules.corrections import Correction

# More rows than this many probabilities' worth no longer move a fit of so few parameters.
_MAX_CELLS = 1_000_000
_PRECISE = {"ftol": 1e-13, "gtol": 1e-8}


Fitter = Callable[[Floats, Indices], Correction]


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
    standard = (gaps - centre) / spread

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logits = parameters[0] * standard + parameters[1]
        misses = expit(logits) - targets
        value = np.mean(np.logaddexp(0, logits) - targets * logits)
        return float(value), np.array([np.mean(misses * standard), misses.mean()])

    slope, offset = minimize(loss, [0.0, 0.0], jac=True, method="L-BFGS-B", options=_PRECISE).x
    return Correction(float(slope / spread), (0.0, float(offset - slope * centre / spread)))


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
    return _fit_softmax(*_thin(logprobs, labels), with_bias=False)


def fit_bias(logprobs: Floats, labels: Indices) -> Correction:
    """A temperature and a bias for each option, which a standard normal prior pulls towards 0."""
    return _fit_softmax(*_thin(logprobs, labels), with_bias=True)


def _fit_softmax(logprobs: Floats, labels: Indices, *, with_bias: bool) -> Correction:
    rows, width = logprobs.shape
    offered = np.isfinite(logprobs)
    logits = np.where(offered, logprobs - logprobs.max(axis=1, keepdims=True), 0.0)
    spread = float(np.sqrt(np.mean(logits[offered] ** 2))) or 1.0
    logits /= spread
    # One row's worth of doubt keeps the temperature above 0 when every answer is right.
    doubt = 1 / (rows + 2)
    targets = offered * (doubt / (offered.sum(axis=1, keepdims=True) - 1))
    targets[np.arange(rows), labels] = 1 - doubt
    padding = np.where(offered, 0.0, -np.inf)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        bias = parameters[1:]
        fitted = normalise(parameters[0] * logits + padding + (bias if with_bias else 0.0))
        misses = np.exp(fitted) - targets
        value = bias @ bias / 2 - (targets * np.where(offered, fitted, 0.0)).sum()
        slopes = np.append((misses * logits).sum(), misses.sum(axis=0) + bias if with_bias else [])
        return float(value / rows), slopes / rows

    biases = width if with_bias else 0
    bounds = [(1e-3, None), *[(None, None)] * biases]
    start = np.append(1.0, np.zeros(biases))
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Correction(float(best[0] / spread), tuple(best[1:].tolist()))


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
