"""A sentence encoder as a source, so that its vectors are stored as states are."""

from collections.abc import Sequence
from pathlib import Path

from ots.backends.models import ModelIdentity
from ots.backends.sentences import SentenceEncoder
from ots.prompting.readout import Item, Readout
from ots.questions import as_text
from ots.sources.source import ENCODER, Items, Results, Source, text_key


class EncoderSource(Source):
    """Each readout holds only `vectors`, of shape (1, width). The question plays no part."""

    gives = ("encoder",)
    batch_tokens = 16_000

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        weights: str | None = None,
        prefix: str | None = None,
    ) -> None:
        self._encoder = SentenceEncoder(name, revision, weights, prefix)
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
        if prefix is not None:
            self.determinants["prefix"] = prefix

    def keys(self, items: Sequence[Item]) -> list[bytes]:
        return [text_key(as_text(item.document)) for item in items]

    def read(self, batches: Sequence[Items], notes: dict[str, str]) -> Results:
        for index, batch in enumerate(batches):
            vectors = self._encoder.encode([as_text(item.document) for item in batch])
            yield index, [Readout([], vectors=vector) for vector in vectors[:, None]]

    def close(self) -> None:
        self._encoder.close()
