"""What `evaluate` returns."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.study import Finished
from ots.jobs.returned import Returned, as_frame, framed_page, write_run
from ots.report.document import Document
from ots.report.writing import write_document
from ots.results import files
from ots.results.common import COLUMNS
from ots.results.multi import QuestionResults
from ots.rules.file import Calibration

if TYPE_CHECKING:
    import pandas as pd


class Evaluation(Returned):
    """The results for each question. Nothing is written until `save`."""

    def __init__(
        self, finished: Mapping[str, Finished], calibration: Calibration, job: Job
    ) -> None:
        self._finished, self._inputs = finished, job.inputs
        self._index = job.data.index if hasattr(job.data, "iloc") else None
        self._as_several = job.as_several or len(finished) > 1
        self.calibration = calibration
        self.results: dict[str, QuestionResults] = {
            name: each.results for name, each in finished.items()
        }

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each question, method and metric, with its 95% interval.

        With a multi, the column `label` says which of its labels a figure is of.
        """
        rows = [
            {"question": name} | row
            for name, each in self.results.items()
            for row in each.tidy_rows()
        ]
        keys = ["question", "label"] if any("label" in row for row in rows) else ["question"]
        return as_frame(rows, [*keys, *COLUMNS])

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
        from ots.report.pages import decide

        texts = {name: str(decide(each)) for name, each in self.results.items()}
        if len(texts) == 1:
            return next(iter(texts.values()))
        return "\n\n".join(f"{name}: {text}" for name, text in texts.items())

    def _write(self, folder: Path, *, force: bool) -> Document:
        from ots.report.pages import overview_page

        places = {
            name: Path(files.QUESTIONS_FOLDER, own) if self._as_several else Path()
            for name, own in files.folder_names(self.results).items()
        }
        with files.replacing_run(folder, force=force, inputs=self._inputs) as draft:
            for name, each in self._finished.items():
                (own := draft / places[name]).mkdir(parents=True, exist_ok=True)
                pq.write_table(each.predictions, own / files.PREDICTIONS_FILE)
                fields = dict(self.calibration) | {"format_version": 1, "corrections": each.rules}
                Calibration.model_validate(fields).save(own / files.CALIBRATION_FILE)
                document = write_run(each.results, own, folder)
            if self._as_several:
                self.calibration.save(draft / files.CALIBRATION_FILE)
                placed = {places[name]: each for name, each in self.results.items()}
                write_document(document := overview_page(placed, folder), draft)
        return document

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return "".join(map(framed_page, self.results.values()))
