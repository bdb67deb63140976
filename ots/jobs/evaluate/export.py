"""The shipped rule as calibration.json holds it."""

from typing import Any

import numpy as np

from ots.jobs.evaluate.describe import document_tokens
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.shipping import Part, Shipment
from ots.learn.heads import HeadFit
from ots.questions import as_text
from ots.reading.prompt import PROMPT_VERSION, wording_digest
from ots.results.calibration import ShortlistResult, ThresholdResult
from ots.rules.file import Calibration
from ots.rules.merging import apart
from ots.rules.records import Correction, FittedOn, Origin, Shortlist, Threshold
from ots.rules.stored import Array, Head, RowMarks, StoredProbe

_HOLDS_TEXT = "The prompt shows labelled rows as examples, so this file holds their text."


def as_calibration(evidence: Evidence, corrections: list[Correction]) -> Calibration:
    return Calibration(
        model=evidence.answered.identity,
        prompt_version=PROMPT_VERSION,
        wording=wording_digest(),
        orders=evidence.first.orders,
        corrections=apart(corrections),
    )


def as_correction(evidence: Evidence, method: str, part: Part, **promises: Any) -> Correction:
    task, fit = evidence.task, part.fit
    if isinstance(fit, HeadFit):
        fields = {"head": _head(evidence, fit), "bias": fit.bias.tolist()}
    else:
        fields = {"knots": fit.knots, "bias": fit.bias}
    note = ""
    if method == "none":
        note = "No correction helped beyond noise on held-out rows, so this one changes nothing."
    elif fit.scale < 0:
        note = "The slope is negative, so this turns the model's answers round. Check the labels."
    return Correction.model_validate(
        fields
        | promises
        | {
            "type": task.type,
            "long_list": part.long_list,
            # A bias or a curve that was learnt on one question says nothing about another.
            "question": task.only_question if any(fields.values()) or task.preface else None,
            "method": method,
            "scale": fit.scale,
            "bias": dict(zip(task.options[0], fields["bias"], strict=True))
            if fields["bias"]
            else {},
            "note": " ".join(filter(None, [note, _HOLDS_TEXT * bool(task.preface)])),
            "preface": task.preface or None,
            "log_zero": evidence.log_zero,
            "fitted_on": FittedOn(
                task=task.name,
                rows=len(part.rows),
                groups=len(np.unique(task.groups[part.rows])),
                data_sha256=task.digest,
                document_tokens=document_tokens(evidence.answered.readouts),
            ),
        }
    )


def _head(evidence: Evidence, fit: HeadFit) -> Head:
    probes = {
        name: StoredProbe(**{key: Array.of(values) for key, values in probe._asdict().items()})
        for name, probe in fit.probes.items()
    }
    return Head(states=evidence.states, encoder=evidence.encoder, probes=probes)


def export(
    evidence: Evidence,
    shipment: Shipment,
    threshold: ThresholdResult,
    shortlist: ShortlistResult | None,
    answers: np.ndarray,
    *,
    group: str | None,
) -> list[Correction]:
    """`answers` are the options that the rule picks on rows that it did not see."""
    task, promises = evidence.task, dict[str, Any]()
    if question := task.only_question:
        lengths = [len(as_text(row.document)) for row in task.examples]
        promises["origin"] = Origin(
            question=question,
            label=task.label_column,
            state=list(task.state_columns),
            answers=task.label_names or task.options[0],
            group=group,
            probability=task.probability_columns,
            answer_shares=(
                np.bincount(answers, minlength=len(task.options[0])) / len(answers)
            ).tolist(),
            median_characters=int(np.median(lengths)) if task.has_documents else None,
            row_marks=RowMarks.of([*task.shown, *(row.document for row in task.examples)])
            if task.has_documents
            else None,
        )
        common: dict[str, Any] = threshold.model_dump(include={"risk", "confidence"}) | {
            "certified_on_groups": threshold.tested_groups
        }
        if threshold.exported:
            own = threshold.model_dump(include={"min_probability", "coverage", "miss", "by_class"})
            promises["threshold"] = Threshold(
                question=question, tolerance=threshold.tolerance or None, **own, **common
            )
        if shortlist and shortlist.exported:
            promises["shortlist"] = Shortlist(
                min_probability=shortlist.min_probability,
                coverage=shortlist.coverage.point,
                size=shortlist.size.point,
                **common,
            )
    return [as_correction(evidence, shipment.method, part, **promises) for part in shipment.parts]
