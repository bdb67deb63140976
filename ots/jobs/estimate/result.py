"""What `estimate` returns."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ots.jobs.evaluate.result import framed_page, saving_run
from ots.results.files import save_results
from ots.results.shares import DIFFERENCE_COLUMNS, SHARE_COLUMNS, SharesResults

if TYPE_CHECKING:
    import pandas as pd

    from ots.report.document import Document


class Estimation:
    """The shares of each question's options. Nothing is written until `save`."""

    def __init__(self, results: SharesResults, source: Path | None) -> None:
        self.results, self._inputs = results, [source.resolve()] if source else []

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each question, tag, option and method. The tag is null for all the rows."""
        return _frame(self.results.share_rows(), SHARE_COLUMNS)

    @cached_property
    def differences(self) -> "pd.DataFrame":
        """As `table`, for the share in `tag` minus the share in `minus`."""
        return _frame(self.results.difference_rows(), DIFFERENCE_COLUMNS)

    @property
    def verdict(self) -> str:
        """The findings, in the words that the report opens with."""
        from ots.report.share_words import findings

        return "\n".join(
            f"{each.question} {each.answer}. {each.detail}" for each in findings(self.results)
        )

    @property
    def methods(self) -> str:
        """A paragraph for a paper."""
        from ots.report.share_words import methods_paragraph

        return methods_paragraph(self.results)

    def save(self, folder: str | PathLike[str], *, force: bool = False) -> Path:
        """As `Evaluation.save`. Returns the report's path."""
        self.publish(Path(folder).expanduser(), force=force)
        return Path(folder).expanduser() / "report.html"

    def publish(self, folder: Path, *, force: bool = False) -> "Document":
        """`save`, for a caller that goes on to print the report."""
        from ots.report.pages import run_page
        from ots.report.writing import write_document

        with saving_run(folder, force=force, inputs=self._inputs) as draft:
            save_results(self.results, draft)
            write_document(document := run_page(self.results, folder), draft)
        return document

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return framed_page(self.results)


def _frame(rows: list[dict[str, Any]], columns: list[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[-3:], float))
