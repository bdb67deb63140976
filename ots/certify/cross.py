"""The cross: fit on every row, and test each group on the answer of a fit that left it out.

This is no finite-sample theorem. It rests on the fit changing little when a fold is left out.
"""

import numpy as np

from ots.arrays import Flags
from ots.certify.trial import Trial, one_of_each_group
from ots.learn.dataset import Dataset
from ots.learn.learner import Fitted

_FEWEST_GROUPS = 60


def why_unstable(fitted: Fitted, rows: Dataset) -> str | None:
    """A correction has a handful of parameters, and is also tested on its own answers."""
    if not fitted.scorer.head:
        return None
    sizes = np.unique(rows.groups, return_counts=True)[1]
    if len(sizes) < _FEWEST_GROUPS:
        return f"a head on only {len(sizes)} independent rows changes much when a few are left out"
    if 2 * sizes.max() > sizes.sum():
        return "one group holds most of the rows, so a head without it is another head"
    return None


def cross_trial(fitted: Fitted, rows: Dataset, fit_only: Flags, seed: int) -> Trial | None:
    """None if every row may only fit. A picked row takes no random row of its group with it."""
    held = np.flatnonzero(~fit_only)
    if not len(held):
        return None
    tested = one_of_each_group(held, rows.groups, np.random.default_rng([seed, 1]))
    own, everything = fitted.scorer.logprobs(rows.features), np.arange(len(rows.labels))
    return Trial("cross", fitted.scorer, own, fitted.held_out, everything, tested, held, tested)
