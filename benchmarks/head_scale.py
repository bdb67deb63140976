"""Time and memory of a whole run with a head, on made-up states that are stored already.

python -m benchmarks.head_scale [ROWS]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.heads import MODEL
from experiments.config import load_settings
from ots.arrays import normalise
from ots.reading.prompt import CONTENT_FREE_STATE
from ots.reading.readout import Readout
from ots.results.common import hardware
from ots.sources.store import Store

_SHAPE = (9, 1024)  # That model's.


def prepare(folder: Path, rows: int) -> list[str]:
    random = np.random.default_rng(0)
    labels, words = random.integers(2, size=rows + 1), random.integers(5000, size=(rows, 20))
    lines = (
        f"{' '.join(f'w{word}' for word in row)},{label}\n"
        for row, label in zip(words, labels, strict=False)
    )
    (folder / "rows.csv").write_text("text,label\n" + "".join(lines))
    overrides = ["model=custom", f"model.repo={MODEL}", "task=file", f"task.path={folder}/rows.csv"]
    overrides += ["task.question=Which", "transfer.tasks=[]"]
    settings = load_settings(overrides)
    items = settings.task.load(0)["label"].items("balanced")
    source = settings.model_of(settings.model).source()
    store = Store(folder / settings.cache_dir, source.determinants)
    store.prepare()
    noise, lean = random.normal(size=(997, *_SHAPE)), 0.02 * random.normal(size=(2, *_SHAPE))
    for key, label in zip(
        source.keys([*items, items[0]._replace(document=CONTENT_FREE_STATE)]), labels, strict=True
    ):
        states = noise[random.integers(len(noise), size=3)].sum(axis=0) + lean[label]
        store.add_states(key, states.astype(np.float16))
        logprobs = normalise(np.array([0, random.normal(label - 0.5)]))
        store.add([key], [Readout(logprobs.tolist(), 1.0, None, 20)])
    store.flush()
    return overrides


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as name:
        line = [sys.executable, "-m", "experiments.run", *prepare(Path(name), count)]
        started = time.perf_counter()
        subprocess.run(line, cwd=name, check=True)
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )
    print(f"{hardware()}\n{count:,} rows: {seconds:.0f} s, {peak:.0f} MB")
