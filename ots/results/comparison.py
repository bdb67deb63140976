"""Compare saved runs. Those that scored the same rows get paired differences."""

from collections import defaultdict
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.files import PREDICTIONS_FILE, load_predictions
from ots.stats.bootstrap import Bootstrap, Estimate, estimate
from ots.stats.metrics import table_statistics

# A run's name says these in its own words, or they only say where its files are.
_IMPLIED = {"model", "model.name", "task", "task.name", "task.label", "task.question"}
_IMPLIED |= {"task.benchmark", "task.include", "task.path", "cache.dir"}
_MODEL_KEYS = {"model.repo", "model.url", "task.probability"}


class Run(NamedTuple):
    name: str  # Among the runs of its section.
    folder: Path
    results: Results
    full_name: str  # Among them all.


class Difference(NamedTuple):
    run: str  # Minus the first of its section.
    stage: str
    metrics: dict[str, Estimate]


class Section(NamedTuple):
    name: str
    runs: list[Run]
    differences: list[Difference]


def compare_runs(runs: dict[Path, Results]) -> list[Section]:
    """One section for each study and set of rows, with its runs in the order given."""
    alike: dict[tuple[str, ...], dict[Path, Results]] = defaultdict(dict)
    for folder, results in runs.items():
        rows = results.task.data_sha256_with_examples or results.task.data_sha256
        alike[results.study, results.task.type, rows][folder] = results
    full_names, sections = _names(runs), []
    titles = _names(dict(next(iter(own.items())) for own in alike.values()), "task")
    for title, own in zip(titles.values(), alike.values(), strict=True):
        named = [Run(name, at, own[at], full_names[at]) for at, name in _names(own).items()]
        sections.append(Section(title, named, _differences(named)))
    return sections


def overrides_of(results: Results) -> dict[str, str]:
    pairs = (each.partition("=") for each in results.provenance.overrides or [])
    return {key.lstrip("+"): _unquoted(value) for key, _, value in pairs}


def _unquoted(value: str) -> str:
    if value[:1] in "'\"" and len(value) > 1:
        return value[1:-1].replace("\\" + value[0], value[0])
    return value.replace("\\ ", " ")


def _names(runs: dict[Path, Results], subject: str = "model") -> dict[Path, str]:
    """Each run's model or task, by what sets it apart: its name, question or another override."""
    facts = [
        {"model": each.model.name, "task": each.task.name}
        | {"label": each.task.label or "", "question": each.task.question or ""}
        for each in runs.values()
    ]
    told = [key for key in _varying(facts) if all(one[key] for one in facts)]
    implied = _IMPLIED | (_MODEL_KEYS if "model" in told else set())
    if subject == "task" and "model" in told:
        told.remove("model")
    labels, questions = ({one[key] for one in facts} for key in ("label", "question"))
    if "question" in told and len(labels) == len(questions):
        told.remove("question")  # Its column's name is shorter, and says as much.
    if "task" in told and len({one["task"] for one in facts}) == len(facts):
        told = [key for key in told if key in ("model", "task")]
    overrides = [overrides_of(each) for each in runs.values()]
    others = [key for key in _varying(overrides) if key not in implied]
    names = []
    for fact, own in zip(facts, overrides, strict=True):
        words = [fact[key] for key in told] + [f"{key}={own[key]}" for key in others if key in own]
        names.append(", ".join(words) or fact[subject])
    is_short = len({folder.name for folder in runs}) == len(runs)
    return {
        folder: name
        if names.count(name) == 1
        else f"{name} ({folder.name if is_short else folder})"
        for name, folder in zip(names, runs, strict=True)
    }


def _varying(runs: list[dict[str, str]]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run)
    return [key for key in keys if len({run.get(key) for run in runs}) > 1]


def _differences(runs: list[Run]) -> list[Difference]:
    """Each run minus the first, at each stage that both have."""
    loaded = [
        load_predictions(folder, results)
        for _, folder, results, _ in runs
        if runs[1:] and isinstance(results, CalibrationResults)
        if (folder / PREDICTIONS_FILE).is_file()
    ]
    if len(loaded) < len(runs):
        return []
    kept = [np.ones(len(places), bool) for _, places in loaded]
    if len({run.results.task.data_sha256 for run in runs}) > 1:  # Each left its examples out.
        shared = reduce(np.intersect1d, (places for _, places in loaded))
        kept = [np.isin(places, shared) for _, places in loaded]
        if not len(shared) or len({rows.sum() for rows in kept}) > 1:
            return []
    groups = next(iter(loaded[0][0].values())).groups[kept[0]]
    bootstrap = Bootstrap(groups, runs[0].results.provenance.seed)
    bins = [run.results.provenance.ece_bins for run in runs]
    first, *others = (
        {
            stage: bootstrap.draw(table_statistics(bootstrap, sample.take(rows), count))
            for stage, sample in samples.items()
        }
        for (samples, _), rows, count in zip(loaded, kept, bins, strict=True)
    )
    return [
        Difference(run.name, stage, {key: estimate(own[stage][key] - base[key]) for key in base})
        for run, own in zip(runs[1:], others, strict=True)
        for stage, base in first.items()
        if stage in own
    ]
