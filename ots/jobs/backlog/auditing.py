"""Apply a calibration, unchanged, to newly labelled rows, and test its promises."""

import datetime
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from ots.certify import audits
from ots.errors import OtsError, worded_for
from ots.jobs.backlog.answering import Answerer, ModelOptions, needs_documents
from ots.jobs.backlog.audit_result import Audit
from ots.jobs.backlog.checking import Outcomes, by_class, check_promises, promise_count
from ots.jobs.backlog.reading import progress
from ots.jobs.backlog.subjects import GivenOptions, Subject, subjects_of, with_documents
from ots.questions import as_text
from ots.results.audit import FORMAT_VERSION, AuditResults, Outcome, QuestionAudit
from ots.rules.file import Calibration
from ots.rules.merging import Calibrations, load_calibrations
from ots.rules.predictor import Prediction
from ots.tables.cells import listed
from ots.tables.columns import Column
from ots.tables.examples import Example, Task
from ots.tables.fields import Fields, Names
from ots.tables.load import open_labelled, read_tasks
from ots.tables.rows import Rows

_log = logging.getLogger(__name__)


@worded_for("apply")
def audit(
    data: Any,
    calibration: Calibrations,
    *,
    state: Names = None,
    label: Names = None,
    group: str | None = None,
    question: object = None,
    options: GivenOptions = None,
    sheet: str | None = None,
    encoding: str | None = None,
    seed: int = 0,
    **reading: Unpack[ModelOptions],
) -> Audit:
    """Test whether the calibration's promises still hold on a random sample of new rows.

    The arguments are `predict`'s. `group` is a column that links rows which are not independent,
    and `seed` chooses the one row of each group that counts. `options` names a noul's two labels,
    the one for no first, if they are unlike those that it was fitted on.

    >>> import pandas as pd
    >>> from ots import Noul
    >>> from ots.evaluation import audit, evaluate
    >>> labelled = pd.DataFrame({"refund": ["yes", "no"] * 150, "p": [0.9, 0.2] * 150})
    >>> asked = {"refund": Noul(instructions="Is money asked back?")}
    >>> calibration = evaluate(labelled, asked, probabilities={"refund": "p"}).calibration
    >>> later = pd.DataFrame({"refund": ["ja", "nein"] * 100, "p": [0.95, 0.1] * 100})
    >>> audit(later, calibration, options={"refund": ["nein", "ja"]}).verdict
    'holds'
    """
    fitted = load_calibrations(calibration)
    subjects = subjects_of(fitted, label, question, options)
    fields = Fields(state, group, sheet=sheet, encoding=encoding)
    return audit_rows(data, fitted, subjects, fields, seed, reading)


def audit_rows(
    data: Any,
    fitted: Calibration,
    subjects: Sequence[Subject],
    fields: Fields,
    seed: int,
    reading: ModelOptions,
) -> Audit:
    if seed < 0:
        raise OtsError(f"The seed is {seed}.", "Give 0 or more.")
    need_state, warnings = needs_documents(fitted, subjects), []
    rows = _open(data, subjects, fields, need_state)
    present = [each for each in subjects if rows.has(each.asked.label_at)]
    if absent := [each.name for each in subjects if not rows.has(each.asked.label_at)]:
        warnings.append(f"{rows.name} has no labels for {listed(absent)}, so that is not audited.")
    if rows.fields.group and not rows.has(rows.fields.group_at):
        # audit.json keeps the text, so it names no one front end's setting.
        warnings.append(
            f"The calibration's rows were grouped by {rows.fields.group!r}, and {rows.name} has no "
            "such column. Its rows count as independent. If not, name the column that links them."
        )
    tasks = read_tasks(rows, {each.name: each.asked for each in present}, need_state=need_state)
    kept = [[row for row in task.examples if not row.picked] for task in tasks.values()]
    cases = [
        each.cases(own, (row.probabilities for row in own))
        for each, own in zip(present, kept, strict=True)
    ]
    with (
        Answerer(fitted, present, reading) as answerer,
        progress(sum(map(len, kept)), rows.name, slow=need_state) as advance,
    ):
        answers = answerer.answer(cases, rows.name, advance)

    promises = max(sum(map(promise_count, present)), 1)
    questions = {
        each.name: _audit_question(each, tasks[each.name], own_rows, own_answers, promises, seed)
        for each, own_rows, own_answers in zip(present, kept, answers, strict=True)
    }
    results = AuditResults(
        format_version=FORMAT_VERSION,
        verdict=_outcome([check.verdict for each in questions.values() for check in each.checks]),
        source=rows.name,
        model=fitted.model,
        date=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        seed=seed,
        questions=questions,
        warnings=warnings,
    )
    for warning in results.all_warnings:
        _log.warning("%s", warning)
    return Audit(results)


def _open(data: Any, subjects: Sequence[Subject], fields: Fields, need_state: bool) -> Rows:
    """Any one question's labels are enough, and a group that nobody named here may be absent."""
    fields, optional = with_documents(fields, subjects, needed=need_state)
    if fields.group is None:
        groups = (each.origin.group for each in subjects if each.origin)
        fields = fields._replace(group=next(filter(None, groups), None))
        optional.append(fields.group_at)
    columns = [column for each in subjects for column in each.asked.columns]
    if len(subjects) > 1:
        optional += [each.asked.label_at for each in subjects]
        columns.append(Column("label", tuple(each.name for each in subjects)))
    return open_labelled(data, fields, columns, optional)


def _outcome(verdicts: list[audits.Verdict]) -> Outcome:
    return audits.together(verdicts) if verdicts else "no promise"


def _seen(subject: Subject, task: Task, rows: list[Example]) -> np.ndarray | None:
    """Which rows the calibration was fitted or certified on, if it can tell."""
    if subject.origin and subject.origin.row_marks and task.has_documents:
        return np.array(subject.origin.row_marks.holds(row.document for row in rows), bool)
    if task.digest == subject.rule.fitted_on.data_sha256:
        return np.ones(len(rows), bool)
    return None


def _audit_question(
    subject: Subject, task: Task, rows: list[Example], answers: Prediction, promises: int, seed: int
) -> QuestionAudit:
    threshold, shortlist = subject.rule.threshold, subject.rule.shortlist
    tolerance = threshold.tolerance if threshold else 0
    labels, groups = np.array([(row.label, row.group) for row in rows], int).reshape(-1, 2).T
    decided = answers.decisions
    lists = np.ones(decided.probabilities.shape, bool) if decided.listed is None else decided.listed
    outcomes = Outcomes(
        labels,
        answers.automated,
        np.abs(decided.picks - labels) > tolerance,
        ~lists[np.arange(len(rows)), labels],
    )
    known = _seen(subject, task, rows)
    seen = np.zeros(len(rows), bool) if known is None else known
    readable = ~np.isin(np.arange(len(rows)), list(answers.unread))
    new, old = (
        audits.one_of_each_group(np.flatnonzero(readable & part), groups, seed)
        for part in (~seen, seen)
    )
    tested = outcomes.take(new)
    checks = list(check_promises(subject, tested, audits.FALSE_ALARMS / promises))
    on_seen = check_promises(
        subject, outcomes.take(old), audits.FALSE_ALARMS_ON_SEEN_ROWS / promises, seen=True
    )
    checks += [each for each in on_seen if each.verdict == "broken"]
    picked = len(task.examples) - len(rows)
    left_out = Counter(task.left_out) + Counter({"picked": picked, "too long": len(answers.unread)})
    return QuestionAudit(
        question=as_text(subject.question.instructions),
        verdict=_outcome([each.verdict for each in checks]),
        checks=checks,
        tolerance=tolerance,
        rows=int((readable & ~seen).sum()),
        groups=len(new),
        seen_rows=None if known is None else int(seen.sum()),
        left_out=dict(left_out),
        accuracy=audits.exact_share(int((~tested.wrong).sum()), len(new)),
        automated=audits.exact_share(int(tested.automated.sum()), len(new)) if threshold else None,
        automated_at_certification=threshold.coverage if threshold else None,
        shortlist_size=float(lists[new].sum(axis=1).mean()) if shortlist and len(new) else None,
        shortlist_size_at_certification=shortlist.size if shortlist else None,
        by_class=by_class(subject, tested),
        warnings=_warnings(int(seen.sum()), picked, len(answers.unread)),
    )


def _warnings(seen: int, picked: int, too_long: int) -> list[str]:
    told = {
        "were among those that the calibration was fitted on. They would flatter it, so they are "
        "left out of the figures: they can show a promise broken, but never kept.": seen,
        "were picked for being uncertain. They are no random sample, so they are left out.": picked,
        "are too long to read. They would go to a person, so they are left out.": too_long,
    }
    return [f"{count:,} of the rows {text}" for text, count in told.items() if count]
