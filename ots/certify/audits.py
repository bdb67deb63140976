"""Exact binomial tests of promises on new rows."""

from typing import Literal

import numpy as np
from scipy.special import bdtr, bdtrc, betaincinv

from ots.arrays import Indices
from ots.stats.records import Estimate

Verdict = Literal["holds", "broken", "too few rows to tell"]

# The chance that an audit calls anything broken though every promise is kept, however narrowly.
# A lone promise is then broken just when its 95% interval lies above it.
FALSE_ALARMS = 0.025
# Rows that the calibration saw flatter it. They are tested apart, and can only break a promise.
FALSE_ALARMS_ON_SEEN_ROWS = 0.01


def chance_of_so_many(errors: int, rows: int, rate: float) -> float:
    return float(bdtrc(errors - 1, rows, rate)) if errors else 1.0


def judge(errors: int, rows: int, rate: float, confidence: float, false_alarms: float) -> Verdict:
    """A promise holds on the same evidence as would certify it."""
    if chance_of_so_many(errors, rows, rate) <= false_alarms:
        return "broken"
    if rows and bdtr(errors, rows, rate) <= 1 - confidence:
        return "holds"
    return "too few rows to tell"


def together(verdicts: list[Verdict]) -> Verdict:
    if "broken" in verdicts:
        return "broken"
    return "holds" if set(verdicts) == {"holds"} else "too few rows to tell"


def exact_share(count: int, rows: int) -> Estimate:
    """With Clopper and Pearson's 95% interval."""
    if not rows:
        return Estimate(value=None, low=None, high=None)
    return Estimate(
        value=count / rows,
        low=float(betaincinv(count, rows - count + 1, 0.025)) if count else 0.0,
        high=float(betaincinv(count + 1, rows - count, 0.975)) if count < rows else 1.0,
    )


def one_of_each_group(rows: Indices, groups: Indices, seed: int) -> Indices:
    """A binomial test needs independent rows."""
    shuffled = np.random.default_rng(seed).permutation(rows)
    return np.asarray(shuffled[np.unique(groups[shuffled], return_index=True)[1]])
