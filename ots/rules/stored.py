"""Arrays inside calibration.json: a head's weights, and marks of the labelled rows."""

import base64
import hashlib
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ots.questions import Content, as_text
from ots.reading.readout import Wants
from ots.rules.heads import Probe, Singles, SourceName

_MARK_BYTES = 5


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def added() -> Any:
    """A key that the first files lack. It is left out where it is not set."""
    return Field(None, exclude_if=lambda value: value is None)


class Array(Record):
    shape: list[int]
    float32: str = Field(repr=False)  # Little-endian and row by row, in base64.

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        encoded = base64.b64encode(values.astype("<f4").tobytes()).decode()
        return cls(shape=list(values.shape), float32=encoded)

    def values(self) -> Singles:
        return np.frombuffer(base64.b64decode(self.float32, validate=True), "<f4").reshape(
            self.shape
        )


class StoredProbe(Record):
    centre: Array
    spread: Array
    weights: Array

    def probe(self) -> Probe:
        return Probe(self.centre.values(), self.spread.values(), self.weights.values())

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        centre, spread, weights = probe = self.probe()
        if not (
            centre.ndim == weights.ndim == 2
            and centre.shape == spread.shape
            and len(weights) == centre.size
        ):
            raise ValueError("the arrays' shapes do not fit together")
        if not (all(np.isfinite(each).all() for each in probe) and (spread > 0).all()):
            raise ValueError("an array holds a value that no fit gives")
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


class Head(Record):
    states: StatesUsed | None
    encoder: EncoderUsed | None
    probes: dict[SourceName, StoredProbe] = Field(min_length=1)

    @model_validator(mode="after")
    def _names_its_sources(self) -> Self:
        if {name for name in ("states", "encoder") if getattr(self, name)} != set(self.probes):
            raise ValueError("each source needs its probe, and each probe its source")
        if len({probe.weights.shape[1] for probe in self.probes.values()}) > 1:
            raise ValueError("the probes differ in their number of options")
        return self

    @property
    def options(self) -> int:
        return next(iter(self.probes.values())).weights.shape[1]


class RowMarks(Record):
    """Short hashes of documents, enough to know a labelled row when it comes again."""

    sha256_prefixes: str = Field(repr=False)  # Sorted, and in base64.

    @classmethod
    def of(cls, documents: Iterable[Content]) -> Self:
        marks = b"".join(sorted(set(map(_mark, documents))))
        return cls(sha256_prefixes=base64.b64encode(marks).decode())

    def holds(self, documents: Iterable[Content]) -> list[bool]:
        packed = base64.b64decode(self.sha256_prefixes)
        marks = {packed[at : at + _MARK_BYTES] for at in range(0, len(packed), _MARK_BYTES)}
        return [_mark(document) in marks for document in documents]


def _mark(document: Content) -> bytes:
    same = " ".join(as_text(document).casefold().split())
    return hashlib.sha256(same.encode()).digest()[:_MARK_BYTES]
