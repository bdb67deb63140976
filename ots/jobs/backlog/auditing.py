"""Apply a calibration, unchanged, to newly labelled rows, and test its promises."""

import datetime
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ots.arrays import Flags, Indices
from ots.batch import NO_LABEL, PICKED, Example
from ots.certify import audits
from ots.drafts import Outputs, draft_in
from ots.errors import OtsError, worded_for
from ots.jobs.backlog.checking import Checker
from ots.jobs.backlog.models import ModelOptions, open_predictor
from ots.jobs.backlog.questions import (
    GivenOptions,
    GivenRaters,
    saved_specs,
    with_documents,
    with_raters,
)
from ots.jobs.picks import with_remembered_picks
from ots.jobs.returned import Returned
from ots.questions import as_text
from ots.report import audit as page
from ots.report.document import Document
from ots.report.writing import write_document
from ots.results.audit import (
    AUDIT_FILE,
    FORMAT_VERSION,
    AuditResults,
    Check,
    CountedOn,
    Outcome,
    QuestionAudit,
)
from ots.results.files import is_run, write_json
from ots.rules.file import Calibration
from ots.rules.matching import Calibrations, load_calibrations
from ots.rules.predictor import UNFAMILIAR
from ots.rules.stored import RowMarks, by_place, in_any_order
from ots.settings import Settings
from ots.tables.cells import is_blank, listed
from ots.tables.columns import ROW_AT, SAMPLE_AT, Column, Fields, Names, named
from ots.tables.exports import export_columns
from ots.tables.load import read_tasks
from ots.tables.rows import Rows
from ots.tables.spec import QuestionSpec
from ots.tables.task import UNLABELLED, Task

_CLEAR_REUSE = 5  # Standard errors.
_MOST_COINCIDING = 0.1  # Of new rows, with the very probabilities of a fitted row.

_log = logging.getLogger(__name__)


class Audit(Returned):
    """`verdict` is holds, broken, too few rows to tell, or no promise. `results` is audit.json."""

    def __init__(self, results: AuditResults) -> None:
        self.results, self.verdict = results, results.verdict
        self.inputs: Collection[Path] = ()  # The files that saving must not replace.

    def _write(self, folder: Path, *, force: bool) -> Document:
        outputs = audit_outputs(folder, self.inputs, force=force)
        with draft_in(folder) as draft:
            write_document(document := page.build(self.results), draft)
            write_json(self.results.model_dump(mode="json"), draft / AUDIT_FILE)
            outputs.publish(draft, index=AUDIT_FILE)
        return document

    def __repr__(self) -> str:
        return "\n".join(map(str, page.findings(self.results)))


def audit_outputs(folder: Path, inputs: Collection[Path], *, force: bool) -> Outputs:
    if folder.is_file():
        raise OtsError(f"{folder} is a file.", "Name a folder for the audit.")
    if is_run(folder) and not force:
        raise OtsError(
            f"{folder} holds a run's own report.",
            "Name another folder for the audit.",
            "To replace that report, add {force}.",
        )
    return Outputs(folder, "audit", force, inputs)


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
    **model: Unpack[ModelOptions],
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
    specs = with_raters(saved_specs(fitted, label, question, options), raters)
    fields = Fields(state=state, group=group, sheet=sheet, encoding=encoding)
    if seed < 0:
        raise OtsError(f"The seed is {seed}.", "Give 0 or more.")
    rows, warnings = _open(data, fitted, specs, fields), []
    specs = [_with_raters_found(each, rows) for each in specs]
    present = [each for each in specs if rows.has(each.label_at)]
    if absent := list(dict.fromkeys(e.label[0] for e in specs if not rows.has(e.label_at))):
        warnings.append(f"{rows.name} has no labels for {listed(absent)}, so that is not audited.")
    if rows.fields.group and not rows.has(rows.fields.at("group")):
        # audit.json keeps the text, so it names no one front end's setting.
        warnings.append(
            f"The calibration's rows were grouped by {rows.fields.group!r}, and {rows.name} has no "
            "such column. Its rows count as independent. If not, name the column that links them."
        )
    loaded = read_tasks(rows, {each.name: each for each in present}, keep_unlabelled=True)
    cache_dir = model.get("cache_dir", Settings.cache_dir)
    tasks = [with_remembered_picks(each.answerable(), cache_dir) for each in loaded.values()]
    warnings += dict.fromkeys(note for each in tasks for note in each.notes)
    drawn = [each.without(lambda row: row.mark == PICKED, "picked") for each in tasks]
    with open_predictor(fitted, present, model) as predictor:
        (answered,) = predictor.decide_each([drawn], max(map(len, drawn)), rows.name)
    checkers = [Checker(task, found) for task, (_, found) in zip(drawn, answered, strict=True)]
    promises = max(sum(each.promise_count for each in checkers), 1)
    questions = {
        name: _audit_question(checker, _seen(task), promises, seed)
        for name, task, checker in zip(loaded, tasks, checkers, strict=True)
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


def _open(data: Any, fitted: Calibration, specs: Sequence[QuestionSpec], fields: Fields) -> Rows:
    """Any one question's labels are enough, and a group that nobody named here may be absent."""
    fields, optional = with_documents(fields, fitted, specs)
    if fields.group is None:
        groups = (origin.group for each in specs if (origin := each.saved_rule.origin))
        fields = replace(fields, group=next(filter(None, groups), None))
        optional.append(fields.at("group"))
    columns = [column for each in specs for column in each.columns]
    remembered = [named("raters", name) for each in specs for name in each.remembered_raters]
    labels = [*(each.label_at for each in specs), *remembered]
    if len(labels) > 1:
        given = {column for each in specs for column in each.raters_at}
        optional += [column for column in labels if column not in given]
        columns += [*remembered, *chain.from_iterable(map(export_columns, remembered))]
        columns.append(Column("label", tuple(dict.fromkeys(each.names[0] for each in labels))))
    return Rows(data, fields, [*columns, SAMPLE_AT, ROW_AT], [*optional, SAMPLE_AT])


def _with_raters_found(spec: QuestionSpec, rows: Rows) -> QuestionSpec:
    """Remembered columns that are filled in come before the label column."""
    columns = filter(rows.has, (named("raters", name) for name in spec.remembered_raters))
    filled = [at.names[0] for at in columns if not all(is_blank(r.values.get(at)) for r in rows)]
    return replace(spec, raters=tuple(filled)) if filled else spec


def _outcome(checks: list[Check]) -> Outcome:
    return audits.together([each.verdict for each in checks]) if checks else "no promise"


def _seen(task: Task) -> Flags | None:
    """Which of its random rows the calibration was fitted or certified on, if it can tell."""
    rule, rows = task.spec.saved_rule, [row for row in task.examples if row.mark != PICKED]
    if rule.origin and (marks := rule.origin.row_marks):
        if not rule.origin.state:
            if (known := _seen_without_documents(marks, rows)) is not None:
                return known
        elif task.has_documents:
            return np.array(marks.holds(row.document for row in rows), bool)
    labelled = task.take(np.flatnonzero(task.labels != NO_LABEL))
    # Without documents, any file of the same length whose labels are all one has the same digest.
    if len(set(labelled.labels)) < (1 if task.has_documents else 2):
        return None
    if labelled.digest == rule.fitted_on.data_sha256:
        return np.array([row.label is not None for row in rows], bool)
    return None


def _seen_without_documents(marks: RowMarks, rows: list[Example]) -> np.ndarray | None:
    """Those that have a fitted row's answers, or its place too, if chance cannot explain it."""
    if marks.holds([in_any_order(rows)])[0]:
        return np.array([row.label is not None for row in rows], bool)
    known = np.array(marks.holds(row.fingerprint for row in rows), bool)
    if known.sum() > _MOST_COINCIDING * len(rows) + _CLEAR_REUSE:
        return known
    known = np.array(marks.holds(map(by_place, rows)), bool)
    counts = Counter(row.fingerprint for row in rows)
    chances = np.array([counts[row.fingerprint] for row in rows]) / max(len(rows), 1)
    spread = np.sqrt(chances @ (1 - chances))
    return known if known.sum() > chances.sum() + _CLEAR_REUSE * (spread + 1) else None


def _audit_question(
    checker: Checker, known: Flags | None, promises: int, seed: int
) -> QuestionAudit:
    task, prediction = checker.task, checker.prediction
    rule, rows = task.spec.saved_rule, task.examples
    seen = np.zeros(len(rows), bool) if known is None else known
    readable = np.delete(np.arange(len(rows)), list(prediction.unread))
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
    picked, seen_rows = task.left_out.get("picked", 0), int(checker.labelled[old].sum())
    left_out = Counter(task.left_out) + Counter(
        {
            UNLABELLED: int((~checker.labelled[readable]).sum()),
            "too long": len(prediction.unread),
        }
    )
    threshold, shortlist, lists = rule.threshold, rule.shortlist, prediction.decisions.listed
    automated = audits.exact_share(int(checker.automated[tested].sum()), len(tested))
    sizes = [] if lists is None else lists[tested].sum(axis=1).tolist()
    unfamiliar = sum(prediction.withheld.get(row) == UNFAMILIAR for row in counted)
    new_classes = Counter(rows[at].new_class for at in readable if rows[at].new_class)
    return QuestionAudit(
        question=as_text(checker.question.instructions),
        verdict=_outcome(checks + by_row),
        checks=checks,
        checks_by_row=by_row or None,
        tolerance=threshold.tolerance if threshold else 0,
        rows=len(counted),
        groups=len(tested),
        seen_rows=None if known is None else seen_rows,
        unfamiliar_rows=unfamiliar if rule.gate else None,
        left_out=dict(left_out),
        accuracy=audits.exact_share(int((~checker.wrong[tested]).sum()), len(tested)),
        automated=automated if threshold else None,
        automated_at_certification=threshold.coverage if threshold else None,
        shortlist_size=float(np.mean(sizes)) if sizes else None,
        shortlist_size_at_certification=shortlist.size if shortlist else None,
        by_class=checker.by_class(tested),
        new_classes=dict(new_classes.most_common()) or None,
        lost_classes=checker.lost_classes(readable, tested) or None,
        warnings=_warnings(seen_rows, picked, len(prediction.unread)),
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
