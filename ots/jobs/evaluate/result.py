"""What `evaluate` returns."""

import html
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.parquet as pq

from ots.errors import OtsError
from ots.jobs.evaluate.study import Finished
from ots.results.common import Results
from ots.results.files import CALIBRATION_FILE, PREDICTIONS_FILE, QUESTIONS_FOLDER, save_results
from ots.results.folders import folder_names, replacing_run
from ots.results.multi import MultiResults, QuestionResults
from ots.results.tidy import COLUMNS, tidy_rows
from ots.rules.file import Calibration

if TYPE_CHECKING:
    import pandas as pd

    from ots.report.document import Document


class Evaluation:
    """The results for each question. Nothing is written until `save`."""

    def __init__(
        self,
        finished: Mapping[str, Finished],
        calibration: Calibration,
        *,
        index: Any,
        source: Path | None,
        as_several: bool,
    ) -> None:
        self._finished, self._index, self._as_several = finished, index, as_several
        self._inputs = [source.resolve()] if source else []
        self.calibration = calibration
        self.results: dict[str, QuestionResults] = {
            name: each.results for name, each in finished.items()
        }

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each question, method and metric, with its 95% interval.

        With a multi, the column `label` says which of its labels a figure is of.
        """
        import pandas as pd

        rows = [
            {"question": name} | row
            for name, each in self.results.items()
            for row in tidy_rows(each)
        ]
        keys = ["question", "label"] if any("label" in row for row in rows) else ["question"]
        return pd.DataFrame(rows, columns=[*keys, *COLUMNS]).astype(
            dict.fromkeys(COLUMNS[2:], float)
        )

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """A row for each question and labelled row, under the index that the row had."""
        import pandas as pd

        frames = [
            each.predictions.to_pandas().assign(question=name)
            for name, each in self._finished.items()
        ]
        joined: pd.DataFrame = pd.concat(frames)
        rows = joined["row"].to_numpy()
        joined.index = pd.Index(rows) if self._index is None else self._index[rows]
        return joined[["question", *joined.columns.drop("question")]]

    @property
    def verdict(self) -> str:
        """The decision, in the words that the report opens with."""
        from ots.report.decision import decision_text
        from ots.report.multi import summary_text

        texts = {
            name: summary_text(each) if isinstance(each, MultiResults) else decision_text(each)
            for name, each in self.results.items()
        }
        if len(texts) == 1:
            return next(iter(texts.values()))
        return "\n\n".join(f"{name}: {text}" for name, text in texts.items())

    def save(self, folder: str | PathLike[str], *, force: bool = False) -> Path:
        """Write what a run writes, in place of any run that is there. Returns the report's path.

        A file that is in the way and is not a run's untouched output is replaced only with `force`.
        """
        self.publish(Path(folder).expanduser(), force=force)
        return Path(folder).expanduser() / "report.html"

    def publish(self, folder: Path, *, force: bool = False) -> "Document":
        """`save`, for a caller that goes on to print the report."""
        from ots.report.pages import overview_page, run_page
        from ots.report.writing import write_document

        names = folder_names(self.results)
        places = {
            name: Path(QUESTIONS_FOLDER, names[name]) if self._as_several else Path()
            for name in names
        }
        with saving_run(folder, force=force, inputs=self._inputs) as draft:
            for (name, each), calibration in zip(
                self._finished.items(), self._own_calibrations(), strict=True
            ):
                (own := draft / places[name]).mkdir(parents=True, exist_ok=True)
                save_results(each.results, own)
                pq.write_table(each.predictions, own / PREDICTIONS_FILE)
                calibration.save(own / CALIBRATION_FILE)
                write_document(document := run_page(each.results, folder), own)
            if self._as_several:
                self.calibration.save(draft / CALIBRATION_FILE)
                document = overview_page(
                    {places[name]: each for name, each in self.results.items()}, folder
                )
                write_document(document, draft)
        return document

    def _own_calibrations(self) -> list[Calibration]:
        common = dict(self.calibration) | {"format_version": 1}
        return [
            Calibration.model_validate(common | {"corrections": each.rules})
            for each in self._finished.values()
        ]

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return "".join(map(framed_page, self.results.values()))


@contextmanager
def saving_run(folder: Path, *, force: bool, inputs: list[Path]) -> Iterator[Path]:
    try:
        with replacing_run(folder, force=force, inputs=inputs) as draft:
            yield draft
    except OSError as error:
        raise OtsError(
            f"Cannot save the results in {folder} ({error}). Check the path, its permissions "
            "and the free space. The readouts are stored, so running again is quick."
        ) from None


def framed_page(results: Results) -> str:
    """In a frame of its own, the page's styles leave a notebook alone."""
    from ots.report.pages import run_page
    from ots.report.writing import as_html

    return (
        f'<iframe sandbox srcdoc="{html.escape(as_html(run_page(results, None)))}" '
        'style="width: 100%; height: 42rem; border: 0; background: #fff"></iframe>'
    )
