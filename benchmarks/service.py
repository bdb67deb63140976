"""The start and the rate of `Engine` with a rule that reads the encoder alone."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.labels.arguments import new_parser
from ots import Choice
from ots.cli.console import command
from ots.evaluation import evaluate
from ots.results.common import hardware

_LABELS, _ROWS = 770, 500
# It runs in a fresh process, and with any release.
_PROGRAM = """
import json, sys, time
import psutil
from ots import Engine

folder = sys.argv[1]
asked, texts = json.load(open(f"{folder}/work.json"))
engine = Engine(calibration=f"{folder}/calibration.json")
engine.ask(texts[0], asked)
found = {"CPU seconds to the first answer": time.process_time()}
found["MB by then"] = psutil.Process().memory_info().rss / 1e6
ways = {"ask": lambda: [engine.ask(text, asked) for text in texts]}
if hasattr(engine, "ask_many"):
    ways["ask_many"] = lambda: engine.ask_many(texts)
for name, answer in ways.items():
    started = time.process_time()
    answer()
    found[f"rows a CPU second with {name}"] = len(texts) / (time.process_time() - started)
print(json.dumps(found))
"""


def main() -> None:
    parser = new_parser("benchmarks.service", __doc__, draws=3)
    parser.add_argument("--beside", type=Path, help="a checkout of another release")
    given = parser.parse_args()
    rows = pd.read_csv(given.data / "banking77/train.csv").sample(_LABELS + _ROWS, random_state=0)
    question = Choice(instructions="Which intent?", criteria=dict.fromkeys(rows["category"]))
    with tempfile.TemporaryDirectory() as folder:
        fitted = evaluate(rows[:_LABELS], {"category": question}, cache_dir=given.cache_dir)
        # An earlier release would refuse the version. It ignores the gate's new keys.
        saved = fitted.calibration.model_dump(mode="json") | {"format_version": 3}
        Path(folder, "calibration.json").write_text(json.dumps(saved))
        work = [{"category": question.model_dump()}, rows["text"][_LABELS:].tolist()]
        Path(folder, "work.json").write_text(json.dumps(work))
        checkouts = list(filter(None, [Path.cwd(), given.beside]))
        rounds = [[_measure(each, folder) for each in checkouts] for _ in range(given.draws)]
    print(hardware())
    for checkout, own in zip(checkouts, zip(*rounds, strict=True), strict=True):
        print(checkout.name)
        for name in own[0]:
            print(f"  {statistics.median(each[name] for each in own):7.1f} {name}")


def _measure(checkout: Path, folder: str) -> dict[str, float]:
    variables = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    line = [sys.executable, "-c", _PROGRAM, folder]
    return dict(json.loads(subprocess.check_output(line, cwd=checkout, env=variables)))


if __name__ == "__main__":
    with command():
        main()
