"""Certify a confidence threshold by learn-then-test.

One part of the groups chooses and fits the rule and fixes a sequence of thresholds. The other part
only tests them, in that order, with exact binomial tests, and stops at the first failure. The
chance of passing a threshold that breaks the promise is then at most 1 - CONFIDENCE, for the rule
and the threshold together.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.certify.planning import sequence
from ots.certify.promises import CONFIDENCE, Promise, upper_bound
from ots.learn.heads import MAX_FIT_ROWS
from ots.learn.selection import FOLDS, HEAD, Method, Sample, cross_fit, fit_to_ship, recommend
from ots.stats.metrics import signal_scores

FIT_SHARE = 1 / 4  # For a correction. In simulation, a third left too few rows for the test.
# A head leaves the test rows enough for so many errors at `risk`, and at least such a share.
# With few options it learns quickly, and a rare class needs the rows. With many it is hungry.
_TEST_OF_FEW_OPTIONS, _TEST_OF_MANY_OPTIONS = (15, 0.5), (10, 0.3)
_MANY_OPTIONS = 10
# On so few rows, the usual bar would often pass over a rule that is badly needed.
_ONE_STANDARD_ERROR = 0.16
_HEAD_DOUBT = 0.05
_ISOTONIC_GROUPS = 250  # With fewer, the curve wins only by luck, and has few steps.
_CLEAR_SIGNAL = 3.5  # Standard errors.


class Split(NamedTuple):
    fit_rows: Indices
    held_rows: Indices  # Every row of the other groups.
    test_rows: Indices  # One of each of those groups: a binomial test needs independent rows.


@dataclass(frozen=True)
class Certificate:
    method: str
    fit: Any
    split: Split
    logprobs: Floats  # The rule's answer to every row.
    min_probability: float | None
    # The lowest risk at which the first threshold of the sequence passes, and that threshold.
    attainable_risk: float | None
    first_threshold: float


def fitting_groups(groups: int, risk: float, head_options: int | None = None) -> int:
    """From the sizes alone. `head_options` is the number of options, if a head competes."""
    quarter = round(groups * FIT_SHARE)
    if head_options is None:
        return quarter
    errors, share = _TEST_OF_MANY_OPTIONS if head_options > _MANY_OPTIONS else _TEST_OF_FEW_OPTIONS
    tested = round(max(errors / risk, groups * share))
    return max(quarter, min(groups - tested, MAX_FIT_ROWS))


def split_rows(
    groups: Indices, fit_groups: int, seed: int, fit_only: np.ndarray | None = None
) -> Split | None:
    """None when there are too few groups. The groups of `fit_only` rows are the first to fit."""
    random = np.random.default_rng([seed, 1])
    group_of = np.unique(groups, return_inverse=True)[1]
    ranks = random.permutation(group_of.max() + 1)
    if fit_only is not None:
        ranks[group_of[fit_only]] = -1
        fit_groups = max(fit_groups, int((ranks < 0).sum()))
        ranks = np.argsort(np.argsort(ranks, kind="stable"))
    if not FOLDS <= fit_groups < len(ranks):
        return None
    fitting = ranks[group_of] < fit_groups
    shuffled = random.permutation(np.flatnonzero(~fitting))
    test_rows = shuffled[np.unique(group_of[shuffled], return_index=True)[1]]
    return Split(np.flatnonzero(fitting), np.flatnonzero(~fitting), test_rows)


def fixed_sequence(
    tested: Floats, labels: Indices, thresholds: Floats, promise: Promise
) -> float | None:
    """The last threshold to pass before the first that fails."""
    top, wrong, passed = promise.sureness(tested), promise.wrong(tested, labels), None
    for threshold in thresholds:
        if promise.p_value(top >= threshold, wrong, labels, tested.shape[1]) > 1 - CONFIDENCE:
            break
        passed = float(threshold)
    return passed


def certify(
    methods: Mapping[str, Method], sample: Sample, split: Split, promise: Promise, seed: int
) -> Certificate:
    rows, part = split.fit_rows, sample.take(split.fit_rows)
    held_out = {
        name: cross_fit(method.take(rows), part, seed)
        for name, method in methods.items()
        if name != HEAD and (name != "isotonic" or len(set(part.groups)) >= _ISOTONIC_GROUPS)
    }
    fits = {}
    if HEAD in methods:  # Its fit leaves each group out as it goes, which spares five more.
        fits[HEAD] = fit_to_ship(methods[HEAD].take(rows), part)
        held_out[HEAD] = fits[HEAD].held_out(rows)
    name = recommend(held_out, part, seed, _ONE_STANDARD_ERROR, _HEAD_DOUBT)
    fit = fits.get(name) or fit_to_ship(methods[name].take(rows), part)
    logprobs = fit.apply(methods[name].inputs)
    # A head is all but perfect on the rows that it was fitted on, and a correction is not.
    expected = held_out[name] if name == HEAD else logprobs[rows]
    thresholds = sequence(expected, part.labels, len(split.test_rows), promise)

    tested = sample._replace(logprobs=logprobs).take(split.test_rows)
    least = fixed_sequence(tested.logprobs, tested.labels, thresholds, promise)
    # Automating a few rows at random keeps both promises too. Withholding one breaks none.
    if promise.miss is not None and signal_scores(*tested).max() < _CLEAR_SIGNAL:
        least = None
    first = promise.sureness(tested.logprobs) >= thresholds[0]
    errors = promise.wrong(tested.logprobs, tested.labels)[first].sum()
    attainable = float(upper_bound(errors, first.sum())) if first.any() else None
    return Certificate(name, fit, split, logprobs, least, attainable, float(thresholds[0]))
