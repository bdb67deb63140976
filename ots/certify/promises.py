"""Which promise to make, and the exact binomial test of it."""

from typing import Literal

import numpy as np
from scipy.special import bdtr, betaincinv

from ots.arrays import Flags, Floats, Indices
from ots.rules.promises import CONFIDENCE, Promise

AUTO_MISS = 0.25


def p_value(promise: Promise, automated: Flags, wrong: Flags, labels: Indices, width: int) -> float:
    """The largest of the parts' p-values. All must pass, so none needs a share of the 10%."""
    worst = float(p_values((wrong & automated).sum(), automated.sum(), promise.risk))
    if promise.miss is None:
        return worst
    missed, rows = (
        np.bincount(part, minlength=width) for part in (labels[wrong & automated], labels)
    )
    return max(worst, float(p_values(missed, rows, promise.miss).max()))


def p_values(errors: np.ndarray, counts: np.ndarray, rate: float) -> Floats:
    """The chance of so few errors if the true rate were `rate`."""
    return np.asarray(bdtr(errors, counts, rate))


def upper_bound(errors: np.ndarray, counts: np.ndarray) -> Floats:
    """Clopper-Pearson, one-sided: the rate at which this many errors would just pass."""
    return np.asarray(betaincinv(errors + 1, np.maximum(counts - errors, 1e-9), CONFIDENCE))


def most_errors(counts: Indices, rate: float) -> Indices:
    """The most errors that still pass; -1 where not even a clean run would."""
    allowed, refused = np.full(counts.shape, -1), counts.copy()
    while (open_ := refused - allowed > 1).any():
        middle = np.maximum((allowed + refused) // 2, 0)
        passes = p_values(middle, counts, rate) <= 1 - CONFIDENCE
        allowed = np.where(open_ & passes, middle, allowed)
        refused = np.where(open_ & ~passes, middle, refused)
    return allowed


def fewest_rows(rate: float) -> int:
    """With fewer, a test fails though every answer is right."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log(1 - rate)))


def choose_promise(
    risk: float, miss: float | Literal["auto"], tolerance: int, labels: Indices, groups: Indices
) -> Promise:
    """`auto` guards the classes where one constant answer would nearly keep `risk` by itself."""
    if miss != "auto":
        return Promise(risk=risk, miss=miss if miss < 1 else None, tolerance=tolerance)
    levels = np.arange(labels.max() + 1)
    right = np.abs(levels - levels[:, None]) <= tolerance
    # The test weighs groups alike and a user weighs rows. A class may be rare by either.
    weighings = np.ones(len(labels)), 1 / np.bincount(groups)[groups]
    constant = max((right @ np.bincount(labels, each)).max() / each.sum() for each in weighings)
    guarded = 1 - constant <= 2 * risk + 1e-9
    return Promise(risk=risk, miss=AUTO_MISS if guarded else None, tolerance=tolerance)
