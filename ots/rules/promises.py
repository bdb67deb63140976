"""What a rule promises, as calibration.json holds it."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from ots.arrays import Flags, Floats, Indices
from ots.questions import Question
from ots.records import Record, added
from ots.settings import Certify, Limit

Fraction = Annotated[float, Field(ge=0, le=1)]
Chance = Annotated[float, Field(gt=0, lt=1)]
Miss = Limit | Annotated[dict[str, Limit], Field(min_length=1)]  # For every class, or by option.

CONFIDENCE = 0.9


class Promise(Record):
    """At most `risk` of automated answers are wrong, and at most `miss` of a class's rows."""

    risk: Limit
    confidence: Chance = CONFIDENCE
    miss: Miss | None = None
    tolerance: NonNegativeInt = 0  # An answer this many levels from the label is right.

    def miss_limits(self, options: Sequence[str]) -> Floats:
        if isinstance(self.miss, dict):
            return np.array([self.miss.get(option, 1.0) for option in options])
        return np.full(len(options), self.miss or 1.0)

    def selection_scores(
        self, probabilities: Floats, predicted: Indices, options: Sequence[str]
    ) -> Floats:
        """What a threshold is on: the probability that the answer counts against no promise."""
        harmless = ~self.wrong(predicted[:, None], np.arange(len(options)))
        if self.risk == 1:
            harmless |= self.miss_limits(options) == 1
        return np.asarray(np.minimum((probabilities * harmless).sum(axis=1), 1.0))

    def wrong(self, predicted: Indices, labels: Indices) -> Flags:
        return np.asarray(np.abs(predicted - labels) > self.tolerance)


class ClassCount(Record):
    """Of one class's rows, those automated, and among them those automated wrongly."""

    rows: NonNegativeInt
    automated: NonNegativeInt
    missed: NonNegativeInt
    # Of all the answers, automated or not: those that name the class, and the right ones of them.
    answered: NonNegativeInt | None = added()
    right: NonNegativeInt | None = added()

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if not self.missed <= self.automated <= self.rows:
            raise ValueError("missed cannot exceed automated, nor automated exceed rows")
        return self


def count_by_class(
    names: list[str], labels: Indices, automated: Flags, wrong: Flags, predicted: Indices
) -> dict[str, ClassCount]:
    """`labels` and `predicted` index `names`."""
    parts = {"rows": labels, "automated": labels[automated], "missed": labels[automated & wrong]}
    parts |= {"answered": predicted, "right": predicted[predicted == labels]}
    counts = {key: np.bincount(part, minlength=len(names)) for key, part in parts.items()}
    return {
        name: ClassCount(**{key: int(each[at]) for key, each in counts.items()})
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
    certify: Certify | None = added()  # Earlier files lack it, and were all split.
    # Answers that would swallow another class need this much more. With None, nothing is enough.
    held_back: dict[str, Fraction | None] | None = added()

    def clears(self, probabilities: Floats, predicted: Indices, options: Sequence[str]) -> Flags:
        least = np.full(len(options), self.min_probability)
        for option, floor in (self.held_back or {}).items():
            least[options.index(option)] = (
                np.inf if floor is None else max(floor, self.min_probability)
            )
        return np.asarray(
            self.selection_scores(probabilities, predicted, options) >= least[predicted]
        )


class Shortlist(Record):
    """The top answer, and every other whose probability reaches `min_probability`."""

    min_probability: Fraction
    risk: Chance
    confidence: Chance
    certified_on_groups: PositiveInt
    coverage: Fraction
    size: float = Field(ge=1)
