"""The share of some rows, with an interval that respects their groups."""

import numpy as np

from ots.arrays import Flags, Indices
from ots.stats.bootstrap import Bootstrap, wilson
from ots.stats.records import Estimate


def share_of(flags: Flags, groups: Indices, seed: int) -> Estimate:
    """The grouped bootstrap, widened to Wilson's interval, which stays open at 0 and at 1."""
    if not len(flags):
        return Estimate(value=None, low=None, high=None)
    bootstrap = Bootstrap(groups, seed)
    drawn = bootstrap.estimates({0: bootstrap.mean(flags.astype(float))})[0]
    # Where no row differs, nothing shows that the rows of a group are independent.
    count = bootstrap.group_count if drawn.value in (0, 1) else len(flags)
    low, high = wilson(np.array(drawn.point), np.array(count, float))
    assert drawn.low is not None and drawn.high is not None
    return Estimate(
        value=drawn.value, low=min(float(low), drawn.low), high=max(float(high), drawn.high)
    )
