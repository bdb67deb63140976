"""What to make of a probability that a server has rounded to 0."""

import math

import numpy as np

from ots.arrays import Floats

MASS_ROUNDING = 0.01  # A sum of rounded probabilities may pass 1 by this much.
_COARSEST_ROUNDING = 0.005


def without_zeros(logprobs: Floats) -> Floats:
    """A reported 0 is below every probability that the server did report."""
    finite = np.isfinite(logprobs)
    floor = min(logprobs[finite].min() - math.log(2), math.log(_COARSEST_ROUNDING))
    return np.where(finite, logprobs, floor)
