"""How many labels does a 5% column take, and how quick is the page?

The dataset's labels stand for the person. The other way is to label a random sample, certify a
threshold on it, and label every row that is not automated. It gets ten or twenty labels a class,
whichever proves better. DATA is a folder with banking77/ and clinc150/.
"""

import argparse
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd

from benchmarks.simulation.draws import Pool, fit, predict, settings_of
from benchmarks.simulation.public import Data
from benchmarks.timing import timed
from ots.batch import NO_LABEL
from ots.evaluation import Labelling, label
from ots.jobs.label.journal import Journal
from ots.jobs.label.labels import Documents
from ots.jobs.label.loop import Loop
from ots.learn.quick import QuickLearner
from ots.questions import option_names
from ots.results.common import hardware
from ots.rules.file import Calibration
from ots.settings import Settings
from ots.tables.groups import same_text
from ots.tables.schema import LabelSchema, Options

EARLY, MANY_ROWS = (300, 770), 50_000


def finish(
    pool: Pool, folder: str, store: str, seed: int, most: int | None
) -> tuple[Labelling, float]:
    """With its true error. The same `folder` goes on where it stopped."""
    truth = np.array(option_names(pool.question))[pool.labels]
    done = label(
        pd.DataFrame({"text": pool.texts}),
        {"intent": pool.question},
        ask=lambda rows: truth[rows.index],
        journal=Path(folder, "journal"),
        max_labels=most,
        seed=seed,
        cache_dir=store,
    )
    return done, float(np.mean(done.table["intent_final"] != truth))


def accuracy(calibration: Calibration | None, test: Pool) -> float:
    assert calibration
    answers = predict(calibration.corrections[0], test).decisions.predicted
    return float(np.mean(answers == test.labels))


def by_threshold(pool: Pool, labels: int, seed: int) -> tuple[float, float]:
    """All the labels that it takes, and the column's error."""
    order = np.random.default_rng([seed, 1]).permutation(len(pool.labels))
    rest = pool.take(order[labels:])
    found = predict(fit(pool.take(order[:labels]), settings_of(seed)), rest)
    wrong = found.automated & (found.decisions.predicted != rest.labels)
    return len(order) - found.automated.sum(), wrong.sum() / len(order)


def trial(pool: Pool, test: Pool | None, store: str, seed: int) -> dict[str, float]:
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for most in EARLY if test else ():
            assert test
            done, found[f"error at {most}"] = finish(pool, folder, store, seed, most)
            found[f"estimated at {most}"] = done.estimated_error or np.nan
            found[f"accuracy at {most}"] = accuracy(done.calibration, test)
            drawn = pool.take(np.random.default_rng(seed).permutation(len(pool.labels))[:most])
            answers = predict(fit(drawn, settings_of(seed)), test).decisions.predicted
            found[f"random at {most}"] = float(np.mean(answers == test.labels))
        done, found["error"] = finish(pool, folder, store, seed, None)
    assert done.promised
    found["labels"] = (
        done.table["text"][done.table["intent_by"] == "person"].map(same_text).nunique()
    )
    for each in (10, 20):
        sample = each * len(option_names(pool.question))
        found[f"threshold on {sample}"], found[f"error on {sample}"] = by_threshold(
            pool, sample, seed
        )
    return found


def count_labels(data: Data, runs: int, only: str) -> None:
    def some(seed: int) -> Pool:
        return data.banking77().take(np.random.default_rng(seed).permutation(10_003)[:3000])

    sets = {
        "BANKING77, training file": lambda _: (data.banking77(), data.banking77("test")),
        "BANKING77, 3,000 rows": lambda seed: (some(seed), None),
        "CLINC150, 45 intents": lambda _: (
            data.clinc150(["banking", "credit_cards", "home"]),
            None,
        ),
    }
    for name in filter(lambda name: name.startswith(only), sets):
        trials = pd.DataFrame(
            trial(*sets[name](seed), data.cache_dir, seed) for seed in range(runs)
        )
        print(f"\n{name}\n{trials.agg(['mean', 'sem', 'min', 'max']).T.round(4)}", flush=True)


def time_the_page(data: Data, folder: Path) -> None:
    """BANKING77's training rows five times over, each with a number of its own."""
    from playwright.sync_api import sync_playwright

    rows = pd.read_csv(data.folder / "banking77/train.csv")
    rows = rows.iloc[np.arange(MANY_ROWS) % len(rows)].reset_index(drop=True)
    rows["text"] += " Ticket " + rows.index.astype(str)
    rows[["text"]].to_csv(folder / "rows.csv", index=False)
    truth = dict(
        zip(rows["text"].map(lambda text: text.split()[-1]), rows["category"], strict=True)
    )
    options = [f"--option={name}" for name in sorted(set(rows["category"]))]
    command = [sys.executable, "-m", "ots.cli.label", "rows.csv", "--label=intent", "--no-browser"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path="/usr/bin/chromium").new_page()
        started = time.perf_counter()
        process = subprocess.Popen(
            [*command, *options], cwd=folder, stdout=subprocess.PIPE, text=True
        )
        assert process.stdout
        page.goto(address := process.stdout.readline().split()[-1])
        page.wait_for_selector("#document p")
        print(f"First row on screen: {time.perf_counter() - started:.1f} s", flush=True)

    state, waits = json.load(urlopen(address + "state")), []
    while state["labels"] < 200:
        time.sleep(3 if state["stage"] == "starting" else 0.2)
        row, asked = state["row"], time.perf_counter()
        body = json.dumps({"key": row["key"], "label": truth[row["parts"][0][1].split()[-1]]})
        was, headers = state["stage"], {"Content-Type": "application/json"}
        state = json.load(urlopen(Request(address + "label", body.encode(), headers)))
        waits.append(time.perf_counter() - asked)
        if was == "starting" != state["stage"]:
            print(f"Read after {time.perf_counter() - started:.0f} s and {len(waits)} labels")
    print(f"Next row: median {np.median(waits):.3f} s, at most {max(waits):.2f} s")
    process.send_signal(signal.SIGTERM)
    print(f"Peak memory: {os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e9:.2f} GB")


def time_refits(data: Data) -> None:
    """BANKING77's vectors five times over, with 3,000 labels. From 2,500 on, a refit costs most."""
    pool = data.banking77()
    rows, names = np.arange(MANY_ROWS) % len(pool.labels), option_names(pool.question)
    schema = LabelSchema("choice", Options.of(names))
    documents = Documents(list(map(str, range(MANY_ROWS))), np.full(MANY_ROWS, NO_LABEL), schema)
    learner = QuickLearner({"encoder": pool.features["encoder"][rows]}, pool.option_features)
    loop = Loop(documents, Journal(sqlite3.connect(":memory:"), ""), Settings(), lambda: learner)
    seconds = []
    for count in (3000, 100, 100, 100, 100):
        loop.add({at: names[pool.labels[rows[at]]] for at in loop.upcoming(count)}, "")
        seconds.append(timed(loop.advance)[0])
    print(f"A refit: at most {max(seconds):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.labelling", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--cache-dir", default=".ots_cache")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--only", default="", metavar="TEXT", help="sets whose names start so")
    parser.add_argument("--page", action="store_true", help=f"time {MANY_ROWS:,} rows instead")
    parser.add_argument("--refit", action="store_true", help="time a refit on as many")
    given = parser.parse_args()
    print(hardware())
    data = Data(given.data.resolve(), given.cache_dir)
    if given.refit:
        time_refits(data)
    elif given.page:
        with tempfile.TemporaryDirectory() as folder:
            time_the_page(data, Path(folder))
    else:
        count_labels(data, given.runs, given.only)


if __name__ == "__main__":
    main()
