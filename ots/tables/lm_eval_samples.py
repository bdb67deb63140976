"""What `lm_eval --log_samples` wrote, for any model. Reading it does not need lm-eval."""

import json
import re
from collections.abc import Mapping
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from ots.errors import OtsError, first_line
from ots.prompting.continuations import last_paragraph
from ots.tables.benchmark import (
    BenchmarkSummary,
    BenchmarkTask,
    Doc,
    Subtask,
    benchmark_task,
    no_single_answer,
    not_multiple_choice,
)
from ots.tables.cells import listed

_FILE = re.compile(r"(?:samples_)?(?P<task>.+?)(?:_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+))?")
_REMEDY = "Give {path} what `lm_eval --log_samples --output_path FOLDER` wrote."
Logged = tuple[Doc, str, float | None]  # A row, its target, and its `acc`.


def load_samples(path: Path, name: str | None, limit: int | None, seed: int) -> BenchmarkTask:
    """`path` is a run's folder or results, or one task's samples. `name` picks a task or group."""
    files, results = _find_run(path)
    groups = {key: own for key, own in results.get("group_subtasks", {}).items() if own}

    def members(key: str) -> list[str]:
        return [each for own in groups[key] for each in members(own)] if key in groups else [key]

    if name:
        if not (chosen := {key: files[key] for key in members(name) if key in files}):
            raise OtsError(
                f"{path} has no samples of {name}. It has {listed([*groups, *files])}.",
                "Set {benchmark} to one of those, or leave it out.",
            )
        files = chosen
    elif len(files) > 1:
        name = next((key for key in groups if set(members(key)) == set(files)), None)
    name = name or "+".join(files)
    versions = {key: str(own) for key, own in results.get("versions", {}).items() if own != "Yaml"}
    shots, configs = results.get("n-shot", {}), results.get("configs", {})
    summary = BenchmarkSummary(
        name=name,
        version=versions.get(name),
        lm_eval_version=results.get("lm_eval_version"),
        subtasks={key: Subtask(version=versions.get(key), shots=shots.get(key)) for key in files},
        logged_model=Path(results.get("model_name") or "").name or None,
    )
    subtasks = ((key, _docs(key, file, configs.get(key, {}))) for key, file in files.items())
    return benchmark_task(summary, subtasks, limit, seed)


def _find_run(path: Path) -> tuple[dict[str, Path], dict[str, Any]]:
    """Each task's file, and the results that lm-eval wrote beside them, if they are there."""
    runs: dict[tuple[Path, str | None], dict[str, Path]] = {}
    files_found = [path] if path.is_file() else path.rglob("samples_*.jsonl")
    if path.suffix == ".json":
        files_found = path.parent.glob(f"samples_*_{path.stem.rpartition('_')[2]}.jsonl")
    for file in sorted(files_found):
        named = _FILE.fullmatch(file.stem)
        assert named
        runs.setdefault((file.parent, named["date"]), {})[named["task"]] = file
    if not runs:
        raise OtsError(f"There is no file samples_*.jsonl at {path}.", _REMEDY)
    if len(runs) > 1:
        found = [f"{folder.name} at {date}" for folder, date in runs]
        raise OtsError(
            f"{path} holds several runs of lm-eval: {listed(found)}.",
            "Give {path} the file results_*.json of one of them.",
        )
    (((folder, date), files),) = runs.items()
    beside = next(folder.glob(f"*_{date}.json"), None)
    try:
        return files, dict(json.loads(beside.read_bytes())) if beside else {}
    except (ValueError, TypeError) as error:
        raise OtsError(f"{beside} is damaged ({first_line(error)}).", _REMEDY) from None


def _docs(name: str, file: Path, config: Mapping[str, Any]) -> list[Doc]:
    if config.get("output_type", "multiple_choice") != "multiple_choice":
        raise not_multiple_choice(name, config["output_type"])
    rows: dict[int, Logged] = {}  # A row comes once for each of the task's filters.
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    sample = json.loads(line)
                    doc = _doc(name, sample, config.get("target_delimiter", " "))
                    rows.setdefault(doc.id, (doc, str(sample["target"]), sample.get("acc")))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise OtsError(
                    f"{file.name}, line {number} is no sample of lm-eval "
                    f"({type(error).__name__}: {first_line(error)}).",
                    _REMEDY,
                ) from None
    return _with_golds(name, [rows[doc_id] for doc_id in sorted(rows)]) if rows else []


def _doc(name: str, sample: Mapping[str, Any], delimiter: str) -> Doc:
    requests = [(each["arg_0"], each.get("arg_1")) for each in sample["arguments"].values()]
    if len(requests) == 1:
        kinds: dict[type, str] = {str: "loglikelihood", dict: "generate_until"}
        raise not_multiple_choice(name, kinds.get(type(requests[0][1]), "loglikelihood_rolling"))
    if "acc_mutual_info" in sample:  # It scores each option a second time, with no context.
        requests = requests[: len(requests) // 2]
    logprobs = [float(sample["filtered_resps"][at][0]) for at in range(len(requests))]
    if not np.isfinite(logprobs).all():
        raise ValueError("a log-likelihood is not a finite number")
    if len(dict(requests)) > 1:  # As in WinoGrande, the options are the contexts.
        choices = [last_paragraph(context) for context, _ in requests]
    else:
        choices = [continuation.removeprefix(delimiter) for _, continuation in requests]
    return Doc(int(sample["doc_id"]), dict(sample["doc"]), choices, requests, None, logprobs)


def _readings(doc: Doc, target: str, acc: float | None) -> list[Doc]:
    """With the target as an option's number, as its text, and as what `acc` implies."""
    number = re.fullmatch(r"\[?(\d+)\]?", target)
    by_text = doc.choices.index(target) if target in doc.choices else None
    # Where the options are two contexts, the log names neither, and says only who won.
    best, by_outcome = int(np.argmax(doc.logprobs)), None
    if len(dict(doc.requests)) == 2 and acc is not None:
        by_outcome = best if acc else 1 - best
    golds = int(number[1]) if number else None, by_text, by_outcome
    return [doc._replace(gold=gold) for gold in golds]


def _with_golds(name: str, rows: list[Logged]) -> list[Doc]:
    """A target is logged as text, whatever it was. The reading that gives lm-eval's `acc` holds."""
    if any(re.fullmatch(r"\[\d+(, \d+)+\]", target) for _, target, _ in rows):
        raise no_single_answer(name)
    readings = zip(*starmap(_readings, rows), strict=True)
    for docs in sorted(readings, key=lambda docs: -sum(doc.has_gold for doc in docs)):
        pairs = zip(docs, rows, strict=True)
        agrees = all(acc in (np.argmax(doc.logprobs) == doc.gold, None) for doc, (*_, acc) in pairs)
        if agrees and any(doc.has_gold for doc in docs):
            return list(docs)
    raise no_single_answer(name)
