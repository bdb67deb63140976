"""The arithmetic of a head, shared by the harness and the engine.

A source's features are rows x blocks x width: a model's hidden states, or a sentence embedding.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ots.arrays import Floats, normalise

SourceName = Literal["states", "encoder"]
Features = Mapping[SourceName, np.ndarray]
Singles = NDArray[np.float32]


class Probe(NamedTuple):
    """A linear map from one source's features to logits."""

    centre: Singles  # blocks x width
    spread: Singles
    weights: Singles  # (blocks x width) x options


def standardise(features: np.ndarray, centre: Singles, spread: Singles) -> Singles:
    """Rows x (blocks x width), in which every block of a row has unit length."""
    blocks: Singles = features.astype(np.float32)
    blocks -= centre
    blocks /= spread
    blocks /= np.sqrt(np.einsum("rbw,rbw->rb", blocks, blocks) + 1e-12)[..., None]
    return blocks.reshape(len(blocks), -1)


def answer_with_head(
    probes: Mapping[SourceName, Probe],
    features: Features,
    logprobs: Floats,
    scale: float,
    bias: Floats,
) -> Floats:
    """Normalised log-probabilities: `softmax(probes + scale * logprobs + bias)`."""
    offered = np.isfinite(logprobs)
    logits = scale * np.where(offered, logprobs, 0.0) + bias
    for name, (centre, spread, weights) in probes.items():
        logits += standardise(features[name], centre, spread) @ weights
    return normalise(np.where(offered, logits, -np.inf))
