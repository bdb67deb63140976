"""Apply rules to new rows. `Engine`, the server, `predict`, `audit` and `apply` all come here."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import NamedTuple, Self

import numpy as np

from ots.arrays import FeatureName, Flags, Floats
from ots.errors import OtsError
from ots.questions import Content, Noul, Orders, Question, as_text, is_blank_document, option_names
from ots.reading.readout import Item, Readout
from ots.rules.head import EncoderUsed
from ots.rules.rule import Decisions, Rule
from ots.sources.collect import Collected, Collector
from ots.sources.columns import as_logits
from ots.sources.encoder import EncoderSource
from ots.sources.progress import Progress

BLANK = "the document is blank"
UNFAMILIAR = "unlike the labelled rows"

# From each question's items to what a language model made of them.
ReadModel = Callable[[list[list[Item]]], list[Collected]]


class Cases(NamedTuple):
    """Some rows, and one question about them."""

    rule: Rule
    question: Question | None  # As the caller writes it. Only given probabilities need none.
    places: Sequence[str]  # What a message calls each row.
    documents: Sequence[Content] | None
    probabilities: Floats | None = None  # Another system's, in the order of `question`.
    answers: np.ndarray | None = None  # Other systems', as `as_answers` gives them.


class Prediction(NamedTuple):
    """`decisions` have a row for each case, and their options in the order of its question."""

    decisions: Decisions
    withheld: dict[int, str]  # Why these rows need a person, however sure their answers are.
    unread: frozenset[int]  # Those of them that could not be read, whose answers mean nothing.
    readouts: list[Readout] | None  # The language model's, if there is one.

    @property
    def automated(self) -> Flags:
        automatable = self.decisions.automatable
        return np.zeros(len(self.decisions.picks), bool) if automatable is None else automatable


class Predictor:
    """It holds the encoders that the rules need. With a `cache_dir`, their vectors are stored."""

    def __init__(
        self,
        rules: Iterable[Rule],
        orders: Orders,
        cache_dir: str | PathLike[str] | None = None,
    ) -> None:
        self._orders: Orders = orders
        used = {rule.encoder for rule in rules if rule.encoder}
        self._encoders = {each: _find_encoder(each) for each in used}
        self._collectors = {}
        if cache_dir is not None:
            for each, source in self._encoders.items():
                self._collectors[each] = Collector(source, cache_dir)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def load(self) -> None:
        """Load the encoders now, so that no request has to wait for one."""
        for source in self._encoders.values():
            source.embed([Item("A first text.", Noul())])

    def close(self) -> None:
        for source in self._encoders.values():
            source.close()

    def decide(
        self, asked: Sequence[Cases], read_model: ReadModel | None, progress: Progress | None = None
    ) -> list[Prediction]:
        """A document is read once for all its questions, and only for what their rules need.

        `progress` follows the encoders.
        """
        items = list(map(self._items, asked))
        read: list[Collected | None] = [None] * len(asked)
        askers = [at for at, cases in enumerate(asked) if cases.rule.reads_model]
        if read_model and askers:
            for at, own in zip(askers, read_model([items[at] for at in askers]), strict=True):
                read[at] = own
        # A row that the model refused gets no answer, so nothing else is read of it.
        readable = [
            [row for row in range(len(cases.places)) if not (own and row in own.unreadable)]
            for cases, own in zip(asked, read, strict=True)
        ]
        features = list(map(_model_features, asked, read, readable))
        for used in self._encoders:
            users = [at for at, cases in enumerate(asked) if cases.rule.encoder == used]
            lists = [[items[at][row] for row in readable[at]] for at in users]
            for at, vectors in zip(users, self._embed(used, lists, progress), strict=True):
                features[at]["encoder"] = vectors
        return list(map(predict_from, asked, features, read, readable))

    def _items(self, cases: Cases) -> list[Item]:
        if cases.documents is None or cases.question is None:
            return []
        return [
            cases.rule.reading(Item(document, cases.question, self._orders, place))
            for document, place in zip(cases.documents, cases.places, strict=True)
        ]

    def _embed(
        self, used: EncoderUsed, lists: list[list[Item]], progress: Progress | None
    ) -> list[np.ndarray]:
        items = [item for own in lists for item in own]
        if not items:
            return [np.zeros(0) for _ in lists]
        if collector := self._collectors.get(used):
            vectors = collector.collect(items, "the documents", progress=progress or False).states
            assert vectors is not None
        else:
            vectors = self._encoders[used].embed(items)
        return np.split(vectors, np.cumsum([len(own) for own in lists])[:-1])


def _find_encoder(used: EncoderUsed) -> EncoderSource:
    source = EncoderSource(used.name, used.revision, used.weights)
    if source.identity.weights != used.weights:
        raise OtsError(
            f"The calibration was fitted with other weights than the encoder {used.name} "
            "has now. Put that encoder back, or fit the calibration again."
        )
    return source


def _model_features(
    cases: Cases, read: Collected | None, readable: list[int]
) -> dict[FeatureName, np.ndarray]:
    features: dict[FeatureName, np.ndarray] = {}
    if cases.answers is not None:
        features["answers"] = cases.answers
    elif cases.probabilities is not None:
        features["logits"] = as_logits(cases.probabilities)
    elif read and readable:
        read = read.take(readable) if read.unreadable else read
        if read.readouts[0].logprobs:
            features["logits"] = np.array([readout.logprobs for readout in read.readouts])
        if read.states is not None:
            features["states"] = read.states
    own = cases.rule.own_question
    if "logits" in features and own and cases.question:
        written = option_names(cases.question)
        columns = [written.index(name) for name in option_names(own)]
        features["logits"] = features["logits"][:, columns]
    return features


def predict_from(
    cases: Cases,
    features: dict[FeatureName, np.ndarray],
    read: Collected | None,
    readable: list[int],
) -> Prediction:
    """`features` are those of the `readable` rows."""
    rule, rows = cases.rule, len(cases.places)
    withheld = {}
    if cases.documents is not None and (read or rule.needs_vectors):
        if rule.gate and readable:
            texts = [as_text(cases.documents[row]) for row in readable]
            strangers = np.array(readable)[rule.gate.strangers(features, texts)]
            withheld = dict.fromkeys(strangers.tolist(), UNFAMILIAR)
        blank = (row for row, each in enumerate(cases.documents) if is_blank_document(each))
        withheld |= dict.fromkeys(blank, BLANK)
    if rule.panel and readable:
        withheld |= rule.panel.withheld(features["answers"], reads_text=bool(rule.head))
    unread = read.unreadable if read else {}
    for row, error in unread.items():
        withheld[row] = f"the document is too long ({error.excess or error.cause})"

    options = len(option_names(cases.question)) if cases.question else features["logits"].shape[1]
    scores = np.full((rows, options), -np.log(options))
    if readable:
        scores[readable] = rule.scores(features)
    decisions = rule.decide(scores, np.isin(np.arange(rows), list(withheld)))
    if cases.question:
        decisions = decisions.in_order(option_names(cases.question))
    return Prediction(decisions, withheld, frozenset(unread), read.readouts if read else None)
