"""Another system's probabilities as a source."""

import numpy as np

from ots.arrays import Flags, Floats
from ots.backends.models import ModelIdentity
from ots.sources.kinds import COLUMNS

_LEAST_SLACK = 0.01  # A softmax in half precision is off by nearly this much.
_MOST_SLACK = 0.2
_NOISE = 1e-9


def columns_identity(title: str) -> ModelIdentity:
    unknown = dict.fromkeys(["weights", "tokenizer", "dtype"], "unknown")
    return ModelIdentity(name=title, backend=COLUMNS, device="none", **unknown)


def sum_to_one(probabilities: Floats) -> Flags:
    """Which rows add up to 1, as nearly as the rounding of all the rows can explain."""
    step = 0.1
    while step > _NOISE and not _are_multiples(probabilities, step):
        step /= 10
    slack = np.clip(probabilities.shape[1] * step / 2, _LEAST_SLACK, _MOST_SLACK)
    return np.asarray(np.abs(probabilities.sum(axis=1) - 1) < slack - _NOISE)


def _are_multiples(values: Floats, step: float) -> bool:
    return bool(np.allclose(np.round(values / step) * step, values, rtol=0, atol=_NOISE))


def as_logits(probabilities: Floats) -> Floats:
    """A reported 0 is -inf."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probabilities))
