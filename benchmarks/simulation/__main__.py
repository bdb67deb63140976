"""How often is a promise broken? It prints a Markdown row for each world.

DATA is a folder with banking77/, clinc150/, goemotions/ and nlupp/. Without it, only the made-up
worlds are run.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.simulation import judges, made_up, public
from benchmarks.simulation.draws import Outcome, World, run_draw
from ots.cli.console import command
from ots.results.common import hardware


def summary(name: str, world: World, draws: int, certify: str) -> str:
    found = [run_draw(world, seed, certify=certify) for seed in range(draws)]
    means = Outcome(*np.mean(found, axis=0))
    shares = means.certified, means.automated, means.broken, means.short, means.worst_loss
    cells = [name, f"{len(world.draw(0)[0].labels):,}", str(draws), *(f"{x:.1%}" for x in shares)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation", description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", metavar="DATA")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="worlds whose names start so")
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--certify", choices=["cross", "split"], default="cross")
    parser.add_argument("--cache-dir", default=".ots_cache")
    given = parser.parse_args()
    worlds = made_up.WORLDS | judges.WORLDS
    if given.data:
        worlds |= public.worlds(public.Data(given.data, given.cache_dir))
    print(f"{hardware()}\n")
    print(
        "| World | Labels | Draws | Certified | Automated | Broken | Shortlist short | Worst loss |"
    )
    for name, world in worlds.items():
        if not given.only or name.startswith(tuple(given.only)):
            print(summary(name, world, given.draws, given.certify), flush=True)


if __name__ == "__main__":
    with command():
        main()
