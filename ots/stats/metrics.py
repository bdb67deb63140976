"""Accuracy, AUC, ECE, proper scores and selective risk, as statistics for the bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse import csr_array

from ots.arrays import Flags, Floats, Indices, log_odds, numbered, percentiles, top_options
from ots.questions import QuestionType
from ots.settings import Settings
from ots.stats.bootstrap import Bootstrap, NoiseFloor, Statistic, effective_count

BINS = Settings.ece_bins
FEWEST_OF_A_CLASS = 6
_FEW_CLASSES = 10
_FLOOR_DRAWS = 200
_TIED_DIGITS = 9  # Log-odds that agree to so many differ only by rounding, as 0.9 and 1 - 0.1 do.


@dataclass(frozen=True)
class Sample:
    """Answers to labelled rows. `precedence` and `cutoff` choose them as their rule does."""

    logprobs: Floats
    labels: Indices
    groups: Indices
    type: QuestionType = "noul"
    precedence: Sequence[int] | None = None
    cutoff: float | None = None

    def take(self, rows: np.ndarray) -> "Sample":
        taken = self.logprobs[rows], self.labels[rows], self.groups[rows]
        return Sample(*taken, self.type, self.precedence, self.cutoff)

    @cached_property
    def predicted(self) -> Indices:
        return top_options(self.logprobs, self.precedence, self.cutoff)

    @property
    def offered(self) -> Flags:
        return np.isfinite(self.logprobs)

    @property
    def scored_options(self) -> list[int]:
        return [1] if self.type == "noul" else list(range(self.logprobs.shape[1]))

    @property
    def right(self) -> Flags:
        return np.asarray(self.predicted == self.labels)

    @property
    def losses(self) -> Floats:
        return log_losses(self.logprobs, self.labels)

    @property
    def forecasts(self) -> tuple[Floats, Floats]:
        """What calibration is judged on: P(yes), or else the top probability; and the outcomes."""
        if self.type == "noul":
            return np.exp(self.logprobs[:, 1]), self.labels.astype(float)
        return np.exp(self.logprobs.max(axis=1)), self.right.astype(float)


def log_losses(logprobs: Floats, labels: Indices) -> Floats:
    return -logprobs[np.arange(len(labels)), labels]


def bin_of(probabilities: Floats, bins: int = BINS) -> Indices:
    return np.minimum((probabilities * bins).astype(np.int64), bins - 1)


def ece(
    bootstrap: Bootstrap, probabilities: Floats, outcomes: Floats, bins: int = BINS
) -> Statistic:
    cells = bin_of(probabilities, bins), bootstrap.groups
    gaps = csr_array((probabilities - outcomes, cells), shape=(bins, bootstrap.group_count))
    sizes = bootstrap.sums(np.ones(len(outcomes)))
    return lambda weights: np.abs(gaps @ weights).sum(axis=0) / (sizes @ weights)


def ece_noise_floor(
    probabilities: Floats, outcomes: Floats, groups: Indices, seed: int, count: int = BINS
) -> NoiseFloor:
    """The ECE that these probabilities get, on these groups, when they are exactly right."""
    random, bins = np.random.default_rng(seed), bin_of(probabilities, count)
    group_of = numbered(groups)
    # Rows of a group share their luck as often as makes them agree as the real ones do.
    sharing = np.sqrt(_agreement(probabilities - outcomes, bins, group_of))
    errors = []
    for _ in range(_FLOOR_DRAWS):
        luck = random.random(len(bins))
        if sharing:
            shared = random.random(group_of.max() + 1)[group_of]
            luck = np.where(random.random(len(bins)) < sharing, shared, luck)
        gaps = np.bincount(bins, probabilities - (luck < probabilities))
        errors.append(np.abs(gaps).sum() / len(bins))
    return NoiseFloor(mean=float(np.mean(errors)), high=float(np.percentile(errors, 95)))


def _agreement(gaps: Floats, bins: Indices, group_of: Indices) -> float:
    """The correlation between two rows of one group, in what their bins do not explain."""
    gaps = gaps - (np.bincount(bins, gaps) / np.maximum(np.bincount(bins), 1))[bins]
    sums, squares = np.bincount(group_of, gaps), np.bincount(group_of, gaps**2)
    pairs = (np.bincount(group_of) - 1) @ squares
    if not pairs > 1e-12:  # Either no group has two rows, or none of them ever differ.
        return float(len(sums) < len(gaps))
    return float(np.clip((sums**2 - squares).sum() / pairs, 0, 1))


def debiased_ece(
    probabilities: Floats, outcomes: Floats, groups: Indices, count: int = BINS
) -> float:
    """Root-mean-square gap over equal-mass bins, less the part that sampling alone explains."""
    edges = np.quantile(probabilities, np.linspace(0, 1, count + 1)[1:-1])
    bins = np.searchsorted(edges, probabilities)
    total = 0.0
    for index in np.unique(bins):
        gaps = (probabilities - outcomes)[bins == index]
        sums = np.bincount(numbered(groups[bins == index]), gaps - gaps.mean())
        if len(sums) > 1:
            variance = (sums @ sums) * len(sums) / (len(sums) - 1) / len(gaps) ** 2
            total += len(gaps) * (gaps.mean() ** 2 - variance)
    return float(np.sqrt(max(total, 0.0) / len(outcomes)))


def signal_scores(sample: Sample) -> Floats:
    """Each option's AUC against the rest, in standard errors from chance (Mann-Whitney)."""
    scores, groups = np.zeros(sample.logprobs.shape[1]), sample.groups
    for option, odds in enumerate(log_odds(sample.logprobs).T):
        own = sample.labels == option
        if 0 < own.sum() < len(own):
            first, second = effective_count(groups[own]), effective_count(groups[~own])
            error = np.sqrt((first + second + 1) / (12 * first * second))
            scores[option] = (percentiles(odds[own], odds[~own]).mean() - 0.5) / error
    return scores


def thin_classes(labels: Indices, groups: Indices) -> Indices:
    """The classes with too few groups for AUC to have an interval. Among many, they average out."""
    classes, counts = np.unique(np.unique([labels, groups], axis=1)[0], return_counts=True)
    few = len(classes) <= _FEW_CLASSES or counts.sum() - counts.max() < FEWEST_OF_A_CLASS
    return np.asarray(classes[(counts < FEWEST_OF_A_CLASS) & few])


def _one_auc(scores: Floats, positive: np.ndarray, groups: Indices, count: int) -> Statistic:
    levels, level_of = np.unique(scores[positive], return_inverse=True)
    ones = np.ones(len(level_of))
    positives = csr_array((ones, (level_of, groups[positive])), shape=(len(levels), count))
    # A negative counts half from the first positive that ties with it, and wholly past that.
    others, their_groups = scores[~positive], np.tile(groups[~positive], 2)
    steps = np.concatenate([levels.searchsorted(others, side) for side in ("left", "right")])
    halves = np.full(len(steps), 0.5)
    negatives = csr_array((halves, (steps, their_groups)), shape=(len(levels) + 1, count))

    def statistic(weights: Floats) -> Floats:
        above, below = positives @ weights, np.cumsum(negatives @ weights, axis=0)
        return np.asarray((above * below[:-1]).sum(axis=0) / (above.sum(axis=0) * below[-1]))

    return statistic


def auc(
    bootstrap: Bootstrap, logprobs: Floats, labels: Indices, where: np.ndarray | None = None
) -> Statistic:
    """The mean one-against-the-rest AUC, ranked on log-odds, which do not saturate."""
    odds = log_odds(logprobs)
    offered = np.isfinite(odds) if where is None else np.isfinite(odds) & where[:, None]
    parts = []
    for option in [1] if odds.shape[1] == 2 else np.unique(labels):
        rows = offered[:, option]
        positive, groups = labels[rows] == option, bootstrap.groups[rows]
        parts.append(_one_auc(odds[rows, option], positive, groups, bootstrap.group_count))

    def statistic(weights: Floats) -> Floats:
        values = np.array([part(weights) for part in parts])
        return np.asarray(np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0))

    return statistic


def selective_statistics(bootstrap: Bootstrap, sample: Sample) -> dict[str, Statistic]:
    """How well the answer's probability puts right answers before wrong ones.

    Each is its mean over every order of the tied rows, so the order of the file has no say.
    """
    odds = log_odds(sample.logprobs)[np.arange(len(sample.labels)), sample.predicted]
    level_of = np.unique(-odds.round(_TIED_DIGITS), return_inverse=True)[1]
    # The order within a run of right answers, or of wrong ones, changes nothing: it is one level.
    share = np.bincount(level_of, sample.right) / np.bincount(level_of)
    is_new = (np.diff(share, prepend=-1) != 0) | (share % 1 > 0)
    level_of = (is_new.cumsum() - 1)[level_of]
    rights, wrongs = (
        csr_array((flags.astype(float), (level_of, bootstrap.groups)))
        for flags in (sample.right, ~sample.right)
    )
    rows = rights + wrongs

    def aurc(weights: Floats) -> Floats:
        """The mean, over k, of the error rate among the k most confident rows."""
        errors, sizes = wrongs @ weights, rows @ weights
        kept = sizes.cumsum(axis=0).astype(np.int64)
        harmonic = np.append(0, np.cumsum(1 / np.arange(1, kept.max() + 1)))
        # Within a level, the errors so far are this many more than its own rate would give.
        excess = errors.cumsum(axis=0) - kept * errors / np.maximum(sizes, 1)
        risks = errors + excess * np.diff(harmonic[kept], axis=0, prepend=0)
        return np.asarray(np.maximum(risks.sum(axis=0), 0) / kept[-1])

    def ranked_before(first: Floats, second: Floats) -> Floats:
        """The number of pairs in which `first` is the more confident. A tie counts half."""
        return np.asarray((second * (first.cumsum(axis=0) - first / 2)).sum(axis=0))

    def augrc(weights: Floats) -> Floats:
        sizes = rows @ weights
        return np.asarray(ranked_before(wrongs @ weights, sizes) / sizes.sum(axis=0) ** 2)

    def error_auc(weights: Floats) -> Floats:
        right, wrong = rights @ weights, wrongs @ weights
        return np.asarray(ranked_before(right, wrong) / (right.sum(axis=0) * wrong.sum(axis=0)))

    return {"aurc": aurc, "augrc": augrc, "error_auc": error_auc}


def table_statistics(
    bootstrap: Bootstrap, sample: Sample, bins: int = BINS
) -> dict[str, Statistic]:
    logprobs, labels = sample.logprobs, sample.labels
    probabilities, levels = np.exp(logprobs), np.arange(logprobs.shape[1])
    misses = probabilities - (levels == labels[:, None])
    statistics = {
        "accuracy": bootstrap.mean(sample.right),
        "auc": auc(bootstrap, logprobs, labels),
        "ece": ece(bootstrap, *sample.forecasts, bins),
        "log_loss": bootstrap.mean(sample.losses),
        "brier": bootstrap.mean((misses[:, sample.scored_options] ** 2).sum(axis=1)),
    }
    if sample.type == "score":
        steps = sample.offered.sum(axis=1) - 1
        statistics["mae"] = bootstrap.mean(np.abs(probabilities @ levels - labels))
        statistics["rps"] = bootstrap.mean((misses.cumsum(axis=1) ** 2).sum(axis=1) / steps)
    return statistics | selective_statistics(bootstrap, sample)


def brier_parts(sample: Sample) -> dict[str, float]:
    """Brier = miscalibration - discrimination + uncertainty, by isotonic recalibration (CORP)."""
    actual = recalibrated = uncertainty = 0.0
    for option in sample.scored_options:
        probabilities = np.exp(sample.logprobs[:, option])
        outcomes = (sample.labels == option).astype(float)
        _, level_of, counts = np.unique(probabilities, return_inverse=True, return_counts=True)
        best = isotonic_regression(np.bincount(level_of, outcomes) / counts, weights=counts).x
        actual += float(np.mean((probabilities - outcomes) ** 2))
        recalibrated += float(np.mean((best[level_of] - outcomes) ** 2))
        uncertainty += float(outcomes.var())
    return {
        "miscalibration": actual - recalibrated,
        "discrimination": uncertainty - recalibrated,
        "uncertainty": uncertainty,
    }
