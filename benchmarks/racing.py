"""What every race is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.products import bare_products, flops_per_token
from benchmarks.timing import Builder, race
from experiments.config import load_settings
from ots.backends.models import LocalModel
from ots.batch import Example

Results = dict[str, Any]


@dataclass(frozen=True)
class Options:
    boolq: str | None
    nlupp: str | None
    rounds: int
    dtype: str = "auto"
    skip: tuple[str, ...] = ()  # Contenders whose names begin so are left out.
    scored_rows: int = 30  # Of BoolQ.


def boolq_rows(options: Options, count: int) -> list[Example]:
    settings = load_settings(["task=boolq", f"task.limit={count}"])
    (task,) = settings.task.model_copy(update={"path": options.boolq}).load(0).values()
    return task.examples


def result(
    title: str, model: LocalModel, jobs: Mapping[str, Builder], options: Options, note: str = ""
) -> Results:
    identity = model.identity
    jobs = {name: job for name, job in jobs.items() if not name.startswith(options.skip)}
    jobs["bare products"] = partial(bare_products, model)
    *timings, products = race(jobs, options.rounds)
    flops = flops_per_token(model)
    return {
        "title": title,
        "setting": ", ".join(
            [Path(identity.name).name, identity.backend, identity.dtype, identity.device]
        ),
        "timings": timings,
        "flops_per_token": flops,
        "sustained_flops": flops * products["tokens"] / products["median"],
        "note": note,
    }
