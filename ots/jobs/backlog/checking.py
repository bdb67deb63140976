"""One question's answers and labels -> the test of each of its promises."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import Indices
from ots.certify.audits import chance_of_so_many, exact_share, judge
from ots.jobs.backlog.subjects import Subject
from ots.questions import option_names
from ots.results.audit import Check, ClassAudit
from ots.rules.promises import count_by_class


class Outcomes(NamedTuple):
    """A value for each row."""

    labels: Indices
    automated: np.ndarray
    wrong: np.ndarray  # Beyond the tolerance.
    unlisted: np.ndarray  # Whether the shortlist lacks the label.

    def take(self, rows: Indices) -> "Outcomes":
        return Outcomes(*(values[rows] for values in self))


def promise_count(subject: Subject) -> int:
    threshold = subject.rule.threshold
    return sum(map(bool, (threshold, threshold and threshold.miss, subject.rule.shortlist)))


def by_class(subject: Subject, outcomes: Outcomes) -> dict[str, ClassAudit]:
    threshold, classes = subject.rule.threshold, {}
    before = (threshold.by_class if threshold else None) or {}
    options = option_names(subject.question)
    counts = count_by_class(options, outcomes.labels, outcomes.automated, outcomes.wrong)
    for answer, (option, now) in zip(subject.answers, counts.items(), strict=True):
        classes[answer] = ClassAudit(
            now=now, missed=exact_share(now.missed, now.rows), at_certification=before.get(option)
        )
    return classes


def check_promises(
    subject: Subject, outcomes: Outcomes, false_alarms: float, *, seen: bool = False
) -> Iterator[Check]:
    """`false_alarms` is each promise's share. The classes divide theirs among them."""

    def check(errors: int, rows: int, limit: float, share: float, **fields: Any) -> Check:
        return Check(
            limit=limit,
            on="seen rows" if seen else "new rows",
            rows=rows,
            errors=errors,
            rate=exact_share(errors, rows),
            p_value=chance_of_so_many(errors, rows, limit),
            broken_below=share,
            verdict=judge(errors, rows, limit, fields["confidence"], share),
            option=fields.pop("option", None),
            **fields,
        )

    if threshold := subject.rule.threshold:
        before = (threshold.by_class or {}).values()
        yield check(
            int((outcomes.automated & outcomes.wrong).sum()),
            int(outcomes.automated.sum()),
            threshold.risk,
            false_alarms,
            promise="risk",
            confidence=threshold.confidence,
            at_certification=_share(
                sum(c.missed for c in before), sum(c.automated for c in before)
            ),
        )
        for name, each in by_class(subject, outcomes).items() if threshold.miss else ():
            then = each.at_certification
            yield check(
                each.now.missed,
                each.now.rows,
                float(
                    threshold.miss_limits(option_names(subject.question))[
                        subject.answers.index(name)
                    ]
                ),
                false_alarms / len(subject.answers),
                promise="miss",
                option=name,
                confidence=threshold.confidence,
                at_certification=_share(then.missed, then.rows) if then else None,
            )
    if shortlist := subject.rule.shortlist:
        yield check(
            int(outcomes.unlisted.sum()),
            len(outcomes.labels),
            shortlist.risk,
            false_alarms,
            promise="shortlist",
            confidence=shortlist.confidence,
            at_certification=1 - shortlist.coverage,
        )


def _share(count: int, rows: int) -> float | None:
    return count / rows if rows else None
