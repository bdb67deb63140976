"""Probabilities that another system rounded: what a 0 stands for, and what adds up to 1."""

import math

import numpy as np

from ots.arrays import Flags, Floats

MASS_ROUNDING = 0.01  # A sum of rounded probabilities may pass 1 by this much.
_COARSEST_ROUNDING = 0.005
_LEAST_SLACK = 0.01  # A softmax in half precision is off by nearly this much.
_MOST_SLACK = 0.2
_NOISE = 1e-9


def without_zeros(logprobs: Floats) -> Floats:
    """A reported 0 is below every probability that the server did report."""
    finite = np.isfinite(logprobs)
    floor = min(logprobs[finite].min() - math.log(2), math.log(_COARSEST_ROUNDING))
    return np.where(finite, logprobs, floor)


def floored(logits: Floats, offered: Flags) -> Floats:
    """The same for rows x options, whose padding stays -inf."""
    return np.where(offered, without_zeros(logits), -np.inf)


def sum_to_one(probabilities: Floats) -> Flags:
    """Which rows add up to 1, as nearly as the rounding of all the rows can explain."""
    step = 0.1
    while step > _NOISE and not _are_multiples(probabilities, step):
        step /= 10
    slack = np.clip(probabilities.shape[1] * step / 2, _LEAST_SLACK, _MOST_SLACK)
    return np.asarray(np.abs(probabilities.sum(axis=1) - 1) < slack - _NOISE)


def _are_multiples(values: Floats, step: float) -> bool:
    return bool(np.allclose(np.round(values / step) * step, values, rtol=0, atol=_NOISE))
