"""A scorer, and the answers on which its promises are to be tested."""

from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.rules.promises import Certify
from ots.rules.scorer import Scorer


class Trial(NamedTuple):
    certify: Certify
    scorer: Scorer
    own: Floats  # The scorer's answer to every row.
    unseen: Floats  # Every row's answer from a fit without its group. These are what is tested.
    fit_rows: Indices
    plan_rows: Indices  # Those that order the thresholds, and show which classes would be lost.
    held_rows: Indices  # Every row of the groups that certify.
    test_rows: Indices  # One of each of those groups: a binomial test needs independent rows.

    @property
    def shown(self) -> Floats:
        """The answers that the results give as the rule's."""
        return self.unseen if self.certify == "cross" else self.own


def one_of_each_group(rows: Indices, groups: Indices, random: np.random.Generator) -> Indices:
    shuffled = random.permutation(rows)
    return np.asarray(shuffled[np.unique(groups[shuffled], return_index=True)[1]])
