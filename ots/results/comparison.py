"""Compare saved runs. Those that scored the same rows get paired differences."""

from collections import Counter, defaultdict
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.files import PREDICTIONS_FILE, load_predictions
from ots.stats.bootstrap import Bootstrap, Estimate, estimate
from ots.stats.metrics import Sample, table_statistics

# These say where a run's files are, and change none of its figures.
_PLACES = ("cache.dir", "task.path")


class Run(NamedTuple):
    name: str
    folder: Path
    results: Results


class Difference(NamedTuple):
    run: str
    minus: str
    stage: str
    metrics: dict[str, Estimate]


class Section(NamedTuple):
    runs: list[Run]
    differences: list[Difference]


def compare_runs(runs: dict[Path, Results]) -> list[Section]:
    """One section for each study and set of rows, with its runs in the order given."""
    alike: dict[tuple[str, ...], list[Run]] = defaultdict(list)
    for (folder, results), name in zip(runs.items(), _names(runs), strict=True):
        rows = results.task.data_sha256_with_examples or results.task.data_sha256
        alike[results.study, results.task.type, rows].append(Run(name, folder, results))
    return [Section(section, _differences(section)) for section in alike.values()]


def overrides_of(results: Results) -> dict[str, str]:
    pairs = (each.partition("=") for each in results.provenance.overrides or [])
    return {key.lstrip("+"): _unquoted(value) for key, _, value in pairs}


def _unquoted(value: str) -> str:
    if value[:1] in "'\"" and len(value) > 1:
        return value[1:-1].replace("\\" + value[0], value[0])
    return value.replace("\\ ", " ")


def _names(runs: dict[Path, Results]) -> list[str]:
    """Each run by what sets it apart: its model, its question, and any other override."""
    facts = [
        {
            "model": each.model.name,
            "task": each.task.name,
            "task.label": each.task.label,
            "task.question": each.task.question,
        }
        for each in runs.values()
    ]
    overrides = [overrides_of(each) for each in runs.values()]

    def varying(each: list[dict[str, str | None]] | list[dict[str, str]]) -> list[str]:
        keys = dict.fromkeys(key for one in each for key in one)
        return [key for key in keys if len({one.get(key) for one in each}) > 1]

    told = [key for key in varying(facts) if all(one[key] for one in facts)]
    if "task.question" in told and len({one["task.label"] for one in facts}) == len(
        {one["task.question"] for one in facts}
    ):
        told.remove("task.question")  # Its column's name is shorter, and says as much.
    implied = {"model", "task", "task.label", "task.question", "task.name", "model.name", *_PLACES}
    if "model" in told:
        implied |= {"model.repo", "model.url", "task.probability"}
    others = [key for key in varying(overrides) if key not in implied]
    names = [
        ", ".join(
            [
                *(str(fact[key]) for key in told),
                *(f"{key}={own[key]}" for key in others if key in own),
            ]
        )
        or str(fact["model"])
        for fact, own in zip(facts, overrides, strict=True)
    ]
    uses = Counter(names)
    short = len({folder.name for folder in runs}) == len(runs)
    return [
        name if uses[name] == 1 else f"{name} ({folder.name if short else folder})"
        for name, folder in zip(names, runs, strict=True)
    ]


def _differences(runs: list[Run]) -> list[Difference]:
    """Each run minus the first, raw and with each run's own recommended method."""
    loaded, stages = [], []
    for _, folder, results in runs:
        if len(runs) < 2 or not (
            isinstance(results, CalibrationResults) and (folder / PREDICTIONS_FILE).is_file()
        ):
            return []
        named = ("raw", "raw"), ("recommended", results.chosen)
        stages.append({stage: name for stage, name in named if name in results.methods})
        loaded.append(load_predictions(folder, list(stages[-1].values()), results.task.rows))
    if len({run.results.task.data_sha256 for run in runs}) > 1:  # Each left its examples out.
        shared = reduce(np.intersect1d, (each.rows for each in loaded))
        if not len(shared) or len({len(each.only(shared).rows) for each in loaded}) > 1:
            return []
        loaded = [each.only(shared) for each in loaded]
    kind, bootstrap = (
        runs[0].results.task.type,
        Bootstrap(loaded[0].groups, runs[0].results.provenance.seed),
    )
    draws = [
        {
            stage: bootstrap.draw(
                table_statistics(
                    bootstrap,
                    Sample(each.logprobs[name], each.labels, each.groups, kind, precedence),
                )
            )
            for stage, name in own.items()
        }
        for each, own, precedence in zip(loaded, stages, map(_precedence, runs), strict=True)
    ]
    return [
        Difference(
            run.name,
            runs[0].name,
            stage,
            {metric: estimate(own[stage][metric] - first[metric]) for metric in first},
        )
        for run, own in zip(runs[1:], draws[1:], strict=True)
        for stage, first in draws[0].items()
        if stage in own
    ]


def _precedence(run: Run) -> list[int] | None:
    """A choice's ties go to the first of its options by name."""
    options = list(run.results.task.labels or ()) if run.results.task.type == "choice" else []
    return sorted(range(len(options)), key=options.__getitem__) or None
