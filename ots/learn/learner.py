"""What every method does: fit a scorer, and answer each row without its own label."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from ots.arrays import Floats
from ots.learn.dataset import Dataset
from ots.rules.scorer import Scorer


@dataclass(frozen=True)
class Fitted:
    scorer: Scorer
    held_out: Floats  # Each row's answer, from a like fit that did not see its group.
    alone: Mapping[str, Floats] = field(default_factory=dict)  # The same, from each source alone.


class Learner(Protocol):
    def fit(self, rows: Dataset, seed: int) -> Fitted: ...
