"""The arithmetic of a correction to a model's own log-probabilities."""

from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, by_column, log_odds, normalise

# Keeps the model's ranking inside the flat ends of an isotonic curve.
_TILT = 1e-6


class Correction(NamedTuple):
    """`softmax(scale * logprobs + bias)`, or an isotonic curve.

    `knots` map log-odds to log-odds: those of yes for a noul, and else each option's.
    """

    scale: float = 1.0
    bias: tuple[float, ...] = ()
    knots: tuple[tuple[float, float], ...] = ()
    is_noul: bool = False

    def apply(self, logprobs: Floats) -> Floats:
        logprobs = by_column(logprobs)
        offered = np.isfinite(logprobs)
        if self.knots:
            odds = np.where(offered, log_odds(logprobs), 0.0)
            inputs, outputs = np.transpose(self.knots)
            mapped = np.interp(odds, inputs, outputs) + _TILT * odds
            if self.is_noul:
                mapped[:, 0] = -mapped[:, 1]
            logits = -np.logaddexp(0.0, -mapped)
        else:
            logits = self.scale * np.where(offered, logprobs, 0.0) + np.array(self.bias or 0.0)
        return normalise(np.where(offered, logits, -np.inf))
