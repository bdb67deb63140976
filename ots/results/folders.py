"""A run's folder: its files appear whole and together, and runs can be found in it again."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ots.drafts import DRAFT_PREFIX, Outputs, draft_in, recorded
from ots.results.files import (
    CALIBRATION_FILE,
    FAILURE_FILE,
    PREDICTIONS_FILE,
    QUESTIONS_FOLDER,
    RESULTS_FILE,
)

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
    files = (
        path
        for path in folder.rglob(name)
        if DRAFT_PREFIX not in str(path) and path.stat().st_mtime >= since
    )
    return sorted(files, key=lambda path: [part.zfill(6) for part in path.parts])


def find_runs(folder: Path, since: float = 0.0) -> list[Path]:
    return [path.parent for path in _job_files(folder, RESULTS_FILE, since)]


def find_failures(folder: Path, since: float = 0.0) -> list[str]:
    return [path.read_text(encoding="utf-8") for path in _job_files(folder, FAILURE_FILE, since)]
