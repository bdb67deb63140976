"""A sentence encoder as a source, so that its vectors are stored as states are."""

from collections.abc import Sequence
from pathlib import Path

from ots.backends.models import ModelIdentity
from ots.backends.sentences import SentenceEncoder
from ots.questions import as_text
from ots.reading.readout import Item, Readout
from ots.sources.keys import text_key
from ots.sources.source import Batch, Results, Source


class EncoderSource(Source):
    """Each readout holds only states, of shape (1, width). The question plays no part."""

    has_logits, has_states = False, True
    batch_tokens = 16_000

    def __init__(self, name: str, revision: str | None = None) -> None:
        self._encoder: SentenceEncoder | None = SentenceEncoder(name, revision)
        self.encoder_identity = self._encoder.identity
        self.title = Path(name).name
        self.identity = ModelIdentity(
            **self.encoder_identity.model_dump(),
            tokenizer=self.encoder_identity.weights,  # One hash covers both.
            backend="sentence-transformers",
            dtype="float32",
            device="any",
        )
        self.determinants = self.identity.model_dump(include={"weights", "backend", "dtype"})

    def keys(self, items: Sequence[Item]) -> list[bytes]:
        return [text_key(as_text(item.document)) for item in items]

    def read(self, batches: Sequence[Batch], notes: dict[str, str]) -> Results:
        self._encoder = self._encoder or SentenceEncoder(self.identity.name, self.identity.revision)
        for index, batch in enumerate(batches):
            vectors = self._encoder.encode([as_text(item.document) for item in batch])
            yield index, [Readout([], states=vector[None]) for vector in vectors]

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
            self._encoder = None
