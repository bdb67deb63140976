"""How far a run's log-odds are from float32's.

python -m benchmarks.precision model=smollm2-360m task=boolq task.limit=300
"""

import sys

import numpy as np

from experiments.config import load_settings
from ots.arrays import log_odds
from ots.cli.console import command
from ots.rules.featurizer import Recipe
from ots.sources.collect import Collector


def main() -> None:
    settings = load_settings(sys.argv[1:])
    tasks, odds = list(settings.task.load(settings.resolved.seed).values()), []
    for model in (settings.model.model_copy(update={"dtype": "float32"}), settings.model):
        with Collector(settings.model_of(model).source(), settings.resolved.cache_dir) as collector:
            items = list(
                map(Recipe(settings.resolved.orders or "balanced").item, tasks[0].examples)
            )
            odds.append(log_odds(collector.collect(items, tasks[0].name).logprobs()))
    exact, fast = odds
    offered = np.isfinite(exact)
    errors = np.abs(fast[offered] - exact[offered])
    print(
        f"{collector.identity.dtype} against float32 on {len(exact):,} rows: "
        f"mean {errors.mean():.3f}, worst {errors.max():.3f}"
    )


if __name__ == "__main__":
    with command():
        main()
