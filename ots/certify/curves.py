"""The numbers behind the plots, small enough to save so that a report needs no rows."""

import numpy as np

from ots.arrays import Floats, Indices, log_odds
from ots.certify.planning import candidate_thresholds
from ots.records import Record
from ots.rules.promises import Promise
from ots.stats.bootstrap import Share, effective_count, wilson
from ots.stats.metrics import BINS, Sample, bin_of

_DENSITY_BINS = 40
_ROC_POINTS = 100


class Bin(Share):
    predicted: float


class Reliability(Record):
    bins: list[Bin]
    density: list[int]


class Separation(Record):
    false_positive_rate: list[float]
    true_positive_rate: list[float]
    edges: list[float]
    negatives: list[int]
    positives: list[int]


class RiskPoint(Share):
    min_probability: float
    coverage: float


def share_with_band(outcomes: np.ndarray, groups: Indices) -> Share:
    share = outcomes.mean()
    low, high = wilson(share, np.array(effective_count(groups)))
    return Share(value=float(share), low=float(low), high=float(high), rows=len(outcomes))


def reliability(
    probabilities: Floats, outcomes: Floats, groups: Indices, count: int = BINS
) -> Reliability:
    bins = bin_of(probabilities, count)
    return Reliability(
        bins=[
            Bin(
                predicted=float(probabilities[rows].mean()),
                **dict(share_with_band(outcomes[rows], groups[rows])),
            )
            for rows in (bins == index for index in np.unique(bins))
        ],
        density=np.bincount(bin_of(probabilities, _DENSITY_BINS), None, _DENSITY_BINS).tolist(),
    )


def separation(sample: Sample) -> Separation:
    """ROC and histograms: of yes against no, or else of right options against wrong ones."""
    odds = log_odds(sample.logprobs)
    positive = np.arange(odds.shape[1]) == sample.labels[:, None]
    used = np.isfinite(odds)
    used[:, 0] &= sample.type != "noul"
    sides = [np.sort(odds[used & ~positive]), np.sort(odds[used & positive])]
    shares = np.linspace(0, 1, _ROC_POINTS // 2)
    cuts = np.unique([np.quantile(side, shares, method="lower") for side in sides])[::-1]
    false, true = ([0.0, *(1 - np.searchsorted(side, cuts) / len(side)).tolist()] for side in sides)
    edges = np.histogram_bin_edges(odds[used].round(9), 30)  # Rounding noise is no range.
    sides = [side.round(9) for side in sides]
    negatives, positives = (np.histogram(side, edges)[0].tolist() for side in sides)
    return Separation(
        false_positive_rate=false,
        true_positive_rate=true,
        edges=edges.tolist(),
        negatives=negatives,
        positives=positives,
    )


def risk_coverage(sample: Sample, options: list[str], promise: Promise) -> list[RiskPoint]:
    predicted = sample.predicted
    top = promise.selection_scores(np.exp(sample.logprobs), predicted, options)
    wrong = promise.wrong(predicted, sample.labels)
    return [
        RiskPoint(
            min_probability=float(threshold),
            coverage=float(rows.mean()),
            **dict(share_with_band(wrong[rows], sample.groups[rows])),
        )
        for threshold in candidate_thresholds(top)
        for rows in [top >= threshold]
    ]
