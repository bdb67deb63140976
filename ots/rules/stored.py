"""Binary values inside calibration.json: arrays, and marks of the labelled rows."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import Base64Bytes, Field, NonNegativeInt, model_validator

from ots.arrays import Singles
from ots.batch import PICKED, Example
from ots.questions import Content, as_text
from ots.records import Record

_MARK_BYTES = 5
_NEARLY_ALL = 0.98  # With so few repeats among them, few new rows would repeat one of the values.


class Array(Record):
    shape: list[NonNegativeInt]
    float32: Base64Bytes = Field(repr=False)  # Little-endian, and row by row.

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls.model_construct(shape=list(values.shape), float32=values.astype("<f4").tobytes())

    @property
    def values(self) -> Singles:
        return np.frombuffer(self.float32, "<f4").reshape(self.shape)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.float32) != 4 * math.prod(self.shape):
            raise ValueError("the array's data does not fit its shape")
        if not np.isfinite(self.values).all():
            raise ValueError("the array holds a value that no fit gives")
        return self


class RowMarks(Record):
    """Short hashes of documents, enough to know a labelled row when it comes again."""

    sha256_prefixes: Base64Bytes = Field(repr=False)  # Sorted.

    @classmethod
    def of(cls, documents: Iterable[Content]) -> Self:
        return cls.model_construct(sha256_prefixes=b"".join(sorted(set(map(_mark, documents)))))

    @classmethod
    def of_rows(cls, rows: Sequence[Example]) -> Self:
        """Rows without documents are known by their places, as a whole, or by precise values."""
        values = [row.fingerprint for row in rows]
        precise = values if len(set(values)) >= _NEARLY_ALL * len(values) else []
        return cls.of([*map(by_place, rows), in_any_order(rows), *precise])

    def holds(self, documents: Iterable[Content]) -> list[bool]:
        marks = _unpacked(self.sha256_prefixes)
        return [_mark(document) in marks for document in documents]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.sha256_prefixes or len(self.sha256_prefixes) % _MARK_BYTES:
            raise ValueError(f"the marks are not hashes of {_MARK_BYTES} bytes each")
        return self


def by_place(row: Example) -> str:
    return f"{row.row} {row.fingerprint}"


def in_any_order(rows: Sequence[Example]) -> str:
    usable = (row for row in rows if row.label is not None and row.mark != PICKED)
    return " ".join(sorted(f"{row.label} {row.fingerprint}" for row in usable))


@lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> set[bytes]:
    return {packed[at : at + _MARK_BYTES] for at in range(0, len(packed), _MARK_BYTES)}


def _mark(document: Content) -> bytes:
    same = " ".join(as_text(document).casefold().split())
    return hashlib.sha256(same.encode()).digest()[:_MARK_BYTES]
