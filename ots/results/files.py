"""Read and write results.json and predictions.parquet."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from ots.arrays import Floats, Indices, padded
from ots.errors import OtsError, first_line
from ots.results.calibration import CalibrationResults
from ots.results.common import FORMAT_VERSION, Results
from ots.results.multi import MultiResults
from ots.results.shares import SharesResults
from ots.results.studies import LengthResults, OrderResults
from ots.stats.metrics import Sample
from ots.tables.task import Task

RESULTS_FILE = "results.json"
PREDICTIONS_FILE = "predictions.parquet"
CALIBRATION_FILE = "calibration.json"
FAILURE_FILE = "failure.txt"
QUESTIONS_FOLDER = "questions"

STUDIES: dict[str, type[Results]] = {
    "calibration": CalibrationResults,
    "multi": MultiResults,
    "shares": SharesResults,
    "order": OrderResults,
    "length": LengthResults,
}
_DAMAGE = ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError


def write_json(content: Any, path: Path) -> None:
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


def save_results(results: Results, folder: Path) -> None:
    write_json(results.model_dump(mode="json", exclude_unset=True), folder / RESULTS_FILE)


def load_results(folder: Path) -> Results:
    path = folder / RESULTS_FILE
    text = path.read_bytes()
    with _reading(path):
        content = json.loads(text)
        _check_version(content["format_version"], path)
        return STUDIES[content["study"]].model_validate(_migrated(content))


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    """What an earlier release wrote, as today's would have. Nothing else knows of those."""
    task, origin, threshold = content["task"], content["provenance"], content.get("threshold")
    if "overrides" not in origin:  # It came from the command, whose words were not recorded.
        origin |= {"overrides": [], "flags": ["..."]}
    if threshold is None or "certify" in threshold:
        return content
    notes = content.setdefault("notes", [])
    if task["type"] == "score" and task.get("question") and content["classes"]:
        names = content["classes"]["names"]
        task["labels"] = {str(level): {"name": name} for level, name in enumerate(names)}
    if threshold["min_probability"] is not None and task["rows"] > task["groups"]:
        notes.append("This run's promise counts each group of rows once, and not every row.")
    if threshold["min_probability"] is None and "cause" not in threshold:
        is_few = 0 < (threshold.get("labels_needed") or 0) <= 10 * task["groups"]
        threshold["cause"] = "too_few_rows" if is_few else "too_many_errors"
        threshold["reason"] = f"There are too {'few rows' if is_few else 'many errors'} for that."
    if risk := threshold.get("attainable_risk"):
        threshold["attainable_risk"] = None
        notes.append(f"This run estimated, without trying it, that risk={risk:g} would certify.")
    return content


def predictions_table(
    task: Task, by_option: Mapping[str, Floats], by_row: Mapping[str, Any]
) -> pa.Table:
    """`by_option` holds rows x options, which become a list a row."""
    offered, offsets = task.offered, np.append(0, task.offered.sum(axis=1).cumsum())
    return pa.table(
        {
            "id": [row.id for row in task.examples],
            "row": [row.row for row in task.examples],
            "group": task.groups,
            "tag": pa.array([row.tag for row in task.examples], pa.string()),
            "options": task.options,
            "label": task.labels,
            **{
                name: pa.ListArray.from_arrays(offsets, each[offered])
                for name, each in by_option.items()
            },
            **by_row,
        },
        metadata={"format_version": str(FORMAT_VERSION)},
    )


def load_predictions(
    folder: Path, results: CalibrationResults
) -> tuple[dict[str, Sample], Indices]:
    """The answers at each of the stages, and each row's position in the input."""
    path, task, samples = folder / PREDICTIONS_FILE, results.task, {}
    # A choice's ties go to the first of its options by name.
    options = list(task.labels or ()) if task.type == "choice" else []
    precedence = sorted(range(len(options)), key=options.__getitem__) or None
    with _reading(path):
        table = pq.ParquetFile(path).read()
        _check_version(int((table.schema.metadata or {})[b"format_version"]), path)
        if len(table) != task.rows:
            raise ValueError(f"it has {len(table):,} rows, and its run had {task.rows:,}")
        widths = table["options"].combine_chunks().value_lengths().to_numpy()
        labels, groups = (table[name].cast(pa.int64()).to_numpy() for name in ("label", "group"))
        if not ((labels >= 0) & (labels < widths)).all():
            raise ValueError("a label is none of its row's options")
        for stage, method in results.stages.items():
            shares = table[f"p_{method}"].to_pylist()
            logprobs = padded([np.log(np.maximum(each, np.finfo(float).tiny)) for each in shares])
            samples[stage] = Sample(logprobs, labels, groups, task.type, precedence)
    return samples, table["row"].to_numpy() if "row" in table.column_names else np.arange(task.rows)


def _check_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise OtsError(f"{path} was written by a newer ots than this one. Upgrade ots.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, pa.ArrowException) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise OtsError(
            f"{path} is damaged, or was not written by ots ({why}). Repeat that run: its readouts "
            "are stored, so it is quick."
        ) from None
