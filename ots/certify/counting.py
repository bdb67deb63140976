"""What a threshold or a shortlist does with the certifying rows, and the exact test of that."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv

from ots.arrays import Flags, Floats, Indices
from ots.certify.trials import Trial
from ots.learn.dataset import Dataset
from ots.rules.promises import CONFIDENCE, Promise, Shortlist
from ots.rules.rule import Rule
from ots.settings import Certify
from ots.stats.bootstrap import effective_count
from ots.stats.metrics import Sample

AUTO_MISS = 0.25
_NEARLY_ALWAYS = 0.9
# Keeps a row that ties with a shortlist's cut inside it, whatever the rounding when it is served.
_MARGIN = 1e-6
# The cross chooses and scales its method on the labels that it tests. In simulation, this stricter
# level makes up for that.
LEVELS: dict[Certify, float] = {"split": 1 - CONFIDENCE, "cross": 0.08}


def p_values(errors: Any, counts: Any, rate: Any) -> Floats:
    """The chance of so few errors if the true rate were `rate`. The counts need not be whole."""
    right = np.subtract(counts, errors)
    tail = betainc(np.maximum(right, 1e-9), np.add(errors, 1), np.subtract(1, rate))
    return np.asarray(np.where(np.equal(rate, 1), 0.0, np.where(right > 0, tail, 1.0)))


def upper_bound(errors: np.ndarray, counts: np.ndarray) -> Floats:
    """Clopper-Pearson, one-sided: the rate at which this many errors would just pass."""
    return np.asarray(betaincinv(errors + 1, np.maximum(counts - errors, 1e-9), CONFIDENCE))


def most_errors(counts: Indices, rate: Any, level: float = 1 - CONFIDENCE) -> Indices:
    """The most errors that still pass; -1 where not even a clean run would."""
    # The expected number, rounded up, is at least the median, and so fails at any useful level.
    allowed, refused = np.full(counts.shape, -1), np.ceil(counts * rate).astype(np.int64)
    while (open_ := refused - allowed > 1).any():
        middle = np.maximum((allowed + refused) // 2, 0)
        passes = p_values(middle, counts, rate) <= level
        allowed = np.where(open_ & passes, middle, allowed)
        refused = np.where(open_ & ~passes, middle, refused)
    return allowed


def fewest_rows(rate: float, certify: Certify = "split") -> int:
    """With fewer, a test fails though every answer is right."""
    if rate == 1:
        return 1
    return int(np.ceil(np.log(LEVELS[certify]) / np.log(1 - rate)))


def auto_miss(tolerance: int, labels: Indices, groups: Indices) -> float | None:
    """Guard every class where one constant answer would nearly always be right.

    The risk has no say in this, so allowing more error never adds a promise.
    """
    levels = np.arange(labels.max() + 1)
    right = np.abs(levels - levels[:, None]) <= tolerance
    # The test weighs groups alike and a user weighs rows. A class may be rare by either.
    weighings = np.ones(len(labels)), 1 / np.bincount(groups)[groups]
    constant = max((right @ np.bincount(labels, each)).max() / each.sum() for each in weighings)
    return AUTO_MISS if constant >= _NEARLY_ALWAYS - 1e-9 else None


class Outcomes(NamedTuple):
    """A value for each row."""

    automated: Flags
    wrong: Flags  # Beyond the tolerance.
    predicted: Indices

    def take(self, rows: Indices) -> "Outcomes":
        return Outcomes(self.automated[rows], self.wrong[rows], self.predicted[rows])


class Count(NamedTuple):
    """In units of independent rows, which need not be whole."""

    errors: float
    automated: float
    missed: Floats  # By class.
    rows: Floats

    def with_more_errors(self, errors: int) -> "Count":
        return self._replace(errors=self.errors + errors, automated=self.automated + errors)

    def p_value(self, risk: float, miss: Floats) -> float:
        """The largest of the parts' p-values. All must pass, so none needs a share of the 10%."""
        by_class = p_values(self.missed, self.rows, miss)
        return max(float(p_values(self.errors, self.automated, risk)), float(by_class.max()))


def outcomes(rule: Rule, scores: Floats, labels: Indices, withheld: Flags) -> Outcomes:
    decided = rule.decide(scores, withheld)
    assert rule.threshold and decided.automatable is not None
    return Outcomes(
        decided.automatable, rule.threshold.wrong(decided.predicted, labels), decided.predicted
    )


def count(found: Outcomes, labels: Indices, clusters: Indices, options: int) -> Count:
    """Every row counts, and the rows of one cluster are taken to err together."""
    lost = found.automated & found.wrong
    automated = effective_count(clusters[found.automated]) if found.automated.any() else 0.0
    errors = lost.sum() * automated / max(found.automated.sum(), 1)
    pairs, sizes = np.unique(clusters * options + labels, return_counts=True)
    rows = np.bincount(labels, minlength=options)
    worth = rows / np.maximum(np.bincount(pairs % options, sizes**2, options), 1)
    return Count(errors, automated, np.bincount(labels, lost, options) * worth, rows * worth)


def count_both_ways(found: Outcomes, trial: Trial, rows: Dataset) -> tuple[Count, Count]:
    """With one row for each group, and with every row, which is how users count."""

    def among(some: Indices) -> Count:
        own = found.take(some)
        return count(own, rows.labels[some], rows.clusters[some], len(rows.options))

    by_group = among(trial.test_rows)
    if len(trial.held_rows) == len(trial.test_rows):  # Every group is one row.
        return by_group, by_group
    return by_group, among(trial.held_rows)


def shortlist_cut(
    logprobs: Floats, labels: Indices, clusters: Indices, risk: float, level: float = 1 - CONFIDENCE
) -> float | None:
    """The conformal cut that keeps the label for 1 - `risk` of future rows, if there are enough.

    The usual conformal rank keeps that on average, so half of all calibrations fall short of it.
    This one is a few ranks lower, and keeps it with the confidence of every other promise.
    """
    worth = int(effective_count(clusters))
    allowed = int(most_errors(np.array([worth]), risk, level)[0])
    if allowed < 0:
        return None
    shares = np.sort(np.exp(logprobs[np.arange(len(labels)), labels]))
    return float(shares[allowed * len(labels) // worth] * (1 - _MARGIN))


def with_shortlist(rule: Rule, trial: Trial, rows: Dataset, promise: Promise) -> Rule:
    """As a threshold is, it is tested by group and by row. With too few rows, there is none."""
    level = LEVELS[trial.certify]
    cuts = [
        shortlist_cut(scores[some], rows.labels[some], rows.clusters[some], promise.risk, level)
        for scores in (trial.unseen, trial.own)
        for some in (trial.test_rows, trial.held_rows)
    ]
    if None in cuts:
        return rule
    shortlist = Shortlist(
        min_probability=min(cut for cut in cuts if cut is not None),
        risk=promise.risk,
        confidence=promise.confidence,
        certified_on_groups=len(trial.test_rows),
        coverage=1,
        size=1,
    )
    held = rows.answered(trial.unseen).take(trial.held_rows)
    covered, sizes = shortlist_outcomes(rule.model_copy(update={"shortlist": shortlist}), held)
    found = {"coverage": float(covered.mean()), "size": float(sizes.mean())}
    return rule.model_copy(update={"shortlist": shortlist.model_copy(update=found)})


def shortlist_outcomes(rule: Rule, sample: Sample) -> tuple[Flags, Indices]:
    """Whether each row's shortlist holds its label, and how long it is."""
    listed = rule.decide(sample.logprobs).listed
    assert listed is not None
    return listed[np.arange(len(listed)), sample.labels], listed.sum(axis=1)
