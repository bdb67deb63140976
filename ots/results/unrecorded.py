"""Recognise the files of version 0.1.0, which kept no record, and copies that lack theirs."""

import re
from pathlib import Path

from ots.ownership import recorded, writers_of
from ots.results.audit import AUDIT_FILE
from ots.results.files import CALIBRATION_FILE, PREDICTIONS_FILE, RESULTS_FILE

# What each file had near its start.
_PAGE = rb"\A<!doctype html>.*--ink: #1c2430; --soft: #5b6675"
RUN_SIGNS = {
    RESULTS_FILE: rb'\A\{\s*"format_version": ?\d+,\s*"study":',
    CALIBRATION_FILE: rb'\A\{\s*"format_version": ?\d+,',
    PREDICTIONS_FILE: rb"\APAR1",
    "table.csv": rb"\A[^\n]*method,(metric,value,low,high|accuracy,)",
    "table.tex": rb"\A% Needs \\usepackage\{booktabs\}",
    "report.html": _PAGE,
    "report.md": rb"\A# ((Calibration:|Option order:|Document length:|Comparison of) "
    rb"|[^\n]*\n\n([A-Z][a-z -]+ report on|Comparison of) ).*Brackets hold 95% ",
}
AUDIT_SIGNS = {
    AUDIT_FILE: rb'\A\{\s*"format_version": ?\d+,\s*"verdict":',
    "report.html": _PAGE,
    "report.md": rb"\A# ([^\n]*\n\n)?Audit of .*Brackets hold 95% ",
}
HYDRA_SIGN = rb"_target_: experiments\.sweep\.SweepWatcher"
_OPENING_BYTES = 1 << 16
_SECONDS_TO_SAVE = 60  # Or to copy a folder.


def unrecorded_files(folder: Path, writer: str, signs: dict[str, bytes]) -> list[Path]:
    """Those that look as they did then, and are no newer than the page that was saved with them."""
    if any(entry.writer == writer for entry in recorded(folder)):
        return []
    files = [folder / name for name, sign in signs.items() if has_sign(folder / name, sign)]
    page, text = folder / "report.html", folder / "report.md"
    if text in files:
        for plot in re.findall(rb"\]\(plots/(\w+)\.png\)", text.read_bytes()):
            drawn = (folder / "plots" / f"{plot.decode()}.{kind}" for kind in ("png", "pdf", "svg"))
            files += [path for path in drawn if path.is_file() and not writers_of(path)]
    # Without the results, the rest is a report that was built elsewhere, or else is not ours.
    if not {RESULTS_FILE, AUDIT_FILE, page.name, text.name} & {path.name for path in files}:
        return []
    if page in files:
        saved = page.stat().st_mtime + _SECONDS_TO_SAVE
        return [path for path in files if path.stat().st_mtime <= saved]
    return files


def is_unrecorded_failure(path: Path) -> bool:
    """A sweep's job wrote its overrides and then the cause, beside Hydra's files."""
    return has_sign(path, rb"\A\S+=.*: ") and has_sign(
        path.parent / ".hydra/hydra.yaml", HYDRA_SIGN
    )


def has_sign(path: Path, sign: bytes) -> bool:
    """Whether a file that has no record opens as one of ours did."""
    if not path.is_file() or writers_of(path):
        return False
    with path.open("rb") as file:
        return re.search(sign, file.read(_OPENING_BYTES), re.DOTALL) is not None
