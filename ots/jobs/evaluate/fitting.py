"""Fit every method and every reading of one question, on all its labelled rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import FeatureName, Features
from ots.certify.trials import why_unstable
from ots.jobs.evaluate.evidence import Evidence
from ots.learn.dataset import Dataset, Fitted, Learner
from ots.learn.heads import fit_heads
from ots.learn.learners import HEAD, learners_for, recommend
from ots.prompting.readout import EARLY_STOPS, ENCODER_ALONE, FULL, QUESTION_FIRST_STOPS, Extent
from ots.settings import Settings
from ots.sources.source import kind_of
from ots.sources.work import work

_COSTED_ROWS = 1000


class Fits(NamedTuple):
    methods: dict[str, Fitted]
    learners: dict[str, Learner]  # Of those that may be saved.
    best: str
    readings: dict[Extent, Fitted]  # Cheapest first. The full one has the best method.
    why_split: str | None  # Where the cross was asked for, and cannot be trusted.


def fit_all(evidence: Evidence, settings: Settings) -> Fits:
    rows, seed = evidence.dataset, settings.seed
    learners = learners_for(rows)
    methods = {name: learn(rows, seed) for name, learn in learners.items()}
    if not rows.question:  # A head is for one question, and rows that each ask their own have none.
        learners.pop(HEAD, None)
    best = recommend({name: methods[name].held_out for name in learners}, rows, seed)
    why_split = why_unstable(methods[best]) if settings.certify == "cross" else None
    cheaper = _cheaper_readings(evidence, settings)
    readings = {
        extent: fitted
        for extent, fitted in zip(cheaper, fit_heads(list(cheaper.values()), seed), strict=True)
        if why_split or settings.certify == "split" or not why_unstable(fitted)
    }
    return Fits(methods, learners, best, readings | {FULL: methods[best]}, why_split)


def _cheaper_readings(evidence: Evidence, settings: Settings) -> dict[Extent, Dataset]:
    """The rows as each reading would give them, cheapest first."""
    rows = evidence.dataset
    has_model = kind_of(evidence.answered.identity) in ("local", "server")
    if settings.effort == "full" or not (has_model and rows.question):
        return {}
    extents = [ENCODER_ALONE] if rows.encoder else []
    if rows.states and rows.features["states"].shape[1] == len(FULL.blocks):
        stops = QUESTION_FIRST_STOPS if rows.states.wants == "states" else EARLY_STOPS
        extents += sorted(stops, key=lambda extent: model_work(evidence, extent=extent))
    return {extent: _as_read(evidence, extent) for extent in extents}


def _as_read(evidence: Evidence, extent: Extent) -> Dataset:
    rows = evidence.dataset
    features = features_of(rows.features, extent)
    of_options = features_of(rows.option_features, extent)
    if extent in evidence.unrotated:
        features["states"], of_options["states"] = evidence.unrotated[extent]
    states = rows.states if extent.stops_early else None
    return replace(rows, features=features, option_features=of_options, states=states)


def features_of(features: Features, extent: Extent) -> dict[FeatureName, np.ndarray]:
    """What a cheaper reading keeps of the full one's."""
    kept: dict[FeatureName, np.ndarray] = {}
    if extent.stops_early and "states" in features:
        kept["states"] = features["states"][:, extent.blocks]
    if "encoder" in features:
        kept["encoder"] = features["encoder"]
    return kept


def model_work(evidence: Evidence, **changes: Any) -> float:
    """For one row, if this were the only question. `changes` are to the fields of its `Item`."""
    rows, asked = evidence.task.examples, evidence.first._replace(**changes)
    some = rows[:: max(len(rows) // _COSTED_ROWS, 1)]
    return float(np.mean([work([asked._replace(document=row.document)]) for row in some]))


def seconds_a_row(evidence: Evidence, extent: Extent) -> float | None:
    """At the pace at which the labelled rows were read. None if that was not timed."""
    parts = []
    if extent != ENCODER_ALONE:
        parts.append(evidence.answered.pace.seconds_for(model_work(evidence, extent=extent)))
    if evidence.encoder_pace:
        parts.append(evidence.encoder_pace.seconds_for(model_work(evidence, wants="states")))
    return None if None in parts else sum(filter(None, parts))
