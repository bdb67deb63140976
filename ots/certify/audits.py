"""Exact binomial tests of promises on new rows."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtrc, betaincinv

from ots.arrays import Flags, Indices
from ots.certify.counting import Outcomes, count, p_values
from ots.stats.bootstrap import Estimate

Verdict = Literal["holds", "broken", "too few rows to tell"]

# The chance that an audit calls anything broken though every promise is kept, however narrowly.
# A lone promise is then broken just when its 95% interval lies above it.
FALSE_ALARMS = 0.025
# Rows that the calibration saw flatter it. They are tested apart, and can only break a promise.
FALSE_ALARMS_ON_SEEN_ROWS = 0.01


def chance_of_so_many(errors: int, rows: int, rate: float) -> float:
    return float(bdtrc(errors - 1, rows, rate)) if errors else 1.0


def chance_in_clusters(errors: int, clusters: Indices, rate: float) -> float:
    """The same, where each cluster's rows are all wrong or all right.

    An effective count would not do here: it understates how often one large cluster is wrong.
    """
    sizes = np.unique(clusters, return_counts=True)[1]
    alone = int((sizes == 1).sum())
    chances = np.zeros(errors + 1)  # Of each number of errors in the clusters, up to so many.
    chances[0] = 1
    for size in sizes[sizes > 1]:
        moved = rate * chances
        chances -= moved
        enough = max(errors - size, 0)
        chances[size:errors] += moved[:enough]
        chances[errors] += moved[enough:].sum()
    lacking = errors - np.arange(errors + 1)
    return float(chances @ bdtrc(np.minimum(lacking - 1, alone), alone, rate))


class Weighed(NamedTuple):
    """The evidence on one limit. `errors` and `rows` are in units of independent rows."""

    errors: float
    rows: float
    limit: float
    chance: float  # Of so many errors, were the true rate the limit.

    def holds(self, confidence: float) -> bool:
        """On the same evidence as would certify it."""
        return bool(p_values(self.errors, self.rows, self.limit) <= 1 - confidence)

    def verdict(self, confidence: float, false_alarms: float) -> Verdict:
        if self.chance <= false_alarms:
            return "broken"
        return "holds" if self.holds(confidence) else "too few rows to tell"


def weigh(faults: Flags, clusters: Indices, limit: float) -> Weighed:
    one_class = np.zeros(len(faults), int)
    found = count(Outcomes(np.ones_like(faults), faults, one_class), one_class, clusters, 1)
    chance = chance_in_clusters(int(faults.sum()), clusters, limit)
    return Weighed(min(float(found.errors), found.automated), found.automated, limit, chance)


def together(verdicts: list[Verdict]) -> Verdict:
    if "broken" in verdicts:
        return "broken"
    return "holds" if set(verdicts) == {"holds"} else "too few rows to tell"


def exact_share(part: float, rows: float) -> Estimate:
    """With Clopper and Pearson's 95% interval."""
    if not rows:
        return Estimate(value=None, low=None, high=None)
    return Estimate(
        value=part / rows,
        low=float(betaincinv(part, rows - part + 1, 0.025)) if part else 0.0,
        high=float(betaincinv(part + 1, rows - part, 0.975)) if part < rows else 1.0,
    )
