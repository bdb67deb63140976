"""audit.json: how a calibration's promises fared on newly labelled rows."""

from typing import Literal

from ots.backends.models import ModelIdentity
from ots.certify.audits import Verdict
from ots.records import Record, added
from ots.rules.promises import ClassCount
from ots.stats.bootstrap import Estimate

AUDIT_FILE = "audit.json"
FORMAT_VERSION = 1
_MOST_NAMED = 5  # Questions, in a warning that they all share.

Outcome = Verdict | Literal["no promise"]
CountedOn = Literal["new rows", "seen rows", "all rows"]


class Check(Record):
    """At most `limit` of `rows` were to be `errors`.

    For `risk` those are automated answers, and the wrong ones. For `miss` they are the rows of the
    class `option`, and those automated wrongly. For `shortlist` they are all rows, and those whose
    shortlist lacks the label.
    """

    promise: Literal["risk", "miss", "shortlist"]
    option: str | None
    limit: float
    confidence: float
    on: CountedOn
    rows: int
    errors: int
    rate: Estimate
    at_certification: float | None
    p_value: float  # Of so many errors, were the true rate `limit`.
    broken_below: float  # This check's share of the false alarms.
    verdict: Verdict
    independent_rows: float | None = added()  # What `rows` are worth, where groups make it less.
    unlabelled: int | None = added()  # Set where only so many blank labels keep it from holding.


class LostClass(Record):
    rows: int
    missed: int


class ClassAudit(Record):
    now: ClassCount
    missed: Estimate
    at_certification: ClassCount | None


class QuestionAudit(Record):
    question: str
    verdict: Outcome
    checks: list[Check]
    tolerance: int
    rows: int  # New ones. All the figures are of one such row from each of `groups`.
    groups: int
    seen_rows: int | None  # None where the calibration cannot tell.
    left_out: dict[str, int]
    accuracy: Estimate
    automated: Estimate | None
    automated_at_certification: float | None
    shortlist_size: float | None
    shortlist_size_at_certification: float | None
    by_class: dict[str, ClassAudit]  # By the label column's words.
    warnings: list[str]
    # Where counting every row, as users do, differs from counting one of each group.
    checks_by_row: list[Check] | None = added()
    unfamiliar_rows: int | None = added()  # Those of `rows` that the gate stops, if there is one.
    new_classes: dict[str, int] | None = added()  # The rows of each label that is no option.
    lost_classes: dict[str, LostClass] | None = added()  # Automated away, against no promise.

    @property
    def all_checks(self) -> list[Check]:
        return self.checks + (self.checks_by_row or [])


class AuditResults(Record):
    format_version: int
    verdict: Outcome
    source: str
    model: ModelIdentity
    date: str
    seed: int
    questions: dict[str, QuestionAudit]  # By label column.
    warnings: list[str]

    @property
    def all_warnings(self) -> list[str]:
        """With the questions' own, each said once."""
        names: dict[str, list[str]] = {}
        for name, question in self.questions.items():
            for text in question.warnings:
                names.setdefault(text, []).append(repr(name))
        told = list(self.warnings)
        for text, own in names.items():
            is_general = len(own) == len(self.questions) > _MOST_NAMED
            told.append(text if is_general else f"For {', '.join(own)}: {text}")
        return told
