"""How often does a finished column break its promise? It prints a Markdown row for each world.

Each run drives the product's own loop and journal, on made-up vectors, until it stops by itself.
"""

import argparse
import sqlite3
from contextlib import closing
from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.batch import NO_LABEL
from ots.certify.counting import AUTO_MISS
from ots.jobs.label.journal import Journal
from ots.jobs.label.labels import Documents
from ots.jobs.label.loop import Loop
from ots.learn.quick import QuickLearner
from ots.results.common import hardware
from ots.settings import Settings
from ots.tables.schema import LabelSchema, Options

_WIDTH, _SEPARATION = 12, 8


class World(NamedTuple):
    shares: tuple[float, ...]  # Of the classes, before any noise.
    rows: int = 1000
    noise: float = 0  # The share of documents that the person gives another class.
    hidden: float = 0  # The share of the last class that looks just like the first.
    copies: bool = False
    skips: float = 0
    unlisted: bool = False  # Whether the last class is missing from the options.
    # Whether the person slips, corrects and undoes, and labels rows ahead of their turn.
    is_untidy: bool = False
    # If so, the model is replaced by one whose errors are always so many rows over the limit.
    over: int | None = None


WORLDS = {
    "6% of labels noisy": World((0.5, 0.3, 0.2), noise=0.06),
    "copies, 7% of labels noisy": World((0.5, 0.5), rows=1200, noise=0.07, copies=True),
    "a 3% class, a third of it hidden": World((0.97, 0.03), rows=600, hidden=1 / 3),
    "skips, a new class, slips and undo": World(
        (0.49, 0.49, 0.02), 600, noise=0.02, hidden=1, skips=0.02, unlisted=True, is_untidy=True
    ),
    "every refit 1 row over the limit": World((0.5, 0.5), over=1),
    "every refit 3 rows over the limit": World((0.5, 0.5), over=3),
}


class Outcome(NamedTuple):
    promised: bool
    broken: bool
    labels: int
    checks: int
    error: float


class JustOverTheLimit(QuickLearner):
    """It is sure of every answer, so that checks begin as early as they can."""

    def __init__(self, vectors: Floats, truth: Indices, errors: int) -> None:
        super().__init__({"encoder": vectors}, {})
        self._truth, self._errors = truth, errors

    def answer(self, rows: Indices, labels: Indices, picked: Flags, options: int) -> Floats:
        answers = self._truth.copy()
        wrong = np.setdiff1d(np.arange(len(answers)), rows)[::-1][: self._errors]
        answers[wrong] = 1 - answers[wrong]
        return np.log(np.eye(2)[answers] * 0.998 + 0.001)


def run(world: World, seed: int) -> Outcome:
    random, options = np.random.default_rng([seed, 35]), len(world.shares)
    texts = np.arange(world.rows)
    if world.copies:  # The commonest documents have dozens.
        texts = (world.rows / 2 * random.random(world.rows) ** 2).astype(int)
    names = [f"class {at}" for at in range(options)]
    schema = LabelSchema("choice", Options.of(names[:-1] if world.unlisted else names))
    documents = Documents(list(map(str, texts)), np.full(world.rows, NO_LABEL), schema)
    count = len(documents.keys)
    truth = random.choice(options, count, p=world.shares)
    looks = np.where((truth == options - 1) & (random.random(count) < world.hidden), 0, truth)
    vectors = (random.normal(size=(count, _WIDTH)) + _SEPARATION * np.eye(_WIDTH)[looks])[:, None]
    noisy = random.permutation(count)[: round(world.noise * count)]
    listed = len(schema.names)
    truth[noisy] = (truth[noisy] + random.integers(1, listed, len(noisy))) % listed
    said = np.array(names, object)[truth]
    said[random.random(count) < world.skips] = None
    settings = Settings(seed=seed)

    def learner() -> QuickLearner:
        if world.over is None:
            return QuickLearner({"encoder": vectors}, {})
        return JustOverTheLimit(vectors, truth, int(settings.risk * world.rows) + world.over)

    with closing(sqlite3.connect(":memory:")) as database:
        loop = Loop(documents, Journal(database, "the journal"), settings, learner)
        _label(loop, said, random if world.is_untidy else None)
    known = loop.known
    final = np.where(known.labels == NO_LABEL, loop.answers, known.labels)
    wrong = (np.array(known.classes, object)[final] != said)[documents.of_row]
    # The rare class must be kept whether or not the loop has noticed that it is rare.
    rare = truth[documents.of_row] == options - 1
    is_lost = max(world.shares) > 0.9 and wrong[rare].mean() > AUTO_MISS
    broken = loop.promised and (wrong.mean() > settings.risk or is_lost)
    return Outcome(
        loop.promised, broken, len(known.entries), len(loop.journal.attempts), wrong.mean()
    )


def _label(loop: Loop, said: np.ndarray, untidy: np.random.Generator | None) -> None:
    """A slip stands for a whole round, long enough for a check to be given up on it."""
    slips: list[int] = []
    while True:
        loop.advance()
        for at in slips:
            if at % 2:
                loop.undo(at)
            else:
                loop.add({at: said[at]}, "the person")
        if not (asked := loop.upcoming(loop.round_size)):
            return
        labels, slips = {at: said[at] for at in asked}, []
        if untidy:
            labels |= {at: said[at] for at in loop.upcoming(3 * loop.round_size)[-2:]}
            slips = [at for at in asked if untidy.random() < 0.03]
        loop.add(labels | dict.fromkeys(slips, "class 0"), "the person")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.simulation.columns", description=__doc__
    )
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--only", default="", metavar="TEXT", help="worlds whose names start so")
    given = parser.parse_args()
    print(f"{hardware()}\n\n| World | Rows | Promised | Broken | Labels | Checks | Error |")
    for name, world in WORLDS.items():
        if name.startswith(given.only):
            promised, broken, labels, checks, error = np.mean(
                [run(world, seed) for seed in range(given.runs)], axis=0
            )
            cells = f"{promised:.1%} | {broken:.1%} | {labels:,.0f} | {checks:.1f} | {error:.1%}"
            print(f"| {name} | {world.rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
