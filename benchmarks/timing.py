"""Time contenders in turn, so that a noisy minute falls on all of them alike."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import median
from typing import Any, NamedTuple, TypeVar

from ots.cli.console import say

Job = Callable[[], int | None]  # Does the work, and returns the tokens computed if it knows them.
Timing = dict[str, Any]
Setting = TypeVar("Setting")


class Contender(NamedTuple):
    job: Job
    remark: Callable[[], str] = str  # QuestionSpec for after the last round.
    log_odds: Callable[[], list[float]] = list  # Of each noul, if it reads the prompts of ots.


Builder = Callable[[], Contender]  # Must pickle: it runs in the contender's own process.

BATCH_SIZES = (1, 4, 16)
_TRIAL_TURNS = 2

_built: list[Contender] = []


def own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def timed(job: Job) -> tuple[float, int | None]:
    started = time.perf_counter()
    tokens = job()
    return time.perf_counter() - started, tokens


def _build(builder: Builder) -> None:
    _built.append(builder())


def _time_built() -> tuple[float, int | None]:
    return timed(_built[0].job)


def _remark() -> str:
    return _built[0].remark()


def _log_odds() -> list[float]:
    return _built[0].log_odds()


def race(builders: Mapping[str, Builder], rounds: int) -> list[Timing]:
    """A process each, because two tools' thread pools in one process slow each other down."""
    seconds: dict[str, list[float]] = {name: [] for name in builders}
    tokens = {}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(own_process()) for name in builders}
        for name, process in processes.items():
            process.submit(_build, builders[name]).result()
        for _ in range(rounds):
            for name, process in processes.items():
                took, tokens[name] = process.submit(_time_built).result()
                seconds[name].append(took)
                say(f"  {name}: {took:.2f} s")
        return [
            {
                "name": name,
                "median": median(own),
                "seconds": own,
                "tokens": tokens[name],
                "remark": processes[name].submit(_remark).result(),
                "log_odds": processes[name].submit(_log_odds).result(),
            }
            for name, own in seconds.items()
        ]


def fastest(settings: Iterable[Setting], trial: Callable[[Setting], Job]) -> Setting:
    """The setting with a peer's fastest trial. Each gets several turns, as noise only adds time."""
    return min([*settings] * _TRIAL_TURNS, key=lambda setting: timed(trial(setting))[0])
