"""Split-conformal shortlists: every option whose probability reaches one cut."""

import numpy as np

from ots.arrays import Floats, Indices
from ots.certify.promises import most_errors

# Keeps a row that ties with the cut inside it, whatever the rounding when it is served.
_MARGIN = 1e-6


def shortlist_cut(logprobs: Floats, labels: Indices, risk: float) -> float | None:
    """The cut that keeps the label for 1 - `risk` of future rows; None with too few rows.

    The usual conformal rank keeps that on average, so half of all calibrations fall short of it.
    This one is a few ranks lower, and keeps it with the confidence of every other promise.
    """
    allowed = int(most_errors(np.array([len(labels)]), risk)[0])
    if allowed < 0:
        return None
    shares = np.sort(np.exp(logprobs[np.arange(len(labels)), labels]))
    return float(shares[allowed] * (1 - _MARGIN))
