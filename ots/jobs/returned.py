"""What the jobs' results share: they are saved as a folder, and show themselves in a notebook."""

import html
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ots.errors import OtsError
from ots.report.document import Document
from ots.report.writing import as_html, write_document
from ots.results.common import Results
from ots.results.files import RESULTS_FILE, write_json
from ots.settings import Folder

if TYPE_CHECKING:
    import pandas as pd


class Returned(ABC):
    """Nothing is written until `save`."""

    def save(self, folder: Folder, *, force: bool = False) -> Path:
        """Write what the command writes, in place of its earlier output. Returns the page's path.

        A file that is in the way and is not such untouched output is replaced only with `force`.
        """
        self.publish(Path(folder).expanduser(), force=force)
        return Path(folder).expanduser() / "report.html"

    def publish(self, folder: Path, *, force: bool = False) -> Document:
        """`save`, for a caller that goes on to print the report."""
        try:
            return self._write(folder, force=force)
        except OSError as error:
            raise OtsError(
                f"Cannot save the results in {folder} ({error}). Check the path, its permissions "
                "and the free space. The readouts are stored, so running again is quick."
            ) from None

    @abstractmethod
    def _write(self, folder: Path, *, force: bool) -> Document: ...


def write_run(results: Results, draft: Path, folder: Path) -> Document:
    """Its results and its report, into the `draft` of `folder`."""
    from ots.report.pages import run_page

    write_json(results.model_dump(mode="json", exclude_unset=True), draft / RESULTS_FILE)
    write_document(document := run_page(results, folder), draft)
    return document


def framed_page(results: Results) -> str:
    """In a frame of its own, the page's styles leave a notebook alone."""
    from ots.report.pages import run_page

    return (
        f'<iframe sandbox srcdoc="{html.escape(as_html(run_page(results, None)))}" '
        'style="width: 100%; height: 42rem; border: 0; background: #fff"></iframe>'
    )


def as_frame(rows: list[dict[str, Any]], columns: list[str]) -> "pd.DataFrame":
    """The last three columns are an estimate's."""
    import pandas as pd

    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[-3:], float))
