"""Hold back an answer that swallows another class, and leave the other answers alone."""

from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.certify.audits import chance_of_so_many
from ots.certify.counting import AUTO_MISS, most_errors
from ots.rules.promises import CONFIDENCE

_GAP = 1e-3  # Of what is left to certainty. A row that is served alone is rounded differently.
_ROUNDING = 1e-6


class Floors(NamedTuple):
    by_answer: Floats  # The selection score that each answer needs. It may be above 1.
    by_class: Floats  # The highest floor that each class's errors set.

    @classmethod
    def none(cls, options: int) -> "Floors":
        return cls(np.zeros(options), np.zeros(options))


def floors_against_loss(
    selection_scores: Floats, predicted: Indices, wrong: np.ndarray, labels: Indices, options: int
) -> Floors:
    """A class is being lost if clearly more than `AUTO_MISS` of its rows get a wrong answer.

    Those answers must then be surer than all but the few surest of its errors.
    """
    floors = Floors.none(options)
    for option, rows in enumerate(np.bincount(labels, minlength=options)):
        lost = np.flatnonzero(wrong & (labels == option))
        if chance_of_so_many(len(lost), rows, AUTO_MISS) > 1 - CONFIDENCE:
            continue
        allowed = max(int(most_errors(np.array([rows]), AUTO_MISS)[0]), 0)
        stopped = lost[np.argsort(-selection_scores[lost], kind="stable")[allowed:]]
        above = selection_scores[stopped] + _GAP * (1 - selection_scores[stopped]) + _ROUNDING
        np.maximum.at(floors.by_answer, predicted[stopped], above)
        floors.by_class[option] = above.max()
    return floors
