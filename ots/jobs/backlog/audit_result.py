"""What `audit` returns."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ots.errors import OtsError
from ots.results.audit import AUDIT_FILE, AuditResults
from ots.results.files import write_json
from ots.results.folders import is_run

if TYPE_CHECKING:
    from ots.report.document import Document


class Audit:
    """`verdict` is holds, broken, too few rows to tell, or no promise. `results` is audit.json."""

    def __init__(self, results: AuditResults) -> None:
        self.results, self.verdict = results, results.verdict

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write the page and audit.json. Returns the page's path."""
        self.publish(Path(folder).expanduser())
        return Path(folder).expanduser() / "report.html"

    def publish(self, folder: Path) -> "Document":
        """`save`, for a caller that goes on to print the report."""
        from ots.report.audit import build
        from ots.report.writing import write_document

        check_folder(folder)
        try:
            write_document(document := build(self.results), folder)
            write_json(self.results.model_dump(mode="json"), folder / AUDIT_FILE)
        except OSError as error:
            raise OtsError(
                f"Cannot save the audit in {folder} ({error}). Check the path, its permissions "
                "and the free space."
            ) from None
        return document

    def __repr__(self) -> str:
        from ots.report.audit import findings

        return "\n".join(f"{f.question} {f.answer}. {f.detail}" for f in findings(self.results))


def check_folder(folder: Path) -> None:
    if folder.is_file():
        raise OtsError(f"{folder} is a file. Name a folder for the audit.")
    if is_run(folder) or ((folder / "report.html").exists() and not (folder / AUDIT_FILE).exists()):
        raise OtsError(f"{folder} holds a run's own report. Name another folder for the audit.")
