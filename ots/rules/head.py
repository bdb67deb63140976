"""A head: a linear map from each source's vectors to logits."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ots.arrays import Features, Singles
from ots.errors import OtsError
from ots.prompting.readout import Wants
from ots.records import Record, added
from ots.rules.boilerplate import Boilerplate
from ots.rules.stored import Array

VectorName = Literal["states", "encoder"]

_ROWS_AT_ONCE = 1024


def standardise(vectors: np.ndarray, centre: Singles, spread: Singles) -> Singles:
    """Rows x (blocks x width), in which every block of a row has unit length."""
    blocks: Singles = vectors.astype(np.float32)
    blocks -= centre
    blocks /= spread
    blocks /= np.sqrt(np.einsum("rbw,rbw->rb", blocks, blocks) + 1e-12)[..., None]
    return blocks.reshape(len(blocks), -1)


class Probe(Record):
    centre: Array  # blocks x width
    spread: Array
    weights: Array  # (blocks x width) x options

    def logits(self, vectors: np.ndarray) -> Singles:
        centre, spread, weights = self.centre.values, self.spread.values, self.weights.values
        parts = np.split(vectors, range(_ROWS_AT_ONCE, len(vectors), _ROWS_AT_ONCE))
        return np.concatenate([standardise(part, centre, spread) @ weights for part in parts])

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        centre, spread, weights = self.centre.values, self.spread.values, self.weights.values
        if not (
            centre.ndim == weights.ndim == 2
            and centre.shape == spread.shape
            and len(weights) == centre.size
        ):
            raise ValueError("the arrays' shapes do not fit together")
        if not (spread > 0).all():
            raise ValueError("a spread is not above 0")
        return self


class StatesUsed(Record):
    """How the hidden states were read. Other wording, or other arithmetic, moves them."""

    wants: Wants
    digest: str
    backend: str
    dtype: str


class EncoderUsed(Record):
    name: str
    revision: str | None
    weights: str
    prefix: str | None = added()  # What stands before every text, in place of any default prompt.
    boilerplate: Boilerplate | None = added()

    def parts_of(self, text: str) -> tuple[str, ...]:
        """Each gets a vector: a text's own wording, and what it shares if that can matter."""
        if not self.boilerplate:
            return (text,)
        return self.boilerplate.split(text)[: 2 if self.boilerplate.varies else 1]


class Head(Record):
    states: StatesUsed | None
    encoder: EncoderUsed | None
    probes: dict[VectorName, Probe] = Field(min_length=1)

    @property
    def options(self) -> int:
        return next(iter(self.probes.values())).weights.shape[1]

    def logits(self, features: Features) -> np.ndarray:
        parts = []
        for name, probe in self.probes.items():
            if name not in features or list(features[name].shape[1:]) != probe.centre.shape:
                raise OtsError(
                    f"This calibration has a head, which needs each document's {name}, as its own "
                    "model gives them. Use ots-predict, or Engine."
                )
            parts.append(probe.logits(features[name]))
        return np.asarray(np.sum(parts, axis=0, dtype=float))

    @model_validator(mode="after")
    def _names_its_sources(self) -> Self:
        if {name for name in ("states", "encoder") if getattr(self, name)} != set(self.probes):
            raise ValueError("each source needs its probe, and each probe its source")
        if len({probe.weights.shape[1] for probe in self.probes.values()}) > 1:
            raise ValueError("the probes differ in their number of options")
        return self
