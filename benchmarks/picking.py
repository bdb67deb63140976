"""What does picking uncertain rows gain over drawing them all at random?

A rule is fitted on 100 random labels. One round brings them to 300 or 770, either all at random or
half by picking. A third of the rows, which neither way could choose, score the rule that ships.
DATA is a folder with banking77/ and nlupp/.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.simulation.draws import Pool, fit, judge, predict, settings_of
from benchmarks.simulation.public import Data
from ots.arrays import Floats
from ots.cli.console import command
from ots.jobs.backlog.picking import Draw
from ots.results.common import hardware
from ots.stats.picking import doubt, pick_rows, word_vectors

START, TOTALS, RANDOM_SHARE = 100, (300, 770), 0.5
MEASURES = "Accuracy", "Automated", "Promise broken"


def trial(pool: Pool, seed: int) -> Floats:
    """Totals x (random, half picked) x measures. Both ways share their random rows."""
    order, settings = np.random.default_rng(seed).permutation(len(pool.labels)), settings_of(seed)
    scored, backlog = pool.take(order[: len(order) // 3]), pool.take(order[len(order) // 3 :])
    first = fit(backlog.take(np.arange(START)), settings)
    doubts = doubt(predict(first, backlog).decisions.probabilities)
    vectors = word_vectors(backlog.texts)

    def measures(labelled: Pool) -> list[float]:
        found = judge(fit(labelled, settings), scored)
        return [found.accuracy, found.automated, found.broken]

    results = []
    for total in TOTALS:
        drawn = START + Draw(total - START, RANDOM_SHARE).at_random
        picks = pick_rows(np.arange(drawn, len(doubts)), doubts, vectors, total - drawn)
        mixed = backlog.take(np.append(np.arange(drawn), picks))
        mixed = replace(mixed, picked=np.arange(total) >= drawn)
        results.append([measures(backlog.take(np.arange(total))), measures(mixed)])
    return np.array(results)


def report(name: str, trials: Floats) -> None:
    for total, found in zip(TOTALS, trials.transpose(1, 0, 2, 3), strict=True):
        errors = (found[:, 1] - found[:, 0]).std(axis=0, ddof=1) / np.sqrt(len(found))
        cells = [
            f"{at_random:.1%}, {picked:.1%} ({100 * error:.1f})"
            for at_random, picked, error in zip(*found.mean(axis=0), errors, strict=True)
        ]
        print(f"| {name} | {total} | {len(found)} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.picking", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--cache-dir", default=".ots_cache")
    parser.add_argument("--seeds", type=int, default=30)
    given = parser.parse_args()
    data = Data(given.data, given.cache_dir)
    print(hardware())
    print("Each cell: all at random, half picked (the difference's standard error, in points).")
    print(f"| Task | Labels | Seeds | {' | '.join(MEASURES)} |")
    pools = {f"NLU++ {name}": data.nlupp(name) for name in ("transfer", "problem")}
    for name, pool in (pools | {"BANKING77": data.banking77()}).items():
        report(name, np.array([trial(pool, seed) for seed in range(given.seeds)]))


if __name__ == "__main__":
    with command():
        main()
