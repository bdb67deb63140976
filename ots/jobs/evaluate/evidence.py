"""All that a calibration study reads from models. Nothing after this step loads one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from ots.arrays import Floats
from ots.backends.models import ModelIdentity
from ots.errors import NoStatesError, OtsError
from ots.jobs.evaluate.describe import Answered
from ots.learn.selection import Sample
from ots.questions import Choice, Orders
from ots.reading.prompt import CONTENT_FREE_STATE, is_long_list, option_lines, states_digest
from ots.reading.readout import Item, Readout, Wants
from ots.results.common import RunSummary
from ots.rules.heads import SourceName
from ots.rules.matching import COLUMNS
from ots.rules.stored import EncoderUsed, StatesUsed
from ots.sources.collect import Collected, Collector, StatesWanted
from ots.sources.collected import logprob_matrix
from ots.sources.rounding import without_zeros
from ots.tables.examples import Task

_log = logging.getLogger(__name__)

HeadSetting = Literal["auto", "always", "only", "never"]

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
    logprobs: Floats
    content_free: Floats | None = None
    features: dict[SourceName, np.ndarray] = field(default_factory=dict)
    name_features: dict[SourceName, np.ndarray] = field(default_factory=dict)
    states: StatesUsed | None = None
    encoder: EncoderUsed | None = None
    rows_without_states: int = 0
    other_tasks: dict[str, Sample] = field(default_factory=dict)
    other_models: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def sample(self) -> Sample:
        return Sample(self.logprobs, self.task.labels, self.task.groups)

    @property
    def has_logits(self) -> bool:
        return self.first.wants != "states"

    @property
    def log_zero(self) -> float | None:
        """What a 0 from this source counts as. A local model never gives one."""
        if self.answered.identity.weights != "unknown":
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
    """Every question in one go, so that a document is encoded once for them all."""
    items = [item for task in tasks for item in task.items(orders, wants)]
    collected = collector.collect(items, tasks[0].name, states)
    bounds = accumulate((len(task.examples) for task in tasks), initial=0)
    return [collected.take(slice(*span)) for span in pairwise(bounds)]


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
        evidence = gathered[name] = Evidence(
            task, first, Answered.by(collector, collected), collected.logprobs()
        )
        if evidence.has_logits:
            _add_content_free(evidence, collector)
        if collected.states is not None:
            _add_features(evidence, "states", collected.states, collector)
            evidence.states = StatesUsed(
                wants="states" if head == "only" else "both",
                digest=states_digest(),
                backend=collector.identity.backend,
                dtype=collector.identity.dtype,
            )
        elif collector.has_states and head == "auto":
            evidence.rows_without_states = collected.rows_without_states
    return gathered


def _add_content_free(evidence: Evidence, collector: Collector) -> None:
    question = evidence.task.only_question
    if not question or is_long_list(question):  # A long list's reading has this built in.
        return
    empty = evidence.first._replace(document=CONTENT_FREE_STATE, name="an empty document")
    try:
        evidence.content_free = collector.collect([empty], empty.name, progress=False).logprobs()[0]
    except OtsError:
        if collector.identity.device != "remote":
            raise
        evidence.notes.append(
            "The server did not answer for an empty document: no content-free row."
        )


def _add_features(
    evidence: Evidence, source: SourceName, rows: np.ndarray, collector: Collector
) -> None:
    evidence.features[source] = rows
    if isinstance(question := evidence.task.only_question, Choice):
        names = [
            evidence.first._replace(document=line, name=f"the option {line!r}")
            for line in option_lines(question)
        ]
        states = collector.collect(names, "the options' names", "always", progress=False).states
        assert states is not None
        evidence.name_features[source] = states


def add_encoder(gathered: Sequence[Evidence], collector: Collector) -> None:
    used = EncoderUsed(**collector.identity.model_dump(include={"name", "revision", "weights"}))
    parts = read_rows([each.task for each in gathered], collector, gathered[0].first.orders)
    for evidence, collected in zip(gathered, parts, strict=True):
        assert collected.states is not None
        evidence.encoder = used
        _add_features(evidence, "encoder", collected.states, collector)


def from_columns(task: Task, title: str, orders: Orders) -> Evidence:
    """Another system's probabilities, which the task's own rows hold."""
    with np.errstate(divide="ignore"):
        readouts = [Readout(np.log(row.probabilities or ()).tolist()) for row in task.examples]
    identity = ModelIdentity(
        name=title,
        weights="unknown",
        tokenizer="unknown",
        backend=COLUMNS,
        dtype="unknown",
        device="none",
    )
    rounded = sum(-np.inf in each.logprobs for each in readouts)
    summary = RunSummary(rows_computed=0, rows_cached=0, readout_seconds=0, rows_rounded=rounded)
    logprobs = logprob_matrix(readouts)
    return Evidence(
        task,
        task.examples[0].item(orders),
        Answered(title, identity, {}, readouts, summary),
        logprobs,
    )
