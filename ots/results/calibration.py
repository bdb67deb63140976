"""The results of a calibration study."""

from typing import Literal

from pydantic import ConfigDict, Field

from ots.certify.curves import Bin, Reliability, RiskPoint, Separation
from ots.learn.learning import CurvePoint, HeadCurve
from ots.prompting.readout import ReadingName
from ots.records import Record, added
from ots.results.common import Results
from ots.rules.promises import ClassCount, Promise
from ots.settings import Certify
from ots.stats.bootstrap import Estimate, NoiseFloor, Share


class SystemScores(Record):
    """One system as it is, before anything is learnt."""

    blank: int
    unparseable: int
    without_confidence: int | None  # Among its answers. None where it has no such column.
    accuracy: Estimate  # A missing answer counts as wrong.
    accuracy_where_answered: Estimate
    combined_minus_this: Estimate  # In accuracy, paired.


class Pattern(Record):
    """Some rows, and how often each system and their combination are right on them."""

    rows: int
    alone: dict[str, float | None]  # None where the system answered none of them.
    combined: Estimate
    automated: int


class Agreement(Pattern):
    camps: list[list[str]]  # The systems that gave one answer. Those in no camp gave none.


class SameAnswers(Pattern):
    answers: list[str | None]  # Each system's, in turn.


class ConfidenceBand(Pattern):
    system: str
    lowest: float
    highest: float


class SystemsResult(Record):
    systems: dict[str, SystemScores]  # By column.
    combined: Estimate  # The accuracy of the rule's held-out answers.
    by_agreement: list[Agreement]
    by_answers: list[SameAnswers]
    by_confidence: list[ConfidenceBand]


class AgainstOthers(Record):
    """Agreement with the other raters' majority, on rows that one rater labelled."""

    rows: int
    rater: Estimate
    model: Estimate
    model_minus_rater: Estimate
    systems: dict[str, Estimate]  # Each as it is. A missing answer counts as wrong.


class RatersResult(Record):
    alpha: Estimate
    ordinal: bool
    count: int  # Of raters.
    rows_with_several: int
    unanimous: int
    ties: int
    by_rater: dict[str, AgainstOthers]
    overall: AgainstOthers | None  # A row counts once for each of its raters.


CHEAPER_HEAD = "cheaper_head"  # The saved rule's row of the table, if its reading is not full.
GROUPS_TO_JUDGE = 20  # With fewer, resampling understates the doubt about a correction.

Cause = Literal[
    "too_few_rows",
    "risk_too_low",
    "too_few_of_class",
    "no_signal",
    "too_many_errors",
    "too_many_misses",
    "errors_by_row",
    "large_groups",
]


class MethodScores(Record):
    """Each metric's estimate stands under the metric's own name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Estimate] = Field(init=False)

    minus_raw: dict[str, Estimate]  # Empty where no logits were read.
    minus_recommended: dict[str, Estimate] = Field(default_factory=dict)
    ece_floor: NoiseFloor
    ece_debiased: float
    brier_parts: dict[str, float]
    acc_norm: Estimate | None = added()  # On a benchmark, by log-likelihood a character.

    @property
    def metrics(self) -> dict[str, Estimate]:
        return self.__pydantic_extra__


class AnswerErrors(Share):
    answer: str


class ThresholdResult(Promise):
    min_probability: float | None
    coverage: float
    by_class: dict[str, ClassCount] = Field(default_factory=dict)
    certify: Certify = "split"
    why_split: str | None = None  # Where the cross was asked for.
    tested_groups: int | None = None
    # Where it is certified.
    automated: int = 0
    errors: int = 0
    error_by_row: float = 0.0
    exported: bool = False
    by_answer: list[AnswerErrors] = Field(default_factory=list)
    held_back: dict[str, float | None] = Field(default_factory=dict)
    unfamiliar: float | None = None  # The gate's share, if there is a gate.
    # Where it is refused.
    cause: Cause | None = None
    reason: str | None = None
    attainable_risk: float | None = None  # A run with this risk certifies, and automates so much.
    attainable_coverage: float | None = None
    labels_needed: int | None = None  # Groups in all.
    more_of_class: dict[str, int] = Field(default_factory=dict)
    within_one_level: float | None = None


class Shipped(Record):
    """The rule in calibration.json, on rows that it was not fitted on."""

    method: str
    reading: ReadingName = "full"
    scale: float
    # Unless the rows were split, these are the estimates of the method's cross-fitted copies.
    scored_on: Literal["certifying rows", "cross-fitted rows"]
    rows: int
    accuracy: Estimate
    log_loss: Estimate
    ece: Estimate
    ece_floor: NoiseFloor
    reliability: Reliability
    notes: list[str]


class ReadingResult(Record):
    """One way to read the rows, on held-out answers."""

    reading: ReadingName
    eighths: int  # Of the model's layers.
    accuracy: Estimate
    log_loss: Estimate
    automated: float  # The share that it certifies.
    model_work: float  # As a share of the full reading's.
    seconds_a_row: float | None  # None where the rows came from a store that holds no timing.
    shipped: bool


class ShortlistResult(Record):
    min_probability: float
    coverage: Estimate
    size: Estimate
    options: int
    exported: bool


class HeadUse(Record):
    """Which sources a head had, or why there was none."""

    sources: list[str]
    encoder: str | None
    rows_without_states: int
    setting: str
    long_list: bool
    gain: Estimate | None  # Its log loss minus the best of the methods without it, paired.
    curve: HeadCurve | None


class Scores(Record):
    accuracy: Estimate
    ece: Estimate | None = added()
    log_loss: Estimate


class CarryOver(Record):
    """Paired differences in log loss, of the standard correction as the other tags fitted it."""

    minus_raw: Estimate
    minus_own: Estimate | None = added()  # Minus the one that this tag alone cross-fitted.


class TagScores(Scores):
    """Those of the saved method, and of the others that a paper reports."""

    rows: int
    raw: Scores | None = added()
    corrected: Scores | None = added()  # By the standard correction, fitted on all the tags.
    ece_floor: float | None = added()  # Of `corrected`, or else of the saved method.
    from_other_tags: CarryOver | None = added()


class Fault(Record):
    slope: float
    lean: Estimate  # The mean forecast minus the mean outcome.
    overconfidence: Estimate | None = added()  # The same of a noul's answers, and not of its yes.
    sharpness_gain: Estimate
    bias_gain: Estimate | None = None


class LearningCurve(Record):
    method: str
    points: list[CurvePoint]


class Classes(Record):
    names: list[str]
    confusion: list[tuple[int, int, int]]  # The label, the answer and the rows.
    reliability: list[list[Bin]]


class ConfidentError(Record):
    place: str
    label: str
    answer: str
    probability: float
    text: str | None = None


class RowToCheck(Record):
    place: str
    text: str | None = None


class CalibrationResults(Results):
    methods: dict[str, MethodScores]
    standard: str
    recommended: str
    recommended_on_all_rows: str
    fitted_rows: int
    threshold: ThresholdResult
    shipped: Shipped | None = None
    readings: list[ReadingResult] = Field(default_factory=list)
    shortlist: ShortlistResult | None = None
    head: HeadUse | None = None
    by_tag: dict[str, TagScores] = Field(default_factory=dict)
    macro: TagScores | None = added()  # The mean over `by_tag`, in which each tag counts alike.
    systems: SystemsResult | None = added()
    raters: RatersResult | None = added()
    thin_classes: dict[str, int] = Field(default_factory=dict)  # Too few groups for AUC's interval.
    fault: Fault | None
    reliability: dict[str, Reliability]
    separation: Separation
    learning_curve: LearningCurve
    risk_coverage: list[RiskPoint]
    classes: Classes | None
    confident_errors: list[ConfidentError]  # Only where the rows certify nothing that is saved.
    to_relabel: list[RowToCheck] = Field(default_factory=list)

    @property
    def chosen(self) -> str:
        """The saved method's row of the table."""
        return CHEAPER_HEAD if CHEAPER_HEAD in self.methods else row_name(self.recommended)

    @property
    def is_measurement(self) -> bool:
        """Where each row asks its own question, the run measures a model, and fills no column."""
        return self.task.question is None and self.fault is not None

    @property
    def stages(self) -> dict[str, str]:
        """The table's rows that runs are compared by."""
        if self.is_measurement:  # Then every model has the same correction.
            return {"raw": "raw", "corrected": self.standard}
        named = {"raw": "raw", "saved method": self.chosen}
        return {stage: method for stage, method in named.items() if method in self.methods}

    @property
    def first_method(self) -> str:
        """The row of the table that is nearest to the source as it came."""
        return next(name for name in ("raw", "answers", "head") if name in self.methods)

    def figures(self) -> dict[str, MethodScores]:
        return self.methods

    def estimate(self, method: str, metric: str) -> Estimate:
        return self.methods[method].metrics[metric]


def row_name(method: str) -> str:
    return "raw" if method == "none" else method
