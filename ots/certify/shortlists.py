"""Conformal shortlists: every option whose probability reaches one cut."""

import math

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.certify.counting import most_errors
from ots.certify.trials import Trial
from ots.learn.dataset import Dataset
from ots.rules.promises import CONFIDENCE, Promise, Shortlist
from ots.rules.rule import Rule
from ots.stats.bootstrap import effective_count
from ots.stats.metrics import Sample

# Keeps a row that ties with the cut inside it, whatever the rounding when it is served.
_MARGIN = 1e-6


def shortlist_cut(
    logprobs: Floats, labels: Indices, clusters: Indices, risk: float, level: float = 1 - CONFIDENCE
) -> float | None:
    """The cut that keeps the label for 1 - `risk` of future rows; None with too few rows.

    The usual conformal rank keeps that on average, so half of all calibrations fall short of it.
    This one is a few ranks lower, and keeps it with the confidence of every other promise.
    """
    worth = math.floor(effective_count(clusters))
    allowed = int(most_errors(np.array([worth]), risk, level)[0])
    if allowed < 0:
        return None
    shares = np.sort(np.exp(logprobs[np.arange(len(labels)), labels]))
    return float(shares[allowed * len(labels) // worth] * (1 - _MARGIN))


def with_shortlist(rule: Rule, trial: Trial, rows: Dataset, promise: Promise, level: float) -> Rule:
    """As a threshold is, it is tested by group and by row. With too few rows, there is none."""
    cuts = [
        shortlist_cut(scores[some], rows.labels[some], rows.clusters[some], promise.risk, level)
        for scores in (trial.unseen, trial.own)
        for some in (trial.test_rows, trial.held_rows)
    ]
    if None in cuts:
        return rule
    shortlist = Shortlist(
        min_probability=min(cut for cut in cuts if cut is not None),
        risk=promise.risk,
        confidence=promise.confidence,
        certified_on_groups=len(trial.test_rows),
        coverage=1,
        size=1,
    )
    held = rows.answered(trial.unseen).take(trial.held_rows)
    covered, sizes = shortlist_outcomes(rule.model_copy(update={"shortlist": shortlist}), held)
    found = {"coverage": float(covered.mean()), "size": float(sizes.mean())}
    return rule.model_copy(update={"shortlist": shortlist.model_copy(update=found)})


def shortlist_outcomes(rule: Rule, sample: Sample) -> tuple[Flags, Indices]:
    """Whether each row's shortlist holds its label, and how long it is."""
    listed = rule.decide(sample.logprobs).listed
    assert listed is not None
    return listed[np.arange(len(listed)), sample.labels], listed.sum(axis=1)
