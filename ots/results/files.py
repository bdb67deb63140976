"""A run's folder: its files are read and written, appear whole and together, and can be found."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from ots.arrays import Floats, Indices, padded
from ots.drafts import DRAFT_PREFIX, Outputs, draft_in, recorded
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
_WRITER = "run"  # Its report is the same, whether ots-run, ots-report or `save` builds it.
PAGES = ("report.html", "report.md")
_TABLES = ("table.csv", "table.tex", "by_tag.tex", "methods.txt")
_FILES = {
    "calibration": (RESULTS_FILE, CALIBRATION_FILE, PREDICTIONS_FILE, *_TABLES),
    "shares": (RESULTS_FILE, *_TABLES, "differences.csv", "differences.tex"),
    "comparison": ("table.csv", "table.tex"),
}
_PLOTS = {  # Their names, as patterns.
    "calibration": "class_reliability|confusion|(head|learning)_curve|label_f1|risk_coverage|roc"
    "|reliability_(before|after)|scores",
    "shares": "shares(_by_tag.*)?",
    "order": "positions|worst_case_.*",
    "length": "auc|ece|position|separation",
    "comparison": "(accuracy|log_loss)_.*",
}


def write_json(content: Any, path: Path) -> None:
    text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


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


def run_outputs(folder: Path, *, force: bool = False, inputs: Collection[Path] = ()) -> Outputs:
    return Outputs(folder, _WRITER, force, inputs)


def planned_files(folder: Path, study: str, questions: Iterable[str] = ()) -> list[Path]:
    """What a study or a comparison may write, as far as is known before it starts.

    `questions` are those that get a folder each.
    """
    if parts := [Path(QUESTIONS_FOLDER, name) for name in folder_names(questions).values()]:
        files = [part / file for part in parts for file in planned_files(folder / part, study)]
        return [*map(Path, [*PAGES, CALIBRATION_FILE, "table.csv"]), *files]
    plots = [
        path.relative_to(folder)
        for path in sorted(folder.glob("plots/*"))
        if re.fullmatch(rf"({_PLOTS[study]})\.(png|pdf|svg)", path.name)
    ]
    return [*map(Path, [*PAGES, *_FILES.get(study, [RESULTS_FILE])]), *plots]


@contextmanager
def replacing_run(
    folder: Path, *, force: bool = False, inputs: Collection[Path] = (), displacing: bool = True
) -> Iterator[Path]:
    """A folder to write a run into. Only when that is done does it displace the run in `folder`.

    The old run's results.json goes first and the new one's comes last, so a folder that has one
    holds that run's files. Files that the user added or changed are never removed, and without
    `displacing` nor is anything else that the old run left.
    """
    with draft_in(folder) as draft:
        yield draft
        outputs = run_outputs(folder, force=force, inputs=inputs)
        outputs.publish(draft, _recorded_files(folder) if displacing else (), index=RESULTS_FILE)


def _recorded_files(folder: Path) -> set[Path]:
    return {
        place / entry.name
        for part in [folder, *filter(Path.is_dir, folder.glob(f"{QUESTIONS_FOLDER}/*"))]
        for place in (part, part / "plots")
        for entry in recorded(place)
        # A record may come from elsewhere, and must name nothing outside its folder.
        if entry.writer == _WRITER and Path(entry.name).name == entry.name
    }


def is_run(folder: Path) -> bool:
    return (folder / RESULTS_FILE).is_file() or bool(question_folders(folder))


def question_folders(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"{QUESTIONS_FOLDER}/*/{RESULTS_FILE}"))


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """A folder's name for each question, distinct on any file system."""
    folders: dict[str, str] = {}
    for name in names:
        safe = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$', "_", name)[:60] or "_"
        while safe.casefold() in map(str.casefold, folders.values()):
            safe += "_"
        folders[name] = safe
    return folders


def _job_files(folder: Path, name: str, since: float) -> list[Path]:
    published = (path for path in folder.rglob(name) if DRAFT_PREFIX not in str(path))
    files = (path for path in published if path.stat().st_mtime >= since)
    return sorted(files, key=lambda path: [part.zfill(6) for part in path.parts])


def find_runs(folder: Path, since: float = 0.0) -> list[Path]:
    return [path.parent for path in _job_files(folder, RESULTS_FILE, since)]


def find_failures(folder: Path, since: float = 0.0) -> list[str]:
    return [path.read_text(encoding="utf-8") for path in _job_files(folder, FAILURE_FILE, since)]
