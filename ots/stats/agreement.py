"""Krippendorff's alpha: how far several raters agree, beyond what chance would give."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from ots.arrays import Indices, shuffled
from ots.stats.bootstrap import Estimate

_BLOCKS = 20  # Each costs one more pass over the rows.


def alpha(ratings: Sequence[Sequence[int]], *, ordinal: bool) -> float | None:
    """`ratings` holds each row's labels. None where there is nothing to compare."""
    from nltk.metrics.agreement import AnnotationTask

    pairable = [row for row in ratings if len(row) > 1]
    counts = Counter(label for row in pairable for label in row)
    if len(counts) < 2:
        return None
    # Krippendorff's ordinal distance is the squared difference of two levels' middle ranks.
    ranks = {
        level: sum(counts[lower] for lower in counts if lower < level) + counts[level] / 2
        for level in counts
    }

    def distance(first: int, second: int) -> float:
        return (ranks[first] - ranks[second]) ** 2 if ordinal else float(first != second)

    data = [
        (rater, at, label) for at, row in enumerate(pairable) for rater, label in enumerate(row)
    ]
    return float(AnnotationTask(data, distance).alpha())


def estimate_alpha(
    ratings: Sequence[Sequence[int]], groups: Indices, seed: int, *, ordinal: bool
) -> Estimate:
    """With a 95% interval from the jackknife, which leaves out a block of whole groups in turn."""
    value = alpha(ratings, ordinal=ordinal)
    bare = Estimate(value=value, low=None, high=None)
    pairable = np.flatnonzero([len(row) > 1 for row in ratings])
    if value is None or value == 1 or len(set(groups[pairable])) < _BLOCKS:
        return bare
    block_of = shuffled(groups[pairable], np.random.default_rng(seed)) % _BLOCKS
    without = [
        alpha([ratings[at] for at in pairable[block_of != block]], ordinal=ordinal)
        for block in range(_BLOCKS)
    ]
    if None in without:
        return bare
    error = np.sqrt((_BLOCKS - 1) * np.var(np.array(without, float)))
    reach = float(stdtrit(_BLOCKS - 1, 0.975) * error)
    return Estimate(value=value, low=max(value - reach, -1), high=min(value + reach, 1))
