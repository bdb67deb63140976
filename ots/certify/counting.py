"""What a candidate rule does with the certifying rows, counted by group and by row."""

from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.certify.promises import p_values
from ots.certify.trial import Trial
from ots.learn.dataset import Dataset
from ots.rules.rule import Rule
from ots.stats.bootstrap import effective_count


class Outcomes(NamedTuple):
    """A value for each row."""

    automated: Flags
    wrong: Flags  # Beyond the tolerance.
    picks: Indices

    def take(self, rows: Indices) -> "Outcomes":
        return Outcomes(self.automated[rows], self.wrong[rows], self.picks[rows])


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
    return Outcomes(decided.automatable, rule.threshold.wrong(decided.picks, labels), decided.picks)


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
