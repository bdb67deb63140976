"""What a rule promises, as calibration.json holds it."""

from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from ots.arrays import Flags, Floats, Indices
from ots.questions import Question
from ots.records import Record, added

Fraction = Annotated[float, Field(ge=0, le=1)]
Risk = Annotated[float, Field(gt=0, lt=1)]
Miss = Annotated[float, Field(gt=0, le=1)]

CONFIDENCE = 0.9


class Promise(Record):
    """At most `risk` of automated answers are wrong, and at most `miss` of any class's rows."""

    risk: Risk
    confidence: Risk = CONFIDENCE
    miss: Miss | None = None
    tolerance: NonNegativeInt = 0  # An answer this many levels from the label is right.

    def sureness(self, probabilities: Floats) -> Floats:
        """What a threshold is on: the probability that the top answer counts as right."""
        if not self.tolerance:
            return np.asarray(probabilities.max(axis=1))
        levels = np.arange(probabilities.shape[1])
        near = ~self.wrong(probabilities.argmax(axis=1)[:, None], levels)
        return np.asarray(np.minimum((probabilities * near).sum(axis=1), 1.0))

    def wrong(self, picks: Indices, labels: Indices) -> Flags:
        return np.asarray(np.abs(picks - labels) > self.tolerance)


class ClassCount(Record):
    """Of one class's rows, those automated, and among them those automated wrongly."""

    rows: NonNegativeInt
    automated: NonNegativeInt
    missed: NonNegativeInt

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if not self.missed <= self.automated <= self.rows:
            raise ValueError("missed cannot exceed automated, nor automated exceed rows")
        return self


def count_by_class(
    names: list[str], labels: Indices, automated: Flags, wrong: Flags
) -> dict[str, ClassCount]:
    """`labels` index `names`."""
    rows, taken, missed = (
        np.bincount(part, minlength=len(names)).tolist()
        for part in (labels, labels[automated], labels[automated & wrong])
    )
    return {
        name: ClassCount(rows=rows[at], automated=taken[at], missed=missed[at])
        for at, name in enumerate(names)
    }


class Threshold(Promise):
    """Certified together with the rule that holds it, for one question."""

    miss: Miss | None = added()
    tolerance: Annotated[NonNegativeInt, BeforeValidator(lambda value: value or 0)] = Field(
        0, exclude_if=lambda value: not value
    )
    question: Question | None  # None where each row asked its own. That one is never saved.
    min_probability: Fraction
    coverage: Fraction
    certified_on_groups: PositiveInt
    by_class: dict[str, ClassCount] | None = added()  # By option, on the certifying rows.


class Shortlist(Record):
    """The top answer, and every other whose probability reaches `min_probability`."""

    min_probability: Fraction
    risk: Risk
    confidence: Risk
    certified_on_groups: PositiveInt
    coverage: Fraction
    size: float = Field(ge=1)
