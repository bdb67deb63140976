"""Score methods out of sample, and choose among them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.learn.calibrators import fit_gentle_slope, fit_platt
from ots.stats.bootstrap import Bootstrap
from ots.stats.metrics import log_losses, signal_scores

FOLDS = 5
HEAD = "head"
_DOUBT = 0.025
_CLEARLY_REVERSED = -3  # Standard errors.


class Sample(NamedTuple):
    logprobs: Floats
    labels: Indices
    groups: Indices

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.logprobs[rows], self.labels[rows], self.groups[rows])


class Method(NamedTuple):
    """`fitter(inputs, labels).apply(inputs)` gives log-probabilities.

    A correction's inputs are log-probabilities. A method that reads more of a row takes its number.
    """

    fitter: Callable[[Any, Indices], Any]
    inputs: np.ndarray

    def take(self, rows: np.ndarray) -> "Method":
        return Method(self.fitter, self.inputs[rows])


def assign_folds(sample: Sample, seed: int) -> Indices:
    """Whole groups, dealt out in order of their mean label so that the folds are alike."""
    group_of = np.unique(sample.groups, return_inverse=True)[1]
    means = np.bincount(group_of, sample.labels) / np.bincount(group_of)
    order = np.lexsort((np.random.default_rng(seed).random(len(means)), means))
    return np.asarray(np.argsort(order)[group_of] % FOLDS)


def cross_fit(
    method: Method,
    sample: Sample,
    seed: int,
    apply_to: Floats | None = None,
    usable: np.ndarray | None = None,
) -> Floats:
    """Answer each row with a fit that never saw its group.

    `apply_to` swaps in other scores to answer, and `usable` limits the rows that may be fitted.
    """
    target = method.inputs if apply_to is None else apply_to
    folds, answers = assign_folds(sample, seed), np.empty_like(sample.logprobs)
    for fold in np.unique(folds):
        held = folds == fold
        seen = ~held if usable is None else ~held & usable
        answers[held] = method.fitter(method.inputs[seen], sample.labels[seen]).apply(target[held])
    return answers


def fit_to_ship(method: Method, sample: Sample) -> Any:
    """A fit on all of `sample` that turns the model's ranking round only on clear evidence."""
    fit = method.fitter(method.inputs, sample.labels)
    if method.fitter is not fit_platt or (fit.scale > 0 and 0 < sample.labels.mean() < 1):
        return fit
    if signal_scores(*sample)[1] > _CLEARLY_REVERSED:
        return fit_gentle_slope(sample.logprobs, sample.labels)
    return fit


def recommend(
    held_out: Mapping[str, Floats],
    sample: Sample,
    seed: int,
    doubt: float = _DOUBT,
    head_doubt: float = _DOUBT,
) -> str:
    """The head if it is clearly better than every correction, and else the simplest good one.

    That is the first of `held_out` whose log loss is not clearly above the best correction's. One
    is clearly above another if it matches it in no more than `doubt` of the resamples.
    """
    bootstrap = Bootstrap(sample.groups, seed)
    draws = bootstrap.draw(
        {name: bootstrap.mean(log_losses(held_out[name], sample.labels)) for name in held_out}
    )
    head = draws.pop(HEAD, None)
    if not draws:
        return HEAD
    best = min(draws.values(), key=lambda losses: losses[0])
    if head is not None and np.mean(best <= head) <= head_doubt:
        return HEAD
    return next(name for name in draws if np.mean(draws[name] <= best) > doubt)
