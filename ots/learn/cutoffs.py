"""Choose the probability from which each of a multi's labels is given.

At 0.5, a rare label would almost never be given. With calibrated probabilities, one more yes raises
an F1 just when its probability is above half of that F1 (Lipton, Elkan and Naryanaswamy 2014). The
same step, taken for micro F1 plus a part of macro F1, mixes the overall F1 with the label's own.
"""

from collections.abc import Sequence

import numpy as np

from ots.arrays import Floats

_MACRO_WEIGHT = 0.4  # Beside micro F1's 1. Chosen on GoEmotions' first 1,500 rows.
_LOWEST = 0.05  # A label that nothing was learnt of is not given to every row.


def choose_cutoffs(probabilities: Sequence[Floats]) -> list[float]:
    """From each label's held-out P(yes) alone, so that where the errors fell cannot steer them."""
    overall = _best_expected_f1(np.concatenate(probabilities))
    sizes = np.array([each.sum() for each in probabilities])
    own_part = _MACRO_WEIGHT * sizes.mean() / (sizes + _MACRO_WEIGHT * sizes.mean())
    mixed = own_part * list(map(_best_expected_f1, probabilities)) + (1 - own_part) * overall
    return list(np.maximum(mixed / 2, _LOWEST).tolist())


def _best_expected_f1(probabilities: Floats) -> float:
    found = np.sort(probabilities)[::-1].cumsum()
    return float((2 * found / (np.arange(1, len(found) + 1) + found[-1])).max())
