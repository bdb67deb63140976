"""Whether counts differ, or a stretch of a series stands out, by more than chance explains.

A difference must also be large, or every large table would show one.
"""

import numpy as np
from scipy.special import chdtrc, rel_entr

from ots.arrays import Flags

_LARGE = 0.1
_LARGE_IF_RARE = 0.03
_SHUFFLES = 200
_STUCK, _ODDS_RATIO = 0.999, 10  # What a stretch is tested for: a share, or a rise in the odds.


def differ(before: np.ndarray, now: np.ndarray, level: float) -> bool:
    """Two samples' counts by class. Chance alone passes in about `level` of cases, or fewer."""
    # They may be shares of a count. Rounding their running sums keeps the total.
    counts = np.diff(np.rint(np.cumsum([before, now], axis=1)), prepend=0).astype(int)
    counts = counts[:, counts.any(axis=0)]
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    low, high = np.sort(counts / sizes[:, None], axis=0)
    doubled = (high >= 2 * low) & (high - low >= _LARGE_IF_RARE)
    if (high - low).sum() / 2 < _LARGE and not doubled.any():
        return False
    # Where many classes have few rows, the G statistic is not chi-squared until it is rescaled by
    # its mean over shuffles of the same rows.
    shuffled = np.random.default_rng(0).multivariate_hypergeometric(totals, sizes[0], _SHUFFLES)
    first = np.vstack([counts[0], shuffled])
    expected = np.outer(sizes, totals) / sizes.sum()
    g = 2 * (rel_entr(first, expected[0]) + rel_entr(totals - first, expected[1])).sum(axis=1)
    freedom = len(totals) - 1
    return bool(chdtrc(freedom, g[0] / max(g[1:].mean() / freedom, 1)) < level)


def raised_stretch(series: Flags, level: float) -> slice | None:
    """The stretch in which it is true far more often than elsewhere, by Page's CUSUM test.

    From any one start, the likelihood ratio of shuffled rows reaches r with a chance of 1 / r.
    """
    if not 0 < (share := series.mean()) < _STUCK:
        return None
    raised = (_STUCK, share * _ODDS_RATIO / (1 + share * (_ODDS_RATIO - 1)))
    best, found = np.log(len(series) * len(raised) / level), None
    for other in raised:
        steps = np.where(series, np.log(other / share), np.log((1 - other) / (1 - share)))
        sums = np.concatenate([[0], steps.cumsum()])
        gains = sums - np.minimum.accumulate(sums)
        if gains[stop := int(gains.argmax())] > best:
            best, found = gains[stop], slice(int(sums[:stop].argmin()), stop)
    if found and series[found].mean() - np.delete(series, found).mean() >= _LARGE_IF_RARE:
        return found
    return None
