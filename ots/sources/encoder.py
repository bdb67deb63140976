"""A sentence encoder as a source, so that its vectors are stored as states are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ots.backends.models import ModelIdentity
from ots.backends.sentences import SentenceEncoder
from ots.errors import OtsError
from ots.questions import as_text
from ots.reading.readout import Item, Readout
from ots.sources.keys import text_key
from ots.sources.kinds import ENCODER
from ots.sources.source import Batch, Results, Source


class EncoderSource(Source):
    """Each readout holds only states, of shape (1, width). The question plays no part."""

    gives = ("encoder",)
    batch_tokens = 16_000

    def __init__(self, name: str, revision: str | None = None, weights: str | None = None) -> None:
        self._encoder: SentenceEncoder | None = SentenceEncoder(name, revision, weights)
        self.title = Path(name).name
        self.identity = ModelIdentity(
            **self._encoder.identity.model_dump(),
            tokenizer=self._encoder.identity.weights,  # One hash covers both.
            backend=ENCODER,
            dtype="float32",
            device="any",
        )
        self.determinants = self.identity.model_dump(include={"weights", "backend", "dtype"})
        if self._encoder.contents != self.identity.weights:
            self.determinants["contents"] = self._encoder.contents

    def keys(self, items: Sequence[Item]) -> list[bytes]:
        return [text_key(as_text(item.document)) for item in items]

    def read(self, batches: Sequence[Batch], notes: dict[str, str]) -> Results:
        self._encoder = self._encoder or SentenceEncoder(
            self.identity.name, self.identity.revision, self.identity.weights
        )
        for index, batch in enumerate(batches):
            yield index, [Readout([], states=vector) for vector in self.embed(batch)]

    def embed(self, items: Sequence[Item]) -> np.ndarray:
        """Rows x one block x width. Equal documents are encoded once."""
        if not self._encoder:
            raise OtsError("The encoder is closed. Make a new engine to ask again.")
        places: dict[str, int] = {}
        rows = [places.setdefault(as_text(item.document), len(places)) for item in items]
        return self._encoder.encode(list(places))[rows, None]

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
            self._encoder = None
