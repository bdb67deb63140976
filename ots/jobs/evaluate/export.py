"""A scorer, with all that calibration.json says of where it came from."""

import numpy as np

from ots.arrays import Floats, Indices
from ots.jobs.evaluate.evidence import Evidence
from ots.prompting.prompt import PROMPT_VERSION, is_long_list, wording_digest
from ots.prompting.readout import ENCODER_ALONE, Extent
from ots.rules.file import Calibration
from ots.rules.matching import apart
from ots.rules.origin import DocumentTokens, FittedOn, Origin
from ots.rules.rule import Rule
from ots.rules.scorer import Scorer
from ots.rules.stored import RowMarks


def as_calibration(evidence: Evidence, rules: list[Rule]) -> Calibration:
    return Calibration(
        model=evidence.answered.identity,
        prompt_version=PROMPT_VERSION,
        wording=wording_digest(),
        orders=evidence.recipe.orders,
        corrections=apart(rules),
    )


def as_rule(
    evidence: Evidence, scorer: Scorer, seen: Indices, unseen: Floats | None, extent: Extent | None
) -> Rule:
    """It makes no promise yet. With its answers to `unseen` rows, it remembers the table."""
    task, fields = evidence.task, dict(scorer)
    fields["long_list"] = is_long_list(task.examples[seen[0]].question)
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
        origin=None if unseen is None else _origin(evidence, unseen),
        extent=extent,
        cutoff=evidence.dataset.cutoff,
        orders=own if task.only_question and own != evidence.recipe.orders else None,
        fitted_on=FittedOn(
            task=task.name,
            rows=len(seen),
            groups=len(np.unique(task.groups[seen])),
            data_sha256=task.digest,
            document_tokens=_document_tokens(evidence),
        ),
    )


def _document_tokens(evidence: Evidence) -> DocumentTokens | None:
    readouts = evidence.answered.readouts
    if not (counts := [each.state_tokens for each in readouts if each.state_tokens is not None]):
        return None
    return DocumentTokens(shortest=min(counts), median=int(np.median(counts)), longest=max(counts))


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


def _origin(evidence: Evidence, unseen: Floats) -> Origin | None:
    task = evidence.task
    if not (question := task.only_question):
        return None
    documents, characters = [row.document for row in task.examples], None
    marks = RowMarks.of_rows(task.examples)
    if task.has_documents:
        characters = int(np.median(list(map(len, task.texts))))
        marks = RowMarks.of([*task.shown, *documents])
    answers = evidence.dataset.answered(unseen).predicted
    predicted = np.bincount(answers, minlength=len(task.options[0]))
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
