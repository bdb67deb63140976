"""Which promise to make, and the exact binomial test of it."""

from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv

from ots.arrays import Floats, Indices
from ots.rules.promises import CONFIDENCE, Certify

AUTO_MISS = 0.25
_NEARLY_ALWAYS = 0.9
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
