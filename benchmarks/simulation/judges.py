"""Made-up worlds in which other systems give one answer each, so that scores are full of ties."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from benchmarks.simulation.draws import Pool, World
from benchmarks.simulation.made_up import LEVELS, RARE, TEAMS, Rows, generator
from ots.arrays import FeatureName
from ots.batch import Said, as_judgements
from ots.rules.judges import BLANK

_BACKLOG_ROWS, _BACKLOG_SEED = 20_000, 10**6
_EVEN, _MANY = (0.5, 0.5), (0.05,) * 20


@dataclass(frozen=True)
class Judges:
    """Systems that find the same rows hard, and then tend to give the same wrong answer."""

    shares: tuple[float, ...]
    accuracies: tuple[float, ...]
    together: float = 0.5  # The correlation of two systems' difficulties.
    blank: float = 0
    confident: bool = False  # Whether they state a confidence, in steps of 0.05.
    ordered: bool = False
    width: int = 0  # Of an encoder's vectors, which know a little of the label.

    def draw(self, rows: int, seed: int) -> Pool:
        random, options = generator(seed, len(self.shares)), len(self.shares)
        shape = rows, len(self.accuracies)
        labels = random.choice(options, rows, p=self.shares)[:, None]
        ease = self.together**0.5 * random.standard_normal((rows, 1))
        ease = ease + (1 - self.together) ** 0.5 * random.standard_normal(shape)
        slips = random.integers(1, options, shape)
        slips = np.where(random.random(shape) < self.together, slips[:, :1], slips)
        wrong = (labels + slips) % options
        if self.ordered:
            wrong = np.where((slips % 2 == 0) & (labels > 0), labels - 1, labels + 1)
            wrong[wrong == options] -= 2
        picks = np.where(ease > -ndtri(self.accuracies), labels, wrong)
        picks[random.random(shape) < self.blank] = BLANK
        confidences = np.full(shape, np.nan)
        if self.confident:
            confidences = np.round(10 + 10 * ndtr(ease + random.standard_normal(shape))) / 20
        said = [list(map(Said, *row)) for row in zip(picks, confidences, strict=True)]
        question = Rows(self.shares, 0, self.ordered).question
        texts = [f"row{row:07}" for row in range(rows)]
        features: dict[FeatureName, np.ndarray] = {"judgements": as_judgements(said)}
        if self.width:
            vectors = random.standard_normal((rows, 1, self.width), np.float32)
            features["encoder"] = vectors + 0.7 * (labels[:, None] == np.arange(self.width))
        return Pool(question, texts, labels[:, 0], features)


@cache
def _backlog(judges: Judges) -> Pool:
    return judges.draw(_BACKLOG_ROWS, _BACKLOG_SEED)


def _draw(judges: Judges, labels: int, seed: int) -> tuple[Pool, Pool]:
    return judges.draw(labels, seed), _backlog(judges)


def _world(judges: Judges, labels: int, **settings: Any) -> World:
    return World(partial(_draw, judges, labels), settings)


WORLDS = {
    "judges: one, 94.5% right": _world(Judges(_EVEN, (0.945,)), 500),
    "judges: one with a confidence, 88% right": _world(Judges(_EVEN, (0.88,), confident=True), 500),
    "judges: two, near 5% wrong where they agree": _world(Judges(_EVEN, (0.872, 0.872)), 500),
    "judges: three, 4 options, blanks": _world(Judges(TEAMS, (0.9, 0.85, 0.7), blank=0.05), 300),
    "judges: five with confidences, few labels": _world(
        Judges(TEAMS, (0.85, 0.8, 0.8, 0.7, 0.25), confident=True), 150
    ),
    "judges: two, 20 options": _world(Judges(_MANY, (0.85, 0.8), confident=True), 500),
    "judges: two, 5 levels, 20% error": _world(
        Judges(LEVELS, (0.7, 0.65), ordered=True), 100, risk=0.2
    ),
    "judges: two, with an encoder": _world(Judges(_EVEN, (0.86, 0.86), width=20), 300),
    "judges: two, a 3% class": _world(Judges(RARE, (0.95, 0.9)), 1500),
}
