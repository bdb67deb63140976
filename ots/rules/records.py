"""What calibration.json holds for one question, or for one type of question."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ots.arrays import Floats
from ots.errors import OtsError
from ots.questions import Question, QuestionType, option_names
from ots.rules.corrections import correct
from ots.rules.stored import Head, Record, RowMarks, added

MethodName = Literal["none", "platt", "temperature", "content_free", "bias", "isotonic", "head"]


class DocumentTokens(Record):
    shortest: int
    median: int
    longest: int


class FittedOn(Record):
    task: str
    rows: int
    groups: int
    data_sha256: str
    document_tokens: DocumentTokens | None


class ClassCount(Record):
    """Of one class's rows, those automated, and among them those automated wrongly."""

    rows: int
    automated: int
    missed: int


class Threshold(Record):
    """Certified together with the correction that holds it, for one question."""

    question: Question
    min_probability: float = Field(ge=0, le=1)
    risk: float
    confidence: float
    coverage: float
    certified_on_groups: int
    miss: float | None = added()
    tolerance: int | None = added()
    by_class: dict[str, ClassCount] | None = added()  # By option, on the certifying rows.


class Shortlist(Record):
    """The top answer, and every other whose probability reaches `min_probability`."""

    min_probability: float = Field(ge=0, le=1)
    risk: float
    confidence: float
    certified_on_groups: int
    coverage: float
    size: float


class Origin(Record):
    """The labelled table, as far as predicting and auditing need to know it."""

    question: Question
    label: str
    state: list[str]
    answers: list[str]  # How the label column writes each option.
    group: str | None = None
    probability: str | dict[str, str] | None = None
    answer_shares: list[float]  # Of the rule's answers, by option.
    median_characters: int | None
    row_marks: RowMarks | None


class Correction(Record):
    """Applies to `question` if there is one, and else to every question of its type."""

    type: QuestionType
    long_list: bool = False  # Long lists are read another way, so they have another scale.
    question: Question | None = None
    method: MethodName
    scale: float = 1.0
    bias: dict[str, float] = Field(default_factory=dict)
    knots: list[tuple[float, float]] = Field(default_factory=list)
    note: str = ""
    fitted_on: FittedOn
    threshold: Threshold | None = None
    shortlist: Shortlist | None = added()
    origin: Origin | None = added()
    log_zero: float | None = added()  # What stands for the logarithm of a reported 0.
    preface: str | None = added()  # The examples that open the prompt, word for word.
    head: Head | None = added()

    @model_validator(mode="after")
    def _fits_its_question(self) -> Self:
        names = option_names(self.question) if self.question else ["no", "yes"]
        if self.bias and (
            set(self.bias) != set(names) or not (self.question or self.type == "noul")
        ):
            raise ValueError("bias must name exactly the options of its question")
        if (self.method == "head") != bool(self.head):
            raise ValueError("a head goes with the method head, and with no other")
        if self.head and not (self.question and self.head.options == len(names)):
            raise ValueError("a head must have weights for exactly the options of its question")
        return self

    @property
    def own_question(self) -> Question | None:
        """The one that it was fitted on. A threshold or a shortlist holds for no other."""
        holders: list[Any] = [self, self.threshold, self.origin]
        return next((each.question for each in holders if each and each.question), None)

    @property
    def needs_version_2(self) -> bool:
        return bool(self.head or self.preface or (self.threshold and self.threshold.tolerance))

    def apply(self, logprobs: Floats, names: list[str]) -> Floats:
        """Correct one answer or many, in the order of `names`. A head is applied by `Rule`."""
        if self.head:
            raise OtsError("A head needs more than probabilities. Use ots-predict, or Engine.")
        bias = [self.bias[name] for name in names] if self.bias else []
        rows = correct(np.atleast_2d(logprobs), self.scale, bias, self.knots, self.type == "noul")
        return rows.reshape(np.shape(logprobs))
