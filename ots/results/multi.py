"""The results for a column that holds several labels a row."""

from typing import Any

from pydantic import Field

from ots.records import Record
from ots.results.calibration import CalibrationResults, ReadingResult, ThresholdResult
from ots.results.common import Results, tidy
from ots.stats.bootstrap import Estimate


class Found(Record):
    """How well held-out answers find the labels that apply, whether automated or not."""

    precision: Estimate
    recall: Estimate
    f1: Estimate


class LabelResult(Found):
    rows: int  # Those that have the label.
    automated: Estimate  # The share of all rows on which its yes or no needs no person.
    method: str
    cutoff: float = 0.5  # It is given from this probability.
    threshold: ThresholdResult
    readings: list[ReadingResult] = Field(default_factory=list)


class AllLabels(Found):
    """Precision, recall and F1 are micro averages, which count every yes alike."""

    macro_f1: Estimate  # The mean over the labels that some row has.
    automated: Estimate  # The share of rows on which every label is automated.
    automated_wrong: Estimate  # Of those rows, the share with any wrong label. It is no promise.


class TagResult(Found):
    rows: int


class MultiResults(Results):
    labels: dict[str, LabelResult]
    all_labels: AllLabels
    by_tag: dict[str, TagResult] = Field(default_factory=dict)

    @property
    def uncertified(self) -> list[str]:
        return [name for name, each in self.labels.items() if not each.threshold.exported]

    def tidy_rows(self) -> list[dict[str, Any]]:
        """With a column `label`, which is None in the figures of all the labels together."""
        labels = [*self.labels.items(), (None, self.all_labels)]
        return [{"label": label} | row for label, each in labels for row in tidy("shipped", each)]


QuestionResults = CalibrationResults | MultiResults  # For one label column.
