"""What `audit` returns."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ots.drafts import Outputs, draft_in
from ots.errors import OtsError
from ots.results.audit import AUDIT_FILE, AuditResults
from ots.results.files import write_json
from ots.results.folders import PAGES, is_run

if TYPE_CHECKING:
    from ots.report.document import Document

_WRITER = "audit"


class Audit:
    """`verdict` is holds, broken, too few rows to tell, or no promise. `results` is audit.json."""

    def __init__(self, results: AuditResults) -> None:
        self.results, self.verdict = results, results.verdict

    def save(self, folder: str | PathLike[str], *, force: bool = False) -> Path:
        """Write the page and audit.json. Returns the page's path.

        A file that is in the way and is not an audit's untouched output is replaced only with
        `force`.
        """
        self.publish(Path(folder).expanduser(), force=force)
        return Path(folder).expanduser() / "report.html"

    def publish(
        self, folder: Path, *, force: bool = False, inputs: Collection[Path] = ()
    ) -> "Document":
        """`save`, for a caller that goes on to print the report."""
        from ots.report.audit import build
        from ots.report.writing import write_document

        try:
            _check_place(folder, force=force)
            with draft_in(folder) as draft:
                write_document(document := build(self.results), draft)
                write_json(self.results.model_dump(mode="json"), draft / AUDIT_FILE)
                Outputs(folder, _WRITER, force, inputs).publish(draft, index=AUDIT_FILE)
        except OSError as error:
            raise OtsError(
                f"Cannot save the audit in {folder} ({error}). Check the path, its permissions "
                "and the free space."
            ) from None
        return document

    def __repr__(self) -> str:
        from ots.report.audit import findings

        return "\n".join(f"{f.question} {f.answer}. {f.detail}" for f in findings(self.results))


def check_folder(folder: Path, *, force: bool = False, inputs: Collection[Path] = ()) -> None:
    """Refuse now what `Audit.publish` would refuse once the model has worked."""
    _check_place(folder, force=force)
    Outputs(folder, _WRITER, force, inputs).check([*PAGES, AUDIT_FILE])


def _check_place(folder: Path, *, force: bool) -> None:
    if folder.is_file():
        raise OtsError(f"{folder} is a file.", "Name a folder for the audit.")
    if is_run(folder) and not force:
        raise OtsError(
            f"{folder} holds a run's own report.",
            "Name another folder for the audit.",
            "To replace that report, add {force}.",
        )
