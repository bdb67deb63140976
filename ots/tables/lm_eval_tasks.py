"""The rows, prompts and examples of an lm-eval task, built by lm-eval itself."""

import difflib
import importlib.util
import io
import logging
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from functools import lru_cache
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ots.errors import OtsError, first_line
from ots.tables.benchmark import (
    BenchmarkSummary,
    BenchmarkTask,
    Doc,
    Subtask,
    benchmark_task,
    no_single_answer,
    not_multiple_choice,
)

_log = logging.getLogger(__name__)


def load_benchmark(
    name: str, shots: int | None, include: Path | None, limit: int | None, seed: int
) -> BenchmarkTask:
    """`include` is a folder of task files, which take the place of lm-eval's of the same names."""
    if importlib.util.find_spec("lm_eval") is None:
        raise OtsError("lm-eval is not installed.", 'Run: pip install "typesafe-local[lm-eval]"')
    if include and not include.is_dir():
        raise OtsError(f"{include} is not a folder.", "Give {include} a folder of task files.")
    with _as_lm_eval_runs(name):
        loaded = find_benchmark(name, include).load(name)
        tasks = loaded["tasks"]
        subtasks = {key: _prepare(task, shots) for key, task in tasks.items()}
        whole = loaded["groups"].get(name)
    own = _version(whole.metadata) if whole else getattr(subtasks.get(name), "version", None)
    summary = BenchmarkSummary(
        name=name, version=own, lm_eval_version=version("lm_eval"), subtasks=subtasks
    )
    if shots and (fixed := [key for key, each in subtasks.items() if not each.shots]):
        _log.warning("%s fixes its own prompt, so lm-eval adds no examples to it.", fixed[0])
    return benchmark_task(summary, ((key, _docs(task)) for key, task in tasks.items()), limit, seed)


@contextmanager
def _as_lm_eval_runs(name: str) -> Iterator[None]:
    """With its own seeds, by which some tasks shuffle their options, and without its chatter."""
    from datasets import config
    from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED
    from lm_eval.utils import env as templates

    logger = logging.getLogger("lm_eval")
    before = logger.level, config.HF_UPDATE_DOWNLOAD_COUNTS
    logger.setLevel(logging.ERROR)
    config.HF_UPDATE_DOWNLOAD_COUNTS = False  # Or reading a local file would call a public host.
    # lm-eval compiles a template anew for each field of each row, which is nearly all its time.
    templates.from_string = lru_cache(templates.from_string)
    random.seed(DEFAULT_RANDOM_SEED)
    np.random.seed(DEFAULT_OTHER_SEED)
    try:
        yield
    except OtsError:
        raise
    except Exception as error:  # A task runs its own templates and code, which fail in any way.
        raise OtsError(
            f"lm-eval cannot load {name} ({type(error).__name__}: {first_line(error)}).",
            "Check the connection to the hub, the task's file, and {shots}.",
            "To use a local copy of the data, put a task file for it in the folder {include}.",
        ) from None
    finally:
        del templates.from_string
        logger.level, config.HF_UPDATE_DOWNLOAD_COUNTS = before


def find_benchmark(name: str, include: Path | None) -> Any:
    """lm-eval's `TaskManager`. What is no multiple choice is refused before any data is fetched."""
    from lm_eval import tasks

    # Reading all its task files takes ten seconds, and most stand in a folder of their first word.
    everything, own = Path(tasks.__file__).parent, [include] if include else []
    for folder in (everything / name.partition("_")[0], everything):
        manager = tasks.TaskManager(include_path=[folder, *own], include_defaults=False)
        members = dict(_members(name, manager.task_index))
        # A tag's tasks may stand in any folder.
        if all(members.values()) and name not in manager.all_tags:
            break
    if name not in manager.task_index:
        close = difflib.get_close_matches(name, manager.all_tasks)
        raise OtsError(
            f"lm-eval has no task named {name!r}."
            + (f" The nearest are {', '.join(close)}." if close else ""),
            "Set {benchmark} to a name that `lm-eval ls tasks` lists, or to one in {include}.",
        )
    for key, config in members.items():
        kind = config.get("output_type", "multiple_choice")  # One that is not stated shows later.
        if kind != "multiple_choice":
            raise not_multiple_choice(key, kind)
        if str(config.get("process_results")).endswith("process_results_mc2"):
            raise no_single_answer(key)
    return manager


def _members(spec: Any, index: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The tasks of a group or tag, each with its file's settings, or none if it is not found."""
    name = spec if isinstance(spec, str) else spec.get("group") or spec["task"]
    if not (entry := index.get(name)):
        yield name, {}
    elif entry.kind.name in ("TAG", "GROUP"):
        for member in entry.cfg.get("task", []) if entry.cfg else sorted(entry.tags):
            yield from _members(member, index)
    else:
        yield name, entry.cfg | (spec if isinstance(spec, dict) else {})


def _prepare(task: Any, shots: int | None) -> Subtask:
    from lm_eval.defaults import DEFAULT_OTHER_SEED

    kind = "multimodal" if getattr(task, "MULTIMODAL", False) else task.OUTPUT_TYPE
    if kind != "multiple_choice":
        raise not_multiple_choice(task.task_name, kind)
    own = task.config.num_fewshot
    count = 0 if own == 0 else (own or 0) if shots is None else shots
    task.set_config("num_fewshot", count)
    task.set_fewshot_seed(DEFAULT_OTHER_SEED)
    return Subtask(version=_version(task.config.metadata), shots=count)


def _version(metadata: Mapping[str, Any] | None) -> str | None:
    return str(metadata["version"]) if metadata and "version" in metadata else None


def _docs(task: Any) -> list[Doc]:
    with _as_lm_eval_runs(task.task_name), redirect_stderr(io.StringIO()):  # It draws a bar.
        task.build_all_requests()
        docs = []
        for doc_id, group in groupby(task.instances, lambda request: request.doc_id):
            requests = list(group)
            fields = requests[0].doc
            choices = list(map(str, task.doc_to_choice(fields)))
            # Any requests after the options' own serve `acc_mutual_info`.
            pairs = [request.args for request in requests[: len(choices)]]
            docs.append(Doc(doc_id, fields, choices, pairs, _gold(task, fields, choices)))
        task.instances.clear()  # Each holds its own copy of the examples.
    return docs


def _gold(task: Any, fields: Mapping[str, Any], choices: list[str]) -> int | None:
    if task.config.process_results:  # Only that function knows which options it counts as right.
        golds = [at for at in range(len(choices)) if _wins(task, fields, at, len(choices))]
    else:
        gold = task.doc_to_text(fields) if task.multiple_input else task.doc_to_target(fields)
        if isinstance(gold, str):
            return choices.index(gold) if gold in choices else None
        golds = gold if isinstance(gold, list) else [gold]
    if len(set(golds)) != 1:
        raise no_single_answer(task.task_name)
    return int(golds[0])


def _wins(task: Any, fields: Mapping[str, Any], option: int, options: int) -> bool:
    sure = [(-1e-6, True) if at == option else (-100.0, False) for at in range(options)]
    scores = task.process_results(fields, sure)
    accuracy = scores.get("acc", scores.get("acc_norm"))
    return np.isscalar(accuracy) and bool(np.isclose(accuracy, 1))
