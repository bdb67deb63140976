"""Turn batches of rows into features. Fitting, predicting, auditing and serving all do it here."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ots.arrays import FeatureName, padded
from ots.backends.sentences import SentenceEncoder
from ots.batch import Batch, Example
from ots.errors import OtsError
from ots.prompting.readout import ENCODER_ALONE, FULL, Extent, Item, Wants
from ots.prompting.rotations import orders_for
from ots.questions import Noul, Question
from ots.rules.head import EncoderUsed
from ots.settings import Folder, Orders
from ots.sources.collect import Collected, Collector
from ots.sources.local import EncoderSource
from ots.sources.progress import Progress
from ots.sources.source import Source

TOO_LONG = "the document is too long"
Shown = bool | Progress  # Whether to draw a progress bar, or the caller's own.


class Recipe(NamedTuple):
    """How a batch is read. Where there is a `question`, it is asked in place of the rows' own."""

    orders: Orders = "balanced"
    wants: Wants = "logits"
    preface: str = ""
    extent: Extent = FULL
    encoder: EncoderUsed | None = None
    question: Question | None = None
    bare: bool = False  # Whether a row without a document gets a prompt that mentions none.

    def item(self, row: Example) -> Item:
        question = self.question or row.question
        orders = self.orders if self.question else orders_for(question, self.orders)
        how = self.wants, self.preface, self.extent, self.bare and row.document == ""
        return Item(row.document, question, orders, row.place, *how)


class Featurized(NamedTuple):
    features: dict[FeatureName, np.ndarray]  # Of the rows that were read. A reported 0 is -inf.
    unread: dict[int, str]  # Why the others were not.
    collected: Collected | None  # From the language model if it was asked, or else the encoder.


def find_encoder(name: str, prefix: str | None = None) -> EncoderUsed:
    encoder = SentenceEncoder(name)
    prefix = encoder.trained_prefix if prefix is None else prefix
    return EncoderUsed(**encoder.identity.model_dump(), prefix=prefix)


class ModelReader(Protocol):
    def collect_each(
        self, lists: Sequence[Sequence[Item]], what: str, **options: Any
    ) -> list[Collected]: ...


class Featurizer:
    """It keeps its sources up until `close`. With a `cache_dir`, what they read is stored."""

    def __init__(self, model: Source | None = None, cache_dir: Folder | None = None) -> None:
        self.model = Collector(model, cache_dir) if model else None
        self._cache_dir = cache_dir
        self._encoders: dict[EncoderUsed, Collector] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the models. One that is needed later is loaded again."""
        for collector in filter(None, [self.model, *self._encoders.values()]):
            collector.close()

    def encoder(self, used: EncoderUsed) -> Collector:
        used = used.model_copy(update={"boilerplate": None})
        if used not in self._encoders:
            source = EncoderSource(used.name, used.revision, used.weights, used.prefix)
            if source.identity.weights != used.weights:
                raise OtsError(
                    f"The calibration was fitted with other weights than the encoder {used.name} "
                    "has now. Put that encoder back, or fit the calibration again."
                )
            self._encoders[used] = Collector(source, self._cache_dir)
        return self._encoders[used]

    def read(
        self,
        requests: Sequence[tuple[Batch, Recipe]],
        what: str,
        *,
        progress: Shown = True,
        model: ModelReader | None = None,
        **options: Any,
    ) -> list[Featurized]:
        """A document is read once for all its requests. `what` names the rows in messages.

        `options` are those of `Collector.collect`, for the language model.
        """
        found = [_with_given(batch) for batch, _ in requests]

        def readable(at: int) -> list[int]:
            return [row for row in range(len(requests[at][0])) if row not in found[at].unread]

        asking = [at for at, (_, recipe) in enumerate(requests) if recipe.extent != ENCODER_ALONE]
        if asking and (model := model or self.model):
            rows = [map(requests[at][0].examples.__getitem__, readable(at)) for at in asking]
            items = [
                list(map(requests[at][1].item, own)) for at, own in zip(asking, rows, strict=True)
            ]
            read = model.collect_each(items, what, progress=progress, **options)
            for at, collected in zip(asking, read, strict=True):
                found[at] = _with_readouts(found[at], readable(at), collected)
            progress = progress is True  # The caller's bar follows the slowest source.
        for used in dict.fromkeys(recipe.encoder for _, recipe in requests if recipe.encoder):
            users = [at for at, (_, recipe) in enumerate(requests) if recipe.encoder == used]
            texts = [[requests[at][0].texts[row] for row in readable(at)] for at in users]
            embedded = self._embed(used, texts, what, progress)
            for at, (vectors, collected) in zip(users, embedded, strict=True):
                found[at].features["encoder"] = vectors
                found[at] = found[at]._replace(collected=found[at].collected or collected)
        return found

    def _embed(
        self, used: EncoderUsed, lists: list[list[str]], what: str, progress: Shown
    ) -> Iterator[tuple[np.ndarray, Collected]]:
        """Rows x parts x width. Where a text shares no wording, that part is 0."""
        parts = {text: used.parts_of(text) for text in set(chain.from_iterable(lists))}
        items = [[Item(parts[text][0], Noul()) for text in texts] for texts in lists]
        shared = sorted({own[1] for own in parts.values() if any(own[1:])})
        collector = self.encoder(used)
        common = [Item(text, Noul()) for text in shared]
        (read,) = collector.collect_each([common], what, progress=False)
        by_text = {} if read.vectors is None else dict(zip(shared, read.vectors, strict=True))
        embedded = collector.collect_each(items, what, progress=progress)
        for texts, own in zip(lists, embedded, strict=True):
            vectors: np.ndarray = np.zeros(0) if own.vectors is None else own.vectors
            if used.boilerplate and used.boilerplate.varies and texts:
                nothing = np.zeros_like(vectors[0])
                second = [by_text.get(parts[text][1], nothing) for text in texts]
                vectors = np.concatenate([vectors, np.array(second)], axis=1)
            yield vectors, own


def _with_given(batch: Batch) -> Featurized:
    unread = {at: row.problem for at, row in enumerate(batch.examples) if row.problem}
    sound = batch.take(at for at in range(len(batch)) if at not in unread) if unread else batch
    return Featurized(dict(sound.given), unread, None)


def _with_readouts(found: Featurized, rows: list[int], collected: Collected) -> Featurized:
    """A row that the model refused gets no answer, so nothing else is read of it."""
    unread, features = dict(found.unread), dict(found.features)
    for at, error in collected.unreadable.items():
        unread[rows[at]] = f"{TOO_LONG} ({error.excess or error.cause})"
    if collected.unreadable:
        collected = collected.take([at for at, row in enumerate(rows) if row not in unread])
    if collected.readouts and collected.readouts[0].logprobs:
        features["logits"] = padded([readout.logprobs for readout in collected.readouts])
    if collected.vectors is not None:
        features["states"] = collected.vectors
    return Featurized(features, unread, collected)
