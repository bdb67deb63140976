"""All that a calibration study reads from models. Nothing after this step loads one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np

from ots.arrays import Features, Floats
from ots.errors import NoStatesError, OtsError
from ots.jobs.evaluate.describe import Answered
from ots.jobs.evaluate.shortcuts import shortcuts
from ots.jobs.settings import Effort, HeadSetting
from ots.learn.dataset import Dataset
from ots.questions import Choice, Orders
from ots.reading.extent import EARLY_STOPS, Extent
from ots.reading.prompt import CONTENT_FREE_STATE, is_long_list, option_lines, states_digest
from ots.reading.readout import Item, Readout, Wants
from ots.results.common import RunSummary
from ots.rules.head import EncoderUsed, StatesUsed, VectorName
from ots.rules.panel import as_answers
from ots.sources.collect import Collected, Collector, StatesWanted
from ots.sources.collected import logprob_matrix
from ots.sources.columns import as_logits, columns_identity
from ots.sources.kinds import kind_of
from ots.sources.pace import Pace
from ots.sources.rounding import without_zeros
from ots.stats.metrics import Sample
from ots.tables.examples import Task

_log = logging.getLogger(__name__)

_OPTIONS = "the options' names"
_STATES: dict[HeadSetting, StatesWanted] = {
    "auto": "auto",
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
    # A choice's states from its first rotation alone: the rows', and those of its options' names.
    unrotated: dict[Extent, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    encoder_pace: Pace | None = None
    other_tasks: dict[str, Sample] = field(default_factory=dict)
    other_models: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, task: Task, first: Item, answered: Answered) -> Self:
        features: Features = {}
        if answered.readouts[0].logprobs:
            features = {"logits": logprob_matrix(answered.readouts)}
        elif task.systems:
            features = {"answers": as_answers([row.said for row in task.examples])}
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
        if kind_of(self.answered.identity) not in ("server", "columns") or self.task.systems:
            return None
        reported = np.concatenate([*(each.logprobs for each in self.answered.readouts), [-np.inf]])
        return float(without_zeros(reported)[-1])


def read_rows(tasks: Sequence[Task], collector: Collector, orders: Orders) -> list[Collected]:
    return collector.collect_each([task.items(orders) for task in tasks], tasks[0].name)


def from_model(
    tasks: Mapping[str, Task],
    collector: Collector,
    orders: Orders,
    head: HeadSetting,
    effort: Effort = "full",
) -> dict[str, Evidence]:
    wants: Wants = "states" if head == "only" else "logits"
    lists = {name: task.items(orders, wants) for name, task in tasks.items()}
    has_states = "states" in collector.gives
    partials = {
        name: _partial_stops(task, lists[name][0])
        if has_states and effort == "auto" and head != "never"
        else []
        for name, task in tasks.items()
    }
    # Beside the full reading of a row, its first rotation costs nothing.
    beside = [
        _stopped(list(compress(lists[name], collector.unstored(lists[name]))), extent)
        for name in tasks
        for extent in partials[name]
    ]
    faster = shortcuts(list(tasks.values()), list(lists.values()), has_states=has_states)
    gathered, what = {}, next(iter(tasks.values())).name
    try:
        parts = collector.collect_each(
            [*lists.values(), *beside], what, _STATES[head], faster=faster
        )
    except NoStatesError:
        if head != "auto":
            raise
        _log.warning("The hidden states of %s cannot be read, so it gets no head.", collector.title)
        return from_model(tasks, collector, orders, "never")
    for (name, task), collected in zip(tasks.items(), parts[: len(tasks)], strict=True):
        first = lists[name][0]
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
            for extent in partials[name]:
                _add_unrotated(evidence, _stopped(lists[name], extent), collector)
        elif has_states and head == "auto":
            evidence.rows_without_states = collected.rows_without_states
    return gathered


def _partial_stops(task: Task, first: Item) -> list[Extent]:
    """Those whose states are not the full reading's, which sums over a choice's rotations."""
    question = task.only_question
    rotates = isinstance(question, Choice) and not is_long_list(question)
    if not (rotates and first.orders == "balanced" and first.wants != "states"):
        return []
    return [extent for extent in EARLY_STOPS if extent.reading == "partial"]


def _stopped(items: Sequence[Item], extent: Extent) -> list[Item]:
    return [item._replace(wants="both", extent=extent) for item in items]


def _add_unrotated(evidence: Evidence, items: list[Item], collector: Collector) -> None:
    names = _option_items(items[0])
    collected = collector.collect(items, evidence.task.name)
    rows = collected.states
    options = collector.collect(names, _OPTIONS, progress=False).states
    assert rows is not None
    assert options is not None
    evidence.unrotated[items[0].extent] = rows, options
    summary = evidence.answered.summary
    if collected.computed:  # The store had these rows' full reading alone.
        computed = min(summary.rows_computed + collected.computed, len(items))
        seconds = round(summary.readout_seconds + collected.seconds, 3)
        counts = {"rows_computed": computed, "rows_cached": len(items) - computed}
        summary = summary.model_copy(update=counts | {"readout_seconds": seconds})
    evidence.answered = evidence.answered._replace(pace=collector.pace, summary=summary)


def _option_items(asked: Item) -> list[Item]:
    """Each option's name as a document."""
    assert isinstance(asked.question, Choice)
    return [
        asked._replace(document=line, name=f"the option {line!r}")
        for line in option_lines(asked.question)
    ]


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
        items = _option_items(evidence.first)
        states = collector.collect(items, _OPTIONS, "always", progress=False).states
        assert states is not None
        of_options[name] = states
    features = {**rows.features, name: vectors}
    evidence.dataset = replace(rows, features=features, option_features=of_options)


def _add_embeddings(evidence: Evidence, collected: Collected, collector: Collector) -> None:
    assert collected.states is not None
    _add_vectors(evidence, "encoder", collected.states, collector)
    used = EncoderUsed(**collector.identity.model_dump(include={"name", "revision", "weights"}))
    evidence.dataset = replace(evidence.dataset, encoder=used)
    evidence.encoder_pace = collector.pace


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
    """Other systems' probabilities or answers, which the task's own rows hold."""
    given = (np.array(row.probabilities or ()) for row in task.examples)
    readouts = [Readout(as_logits(shares).tolist()) for shares in given]
    rounded = sum(-np.inf in each.logprobs for each in readouts)
    summary = RunSummary(rows_computed=0, rows_cached=0, readout_seconds=0, rows_rounded=rounded)
    answered = Answered(title, columns_identity(title), {}, readouts, summary)
    return Evidence.of(task, task.examples[0].item(orders), answered)
