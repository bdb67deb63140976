"""CPU time and peak memory of fitting and certifying a head, on features that are read already.

python -m benchmarks.fitting DATA

DATA holds banking77/train.csv. The hidden states are made up, in the shape of granite-350m's.
"""

import argparse
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.simulation.draws import Pool, fit, settings_of
from benchmarks.simulation.made_up import Rows
from benchmarks.simulation.public import Data, sampled
from ots.results.common import hardware

_SHAPE = (9, 1024)


def with_states(pool: Pool) -> Pool:
    random = np.random.default_rng(0)
    noise = random.normal(size=(997, *_SHAPE)).astype(np.float16)
    lean = 0.1 * random.normal(size=(pool.labels.max() + 1, *_SHAPE)).astype(np.float16)
    states = np.empty((len(pool.labels), *_SHAPE), np.float16)
    for row, label in enumerate(pool.labels):
        states[row] = noise[random.integers(len(noise), size=3)].sum(axis=0) + lean[label]
    return replace(pool, features=pool.features | {"states": states})


def report(name: str, pool: Pool) -> None:
    started = time.process_time()
    rule = fit(pool, settings_of(0, effort="full"))
    seconds, peak = (
        time.process_time() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"{name}: {rule.fitted_on.rows:,} rows, {seconds:.0f} s, {gigabytes:.1f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--cache-dir", default=".ots_cache")
    given = parser.parse_args()
    print(hardware())
    banking, _ = sampled(Data(given.data, given.cache_dir).banking77(), 3000, 0)
    report("77 options, encoder", banking)
    report("77 options, encoder and states", with_states(banking))
    many = Rows((0.5, 0.5), 1.0).draw(50_000, np.random.default_rng(0))
    report("yes or no, logits and states", with_states(many))
