"""Made-up worlds, in which the backlog is as large as we like."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy.special import log_softmax

from benchmarks.simulation.draws import Pool, World
from ots import Choice, Noul, Score
from ots.arrays import FeatureName
from ots.questions import Question

_BACKLOG_GROUPS, _BACKLOG_SEED = 20_000, 10**6
RARE, LEVELS, TEAMS = (0.97, 0.03), (0.1, 0.25, 0.3, 0.25, 0.1), (0.4, 0.3, 0.2, 0.1)


@dataclass(frozen=True)
class Rows:
    """A miscalibrated model, and vectors that may know more than its logits."""

    shares: tuple[float, ...]
    signal: float  # How far apart the logits put two classes, in standard deviations.
    ordered: bool = False
    hidden: float = 0  # The same, for the vectors.
    width: int = 0
    largest_group: int = 1
    label_noise: float = 0  # The share of labels that are replaced by another.
    rounded: bool = False  # Whether the probabilities come in tenths.
    # With this, there is an encoder and every block of states, each with so much noise of its own.
    readings_differ: float = 0

    @property
    def question(self) -> Question:
        names = [f"option {at}" for at in range(len(self.shares))]
        if self.ordered:
            return Score(criteria=[*names])
        return Noul() if len(names) == 2 else Choice(criteria=dict.fromkeys(names))

    def draw(self, groups: int, random: np.random.Generator) -> Pool:
        options = len(self.shares)
        group_of = np.arange(groups).repeat(random.integers(1, self.largest_group + 1, groups))
        truth = random.choice(options, groups, p=self.shares)[group_of]

        def noise(width: int) -> np.ndarray:
            """A group's rows share most of theirs."""
            shared = random.standard_normal((groups, width), np.float32)[group_of]
            return 0.8 * shared + 0.6 * random.standard_normal(shared.shape, np.float32)

        # Levels lie on a line, so neighbours are confused. Options are all equally far apart.
        centres = np.arange(options)[:, None] if self.ordered else np.eye(options) / 2**0.5
        seen = self.signal * centres[truth] + noise(centres.shape[1])
        fits = -np.square(seen[:, None] - self.signal * centres).sum(axis=2) / 2
        logits = log_softmax(2.5 * fits + np.linspace(0, 1, options), axis=1)
        if self.rounded:
            logits = np.log(np.round(np.exp(logits), 1).clip(0.01, 0.99))
        features: dict[FeatureName, np.ndarray] = {"logits": logits}
        if self.width:
            vectors = noise(self.width)
            axes = np.random.default_rng(0).normal(size=(self.width, centres.shape[1]))
            vectors += self.hidden * centres[truth] @ np.linalg.qr(axes)[0].T
            features["states"] = vectors[:, None]
            if self.readings_differ:
                own = random.standard_normal((len(truth), 10, self.width), np.float32)
                blocks = vectors[:, None] + self.readings_differ * own
                features["encoder"], features["states"] = np.split(blocks, [1], axis=1)
        other = (truth + random.integers(1, options, len(truth))) % options
        labels = np.where(random.random(len(truth)) < self.label_noise, other, truth)
        texts = [f"row{row:07}" for row in range(len(labels))]
        customers = group_of if self.largest_group > 1 else None
        return Pool(self.question, texts, labels, features, customers=customers)


Spoiler = Callable[[Pool, np.random.Generator], Pool]


def generator(seed: int, options: int) -> np.random.Generator:
    """On the folds' own stream, labels would stratify them, as only a noul's are meant to be."""
    return np.random.default_rng(seed if options == 2 else [seed, 9])


def world(rows: Rows, groups: int, spoil: Spoiler | None = None, **settings: object) -> World:
    def draw(count: int, seed: int) -> Pool:
        random = generator(seed, len(rows.shares))
        pool = rows.draw(count, random)
        return spoil(pool, random) if spoil else pool

    backlog = cache(lambda: draw(_BACKLOG_GROUPS, _BACKLOG_SEED))
    return World(lambda seed: (draw(groups, seed), backlog()), settings)


def boilerplate(pool: Pool, random: np.random.Generator, *, answered: int) -> Pool:
    """A fifth of the rows are one document, whose label is no. The model is sure of its answer."""
    copies = random.random(len(pool.labels)) < 0.2
    pool.features["logits"][copies] = log_softmax(12.0 * np.eye(2)[answered])
    texts = [
        "out of office" if copy else text for copy, text in zip(copies, pool.texts, strict=True)
    ]
    return replace(pool, texts=texts, labels=np.where(copies, 0, pool.labels))


def large_customers(pool: Pool, random: np.random.Generator) -> Pool:
    """Three customers send 30% of the rows, and the model is sure and wrong on 40% of theirs."""
    count = len(pool.labels)
    large = random.random(count) < 0.3
    customers = np.where(large, count + random.integers(3, size=count), np.arange(count))
    wrong = large & (random.random(count) < 0.4)
    return replace(pool, customers=customers, labels=np.where(wrong, 1 - pool.labels, pool.labels))


def swallowed_class(pool: Pool, random: np.random.Generator) -> Pool:
    """The last class, 2% of the rows, looks just like the first."""
    hidden = (pool.labels == 0) & (random.random(len(pool.labels)) < 0.16)
    return replace(pool, labels=np.where(hidden, 9, pool.labels))


def forwarded(pool: Pool, random: np.random.Generator) -> Pool:
    """Each labelled row five times, with a prefix or a signature and nearly the same vector."""
    forms = ["{}", "RE: {}", "FW: {}", "{} Sent from my phone", "Hello, {} Kind regards"]
    if len(pool.labels) == _BACKLOG_GROUPS:
        forms = forms[:1]
    words = random.integers(5000, size=(len(pool.labels), 14))
    texts = [form.format(" ".join(f"w{word}" for word in row)) for row in words for form in forms]
    copies = pool.take(np.arange(len(pool.labels)).repeat(len(forms)))
    vectors = copies.features["states"]
    vectors += 0.1 * random.standard_normal(vectors.shape, np.float32)
    return replace(copies, texts=texts)


_EVEN = (0.5, 0.5)
WORLDS = {
    "noul": world(Rows(_EVEN, 2.5), 300),
    "noul, probabilities in tenths": world(Rows(_EVEN, 2.8, rounded=True), 500),
    "noul, a 3% class": world(Rows(RARE, 3.0), 1000),
    "noul, 5.2% of labels wrong": world(Rows(_EVEN, 8.0, label_noise=0.052), 500),
    "noul, a recall target": world(Rows((0.85, 0.15), 1.8), 500, risk=1, miss={"yes": 0.1}),
    "choice, groups": world(Rows(TEAMS, 3.0, largest_group=4), 300),
    "score within one level": world(Rows(LEVELS, 1.1, ordered=True), 300, tolerance=1),
    "noul head, 150 rows": world(Rows(_EVEN, 0.5, hidden=3.6, width=30), 150),
    "noul head, 1,000 features": world(Rows(_EVEN, 0.5, hidden=4.5, width=1000), 150),
    "noul head, 1,000 features, weak": world(Rows(_EVEN, 0.5, hidden=3.3, width=1000), 250),
    "noul head, a 3% class": world(Rows(RARE, 0.5, hidden=4.0, width=20), 1000),
    "noul head, a 3% class, weak": world(Rows(RARE, 0.1, hidden=1.8, width=50), 1000),
    "noul head, 5.2% of labels wrong": world(
        Rows(_EVEN, 0.5, hidden=8.0, width=30, label_noise=0.052), 300
    ),
    "choice head, groups, 2% of labels wrong": world(
        Rows(TEAMS, 1.0, hidden=3.8, width=20, largest_group=3, label_noise=0.02), 250
    ),
    "score head": world(Rows(LEVELS, 0.5, ordered=True, hidden=1.2, width=20), 300, tolerance=1),
    "readings of like merit, near the limit": world(
        Rows(_EVEN, 0.5, hidden=3.6, width=8, readings_differ=0.4), 200
    ),
    "readings of like merit, 5.2% of labels wrong": world(
        Rows(_EVEN, 0.5, hidden=8.0, width=8, label_noise=0.052, readings_differ=1.0), 300
    ),
    "near-duplicates": world(Rows(_EVEN, 0.5, hidden=3.8, width=100), 120, forwarded),
    "boilerplate, answered wrongly": world(Rows(_EVEN, 4.5), 500, partial(boilerplate, answered=1)),
    "boilerplate, answered rightly": world(Rows(_EVEN, 4.5), 500, partial(boilerplate, answered=0)),
    "three large customers": world(Rows(_EVEN, 4.5), 500, large_customers),
    "a 2% class that another swallows": world(Rows((*[1 / 9] * 9, 0), 6.0), 500, swallowed_class),
}
