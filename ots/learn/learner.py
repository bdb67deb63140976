"""What every method does: fit a scorer, and answer rows that the fit did not see."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats
from ots.learn.dataset import Dataset
from ots.learn.folds import folds
from ots.rules.scorer import Scorer


class Fitted(NamedTuple):
    scorer: Scorer
    held_out: Floats  # Each row's answer, from a like fit that did not see its group.


class Learner(ABC):
    @abstractmethod
    def fit(self, rows: Dataset) -> Scorer: ...

    def fit_to_ship(self, rows: Dataset, seed: int) -> Fitted:
        return Fitted(self.fit(rows), self.cross_fit(rows, seed))

    def cross_fit(self, rows: Dataset, seed: int, usable: Flags | None = None) -> Floats:
        """`usable` limits the rows that may be fitted."""
        answers = np.empty(rows.offered.shape)
        for held in folds(rows.labels, rows.groups, seed):
            seen = ~held if usable is None else ~held & usable
            answers[held] = self.fit(rows.take(seen)).logprobs(rows.take(held).features)
        return answers
