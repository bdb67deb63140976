"""The results of a study of shares."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from ots.questions import QuestionType
from ots.records import Record
from ots.results.common import Results
from ots.stats.bootstrap import Estimate

MEAN_LEVEL = "mean level"  # It follows a score's options, as if it were one more.
SHARE_COLUMNS = ["question", "tag", "option", "method", "value", "low", "high"]
DIFFERENCE_COLUMNS = ["question", "tag", "minus", *SHARE_COLUMNS[2:]]


class ThreeWays(Record):
    labels: Estimate
    answers: Estimate
    corrected: Estimate


WAYS = tuple(ThreeWays.model_fields)


class OptionShare(ThreeWays):
    weight: float  # Of the model in `corrected`, from 0 to 1.


class Shares(Record):
    """Of all the rows, or of one tag's."""

    rows: int
    labelled: int  # At random.
    labelled_groups: int
    options: dict[str, OptionShare] = Field(min_length=2)


class Difference(Record):
    tag: str
    minus: str
    options: dict[str, ThreeWays]


class QuestionShares(Shares):
    type: QuestionType
    question: str
    method: str | None  # What turned the model's readings into answers. None if it gave none.
    reads_model: bool  # False if the run's language model was not needed.
    encoder: str | None
    first_level: int | None  # The number of a score's lowest level.
    fit_only: int  # Labelled rows that are no random sample.
    unanswered: int
    worth: int  # The labels that alone would give intervals as narrow as the corrected ones.
    more_to_halve: int | None  # None if labelling every row would not be enough.
    by_tag: dict[str, Shares]
    differences: list[Difference]

    @property
    def shown_options(self) -> list[str]:
        """A yes/no question's second share says all that its first does."""
        return list(self.options)[1:] if self.type == "noul" else list(self.options)


class SharesResults(Results):
    tag: str | None  # Its column.
    questions: dict[str, QuestionShares] = Field(min_length=1)

    def tidy_rows(self) -> list[dict[str, Any]]:
        return [
            {"question": name, "tag": tag} | row
            for name, each in self.questions.items()
            for tag, shares in [(None, each), *each.by_tag.items()]
            for row in _rows(shares.options)
        ]

    def difference_rows(self) -> list[dict[str, Any]]:
        return [
            {"question": name, "tag": pair.tag, "minus": pair.minus} | row
            for name, each in self.questions.items()
            for pair in each.differences
            for row in _rows(pair.options)
        ]


def _rows(options: Mapping[str, ThreeWays]) -> Iterator[dict[str, Any]]:
    for option, ways in options.items():
        for method in WAYS:
            yield {"option": option, "method": method} | dict(getattr(ways, method))
