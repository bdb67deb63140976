"""The arithmetic of a correction, shared by the harness and the engine."""

from collections.abc import Sequence

import numpy as np

from ots.arrays import Floats, log_odds, normalise

# Keeps the model's ranking inside the flat ends of an isotonic curve.
_TILT = 1e-6


def correct(
    logprobs: Floats,
    scale: float = 1.0,
    bias: Sequence[float] = (),
    knots: Sequence[tuple[float, float]] = (),
    is_noul: bool = False,
) -> Floats:
    """Normalised log-probabilities: `softmax(scale * logprobs + bias)`, or an isotonic curve.

    `knots` map log-odds to log-odds: those of yes for a noul, and else each option's.
    """
    offered = np.isfinite(logprobs)
    if len(knots):
        odds = np.where(offered, log_odds(logprobs), 0.0)
        inputs, outputs = np.transpose(knots)
        mapped = np.interp(odds, inputs, outputs) + _TILT * odds
        if is_noul:
            mapped[:, 0] = -mapped[:, 1]
        logits = -np.logaddexp(0.0, -mapped)
    else:
        logits = scale * np.where(offered, logprobs, 0.0) + (np.array(bias) if len(bias) else 0.0)
    return normalise(np.where(offered, logits, -np.inf))
