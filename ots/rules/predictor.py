"""Apply rules to new rows. `Engine`, the server, `predict`, `audit` and `apply` all come here."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ots import answers
from ots.arrays import Flags
from ots.batch import Batch
from ots.prompting.readout import Readout
from ots.questions import Choice, Noul, Question, is_blank_document, option_names
from ots.rules.featurizer import Featurized, Featurizer, ModelReader, Shown
from ots.rules.rule import Decisions, Rule
from ots.rules.scorer import names_of_options
from ots.settings import Orders
from ots.sources.collect import Collector
from ots.sources.progress import Progress
from ots.sources.source import kind_of

BLANK_DOCUMENT = "the document is blank"
UNFAMILIAR = "unlike the labelled rows"
Request = tuple[Rule, Batch]


class Prediction(NamedTuple):
    """`decisions` have a row for each of the batch's, and the options in the rule's own order."""

    decisions: Decisions
    withheld: dict[int, str]  # Why these rows need a person, however sure their answers are.
    unread: frozenset[int]  # Those of them that could not be read, whose answers mean nothing.
    readouts: dict[int, Readout]  # By row.

    @property
    def automated(self) -> Flags:
        automatable = self.decisions.automatable
        return np.zeros(len(self.decisions.predicted), bool) if automatable is None else automatable


class Predictor:
    """The encoders that the rules need are found at once, so that a lack of one stops no job."""

    def __init__(self, rules: Iterable[Rule], orders: Orders, featurizer: Featurizer) -> None:
        self._orders: Orders = orders
        self._rules, self._featurizer = list(rules), featurizer
        self.encoders = [featurizer.encoder(rule.encoder) for rule in self._rules if rule.encoder]

    def decide(
        self,
        requests: Sequence[Request],
        what: str = "the rows",
        progress: Shown = False,
        model: ModelReader | None = None,
    ) -> list[Prediction]:
        """A document is read once for all its questions, and only for what their rules need."""
        asked = [(batch, rule.recipe(self._orders)) for rule, batch in requests]
        found = self._featurizer.read(
            asked, what, progress=progress, skip_unreadable=True, model=model
        )
        return [predict_from(*request, own) for request, own in zip(requests, found, strict=True)]

    def decide_each(
        self, chunks: Iterable[Sequence[Batch]], rows: int, what: str
    ) -> Iterator[list[tuple[Batch, Prediction]]]:
        """Each chunk has a batch for each rule, and they come to `rows` rows for each."""
        model = self._featurizer.model
        slow = [rule for rule in self._rules if (rule.reads_model if model else rule.encoder)]
        count, faster = len(slow or self._rules), _shortcuts(self._rules, model)
        with Progress(rows * count, what, "answer", faster, delay=0 if slow else 2) as bar:
            for batches in chunks:
                done = bar.done + max(map(len, batches)) * count
                found = self.decide(list(zip(self._rules, batches, strict=True)), what, bar)
                bar.skip(done - bar.done)
                yield list(zip(batches, found, strict=True))


def _shortcuts(rules: Sequence[Rule], model: Collector | None) -> list[str]:
    """What would make a long prediction several times shorter."""
    if not model:
        return []
    if kind_of(model.identity) == "local" and not all(rule.extent for rule in rules):
        return [
            "A calibration that is fitted with {refit_head=auto} and {refit_effort=auto} runs only "
            "as much of the model as a question needs, which is often several times less."
        ]
    return [
        "A calibration that is fitted with {refit_model=none} is many times as fast, but may "
        "automate less."
    ]


def predict_from(rule: Rule, batch: Batch, found: Featurized) -> Prediction:
    features, read = found.features, np.delete(np.arange(len(batch)), list(found.unread))
    withheld = {}
    if batch.has_documents and (found.collected or rule.needs_vectors):
        if rule.gate and len(read):
            unfamiliar = rule.gate.unfamiliar(features, [batch.texts[row] for row in read])
            withheld = dict.fromkeys(read[unfamiliar].tolist(), UNFAMILIAR)
        blank = (at for at, row in enumerate(batch.examples) if is_blank_document(row.document))
        withheld |= dict.fromkeys(blank, BLANK_DOCUMENT)
    if rule.panel and len(read):
        reasons = rule.panel.withheld(features["judgements"], reads_text=bool(rule.head))
        withheld |= {int(read[at]): why for at, why in reasons.items()}
    withheld |= found.unread
    width = len(names_of_options(rule.type, rule.own_question, 2))
    own = rule.scores(features) if len(read) else np.zeros((0, width))
    scores = np.full((len(batch), own.shape[1]), -np.log(own.shape[1]))
    scores[read] = own
    decisions = rule.decide(scores, np.isin(np.arange(len(batch)), list(withheld)))
    readouts = zip(read.tolist(), found.collected.readouts if found.collected else [], strict=False)
    return Prediction(decisions, withheld, frozenset(found.unread), dict(readouts))


def build_answers(question: Question, rule: Rule, found: Prediction) -> Iterator[answers.Answer]:
    """Each row's decision, in the wire shape of its question's answers."""
    decided = found.decisions.in_order(option_names(question))
    for at, shares in enumerate(decided.probabilities):
        readout = found.readouts.get(at, Readout([]))
        by_name = dict(zip(decided.options, shares.tolist(), strict=True))
        common: dict[str, Any] = {
            "raw_mass": readout.raw_mass,
            "x_calibrated": rule.method != "none",
            "x_automatable": None if decided.automatable is None else bool(decided.automatable[at]),
        }
        if decided.shortlists:
            common["x_shortlist"] = decided.shortlists[at]
        if isinstance(question, Noul):
            yield answers.NoulAnswer(noul=by_name["yes"], **common)
        elif isinstance(question, Choice):
            yield answers.ChoiceAnswer(
                choice=decided.answers[at],
                confidence=answers.choice_confidence(shares),
                probabilities=by_name,
                x_order_spread=readout.order_spread,
                **common,
            )
        else:
            yield answers.ScoreAnswer(
                score=float(shares @ np.arange(len(shares))),
                confidence=answers.score_confidence(shares),
                legend=dict(zip(decided.options, question.criteria, strict=True)),
                probabilities=by_name,
                **common,
            )
