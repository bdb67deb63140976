"""One draw: fit, certify, save, load, and predict a backlog whose labels are known."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import FeatureName, Indices
from ots.backends.models import ModelIdentity
from ots.jobs.evaluate.describe import Answered
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.evaluate.readings import features_of
from ots.jobs.evaluate.shipping import Shipper
from ots.jobs.settings import Settings
from ots.questions import Question, option_names
from ots.reading.extent import FULL
from ots.reading.readout import Readout, Wants
from ots.results.common import RunSummary
from ots.rules.file import Calibration
from ots.rules.head import EncoderUsed, StatesUsed
from ots.rules.panel import System, Systems
from ots.rules.predictor import UNFAMILIAR, Cases, Prediction, predict_from
from ots.rules.rule import Rule
from ots.sources.columns import columns_identity
from ots.tables.examples import Example, Task
from ots.tables.groups import link_rows, originals

STRANGER = -1  # The label of a row that belongs to no option.

_DEFAULTS: dict[str, Any] = {
    "risk": 0.05,
    "miss": "auto",
    "tolerance": 0,
    "certify": "cross",
    "unfamiliar": 0.01,
    "head": "auto",
    "encoder": None,
    "examples": 0,
    "orders": "balanced",
    "effort": "auto",
    "text": False,
    "cache_dir": ".",
}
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
    return Settings.model_validate(_DEFAULTS | changes | {"seed": seed})


def evidence_of(pool: Pool) -> Evidence:
    """As reading a file would give it, with near-duplicates and customers in groups."""
    links = [originals(pool.texts)]
    if pool.customers is not None:
        links.append(list(map(str, pool.customers)))
    groups = link_rows(len(pool.texts), links)
    picked = np.zeros(len(groups), bool) if pool.picked is None else pool.picked
    examples = [
        Example(str(row), groups[row], text, pool.question, int(label), "", picked=picked[row])
        for row, (text, label) in enumerate(zip(pool.texts, pool.labels, strict=True))
    ]
    summary = RunSummary(rows_computed=0, rows_cached=0, readout_seconds=0, rows_rounded=0)
    model, systems = _MODEL, None
    if "answers" in pool.features:
        columns = [System(answer=str(at)) for at in range(pool.features["answers"].shape[1])]
        model, systems = columns_identity("simulated"), Systems(columns=columns, spellings={"": 0})
    answered = Answered(model.name, model, {}, [Readout([])] * len(examples), summary)
    task = Task("simulated", pool.question.type, examples, systems=systems)
    evidence = Evidence.of(task, examples[0].item("balanced"), answered)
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
    shipment = Shipper(
        evidence, settings, None if labelled.customers is None else "customer"
    ).ship()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calibration.json")
        as_calibration(evidence, shipment.rules).save(path)
        return Calibration.load(path).corrections[0]


def predict(rule: Rule, backlog: Pool) -> Prediction:
    cases = Cases(rule, backlog.question, backlog.texts, backlog.texts)
    features = backlog.features
    if rule.extent and rule.extent != FULL:
        features = features_of(features, rule.extent)
    return predict_from(cases, features, None, list(range(len(backlog.texts))))


def judge(rule: Rule, backlog: Pool) -> Outcome:
    prediction, labels = predict(rule, backlog), backlog.labels
    decided, automated, known = prediction.decisions, prediction.automated, labels != STRANGER
    wrong = decided.picks != labels
    error = loss = 0.0
    broken = short = False
    if threshold := rule.threshold:
        wrong = threshold.wrong(decided.picks, labels) | ~known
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
        accuracy=float(np.mean(decided.picks[known] == labels[known])),
        automated=float(automated.mean()),
        error=error,
        worst_loss=loss,
        unfamiliar=list(prediction.withheld.values()).count(UNFAMILIAR) / len(labels),
    )


def run_draw(world: World, seed: int, **changes: Any) -> Outcome:
    labelled, backlog = world.draw(seed)
    return judge(fit(labelled, settings_of(seed, **world.settings | changes)), backlog)
