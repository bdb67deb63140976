"""What the cheapest reading saves, and what it gives up, with granite-350m in float32.

`shares` certifies the example tickets under effort=auto and effort=full. `speed` times a backlog of
them under both. `options` shows what rotations and a long list's rounds add once there is a head.
"""

import argparse
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.labels.sets import shuffled
from benchmarks.predicting import extrapolated_seconds, seconds_to_predict
from benchmarks.simulation.public import MODEL, intents_of
from experiments.config import load_settings
from experiments.resources import DATA_DIR
from ots.cli.console import command
from ots.evaluation import Evaluation, evaluate
from ots.report.document import Table
from ots.report.tables import reading_row, table_of
from ots.report.writing import as_plain_text
from ots.results.calibration import CalibrationResults, ReadingResult
from ots.results.common import hardware

_QUESTION_SETS = (("refund", "team"), ("refund", "team", "urgency"))
_LONG_LIST = 30


def _tickets(names: tuple[str, ...], **keywords: Any) -> Evaluation:
    task = load_settings(["task=tickets"]).task
    questions = {name: each.only_question for name, each in task.load(0).items() if name in names}
    return evaluate(
        task.data(), questions, state="message", id="id", model=MODEL, dtype="float32", **keywords
    )


def _readings(run: Evaluation, name: str) -> list[ReadingResult]:
    results = run.results[name]
    assert isinstance(results, CalibrationResults)
    return results.readings


def shares(given: argparse.Namespace) -> None:
    names, rows = _QUESTION_SETS[-1], []
    runs = [_tickets(names, seed=seed, cache_dir=given.cache_dir) for seed in range(given.draws)]
    for name in names:
        own = [_readings(run, name) for run in runs]
        shipped = [next(each for each in readings if each.shipped) for readings in own]
        counts = Counter(f"{each.reading} {each.eighths}/8" for each in shipped)
        cells = [name, ", ".join(f"{what} ({count})" for what, count in counts.most_common())]
        for chosen in (shipped, [readings[-1] for readings in own]):
            cells.append(f"{np.mean([each.accuracy.point for each in chosen]):.3f}")
            cells.append(f"{np.mean([each.automated for each in chosen]):.1%}")
        rows.append(cells)
    header = ["Question", "Reading (draws)", "Accuracy", "Automated", "Full: accuracy", "Automated"]
    print(as_plain_text(Table(header, rows)))


def speed(given: argparse.Namespace) -> None:
    """A ticket that comes round again gets another number at its end, so that none is stored."""
    tickets = pd.read_csv(DATA_DIR / "tickets.csv")["message"]
    repeated = enumerate(islice(cycle(shuffled(tickets.to_frame())["message"]), given.rows))
    backlog = pd.DataFrame({"message": [f"{text} {at // len(tickets)}" for at, text in repeated]})
    for names in [_QUESTION_SETS[count - 2] for count in given.questions]:
        auto, full = (
            _tickets(names, effort=effort, cache_dir=given.cache_dir).calibration
            for effort in ("auto", "full")
        )
        slow = extrapolated_seconds(backlog, full, given.full_rows)
        fast = seconds_to_predict(backlog, auto)
        readings = [f"{rule.extent.reading}" for rule in auto.corrections if rule.extent]
        print(
            f"{', '.join(names)} on {given.rows:,} rows: {fast:,.0f} s with auto "
            f"({', '.join(readings)}), and {slow:,.0f} s with full (extrapolated from "
            f"{given.full_rows} rows), which is {slow / fast:.1f} times as long.",
            flush=True,
        )


def options(given: argparse.Namespace) -> None:
    clinc = pd.read_csv(given.data / "clinc150/intents.csv")
    banking = pd.read_csv(given.data / "banking77/train.csv").rename(columns={"category": "intent"})
    some = sorted(set(banking["intent"]))[:_LONG_LIST]
    sets = {
        f"BANKING77's first {_LONG_LIST} intents": banking[banking["intent"].isin(some)],
        "CLINC150's banking domain": clinc[clinc["domain"] == "banking"],
    }
    for title, rows in sets.items():
        result = evaluate(
            shuffled(rows)[: given.labels],
            {"intent": intents_of(rows["intent"])},
            model=MODEL,
            dtype="float32",
            cache_dir=given.cache_dir,
        )
        table = table_of(map(reading_row, _readings(result, "intent")))
        print(f"{title}, {given.labels} labels\n{as_plain_text(table)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.effort", description=__doc__)
    parser.add_argument("--cache-dir", default=".ots_cache", help="holds the labelled rows")
    parts = parser.add_subparsers(required=True)
    own = {each: parts.add_parser(each.__name__) for each in (shares, speed, options)}
    for work, part in own.items():
        part.set_defaults(work=work)
    own[shares].add_argument("--draws", type=int, default=5)
    own[speed].add_argument("--rows", type=int, default=5000)
    own[speed].add_argument("--full-rows", type=int, default=40)
    own[speed].add_argument("--questions", type=int, nargs="+", choices=[2, 3], default=[2, 3])
    own[options].add_argument("data", type=Path, help="a folder with banking77/ and clinc150/")
    own[options].add_argument("--labels", type=int, default=150)
    given = parser.parse_args()
    print(hardware())
    given.work(given)


if __name__ == "__main__":
    with command():
        main()
