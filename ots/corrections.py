"""The arithmetic of a correction, shared by the harness and the engine.

Arrays are rows x options. A row with fewer options than the widest is padded with -inf.
"""

from collections.abc import Sequence

import numpy as np

from ots.tree import Floats

# Keeps the model's ranking inside the flat ends of an isotonic curve.
_TILT = 1e-6


def log_total(logprobs: Floats) -> Floats:
    """The log of the summed probability along the last axis."""
    top = logprobs.max(axis=-1)
    return np.asarray(top + np.log(np.exp(logprobs - top[..., None]).sum(axis=-1)))


def normalise(logprobs: Floats) -> Floats:
    shifted = logprobs - logprobs.max(axis=-1, keepdims=True)
    return np.asarray(shifted - log_total(shifted)[..., None])


def log_odds(logprobs: Floats) -> Floats:
    """Each option against the rest. Stays distinct where the probabilities round to 1."""
    rows, best = np.arange(len(logprobs)), logprobs.argmax(axis=1)
    others = logprobs.copy()
    others[rows, best] = -np.inf
    shares = normalise(logprobs)
    odds = shares - np.log1p(-np.minimum(np.exp(shares), 0.5))
    odds[rows, best] = logprobs[rows, best] - log_total(others)
    return np.asarray(odds)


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
