"""A scorer, and the answers on which its promises are to be tested."""

from typing import NamedTuple

from ots.arrays import Floats, Indices
from ots.learn.dataset import Sample
from ots.rules.scorer import Scorer


class Trial(NamedTuple):
    scorer: Scorer
    answers: Floats  # To every row. Those of `held_rows` did not see their own group's labels.
    fit_rows: Indices
    held_rows: Indices
    test_rows: Indices  # One of each held group: a binomial test needs independent rows.
    expected: Sample  # What the order of the thresholds may be planned on.
