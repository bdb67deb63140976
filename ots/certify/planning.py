"""Guess how a test will go: which thresholds to try, and how many labels would pass.

Nothing here bears on whether a promise holds. A bad guess only makes a refusal likelier.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, logit

from ots.arrays import Floats, Indices, log_odds
from ots.certify.promises import fewest_rows, most_errors, upper_bound
from ots.learn.calibrators import fit_platt
from ots.rules.promises import Promise

_COVERAGES = np.linspace(0.02, 1, 50)
_POWER = 0.95  # High, because a real run must also guess where to start.
_CAUTION = 3  # Standard errors.
_TIE = 1e-12
# Under the least sure answer. Served alone, it is rounded differently than in a run's pack.
_LAST_GAP = 1e-3
# Past this, or twice what there is, "label more" is no advice.
MOST_LABELS = 5000
# A certificate for fewer answers is not worth labelling for.
_USEFUL_COVERAGE = 0.1


def candidate_thresholds(top: Floats) -> Floats:
    """Falling thresholds that lie between the values seen, so that rounding cannot split a tie."""
    ranked = np.sort(top)[::-1]
    lower = np.append(ranked[1:], max(ranked[-1] - _LAST_GAP, 0.0))
    gaps = np.flatnonzero(ranked - lower > _TIE)
    wanted = np.ceil(_COVERAGES * len(top)) - 1
    cuts = np.unique(gaps[np.minimum(np.searchsorted(gaps, wanted), len(gaps) - 1)])
    return np.asarray((ranked[cuts] + lower[cuts]) / 2)


class Outlook(NamedTuple):
    """What each candidate threshold would do, smoothed so that a lucky run cannot mislead."""

    promise: Promise
    thresholds: Floats
    coverages: Floats
    error_rates: Floats
    class_shares: Floats
    miss_rates: Floats  # thresholds x classes

    def accepted(self, tests: float) -> Indices:
        return np.maximum(self.coverages * tests, 1).astype(np.int64)

    def chances(self, tests: float) -> Floats:
        """Each threshold's chance to pass on this many rows."""
        chances = _chance_to_pass(self.accepted(tests), self.error_rates, self.promise.risk)
        if self.promise.miss is None:
            return chances
        rows = (self.class_shares * tests).astype(np.int64)
        by_class = _chance_to_pass(rows, self.miss_rates, self.promise.miss)
        return np.asarray(chances * by_class.prod(axis=1))


def _chance_to_pass(counts: Indices, error_rates: Floats, rate: float) -> Floats:
    allowed = most_errors(counts, rate)
    return np.where(allowed >= 0, bdtr(np.maximum(allowed, 0), counts, error_rates), 0.0)


def outlook(logprobs: Floats, labels: Indices, promise: Promise) -> Outlook:
    top, width = promise.sureness(np.exp(logprobs)), logprobs.shape[1]
    thresholds = candidate_thresholds(top)
    odds = (
        logit(np.clip(top, _TIE, 1 - _TIE)) if promise.tolerance else log_odds(logprobs).max(axis=1)
    )
    pairs = np.column_stack([np.zeros(len(top)), odds])
    right = (~promise.wrong(logprobs.argmax(axis=1), labels)).astype(np.int64)
    doubts = np.exp(fit_platt(pairs, right).apply(pairs)[:, 0])
    chosen = top >= thresholds[:, None]

    # A row's doubt goes to the classes that it would wrong, as the probabilities share it out.
    wronged = promise.wrong(logprobs.argmax(axis=1)[:, None], np.arange(width))
    others = np.exp(logprobs) * wronged
    blame = others / np.maximum(others.sum(axis=1, keepdims=True), 1e-300) * doubts[:, None]
    rows = np.bincount(labels, minlength=width) + 0.5
    return Outlook(
        promise,
        thresholds,
        coverages=chosen.mean(axis=1),
        error_rates=np.array([doubts[each].mean() for each in chosen]),
        class_shares=rows / rows.sum(),
        miss_rates=np.minimum(np.array([blame[each].sum(axis=0) for each in chosen]) / rows, 1.0),
    )


def sequence(logprobs: Floats, labels: Indices, tests: int, promise: Promise) -> Floats:
    """Start where a pass is likeliest: above it too few rows are left, below it too many errors."""
    view = outlook(logprobs, labels, promise)
    # The first failure ends the test, so do not start where too few rows might be left to pass.
    doubt = np.sqrt(view.coverages * (1 - view.coverages) * (1 / len(labels) + 1 / tests))
    enough = (view.coverages - _CAUTION * doubt) * tests >= fewest_rows(promise.risk)
    # So few rows may hold fewer of a rare class than the test will, so the risk has a say alone.
    for each in (view, view._replace(promise=promise.model_copy(update={"miss": None}))):
        if (chances := each.chances(tests) * enough).max() >= 0.01:
            return view.thresholds[np.argmax(chances >= 0.99 * chances.max()) :]
    counts = view.accepted(tests)  # Hopeless, so aim for the best bound that can be reported.
    return view.thresholds[np.argmin(upper_bound(view.error_rates * counts, counts)) :]


def labels_needed(
    logprobs: Floats, labels: Indices, groups: int, promise: Promise, tests_of: Callable[[int], int]
) -> int | None:
    """Roughly how many groups would likely pass; None when no number within reach would."""
    view = outlook(logprobs, labels, promise)
    if not promise.wrong(
        logprobs.argmax(axis=1), labels
    ).any():  # Smoothing alone must not rule it out.
        view = view._replace(
            error_rates=np.minimum(view.error_rates, promise.risk / 2),
            miss_rates=np.minimum(view.miss_rates, (promise.miss or 1) / 4),
        )
    # Automating a random share `miss` of the rows keeps that promise with no model at all.
    useful = view.coverages >= max(_USEFUL_COVERAGE, min(promise.miss or 0, 0.5))
    total = float(groups)
    while (total := total * 1.2) <= max(MOST_LABELS, 2 * groups):
        if (view.chances(tests_of(round(total))) * useful).max() >= _POWER:
            return int(float(f"{total:.2g}"))
    return None
