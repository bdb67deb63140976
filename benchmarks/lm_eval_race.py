"""Race `ots-run` against the `lm_eval` command, each from a cold start to its written results.

python -m benchmarks.lm_eval_race DATA

DATA is as for benchmarks.local_tasks. lm-eval gets the batch size that is fastest in a trial.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.local_tasks import read_rows, write_arc, write_mmlu
from benchmarks.peers import torch_device
from benchmarks.timing import Job, fastest, own_process
from ots.backends.models import LocalModel, find_model
from ots.cli.console import say
from ots.prompting.continuations import Continuations
from ots.results.common import hardware
from ots.results.files import PREDICTIONS_FILE, RESULTS_FILE
from ots.tables.lm_eval_tasks import load_benchmark

SHOTS = {"mmlu": 5, "arc_easy": 0}
BATCH_SIZES = {"mmlu": (1, 2, 4), "arc_easy": (4, 8, 16, 32, 64)}


def best_batch_size(model: LocalModel, name: str, tasks: Path) -> int:
    """On requests of about the median length, as lm-eval batches those of like lengths."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    peer = HFLM(str(model.folder), device=torch_device(model), dtype=model.identity.dtype)
    asked = (row.question for row in load_benchmark(name, SHOTS[name], tasks, None, 0).examples)
    lists = [each.requests for each in asked if isinstance(each, Continuations)]
    # It runs a context once for all its one-token continuations.
    requests = [own[0] for own in lists] if name == "mmlu" else list(chain.from_iterable(lists))
    requests.sort(key=lambda pair: len(peer.tok_encode("".join(pair))))
    some = requests[len(requests) // 2 :][: max(BATCH_SIZES[name])]

    def score(size: int) -> None:
        peer.batch_size_per_gpu, started = size, time.perf_counter()
        peer.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in some], True)
        say(f"  {name} at batch size {size}: {time.perf_counter() - started:.2f} s")

    def trial(size: int) -> Job:
        return partial(score, size)

    return fastest(BATCH_SIZES[name], trial)


def measure(module: str, *arguments: object, folder: Path) -> dict[str, float]:
    command, started = [sys.executable, "-m", module, *map(str, arguments)], time.perf_counter()
    with TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read().decode()[-3000:])
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)),
    }


def race(model: LocalModel, name: str, tasks: Path, folder: Path) -> dict[str, Any]:
    with own_process() as process:
        size = process.submit(best_batch_size, model, name, tasks).result()
    dtype = model.identity.dtype
    ours = measure(
        "experiments.run",
        *("model=custom", f"model.repo={model.folder}", f"model.dtype={dtype}", "task=lm-eval"),
        *(f"task.benchmark={name}", f"task.shots={SHOTS[name]}", f"task.include={tasks}"),
        *("cache.dir=store", "hydra.run.dir=ours"),
        folder=folder,
    )
    theirs = measure(
        "lm_eval",
        *("--model", "hf", "--model_args", f"pretrained={model.folder},dtype={dtype}"),
        *("--tasks", name, "--num_fewshot", SHOTS[name], "--include_path", tasks),
        *("--batch_size", size, "--device", torch_device(model)),
        *("--log_samples", "--output_path", "theirs"),
        folder=folder,
    )
    logged = "model=columns", "task=lm-eval", "task.path=theirs", "hydra.run.dir=logged"
    measure("experiments.run", *logged, folder=folder)
    both = [
        pd.read_parquet(folder / run / PREDICTIONS_FILE).sort_values(["tag", "id"])["logprobs"]
        for run in ("ours", "logged")
    ]
    raw = json.loads((folder / "ours" / RESULTS_FILE).read_bytes())["methods"]["raw"]
    scores = json.loads(next(folder.glob("theirs/*/results_*")).read_bytes())["results"][name]
    return {
        "task": name,
        "rows": len(both[0]),
        "ots": ours | {"acc": raw["accuracy"]["value"], "acc_norm": raw["acc_norm"]["value"]},
        "lm-eval": theirs
        | {"acc": scores["acc,none"], "acc_norm": scores.get("acc_norm,none"), "batch_size": size},
        "times_as_fast": round(theirs["seconds"] / ours["seconds"], 2),
        "largest_difference": max(np.abs(a - b).max() for a, b in zip(*both, strict=True)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rows", type=int, default=300, help="the first so many of each task")
    parser.add_argument("--tasks", nargs="+", choices=SHOTS, default=list(SHOTS))
    given = parser.parse_args()
    model = find_model(given.model, backend="torch", dtype=given.dtype)
    os.environ["HF_HUB_OFFLINE"] = "1"  # Neither waits for the network.
    mmlu = [read_rows(given.data / f"mmlu/{split}.jsonl") for split in ("test", "dev")]
    arc = [read_rows(given.data / f"arc-easy/{split}.jsonl") for split in ("test", "train")]
    setting = {"model": given.model, "dtype": given.dtype, "hardware": hardware()}
    for name in given.tasks:
        with TemporaryDirectory() as folder:
            tasks, subjects = Path(folder, "tasks"), len({row["subject"] for row in mmlu[0]})
            write_mmlu(tasks, mmlu[0], mmlu[1], given.rows // subjects)
            write_arc(tasks, arc[0][: given.rows], arc[1])
            found = race(model, name, tasks, Path(folder))
        print(json.dumps(setting | {"lm_eval": version("lm_eval")} | found), flush=True)


if __name__ == "__main__":
    main()
