"""The grouped bootstrap. One seed gives every statistic the same resamples, which pairs them."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import TypeVar

import numpy as np

from ots.arrays import Flags, Floats, Indices, numbered
from ots.records import Record


class Estimate(Record):
    """A value with its 95% interval; None where the rows do not define one."""

    value: float | None
    low: float | None
    high: float | None

    def side(self, reference: float = 0.0) -> int:
        """1 if the whole interval is above the reference, -1 if it is below, and 0 for a tie."""
        if self.low is None or self.high is None:
            return 0
        margin = 1e-9  # Rounding noise between equal quantities is not a finding.
        return int(self.low > reference + margin) - int(self.high < reference - margin)

    @property
    def point(self) -> float:
        """The value, or NaN."""
        return float("nan") if self.value is None else self.value

    def mapped(self, rising: Callable[[float], float]) -> "Estimate":
        return Estimate(**{name: None if each is None else rising(each) for name, each in self})

    def without_interval(self) -> "Estimate":
        return Estimate(value=self.value, low=None, high=None)


UNDEFINED = Estimate(value=None, low=None, high=None)


class Share(Estimate):
    rows: int


class NoiseFloor(Record):
    mean: float
    high: float


RESAMPLES = 1000
_AT_ONCE = 50
_MOST_KEPT = 4_000_000  # Weights, of eight bytes each.

# From weights (groups x resamples: how often each group was drawn) to one value a resample.
Statistic = Callable[[Floats], Floats]
Key = TypeVar("Key")


class Bootstrap:
    def __init__(self, groups: Indices, seed: int, resamples: int = RESAMPLES) -> None:
        self.groups = numbered(groups)
        self.group_count = int(self.groups.max()) + 1
        self._seed, self._resamples = seed, resamples

    def sums(self, values: Floats) -> Floats:
        return np.bincount(self.groups, values, self.group_count).astype(float)

    def ratio(self, numerators: Floats, denominators: Floats) -> Statistic:
        top, bottom = self.sums(numerators), self.sums(denominators)
        return lambda weights: (top @ weights) / (bottom @ weights)

    def mean(self, values: np.ndarray, where: np.ndarray | None = None) -> Statistic:
        chosen = np.ones(len(values)) if where is None else where.astype(float)
        return self.ratio(np.where(chosen > 0, values, 0.0), chosen)

    def of_rows(self, measure: Callable[[Indices], float]) -> Statistic:
        """Any function of the rows drawn. It is called once a resample, so it is the slow way."""
        rows = np.arange(len(self.groups))
        return lambda weights: np.array(
            [measure(rows.repeat(drawn[self.groups].astype(int))) for drawn in weights.T], float
        )

    def draw(self, statistics: Mapping[Key, Statistic]) -> dict[Key, Floats]:
        """Each statistic on the rows as they are (first), then on every resample."""
        small = self.group_count * self._resamples <= _MOST_KEPT
        blocks = _kept_weights if small else _weights
        parts: dict[Key, list[Floats]] = {name: [] for name in statistics}
        for weights in blocks(self.group_count, self._seed, self._resamples):
            with np.errstate(invalid="ignore", divide="ignore"):
                for name, statistic in statistics.items():
                    parts[name].append(statistic(weights))
        return {name: np.concatenate(values) for name, values in parts.items()}

    def estimates(self, statistics: Mapping[Key, Statistic]) -> dict[Key, Estimate]:
        return {name: estimate(draws) for name, draws in self.draw(statistics).items()}

    def estimate(self, statistic: Statistic) -> Estimate:
        return self.estimates({0: statistic})[0]


def share_of(flags: Flags, groups: Indices, seed: int) -> Estimate:
    if not len(flags):
        return UNDEFINED
    bootstrap = Bootstrap(groups, seed)
    return as_share(bootstrap.estimate(bootstrap.mean(flags)), groups)


def as_share(drawn: Estimate, groups: Indices) -> Estimate:
    """A bootstrap's share of these rows. Alone, it would take 6 right of 6 for a certainty."""
    # Where no row differs, nothing shows that the rows of a group are independent.
    return widened(drawn, len(np.unique(groups)) if drawn.value in (0, 1) else len(groups))


def widened(drawn: Estimate, count: float) -> Estimate:
    """To Wilson's interval for a share of `count` rows, at least."""
    if drawn.low is None or drawn.high is None or not count:
        return drawn
    low, high = map(float, wilson(np.array(drawn.point), np.array(count, float)))
    return Estimate(value=drawn.value, low=min(low, drawn.low), high=max(high, drawn.high))


def _weights(groups: int, seed: int, resamples: int) -> Iterator[Floats]:
    """Blocks of groups x resamples. The first holds the rows as they are."""
    yield np.ones((groups, 1))
    random = np.random.default_rng(seed)
    for _ in range(0, resamples, _AT_ONCE):
        drawn = random.integers(groups, size=(_AT_ONCE, groups), dtype=np.int32)
        cells = drawn + groups * np.arange(_AT_ONCE)[:, None]
        counts = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
        yield np.ascontiguousarray(counts.T, dtype=float)


@lru_cache(maxsize=1)
def _kept_weights(groups: int, seed: int, resamples: int) -> list[Floats]:
    """A run asks for the same resamples many times, and drawing them costs more than using them."""
    blocks = list(_weights(groups, seed, resamples))
    for block in blocks:
        block.setflags(write=False)
    return blocks


def estimate(draws: Floats) -> Estimate:
    """The percentile interval, widened to hold the value: resampling biases ECE upwards."""
    if not np.isfinite(draws[0]):
        return UNDEFINED
    value = float(draws[0])
    low, high = np.percentile(draws[np.isfinite(draws)], [2.5, 97.5])
    return Estimate(value=value, low=min(float(low), value), high=max(float(high), value))


def wilson(share: Floats, count: Floats) -> tuple[Floats, Floats]:
    """A 95% interval for a share that, unlike the bootstrap's, stays open at 0 and 1."""
    z = 1.959963984540054
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    half = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)


def effective_count(groups: Indices) -> float:
    """How many independent rows these are worth if the rows of a group always agree."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())
