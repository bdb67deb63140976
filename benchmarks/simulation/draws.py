"""One draw: fit, certify, save, load, and predict a backlog whose labels are known."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import FeatureName, Indices
from ots.backends.models import ModelIdentity
from ots.batch import PICKED, Batch, Example
from ots.jobs.evaluate.certifying import Certifier
from ots.jobs.evaluate.describe import Answered
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.evaluate.fitting import features_of
from ots.prompting.readout import FULL, Readout, Wants
from ots.questions import Question, option_names
from ots.results.common import RunSummary
from ots.rules.featurizer import Featurized
from ots.rules.file import Calibration
from ots.rules.head import EncoderUsed, StatesUsed
from ots.rules.judges import System, Systems
from ots.rules.predictor import UNFAMILIAR, Prediction, predict_from
from ots.rules.rule import Rule
from ots.settings import Settings
from ots.sources.source import columns_identity
from ots.tables.groups import link_rows, originals
from ots.tables.judges import JudgeColumns
from ots.tables.spec import QuestionSpec
from ots.tables.task import Task

OUT_OF_SCOPE = -1  # The label of a row that belongs to no option.

_MODEL = ModelIdentity(
    name="simulated", weights="", tokenizer="", backend="torch", dtype="float32", device="cpu"
)


@dataclass(frozen=True)
class Pool:
    """Rows whose features have been read already."""

    question: Question
    texts: list[str]
    labels: Indices
    features: dict[FeatureName, np.ndarray]
    option_features: dict[FeatureName, np.ndarray] = field(default_factory=dict)
    customers: Indices | None = None  # What a user would name as the group column.
    picked: np.ndarray | None = None

    @cached_property
    def batch(self) -> Batch:
        return Batch([Example(text, self.question) for text in self.texts])

    def take(self, rows: Indices) -> "Pool":
        return replace(
            self,
            texts=[self.texts[row] for row in rows],
            labels=self.labels[rows],
            features={name: values[rows] for name, values in self.features.items()},
            customers=None if self.customers is None else self.customers[rows],
            picked=None if self.picked is None else self.picked[rows],
        )


class World(NamedTuple):
    draw: Callable[[int], tuple[Pool, Pool]]  # From a seed to the labelled rows and the backlog.
    settings: dict[str, Any] = {}  # noqa: RUF012


class Outcome(NamedTuple):
    """Every share is of the backlog's rows."""

    certified: bool
    broken: bool  # Whether the error among automated rows, or a class's loss, is over its limit.
    short: bool  # Whether a shortlist lacks the label too often.
    accuracy: float
    automated: float
    error: float  # Among those automated.
    worst_loss: float  # The largest share of one class that is automated as another.
    unfamiliar: float


def settings_of(seed: int, **changes: Any) -> Settings:
    return Settings(seed=seed, text=False, **changes)


def evidence_of(pool: Pool) -> Evidence:
    """As reading a file would give it, with near-duplicates and customers in groups."""
    links = [originals(pool.texts)]
    if pool.customers is not None:
        links.append(list(map(str, pool.customers)))
    groups = link_rows(len(pool.texts), links)
    picked = np.zeros(len(groups), bool) if pool.picked is None else pool.picked
    examples = [
        Example(
            text,
            pool.question,
            "",
            int(label),
            group=groups[row],
            mark=PICKED if picked[row] else None,
        )
        for row, (text, label) in enumerate(zip(pool.texts, pool.labels, strict=True))
    ]
    summary = RunSummary(rows_computed=0, rows_cached=0, readout_seconds=0, rows_rounded=0)
    model, given = _MODEL, None
    if "judgements" in pool.features:
        columns = [System(answer=str(at)) for at in range(pool.features["judgements"].shape[1])]
        model = columns_identity("simulated")
        given = JudgeColumns(Systems(columns=columns, spellings={"": 0}))
    answered = Answered(model.name, model, {}, [Readout([])] * len(examples), summary)
    spec = QuestionSpec(pool.question.type, ("label",), given=given)
    group = None if pool.customers is None else "customer"
    task = Task(examples, name="simulated", spec=spec, group_column=group)
    evidence = Evidence.of(task, answered, {})
    wants: Wants = "both" if "logits" in pool.features else "states"  # As under head=only.
    states = StatesUsed(wants=wants, digest="", backend="torch", dtype="float32")
    encoder = EncoderUsed(name="", revision=None, weights="")
    evidence.dataset = replace(
        evidence.dataset,
        features=pool.features,
        option_features=pool.option_features,
        states=states if "states" in pool.features else None,
        encoder=encoder if "encoder" in pool.features else None,
    )
    return evidence


def fit(labelled: Pool, settings: Settings) -> Rule:
    """The rule as it comes back from calibration.json."""
    evidence = evidence_of(labelled)
    saved = Certifier(evidence, settings).saved
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calibration.json")
        as_calibration(evidence, saved.rules).save(path)
        return Calibration.load(path).corrections[0]


def predict(rule: Rule, backlog: Pool) -> Prediction:
    features = backlog.features
    if rule.extent and rule.extent != FULL:
        features = features_of(features, rule.extent)
    return predict_from(rule, backlog.batch, Featurized(features, {}, None))


def judge(rule: Rule, backlog: Pool) -> Outcome:
    prediction, labels = predict(rule, backlog), backlog.labels
    decided, automated, known = prediction.decisions, prediction.automated, labels != OUT_OF_SCOPE
    wrong = decided.predicted != labels
    error = loss = 0.0
    broken = short = False
    if threshold := rule.threshold:
        wrong = threshold.wrong(decided.predicted, labels) | ~known
        options = option_names(backlog.question)
        rows = np.bincount(labels[known], minlength=len(options))
        lost = np.bincount(labels[known], (wrong & automated)[known], len(options))
        losses = lost / np.maximum(rows, 1)
        error, loss = float(wrong[automated].sum() / max(automated.sum(), 1)), float(losses.max())
        broken = error > threshold.risk or bool((losses > threshold.miss_limits(options)).any())
    if rule.shortlist and decided.listed is not None:
        short = bool(decided.listed[known, labels[known]].mean() < 1 - rule.shortlist.risk)
    return Outcome(
        certified=threshold is not None,
        broken=broken,
        short=short,
        accuracy=float(np.mean(decided.predicted[known] == labels[known])),
        automated=float(automated.mean()),
        error=error,
        worst_loss=loss,
        unfamiliar=list(prediction.withheld.values()).count(UNFAMILIAR) / len(labels),
    )


def run_draw(world: World, seed: int, **changes: Any) -> Outcome:
    labelled, backlog = world.draw(seed)
    return judge(fit(labelled, settings_of(seed, **world.settings | changes)), backlog)
