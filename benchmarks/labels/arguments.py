"""The command line that these benchmarks share."""

import argparse
from pathlib import Path


def new_parser(module: str, description: str, draws: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a folder with the public datasets, laid out as reports/README.md describes",
    )
    parser.add_argument("--draws", type=int, default=draws)
    parser.add_argument("--cache-dir", default=".ots_cache")
    return parser
