"""Time the whole command when every readout is stored already. The readouts are made up.

python -m benchmarks.scale
"""

import csv
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.races import SMALL
from experiments.config import load_settings
from ots.arrays import normalise
from ots.prompting.prompt import CONTENT_FREE_STATE
from ots.prompting.readout import Readout
from ots.results.common import hardware
from ots.rules.featurizer import Recipe
from ots.sources.store import Store

_CASES = [(3_270, "noul", 2), (100_000, "noul", 2), (100_000, "choice", 5)]


def prepare(folder: Path, rows: int, kind: str, options: int) -> list[str]:
    random = np.random.default_rng(0)
    labels = random.integers(options, size=rows + 1)
    logprobs = normalise(2 * random.normal(2 * np.eye(options)[labels]))
    with (folder / "rows.csv").open("w", newline="") as file:
        texts = (f"Row {row}. " + "Some words. " * 50 for row in range(rows))
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=False)])
    overrides = ["model=custom", f"model.repo={SMALL}", "task=file", f"task.path={folder}/rows.csv"]
    overrides += [f"task.type={kind}", "task.question=Which", "transfer.tasks=[]"]
    overrides += ["head=never"]  # A head would run the encoder, whose vectors are not stored here.
    settings = load_settings(overrides)
    items = [Recipe("balanced").item(row) for row in settings.task.load(0)["label"].examples]
    items.append(items[0]._replace(document=CONTENT_FREE_STATE))
    source = settings.model_of(settings.model).source()
    store = Store(folder / settings.resolved.cache_dir, source.determinants)
    store.add(source.keys(items), [Readout(row, 1.0, None, 150) for row in logprobs.tolist()])
    store.flush()
    return overrides


if __name__ == "__main__":
    print(hardware())
    for case in _CASES:
        with tempfile.TemporaryDirectory() as name:
            line = [sys.executable, "-m", "experiments.run", *prepare(Path(name), *case)]
            seconds = []
            for _ in range(5 if case[0] < 10_000 else 1):  # A short run is the noisier.
                started = time.perf_counter()
                subprocess.run(line, cwd=name, check=True, stdout=subprocess.DEVNULL)
                seconds.append(time.perf_counter() - started)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # The largest so far.
        megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
        times = ", ".join(f"{took:.1f}" for took in sorted(seconds))
        print(f"{case[0]:,} {case[1]} rows: {times} s, {megabytes:.0f} MB")
