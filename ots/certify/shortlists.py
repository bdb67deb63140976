"""Split-conformal shortlists: every option whose probability reaches one cut."""

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.certify.promises import most_errors
from ots.learn.dataset import Sample
from ots.rules.promises import Promise, Shortlist
from ots.rules.rule import Rule

# Keeps a row that ties with the cut inside it, whatever the rounding when it is served.
_MARGIN = 1e-6


def shortlist_cut(logprobs: Floats, labels: Indices, risk: float) -> float | None:
    """The cut that keeps the label for 1 - `risk` of future rows; None with too few rows.

    The usual conformal rank keeps that on average, so half of all calibrations fall short of it.
    This one is a few ranks lower, and keeps it with the confidence of every other promise.
    """
    allowed = int(most_errors(np.array([len(labels)]), risk)[0])
    if allowed < 0:
        return None
    shares = np.sort(np.exp(logprobs[np.arange(len(labels)), labels]))
    return float(shares[allowed] * (1 - _MARGIN))


def with_shortlist(rule: Rule, tested: Sample, held: Sample, promise: Promise) -> Rule:
    """The rule as it is, if the rows are too few."""
    cut = shortlist_cut(tested.logprobs, tested.labels, promise.risk)
    if cut is None:
        return rule
    shortlist = Shortlist(
        min_probability=cut,
        risk=promise.risk,
        confidence=promise.confidence,
        certified_on_groups=len(tested.labels),
        coverage=1,
        size=1,
    )
    covered, sizes = shortlist_outcomes(rule.model_copy(update={"shortlist": shortlist}), held)
    found = {"coverage": float(covered.mean()), "size": float(sizes.mean())}
    return rule.model_copy(update={"shortlist": shortlist.model_copy(update=found)})


def shortlist_outcomes(rule: Rule, sample: Sample) -> tuple[Flags, Indices]:
    """Whether each row's shortlist holds its label, and how long it is."""
    listed = rule.decide(sample.logprobs).listed
    assert listed is not None
    return listed[np.arange(len(listed)), sample.labels], listed.sum(axis=1)
