"""The sources that run in this process: a language model, and a sentence encoder."""

from collections.abc import Sequence
from pathlib import Path

from ots.backends.models import LocalModel, ModelIdentity, weight_files
from ots.backends.sentences import SentenceEncoder
from ots.prompting.budget import Budget
from ots.prompting.prompt import PROMPT_VERSION, wording_digest
from ots.prompting.reader import Reader
from ots.prompting.readout import Item, Readout
from ots.questions import as_text
from ots.sources.source import ENCODER, Items, Results, Source, text_key

DEFAULT_BUDGET = Budget()
# Enough to fill a large model's packs. On a CPU it is 10 to 20 seconds, which a crash can lose.
_BATCH_WORK = 3e12


def batch_tokens(model: LocalModel) -> int:
    size = sum(path.stat().st_size for path in weight_files(model.folder))
    speed = 1 if model.identity.device == "cpu" else 4
    return min(int(speed * _BATCH_WORK / max(size, 1)), 4096)


class LocalSource(Source):
    """Nothing is loaded until an item is missing from the store.

    An engine may lend its `reader`, with its own weights and limits. That one is never closed.
    """

    gives = ("logits", "states")

    def __init__(
        self,
        model: LocalModel,
        name: str | None = None,
        budget: Budget = DEFAULT_BUDGET,
        reader: Reader | None = None,
    ) -> None:
        self._model, self._budget, self.identity = model, budget, model.identity
        self._opened, self._is_lent = reader, reader is not None
        self.title = name or Path(self.identity.name).name
        self.determinants = self.identity.model_dump(exclude={"name", "revision"})
        self.determinants |= {"prompt_version": PROMPT_VERSION, "wording": wording_digest()}
        if model.reading_fix:  # What the first release stored for this checkpoint is wrong.
            self.determinants["reading_fix"] = model.reading_fix
        self.batch_tokens = batch_tokens(model)

    @property
    def _reader(self) -> Reader:
        self._opened = self._opened or Reader(self._model, self._budget)
        return self._opened

    def check(self, batch: Items) -> None:
        self._reader.check_rows(batch)

    def read(self, batches: Sequence[Items], notes: dict[str, str]) -> Results:
        notes |= self._reader.notes
        for index, batch in enumerate(batches):
            yield index, self._reader.read_rows(batch)

    def close(self) -> None:
        if self._opened and not self._is_lent:
            self._opened.close()
            self._opened = None


class EncoderSource(Source):
    """Each readout holds only `vectors`, of shape (1, width), stored as states are."""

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
        """The question plays no part."""
        return [text_key(as_text(item.document)) for item in items]

    def read(self, batches: Sequence[Items], notes: dict[str, str]) -> Results:
        for index, batch in enumerate(batches):
            vectors = self._encoder.encode([as_text(item.document) for item in batch])
            yield index, [Readout([], vectors=vector) for vector in vectors[:, None]]

    def close(self) -> None:
        self._encoder.close()
