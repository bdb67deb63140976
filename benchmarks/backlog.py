"""Time `ots-predict` with the encoder alone, beside a plain script and beside a language model.

Everything runs in float32, on distinct rows, and with an empty store.
"""

import argparse
import pickle
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice, product
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import pandas as pd

from benchmarks.labels.sets import shuffled
from benchmarks.predicting import extrapolated_seconds
from benchmarks.simulation.public import MODEL, intents_of
from benchmarks.timing import own_process, timed
from ots.backends.sentences import SentenceEncoder
from ots.cli import predict as predict_command
from ots.cli.console import command, say
from ots.evaluation import evaluate
from ots.jobs.evaluate.job import AUTO_ENCODER
from ots.report.document import Table
from ots.report.writing import as_plain_text
from ots.results.common import hardware
from ots.rules.file import Calibration

_DOMAIN = "credit_cards"
_MODEL_LABELS = 64  # A head takes the same time however many labels it was fitted on.


class Intents(NamedTuple):
    """Both tables have the columns text and intent."""

    labelled: pd.DataFrame
    backlog: pd.DataFrame

    @classmethod
    def of(cls, rows: pd.DataFrame, labels: int, most: int) -> "Intents":
        rows = shuffled(rows[["text", "intent"]].drop_duplicates("text"))
        return cls(rows[:labels], rows[labels : labels + most])

    def fit(self, labels: int | None = None, **keywords: Any) -> Calibration:
        question = intents_of(pd.concat([self.labelled, self.backlog])["intent"].dropna())
        rows = self.labelled[:labels]
        return evaluate(rows, {"intent": question}, encoder=AUTO_ENCODER, **keywords).calibration


def banking77(folder: Path, most: int) -> Intents:
    rows = pd.read_csv(folder / "banking77/train.csv")
    return Intents.of(rows.rename(columns={"category": "intent"}), 770, most)


def clinc150(folder: Path, most: int) -> Intents:
    """One domain has too few rows, so the others' follow them, with no label."""
    rows = pd.read_csv(folder / "clinc150/intents.csv").drop_duplicates("text")
    labelled, backlog = Intents.of(rows[rows["domain"] == _DOMAIN], 400, most)
    others = shuffled(rows[rows["domain"] != _DOMAIN][["text"]])
    return Intents(labelled, pd.concat([backlog, others])[:most])


_SETS = {"banking77": banking77, "clinc150": clinc150}


def _fit_plain_script(labelled: pd.DataFrame, path: Path) -> None:
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    vectors = SentenceTransformer(AUTO_ENCODER, local_files_only=True).encode(
        list(labelled["text"])
    )
    classifier = LogisticRegression(C=30, max_iter=1000).fit(vectors, labelled["intent"])
    path.write_bytes(pickle.dumps(classifier))


def _predict_arguments(folder: Path, scratch: Path) -> list[str]:
    return [
        str(folder / "rows.csv"),
        f"--calibration={folder / 'calibration.json'}",
        f"--cache-dir={scratch / 'store'}",
        f"--output={scratch / 'answers.csv'}",
    ]


def _whole_command(name: str, folder: Path, labels: pd.Series) -> tuple[float, float]:
    """Its seconds from a cold start to a saved file, and the accuracy of that file."""
    with tempfile.TemporaryDirectory() as scratch:
        answers = Path(scratch, "answers.csv")
        line: list[Any] = ["-m", "ots.cli.predict", *_predict_arguments(folder, Path(scratch))]
        if name == "plain script":
            files = folder / "plain.pickle", folder / "rows.csv", answers
            line = ["-m", "benchmarks.plain_script", AUTO_ENCODER, *files]

        def job() -> None:
            subprocess.check_output([sys.executable, *line])

        took = timed(job)[0]
        right = pd.read_csv(answers)["intent_answer"].to_numpy() == labels.to_numpy()
    say(f"  {name}: {took:.1f} s")
    return took, float(right[labels.notna().to_numpy()].mean())


def _with_model(intents: Intents, rows: int, cache_dir: str) -> float:
    """Seconds for the whole backlog, on the line through two short ones. Imports are left out."""
    calibration = intents.fit(
        _MODEL_LABELS,
        model=MODEL,
        dtype="float32",
        head="only",
        effort="full",
        cache_dir=cache_dir,
    )
    (rule,) = calibration.corrections
    if not (rule.states and rule.encoder):
        raise RuntimeError("The slow arm's rule must read both the model and the encoder.")
    return extrapolated_seconds(intents.backlog[["text"]], calibration, rows)


def race(intents: Intents, given: argparse.Namespace) -> Table:
    runs: dict[str, list[tuple[float, float]]] = {"ots, model=none": [], "plain script": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        intents.backlog[["text"]].to_csv(folder / "rows.csv", index=False)
        intents.fit(cache_dir=given.cache_dir).save(folder / "calibration.json")
        _fit_plain_script(intents.labelled, folder / "plain.pickle")
        for _, tool in product(range(given.rounds), runs):
            runs[tool].append(_whole_command(tool, folder, intents.backlog["intent"]))
    found = {
        tool: (median(took for took, _ in own), f"{own[0][1]:.3f}") for tool, own in runs.items()
    }
    if given.model_rows:
        took = _with_model(intents, given.model_rows, given.cache_dir)
        found[f"ots, head=only (extrapolated from {given.model_rows} rows)"] = took, "not measured"
    ours, count = found["ots, model=none"][0], len(intents.backlog)
    return Table(
        ["Tool", "Seconds", "Rows a second", "Relative time", "Accuracy"],
        [
            [tool, f"{took:,.1f}", f"{count / took:,.1f}", f"{took / ours:.2f}x", accuracy]
            for tool, (took, accuracy) in found.items()
        ],
    )


def _profiled_command(arguments: list[str]) -> dict[str, float]:
    """Run `ots-predict`, and return its seconds in two of the encoder's methods."""
    seconds = {"encode": 0.0, "_load": 0.0}

    def timing(name: str) -> Any:
        real = getattr(SentenceEncoder, name)

        def method(*values: Any) -> Any:
            started = time.perf_counter()
            result = real(*values)
            seconds[name] += time.perf_counter() - started
            return result

        return patch.object(SentenceEncoder, name, method)

    with timing("encode"), timing("_load"), patch("sys.argv", ["ots-predict", *arguments]):
        predict_command.main()
    return seconds


def encoder_share(intents: Intents, count: int, cache_dir: str) -> str:
    """The rows are the first four words of a message, and a number that makes each distinct."""
    openings = [" ".join(text.split()[:4]) for text in intents.backlog["text"]]
    texts = [f"{text} {number}" for number, text in enumerate(islice(cycle(openings), count))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.DataFrame({"text": texts}).to_csv(folder / "rows.csv", index=False)
        intents.fit(cache_dir=cache_dir).save(folder / "calibration.json")
        started = time.perf_counter()
        with own_process() as process:
            seconds = process.submit(_profiled_command, _predict_arguments(folder, folder)).result()
        total = time.perf_counter() - started
    encoding = seconds["encode"] - seconds["_load"]
    return (
        f"{count:,} short rows took {total:.1f} s. Encoding them took {encoding:.1f} s "
        f"({encoding / total:.0%}), importing and loading the encoder {seconds['_load']:.1f} s, "
        f"and all else {total - seconds['encode']:.1f} s."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.backlog", description=__doc__)
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a folder with banking77/train.csv (columns text, category) and "
        "clinc150/intents.csv (text, intent, domain)",
    )
    parser.add_argument("--only", nargs="+", choices=[*_SETS, "share"], default=[*_SETS, "share"])
    parser.add_argument("--rows", type=int, default=5000, help="of each set, at most")
    parser.add_argument("--model-rows", type=int, default=48, help="0 leaves the model out")
    parser.add_argument("--short-rows", type=int, default=100_000, help="for the encoder's share")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cache-dir", default=".ots_cache", help="for fitting, which is not timed")
    given = parser.parse_args()
    print(hardware())
    for name in given.only:
        if name == "share":
            intents = banking77(given.data, given.rows)
            print(f"\n{encoder_share(intents, given.short_rows, given.cache_dir)}", flush=True)
            continue
        intents = _SETS[name](given.data, given.rows)
        title = f"{name}: {len(intents.backlog):,} rows, {len(intents.labelled)} labels"
        if len(intents.backlog) < given.rows:
            title += f". It has too few distinct rows for the {given.rows:,} that were asked for."
        print(f"\n{title}\n{as_plain_text(race(intents, given))}", flush=True)


if __name__ == "__main__":
    with command():
        main()
