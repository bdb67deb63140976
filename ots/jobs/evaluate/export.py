"""A scorer, with all that calibration.json says of where it came from."""

import numpy as np

from ots.arrays import Floats, Indices, top_options
from ots.jobs.evaluate.describe import document_tokens
from ots.jobs.evaluate.evidence import Evidence
from ots.questions import as_text, canonical_order
from ots.reading.extent import ENCODER_ALONE, Extent
from ots.reading.prompt import PROMPT_VERSION, is_long_list, wording_digest
from ots.rules.file import Calibration
from ots.rules.merging import apart
from ots.rules.origin import FittedOn, Origin
from ots.rules.rule import Rule
from ots.rules.scorer import Scorer
from ots.rules.stored import RowMarks
from ots.tables.examples import Task


def as_calibration(evidence: Evidence, rules: list[Rule]) -> Calibration:
    return Calibration(
        model=evidence.answered.identity,
        prompt_version=PROMPT_VERSION,
        wording=wording_digest(),
        orders=evidence.first.orders,
        corrections=apart(rules),
    )


def as_rule(
    evidence: Evidence,
    scorer: Scorer,
    fit_rows: Indices,
    origin: Origin | None,
    extent: Extent | None = None,
) -> Rule:
    """It makes no promise yet."""
    task, fields = evidence.task, dict(scorer)
    fields["long_list"] = is_long_list(task.examples[fit_rows[0]].question)
    preface = None if extent == ENCODER_ALONE else task.preface or None
    if preface:  # The examples are of this question.
        fields["question"] = task.only_question
    return Rule(
        **fields,
        note=_note(scorer, preface),
        preface=preface,
        log_zero=evidence.log_zero,
        origin=origin,
        extent=extent,
        fitted_on=FittedOn(
            task=task.name,
            rows=len(fit_rows),
            groups=len(np.unique(task.groups[fit_rows])),
            data_sha256=task.digest,
            document_tokens=document_tokens(evidence.answered.readouts),
        ),
    )


def _note(scorer: Scorer, preface: str | None) -> str:
    notes = []
    if scorer.method == "none":
        notes.append(
            "No correction helped beyond noise on held-out rows, so this one changes nothing."
        )
    elif scorer.scale < 0:
        notes.append(
            "The slope is negative, so this turns the model's answers round. Check the labels."
        )
    if preface:
        notes.append("The prompt shows labelled rows as examples, so this file holds their text.")
    return " ".join(notes)


def origin_of(task: Task, unseen: Floats, group: str | None) -> Origin | None:
    """`unseen` are the rule's answers to rows that it did not see."""
    if not (question := task.only_question):
        return None
    documents, characters = [row.document for row in task.examples], None
    marks = RowMarks.of(f"{row.row} {row.given}" for row in task.examples)
    if task.has_documents:
        characters = int(np.median([len(as_text(document)) for document in documents]))
        marks = RowMarks.of([*task.shown, *documents])
    picks = np.bincount(top_options(unseen, canonical_order(question)), minlength=unseen.shape[1])
    return Origin(
        question=question,
        label=task.label_column,
        state=list(task.state_columns),
        answers=task.label_names or task.options[0],
        label_type=task.label_type,
        group=group,
        probability=task.probability_columns,
        systems=task.systems,
        raters=list(task.raters) or None,
        multi=task.part,
        answer_shares=(picks / picks.sum()).tolist(),
        median_characters=characters,
        row_marks=marks,
    )
