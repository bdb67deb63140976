"""The command line that these benchmarks share."""

import argparse
from pathlib import Path


def new_parser(module: str, description: str, draws: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a folder with banking77/train.csv and test.csv (columns text, category), "
        "nlupp/banking.csv (text, and yes or no under transfer, problem, card and cancel), "
        "sst5/validation.jsonl (text, label_text) and clinc150/intents.csv (text, intent, domain)",
    )
    parser.add_argument("--draws", type=int, default=draws)
    parser.add_argument("--cache-dir", default=".ots_cache")
    return parser
