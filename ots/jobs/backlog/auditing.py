"""Apply a calibration, unchanged, to newly labelled rows, and test its promises."""

import datetime
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from ots.arrays import Indices
from ots.certify import audits
from ots.errors import OtsError, worded_for
from ots.jobs.backlog.answering import CACHE_DIR, Answerer, ModelOptions, needs_documents
from ots.jobs.backlog.audit_result import Audit
from ots.jobs.backlog.checking import Checker, promise_count
from ots.jobs.backlog.raters import GivenRaters, remembered_raters, with_raters, with_raters_found
from ots.jobs.backlog.subjects import GivenOptions, Subject, by_column, subjects_of, with_documents
from ots.jobs.picks import with_remembered_picks
from ots.questions import as_text
from ots.results.audit import FORMAT_VERSION, AuditResults, Check, CountedOn, Outcome, QuestionAudit
from ots.rules.file import Calibration
from ots.rules.merging import Calibrations, load_calibrations
from ots.rules.predictor import UNFAMILIAR, Prediction
from ots.rules.stored import RowMarks
from ots.tables.cells import listed
from ots.tables.columns import Column
from ots.tables.examples import Example, Task
from ots.tables.fields import Fields, Names
from ots.tables.load import open_labelled, read_tasks
from ots.tables.multi import new_labels
from ots.tables.rows import Rows

_CLEAR_REUSE = 5  # Standard errors.

_log = logging.getLogger(__name__)


@worded_for("apply")
def audit(
    data: Any,
    calibration: Calibrations,
    *,
    state: Names = None,
    label: Names = None,
    raters: GivenRaters = None,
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
    the one for no first, if they are unlike those that it was fitted on. `raters` names the
    columns of several people's labels, whose majority is then the label.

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
    subjects = with_raters(subjects_of(fitted, label, question, options), raters)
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
    subjects = [with_raters_found(each, rows) for each in subjects]
    present = [each for each in subjects if rows.has(each.asked.label_at)]
    lacking = (each.column for each in subjects if not rows.has(each.asked.label_at))
    if absent := list(dict.fromkeys(lacking)):
        warnings.append(f"{rows.name} has no labels for {listed(absent)}, so that is not audited.")
    if rows.fields.group and not rows.has(rows.fields.group_at):
        # audit.json keeps the text, so it names no one front end's setting.
        warnings.append(
            f"The calibration's rows were grouped by {rows.fields.group!r}, and {rows.name} has no "
            "such column. Its rows count as independent. If not, name the column that links them."
        )
    asked = {each.name: each.asked for each in present}
    tasks = read_tasks(rows, asked, need_state=need_state, auditing=True)
    for first, *_ in by_column(present):
        if first.part and (new := new_labels(first.asked, rows)):
            warnings.append(
                f"The column {first.column!r} has labels that the calibration lacks: "
                f"{listed(list(new))}. They are never answered, and no promise covers them. Fit "
                "again to include them."
            )
    for name, task in tasks.items():
        tasks[name], notes = with_remembered_picks(task, reading.get("cache_dir", CACHE_DIR))
        warnings += [note for note in notes if note not in warnings]
    kept = [[row for row in task.examples if not row.picked] for task in tasks.values()]
    cases = [each.cases_of(own) for each, own in zip(present, kept, strict=True)]
    with (
        Answerer(fitted, present, reading) as answerer,
        answerer.progress(list(map(len, kept)), rows.name) as progress,
    ):
        answers = answerer.answer(cases, rows.name, progress)

    promises = max(sum(map(promise_count, present)), 1)
    named_groups = rows.has(rows.fields.group_at)
    questions = {
        each.name: _audit_question(each, tasks[each.name], own, promises, seed, named_groups)
        for each, own in zip(present, answers, strict=True)
    }
    results = AuditResults(
        format_version=FORMAT_VERSION,
        verdict=_outcome([check for each in questions.values() for check in each.all_checks]),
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
    remembered = [column for each in subjects for column in remembered_raters(each)]
    labels = [*(each.asked.label_at for each in subjects), *remembered]
    if len(labels) > 1:
        given = {column for each in subjects for column in each.asked.raters_at}
        optional += [column for column in labels if column not in given]
        columns += [*remembered, Column("label", tuple(dict.fromkeys(c.names[0] for c in labels)))]
    return open_labelled(data, fields, columns, optional)


def _outcome(checks: list[Check]) -> Outcome:
    return audits.together([each.verdict for each in checks]) if checks else "no promise"


def _seen(subject: Subject, task: Task, rows: list[Example]) -> np.ndarray | None:
    """Which rows the calibration was fitted or certified on, if it can tell."""
    if subject.origin and (marks := subject.origin.row_marks):
        if not subject.origin.state:
            if (known := _seen_by_place(marks, rows)) is not None:
                return known
        elif task.has_documents:
            return np.array(marks.holds(row.document for row in rows), bool)
    labelled = [row for row in task.examples if row.label is not None]
    # Without documents, any file of the same length whose labels are all one has the same digest.
    if not task.has_documents and len({row.label for row in labelled}) < 2:
        return None
    if labelled and replace(task, examples=labelled).digest == subject.rule.fitted_on.data_sha256:
        return np.array([row.label is not None for row in rows], bool)
    return None


def _seen_by_place(marks: RowMarks, rows: list[Example]) -> np.ndarray | None:
    """Those that stand where a fitted row stood, with its answers, if chance cannot explain it."""
    known = np.array(marks.holds(f"{row.row} {row.given}" for row in rows), bool)
    counts = Counter(row.given for row in rows)
    chances = np.array([counts[row.given] for row in rows]) / max(len(rows), 1)
    spread = np.sqrt(chances @ (1 - chances))
    return known if known.sum() > chances.sum() + _CLEAR_REUSE * (spread + 1) else None


def _audit_question(
    subject: Subject, task: Task, answers: Prediction, promises: int, seed: int, named_groups: bool
) -> QuestionAudit:
    rule, rows = subject.rule, [row for row in task.examples if not row.picked]
    checker = Checker(subject, rows, answers, named_groups=named_groups)
    known = _seen(subject, task, rows)
    seen = np.zeros(len(rows), bool) if known is None else known
    readable = np.delete(np.arange(len(rows)), list(answers.unread))
    new, old = readable[~seen[readable]], readable[seen[readable]]

    by_group = checker.one_of_each_group(new, seed)
    checks, by_row = _both_ways(checker, by_group, new, audits.FALSE_ALARMS / promises, seen=False)
    if len(old):
        on_seen, on_all = _both_ways(
            checker,
            checker.one_of_each_group(old, seed),
            readable,
            audits.FALSE_ALARMS_ON_SEEN_ROWS / promises,
            seen=True,
        )
        # Seen rows never help, but a document that keeps coming back is part of the backlog.
        holds_so_far = _outcome(checks + by_row) == "holds"
        checks += [each for each in on_seen if each.verdict == "broken"]
        by_row += [
            each
            for each in on_all
            if each.verdict == "broken" or (holds_so_far and each.verdict != "holds")
        ]

    tested, counted = by_group[checker.labelled[by_group]], new[checker.labelled[new]]
    picked, seen_rows = len(task.examples) - len(rows), int(checker.labelled[old].sum())
    left_out = Counter(task.left_out) + Counter(
        {
            "without a label": int((~checker.labelled[readable]).sum()),
            "picked": picked,
            "too long": len(answers.unread),
        }
    )
    threshold, shortlist, lists = rule.threshold, rule.shortlist, answers.decisions.listed
    automated = audits.exact_share(int(checker.automated[tested].sum()), len(tested))
    sizes = [] if lists is None else lists[tested].sum(axis=1).tolist()
    strangers = sum(answers.withheld.get(row) == UNFAMILIAR for row in counted)
    new_classes = Counter(rows[at].new_class for at in readable if rows[at].new_class)
    return QuestionAudit(
        question=as_text(subject.question.instructions),
        verdict=_outcome(checks + by_row),
        checks=checks,
        checks_by_row=by_row or None,
        tolerance=threshold.tolerance if threshold else 0,
        rows=len(counted),
        groups=len(tested),
        seen_rows=None if known is None else seen_rows,
        unfamiliar_rows=strangers if rule.gate else None,
        left_out=dict(left_out),
        accuracy=audits.exact_share(int((~checker.wrong[tested]).sum()), len(tested)),
        automated=automated if threshold else None,
        automated_at_certification=threshold.coverage if threshold else None,
        shortlist_size=float(np.mean(sizes)) if sizes else None,
        shortlist_size_at_certification=shortlist.size if shortlist else None,
        by_class=checker.by_class(tested),
        new_classes=dict(new_classes.most_common()) or None,
        lost_classes=checker.lost_classes(readable, tested) or None,
        warnings=_warnings(seen_rows, picked, len(answers.unread)),
    )


def _both_ways(
    checker: Checker, by_group: Indices, by_row: Indices, false_alarms: float, *, seen: bool
) -> tuple[list[Check], list[Check]]:
    """The tests by row are made only where they differ, and then take half of the false alarms."""
    on: CountedOn = "seen rows" if seen else "new rows"
    if len(by_row) == len(by_group):
        return checker.checks(by_group, on, false_alarms), []
    return (
        checker.checks(by_group, on, false_alarms / 2),
        checker.checks(by_row, "all rows" if seen else on, false_alarms / 2),
    )


def _warnings(seen: int, picked: int, too_long: int) -> list[str]:
    told = {
        "were among those that the calibration was fitted on. They would flatter it, so they are "
        "left out of the figures: they can count against a promise, but never for it.": seen,
        "were picked for being uncertain. They are no random sample, so they are left out.": picked,
        "are too long to read. They would go to a person, so they are left out.": too_long,
    }
    return [f"{count:,} of the rows {text}" for text, count in told.items() if count]
