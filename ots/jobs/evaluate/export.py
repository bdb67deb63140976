"""A scorer, with all that calibration.json says of where it came from."""

import numpy as np

from ots.arrays import Indices
from ots.jobs.evaluate.describe import document_tokens
from ots.jobs.evaluate.evidence import Evidence
from ots.prompting.prompt import PROMPT_VERSION, is_long_list, wording_digest
from ots.prompting.readout import ENCODER_ALONE, Extent
from ots.rules.file import Calibration
from ots.rules.matching import apart
from ots.rules.origin import FittedOn, Origin
from ots.rules.rule import Rule
from ots.rules.scorer import Scorer
from ots.rules.stored import RowMarks
from ots.tables.task import Task


def as_calibration(evidence: Evidence, rules: list[Rule]) -> Calibration:
    return Calibration(
        model=evidence.answered.identity,
        prompt_version=PROMPT_VERSION,
        wording=wording_digest(),
        orders=evidence.recipe.orders,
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
    own = evidence.first.orders
    if preface or own != evidence.recipe.orders:  # The examples or the order are this question's.
        fields["question"] = task.only_question
    return Rule(
        **fields,
        note=_note(scorer, preface),
        preface=preface,
        bare=evidence.recipe.bare or None,
        log_zero=evidence.log_zero,
        origin=origin,
        extent=extent,
        cutoff=evidence.dataset.cutoff,
        orders=own if task.only_question and own != evidence.recipe.orders else None,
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


def origin_of(task: Task, unseen: Indices) -> Origin | None:
    """`unseen` are the rule's answers to rows that it did not see."""
    if not (question := task.only_question):
        return None
    documents, characters = [row.document for row in task.examples], None
    marks = RowMarks.of_rows(task.examples)
    if task.has_documents:
        characters = int(np.median(list(map(len, task.texts))))
        marks = RowMarks.of([*task.shown, *documents])
    predicted = np.bincount(unseen, minlength=len(task.options[0]))
    return Origin(
        question=question,
        label=task.spec.name,
        state=list(task.state_columns),
        answers=task.label_names or task.options[0],
        label_type=task.schema.label_type if task.schema else None,
        group=task.group_column,
        **(task.spec.given.saved if task.spec.given else {}),
        raters=list(task.spec.raters) or None,
        multi=task.spec.part,
        answer_shares=(predicted / predicted.sum()).tolist(),
        median_characters=characters,
        row_marks=marks,
    )
