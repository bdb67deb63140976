"""Guess how a test will go: which thresholds and readings to try, and how many labels would pass.

On a split, nothing here bears on whether a promise holds: a bad guess only invites a refusal.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, logit

from ots.arrays import Flags, Floats, Indices, log_odds
from ots.certify.counting import fewest_rows, most_errors, upper_bound
from ots.certify.trials import Trial
from ots.learn.calibrators import fit_platt
from ots.learn.dataset import Dataset
from ots.learn.learners import has_learnt
from ots.prompting.readout import FULL, Extent
from ots.rules.promises import CONFIDENCE, Promise
from ots.stats.metrics import Sample

_COVERAGES = np.linspace(0.02, 1, 50)
_POWER = 0.95  # High, because a real run must also guess where to start.
_CAUTION = 3  # Standard errors.
_HOPE = 0.01  # A lower chance to pass is none.
_SPREAD = 0.25  # The share of errors that is taken to fall on any answer alike.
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

    thresholds: Floats
    coverages: Floats
    error_rates: Floats
    class_shares: Floats  # These three are of the classes that have a limit.
    miss_limits: Floats
    miss_rates: Floats  # thresholds x classes

    def accepted(self, tests: float) -> Indices:
        return np.maximum(self.coverages * tests + 1e-9, 1).astype(np.int64)

    def chances(self, risk: float, tests: float, level: float = 1 - CONFIDENCE) -> Floats:
        """Each threshold's chance to pass on this many rows."""
        chances = _chance_to_pass(self.accepted(tests), self.error_rates, risk, level)
        rows = (self.class_shares * tests).astype(np.int64)
        by_class = _chance_to_pass(rows, self.miss_rates, self.miss_limits, level)
        return np.asarray(chances * by_class.prod(axis=1))

    def start_for_other_rows(self, risk: float, tests: float, planned_on: int) -> int:
        """Where a pass is likeliest: above it too few rows are left, below it too many errors."""
        # The first failure ends the test, so do not start where too few rows might be left to pass.
        doubt = np.sqrt(self.coverages * (1 - self.coverages) * (1 / planned_on + 1 / tests))
        enough = (self.coverages - _CAUTION * doubt) * tests >= fewest_rows(risk)
        # These rows may hold fewer of a rare class than the test, so the risk has a say alone.
        for each in (self, self._without_classes()):
            if (chances := each.chances(risk, tests) * enough).max() >= _HOPE:
                return int(np.argmax(chances >= 0.99 * chances.max()))
        return self._best_bound(tests)

    def start_for_these_rows(self, risk: float, tests: float, level: float) -> int:
        """The same, where the rows behind this outlook are those that will be tested."""
        # Wrong labels fall on the surest answers too, which the probabilities tend to deny.
        spread = min(self.error_rates[-1], risk)
        wary = self._replace(error_rates=(1 - _SPREAD) * self.error_rates + _SPREAD * spread)
        for each in (wary, wary._without_classes()):
            if (chances := each.chances(risk, tests, level)).max() >= _HOPE:
                return int(np.flatnonzero(chances >= 0.999 * chances.max())[-1])
        return self._best_bound(tests)

    def _without_classes(self) -> "Outlook":
        return self._replace(miss_limits=np.ones(len(self.miss_limits)))

    def _best_bound(self, tests: float) -> int:
        counts = self.accepted(tests)
        return int(np.argmin(upper_bound(self.error_rates * counts, counts)))


def _chance_to_pass(counts: Indices, rates: Floats, limit: float | Floats, level: float) -> Floats:
    if np.all(limit == 1):
        return np.ones(rates.shape)
    allowed = _allowed_errors(tuple(counts.tolist()), tuple(np.ravel(limit).tolist()), level)
    return np.where(allowed >= 0, bdtr(np.maximum(allowed, 0), counts, rates), 0.0)


@lru_cache(maxsize=1024)
def _allowed_errors(counts: tuple[int, ...], limits: tuple[float, ...], level: float) -> Indices:
    """Each risk that a run tries asks again about every lower one."""
    return most_errors(np.array(counts), np.array(limits), level)


def outlook(
    sample: Sample,
    options: list[str],
    promise: Promise,
    possible: Flags | None = None,
    *,
    from_errors: bool = True,
) -> Outlook:
    """Rows that are not `possible` go to a person at any threshold.

    Without `from_errors`, the probabilities are taken at their word, so that where the errors
    happen to lie cannot steer a test of those same errors.
    """
    if possible is None or not possible.any():
        possible = np.ones(len(sample.labels), bool)
    own, width = sample.take(possible), len(options)
    logprobs, labels, predicted = own.logprobs, own.labels, own.predicted
    top = promise.selection_scores(np.exp(logprobs), predicted, options)
    thresholds = candidate_thresholds(top)
    limits = promise.miss_limits(options)
    counted = np.ones(width, bool) if promise.risk < 1 else limits < 1
    doubts = 1 - top
    if from_errors:
        odds = log_odds(logprobs)[np.arange(len(top)), predicted]
        if promise.tolerance or promise.risk == 1:
            odds = logit(np.clip(top, _TIE, 1 - _TIE))
        pairs = np.column_stack([np.zeros(len(top)), odds])
        right = ~(promise.wrong(predicted, labels) & counted[labels])
        doubts = np.exp(fit_platt(pairs, right.astype(np.int64)).apply(pairs)[:, 0])
    chosen = top >= thresholds[:, None]

    # A row's doubt goes to the classes that it would wrong, as the probabilities share it out.
    others = np.exp(logprobs) * (promise.wrong(predicted[:, None], np.arange(width)) & counted)
    blame = others / np.maximum(others.sum(axis=1, keepdims=True), 1e-300) * doubts[:, None]
    rows, limited = np.bincount(sample.labels, minlength=width) + 0.5, limits < 1
    missed = np.array([blame[each][:, limited].sum(axis=0) for each in chosen])
    return Outlook(
        thresholds,
        coverages=chosen.sum(axis=1) / len(possible),
        error_rates=np.array([doubts[each].mean() for each in chosen]),
        class_shares=(rows / rows.sum())[limited],
        miss_limits=limits[limited],
        miss_rates=np.minimum(missed / rows[limited], 1.0),
    )


def labels_needed(
    sample: Sample,
    options: list[str],
    groups: int,
    promise: Promise,
    tests_of: Callable[[int], int],
) -> int | None:
    """Roughly how many groups would likely pass; None when no number within reach would."""
    view = outlook(sample, options, promise)
    # Smoothing alone must not rule it out.
    if not promise.wrong(sample.predicted, sample.labels).any():
        view = view._replace(
            error_rates=np.minimum(view.error_rates, promise.risk / 2),
            miss_rates=np.minimum(view.miss_rates, view.miss_limits / 4),
        )
    # Automating a random share `miss` of the rows keeps that promise with no model at all.
    by_chance = min(view.miss_limits, default=0)
    useful = view.coverages >= max(_USEFUL_COVERAGE, min(by_chance, 0.5))
    total = float(groups)
    while (total := total * 1.2) <= max(MOST_LABELS, 2 * groups):
        if (view.chances(promise.risk, tests_of(round(total))) * useful).max() >= _POWER:
            return int(float(f"{total:.2g}"))
    return None


# How far a reading may trail: in the share that it automates, in accuracy, and in the classes' mean
# recall, which is what shows a rare class being given up. Under 200 labels, accuracy's is no row.
AUTOMATED_SLACK, _ACCURACY_SLACK, _RECALL_SLACK = 0.03, 0.005, 0.05
_FORECAST_SLACK = 0.045  # The forecast of the share moves in steps of two points.
_LOSS_SLACK = 0.02
_DOUBT = 0.005  # That a head has learnt anything. Several are tried, so the usual bar is too low.


def about_as_good(
    trials: Mapping[Extent, Trial], rows: Dataset, promise: Promise, seed: int
) -> list[Extent]:
    """The readings whose held-out answers do about as well as the best one's, in their order."""
    trial = trials[FULL]
    # A split's test stays exact only if the choice is made on the rows that fit.
    chosen_on = trial.held_rows if trial.certify == "cross" else trial.fit_rows
    rows, tests = rows.take(chosen_on), len(trial.test_rows)
    samples = [rows.answered(each.unseen[chosen_on]) for each in trials.values()]
    merits = np.array([_merits(each, rows.options, promise, tests) for each in samples])
    slack = np.array([_FORECAST_SLACK, _ACCURACY_SLACK, _RECALL_SLACK])
    is_near = (merits >= merits.max(axis=0) - slack - 1e-9).all(axis=1)
    if trial.certify == "split":  # No certificate may check the choice, so it must be clear.
        losses = np.array([each.losses.mean() for each in samples])
        is_near &= (losses <= losses.min() + _LOSS_SLACK) & (merits[:, 0] > 0)
    return [
        extent
        for extent, sample, near in zip(trials, samples, is_near, strict=True)
        if near and (extent == FULL or has_learnt(sample.logprobs, rows, seed, _DOUBT))
    ]


def _merits(sample: Sample, options: list[str], promise: Promise, tests: int) -> list[float]:
    """The share automated is a smoothed forecast: a test's own would favour the luckiest."""
    view = outlook(sample, options, promise)
    likely = view.coverages[view.chances(promise.risk, tests) >= 0.5]
    recalls = [sample.right[sample.labels == label].mean() for label in np.unique(sample.labels)]
    return [float(likely.max(initial=0)), float(sample.right.mean()), float(np.mean(recalls))]
