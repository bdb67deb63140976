"""What a calibration study finds about other systems' answers, and about several raters."""

from ots.records import Record
from ots.stats.records import Estimate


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
