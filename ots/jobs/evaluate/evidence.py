"""All that a calibration study reads from models. Nothing after this step loads one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ots.arrays import Features, Floats
from ots.errors import NoStatesError, OtsError
from ots.jobs.evaluate.describe import Answered
from ots.jobs.settings import HeadSetting
from ots.learn.dataset import Dataset, Sample
from ots.questions import Choice, Orders
from ots.reading.prompt import CONTENT_FREE_STATE, is_long_list, option_lines, states_digest
from ots.reading.readout import Item, Readout, Wants
from ots.results.common import RunSummary
from ots.rules.head import EncoderUsed, StatesUsed, VectorName
from ots.sources.collect import Collected, Collector, StatesWanted
from ots.sources.collected import logprob_matrix
from ots.sources.columns import as_logits, columns_identity
from ots.sources.kinds import kind_of
from ots.sources.rounding import without_zeros
from ots.tables.examples import Task

_log = logging.getLogger(__name__)


_STATES: dict[HeadSetting, StatesWanted] = {
    "auto": "new",
    "always": "always",
    "only": "always",
    "never": "never",
}


@dataclass
class Evidence:
    """What is known of one question's rows."""

    task: Task
    first: Item  # How the first row was asked.
    answered: Answered
    dataset: Dataset
    rows_without_states: int = 0
    other_tasks: dict[str, Sample] = field(default_factory=dict)
    other_models: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, task: Task, first: Item, answered: Answered) -> Self:
        features: Features = {}
        if answered.readouts[0].logprobs:
            features = {"logits": logprob_matrix(answered.readouts)}
        widths = np.array([len(names) for names in task.options])
        offered = np.arange(widths.max()) < widths[:, None]
        rows = Dataset(task.type, task.only_question, features, task.labels, task.groups, offered)
        return cls(task, first, answered, rows)

    @property
    def has_logits(self) -> bool:
        return "logits" in self.dataset.features

    @property
    def raw(self) -> Sample:
        """The source's own answers, where it gave logits."""
        return self.dataset.answered(self.dataset.features["logits"])

    @property
    def log_zero(self) -> float | None:
        """What a 0 from this source counts as. A local model never gives one."""
        if kind_of(self.answered.identity) not in ("server", "columns"):
            return None
        reported = np.concatenate([*(each.logprobs for each in self.answered.readouts), [-np.inf]])
        return float(without_zeros(reported)[-1])


def read_rows(
    tasks: Sequence[Task],
    collector: Collector,
    orders: Orders,
    wants: Wants = "logits",
    states: StatesWanted = "never",
) -> list[Collected]:
    lists = [task.items(orders, wants) for task in tasks]
    return collector.collect_each(lists, tasks[0].name, states)


def from_model(
    tasks: Mapping[str, Task], collector: Collector, orders: Orders, head: HeadSetting
) -> dict[str, Evidence]:
    wants: Wants = "states" if head == "only" else "logits"
    gathered = {}
    try:
        parts = read_rows(list(tasks.values()), collector, orders, wants, _STATES[head])
    except NoStatesError:
        if head != "auto":
            raise
        _log.warning("The hidden states of %s cannot be read, so it gets no head.", collector.title)
        return from_model(tasks, collector, orders, "never")
    for (name, task), collected in zip(tasks.items(), parts, strict=True):
        first = task.examples[0].item(orders)._replace(wants=wants, preface=task.preface)
        evidence = gathered[name] = Evidence.of(task, first, Answered.by(collector, collected))
        if evidence.has_logits:
            _add_content_free(evidence, collector)
        if collected.states is not None:
            _add_vectors(evidence, "states", collected.states, collector)
            used = StatesUsed(
                wants="states" if head == "only" else "both",
                digest=states_digest(),
                backend=collector.identity.backend,
                dtype=collector.identity.dtype,
            )
            evidence.dataset = replace(evidence.dataset, states=used)
        elif "states" in collector.gives and head == "auto":
            evidence.rows_without_states = collected.rows_without_states
    return gathered


def _add_content_free(evidence: Evidence, collector: Collector) -> None:
    question = evidence.task.only_question
    if not question or is_long_list(question):  # A long list's reading has this built in.
        return
    empty = evidence.first._replace(document=CONTENT_FREE_STATE, name="an empty document")
    try:
        (logprobs,) = collector.collect([empty], empty.name, progress=False).logprobs()
        evidence.dataset = replace(evidence.dataset, content_free=logprobs)
    except OtsError:
        if kind_of(collector.identity) != "server":
            raise
        evidence.notes.append(
            "The server did not answer for an empty document: no content-free row."
        )


def _add_vectors(
    evidence: Evidence, name: VectorName, vectors: np.ndarray, collector: Collector
) -> None:
    rows, of_options = evidence.dataset, dict(evidence.dataset.option_features)
    if isinstance(rows.question, Choice):
        items = [
            evidence.first._replace(document=line, name=f"the option {line!r}")
            for line in option_lines(rows.question)
        ]
        states = collector.collect(items, "the options' names", "always", progress=False).states
        assert states is not None
        of_options[name] = states
    features = {**rows.features, name: vectors}
    evidence.dataset = replace(rows, features=features, option_features=of_options)


def _add_embeddings(evidence: Evidence, collected: Collected, collector: Collector) -> None:
    assert collected.states is not None
    _add_vectors(evidence, "encoder", collected.states, collector)
    used = EncoderUsed(**collector.identity.model_dump(include={"name", "revision", "weights"}))
    evidence.dataset = replace(evidence.dataset, encoder=used)


def add_encoder(gathered: Sequence[Evidence], collector: Collector) -> None:
    parts = read_rows([each.task for each in gathered], collector, gathered[0].first.orders)
    for evidence, collected in zip(gathered, parts, strict=True):
        _add_embeddings(evidence, collected, collector)


def from_encoder(
    tasks: Mapping[str, Task], collector: Collector, orders: Orders
) -> dict[str, Evidence]:
    """With no language model."""
    gathered = {}
    parts = read_rows(list(tasks.values()), collector, orders)
    for (name, task), collected in zip(tasks.items(), parts, strict=True):
        first = task.examples[0].item(orders)
        gathered[name] = Evidence.of(task, first, Answered.by(collector, collected))
        _add_embeddings(gathered[name], collected, collector)
    return gathered


def from_columns(task: Task, title: str, orders: Orders) -> Evidence:
    """Another system's probabilities, which the task's own rows hold."""
    readouts = [Readout(as_logits(np.array(row.probabilities)).tolist()) for row in task.examples]
    rounded = sum(-np.inf in each.logprobs for each in readouts)
    summary = RunSummary(rows_computed=0, rows_cached=0, readout_seconds=0, rows_rounded=rounded)
    answered = Answered(title, columns_identity(title), {}, readouts, summary)
    return Evidence.of(task, task.examples[0].item(orders), answered)
