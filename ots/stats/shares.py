"""A mean over all rows from labels on some, by prediction-powered inference with power tuning.

The estimate is the labels' mean, plus a weight times the amount by which the model's mean over all
rows exceeds its mean over the labelled ones (Angelopoulos, Duchi and Zrnic 2023, PPI++). A share is
the mean of 0 and 1. Variances are sums over groups, so a group may hold rows of both kinds.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, rel_entr, stdtrit

from ots.arrays import Floats, Indices
from ots.stats.bootstrap import Estimate, effective_count

Z = float(ndtri(0.975))
FEWEST_TO_TUNE = 15  # Labelled groups. With fewer, the weight would mostly fit noise.
_WIDEST = 1.02  # Times the width from the labels alone.


class Mean(NamedTuple):
    value: float
    low: float
    high: float
    weight: float  # Of the model, from 0 to 1.
    errors: Floats  # Each group's part in the error of `value`.

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def estimate(self) -> Estimate:
        return Estimate(value=self.value, low=self.low, high=self.high)

    def plus(self, amount: float) -> "Mean":
        value, low, high = (each + amount for each in (self.value, self.low, self.high))
        return self._replace(value=value, low=low, high=high)


class Design:
    """Some rows' groups, numbered below `group_count`, and which of the rows have labels."""

    def __init__(self, groups: Indices, labelled: Indices, group_count: int) -> None:
        self.groups, self.labelled, self._group_count = groups, labelled, group_count
        self.effective_groups = effective_count(groups[labelled])  # Unequal ones are worth fewer.
        freedom = max(self.effective_groups - 1, 1)
        self.student = float(stdtrit(freedom, 0.975) * np.sqrt(1 + 1 / freedom))

    def errors(self, values: Floats, rows: Indices | slice = slice(None)) -> Floats:
        """Each group's part in the error of the mean of `values`, which are those of `rows`."""
        deviations = values - values.mean()
        return np.bincount(self.groups[rows], deviations, self._group_count) / len(values)


def plain_mean(design: Design, labels: Floats, top: float = 1) -> Mean:
    """From the labels alone, which are whole numbers from 0 to `top`."""
    value, errors = float(labels.mean()), design.errors(labels, design.labelled)
    if design.effective_groups < 2:  # Nothing shows how much groups differ.
        return Mean(value, 0.0, top, 0.0, errors)
    return Mean(value, *_interval(design, value, float(errors @ errors), top), 0.0, errors)


def corrected_mean(design: Design, labels: Floats, expected: Floats, top: float = 1) -> Mean:
    """`expected` is the model's guess at every row's label, made without seeing that label."""
    plain, on_labelled = plain_mean(design, labels, top), expected[design.labelled]
    shift_errors = design.errors(expected) - design.errors(on_labelled, design.labelled)
    spread = shift_errors @ shift_errors
    if design.effective_groups < FEWEST_TO_TUNE or spread < 1e-18:
        return plain
    # This weight gives the least variance. It is 0 for a model that knows nothing.
    best = float(np.clip(-(plain.errors @ shift_errors) / spread, 0, 1))
    shift = expected.mean() - on_labelled.mean()
    # A rare class's interval widens as its share rises, which a lower weight can prevent.
    for weight in (best, 0.75 * best, 0.5 * best, 0.25 * best):
        value = float(np.clip(plain.value + weight * shift, 0, top))
        errors = plain.errors + weight * shift_errors
        variance = float(errors @ errors)
        unexplained = variance / float(plain.errors @ plain.errors) if weight else 1.0
        low, high = _interval(design, value, variance, top, unexplained)
        if high - low <= _WIDEST * plain.width:
            return Mean(value, low, high, weight, errors)
    return plain


def _interval(
    design: Design, value: float, variance: float, top: float, unexplained: float = 1.0
) -> tuple[float, float]:
    """Agresti and Coull's interval, or Student's where that is wider.

    About two made-up groups are added one step above the value, and two one step below. They stand
    for what a small sample easily lacks: a rare class, or a rare mistake of the model's.
    """
    groups, ends = design.effective_groups, np.clip([value - 1, value + 1], 0, top)
    total = groups + Z**2
    pull = Z**2 * (ends.mean() - value) / total
    squares = groups**2 * variance + groups * pull**2 + Z**2 * np.mean((ends - value - pull) ** 2)
    margin = max(Z * np.sqrt(squares) / total, design.student * np.sqrt(variance))
    # On the side that it narrows, the pull counts only for the variance that the model leaves.
    centres = value + pull * np.array([1, unexplained])
    # Even if the model was never wrong, rows that it misjudges may have gone undrawn.
    unseen = value + (ends - value) * Z**2 / total
    low, high = min(centres.min() - margin, unseen[0]), max(centres.max() + margin, unseen[1])
    return max(float(low), 0.0), min(float(high), top)


def summing_to_one(shares: list[Mean]) -> list[Mean]:
    """Each option has a weight of its own, so the shares add up only once they are scaled."""
    total = sum(each.value for each in shares)
    return [
        each._replace(value=float(np.clip(each.value / total, each.low, each.high)))
        for each in shares
    ]


def difference(first: Mean, second: Mean) -> Estimate:
    """Newcombe's interval, with the correlation that comes of groups that are in both."""
    scale = np.sqrt((first.errors @ first.errors) * (second.errors @ second.errors))
    correlation = first.errors @ second.errors / scale if scale else 0.0

    def margin(one: float, other: float) -> float:
        return float(np.sqrt(max(one**2 + other**2 - 2 * correlation * one * other, 0)))

    value = first.value - second.value
    below = margin(first.value - first.low, second.high - second.value)
    above = margin(first.high - first.value, second.value - second.low)
    return Estimate(value=value, low=value - below, high=value + above)


def variance_with_every_label(design: Design, labels: Floats) -> float:
    """What would remain if every row had a label: the rows are still a sample of their source."""
    deviations, groups = labels - labels.mean(), design.groups[design.labelled]

    def pairs(sizes: Indices) -> float:
        return float(sizes @ (sizes - 1))

    alike = 0.0  # The covariance of two labels in one group.
    if labelled_pairs := pairs(np.bincount(groups)):
        products = np.square(np.bincount(groups, deviations)).sum() - deviations @ deviations
        alike = float(np.clip(products / labelled_pairs, 0, labels.var()))
    rows = len(design.groups)
    return float(rows * labels.var() + pairs(np.bincount(design.groups)) * alike) / rows**2


def labels_to_halve(variance: float, least_variance: float, labelled: int, rows: int) -> int | None:
    """How many more labels, if the model stays as good. None if the rows are too few for that."""
    if variance / 4 <= least_variance or labelled == rows:
        return None
    # The variance above the least is in proportion to 1 / labels - 1 / rows.
    kept = (variance / 4 - least_variance) / (variance - least_variance)
    return int(np.ceil(1 / (1 / rows + kept * (1 / labelled - 1 / rows)))) - labelled


def surprise(design: Design, trait: Floats) -> float:
    """Minus the logarithm of the chance that a random sample differs so much from all the rows.

    `trait` is known of every row, and lies between 0 and 1. This is Chernoff's bound for a binomial
    count with the same variance, which stays cautious for a rare trait where a z-test would not.
    """
    usual, found = trait.mean(), trait[design.labelled].mean()
    rows, labelled = len(trait), len(design.labelled)
    if labelled == rows or trait.var() < 1e-12:
        return 0.0
    sizes = np.bincount(design.groups)
    drawn = np.bincount(design.groups[design.labelled], minlength=len(sizes))
    excess = drawn / labelled - sizes / rows
    # The worse of two cases: the rows of a group are all alike, or they are independent.
    variance = trait.var() * max(excess @ excess, 1 / labelled - 1 / rows)
    divergence = rel_entr(found, usual) + rel_entr(max(1 - found, 0), 1 - usual)
    return float(usual * (1 - usual) / variance * divergence)
