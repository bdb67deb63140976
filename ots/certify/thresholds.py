"""Certify a rule's threshold and shortlist by learn-then-test.

A sequence of thresholds is fixed beforehand. They are tested in that order, with exact binomial
tests, up to the first failure. The chance of passing a threshold that breaks the promise is then
at most 1 - CONFIDENCE, for the rule and the threshold together.
"""

from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats
from ots.certify.planning import sequence
from ots.certify.promises import p_value, upper_bound
from ots.certify.shortlists import with_shortlist
from ots.certify.trial import Trial
from ots.learn.dataset import Dataset, Sample
from ots.rules.promises import Promise, Threshold, count_by_class
from ots.rules.rule import Rule
from ots.stats.metrics import signal_scores

_CLEAR_SIGNAL = 3.5  # Standard errors.


class Certificate(NamedTuple):
    rule: Rule  # With the promises that passed.
    trial: Trial
    # The lowest risk at which the sequence's first threshold passes, and what that automates.
    attainable_risk: float | None
    attainable_coverage: float


def certify(rule: Rule, trial: Trial, rows: Dataset, promise: Promise) -> Certificate:
    """`rule` holds the trial's scorer, and no promise yet."""
    answers = rows.answered(trial.answers)
    tested, held = answers.take(trial.test_rows), answers.take(trial.held_rows)
    planned = sequence(trial.expected.logprobs, trial.expected.labels, len(tested.labels), promise)
    candidates = [_at(rule, least, promise, rows, len(tested.labels)) for least in planned]
    passed = last_to_pass(candidates, tested)
    # Automating a few rows at random keeps both promises too. Withholding one breaks none.
    if promise.miss is not None and signal_scores(*tested).max() < _CLEAR_SIGNAL:
        passed = None
    if passed and passed.threshold:
        found = {
            "coverage": float(outcomes(passed, tested)[0].mean()),
            "by_class": count_by_class(rows.options, held.labels, *outcomes(passed, held)),
        }
        rule = passed.model_copy(update={"threshold": passed.threshold.model_copy(update=found)})
    if rows.type != "noul":
        rule = with_shortlist(rule, tested, held, promise)
    first, wrong = outcomes(candidates[0], tested)
    attainable = float(upper_bound(wrong[first].sum(), first.sum())) if first.any() else None
    return Certificate(rule, trial, attainable, float(first.mean()))


def outcomes(rule: Rule, sample: Sample) -> tuple[Flags, Flags]:
    """Which rows a rule with a threshold automates, and which it answers wrongly."""
    decided = rule.decide(sample.logprobs)
    assert rule.threshold and decided.automatable is not None
    return decided.automatable, rule.threshold.wrong(decided.picks, sample.labels)


def last_to_pass(candidates: list[Rule], tested: Sample) -> Rule | None:
    """The one before the first that fails."""
    passed, width = None, tested.logprobs.shape[1]
    for candidate in candidates:
        promise = candidate.threshold
        assert promise
        chance = p_value(promise, *outcomes(candidate, tested), tested.labels, width)
        if chance > 1 - promise.confidence:
            break
        passed = candidate
    return passed


def _at(rule: Rule, least: Floats, promise: Promise, rows: Dataset, groups: int) -> Rule:
    threshold = Threshold(
        **dict(promise),
        question=rows.question,
        min_probability=float(np.clip(least, 0, 1)),
        coverage=0,
        certified_on_groups=groups,
    )
    return rule.model_copy(update={"threshold": threshold})
