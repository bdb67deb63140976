"""How far can the probabilities be trusted, which method helps, what is safe to automate?"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ots.arrays import Floats
from ots.certify import curves
from ots.jobs.evaluate import classes, promises, scores
from ots.jobs.evaluate.custom import as_fitter
from ots.jobs.evaluate.describe import describe_run, shareable
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.raters import describe_raters
from ots.jobs.evaluate.refusal import explain_refusal
from ots.jobs.evaluate.shipping import Shipment, Shipper
from ots.jobs.evaluate.systems import describe_systems
from ots.jobs.evaluate.ties import answer_ties
from ots.jobs.evaluate.transfer import transferred
from ots.jobs.settings import Settings
from ots.learn import calibrators
from ots.learn.folds import cross_fit
from ots.learn.learner import Fitted
from ots.learn.learners import Corrector, learners_for, standard_correction
from ots.learn.learning import head_curve, learning_curve
from ots.learn.selection import HEAD
from ots.learn.tfidf import cross_fit_tfidf
from ots.questions import as_text
from ots.reading.extent import FULL
from ots.reading.prompt import is_long_list
from ots.results.calibration import (
    CHEAPER_HEAD,
    CalibrationResults,
    HeadUse,
    LearningCurve,
    row_name,
)
from ots.results.files import predictions_table
from ots.results.multi import QuestionResults
from ots.rules.rule import Rule
from ots.tables.examples import Task


class Finished(NamedTuple):
    results: QuestionResults
    predictions: pa.Table
    rules: list[Rule]


def study(evidence: Evidence, job: Job) -> Finished:
    task, rows, seed = evidence.task, evidence.dataset, job.settings.seed
    shipper = Shipper(evidence, job.settings, job.fields.group)
    shipment, held_out = shipper.ship(), {name: fit.held_out for name, fit in shipper.fits.items()}
    saved = row_name(shipment.method) if shipment.extent == FULL else CHEAPER_HEAD
    cheaper = {} if shipment.extent == FULL else {saved: shipper.readings[shipment.extent]}
    answers = _table_rows(evidence, job, {**shipper.fits, **cheaper})
    table = scores.score_methods(answers, rows, seed, saved, job.metrics)

    threshold = promises.describe_threshold(task, shipper, shipment)
    if threshold.min_probability is None:
        threshold = explain_refusal(threshold, task, shipper, shipment, table)
    shortlist = promises.describe_shortlist(rows, shipment, seed)
    cross_fitted = unseen = rows.answered(shipment.cross_fitted)
    if shipment.is_split:
        unseen = rows.answered(shipment.answers).take(shipment.held_rows)

    standard = standard_correction(task.type).method
    shown = standard if shipment.method == "none" else saved
    curved = standard if shipment.method == HEAD else shown
    corrector = learners_for(rows).get(curved)
    with_text = job.settings.text and task.has_documents
    errors, to_relabel = [], []
    if rows.question:
        to_relabel = classes.rows_to_relabel(task, cross_fitted, seed, with_text=with_text)
    else:
        errors = classes.confident_errors(task, cross_fitted, with_text=with_text)
    picks, tied = cross_fitted.predicted, answer_ties(task, shipment.rules, job)
    results = CalibrationResults(
        **describe_run(
            "calibration",
            task,
            evidence.answered,
            evidence.first,
            seed=seed,
            with_text=job.settings.text,
            invocation=job.invocation,
        ),
        methods=table,
        standard=standard,
        recommended=shipment.method,
        recommended_on_all_rows=shipper.best,
        fitted_rows=sum(rule.fitted_on.rows for rule in shipment.rules),
        threshold=threshold,
        shipped=promises.describe_shipped(evidence, shipment, unseen, seed),
        readings=promises.describe_readings(evidence, shipper, shipment, seed),
        shortlist=shortlist,
        head=_head_use(evidence, job.settings, shipper.fits, answers),
        by_tag=scores.score_tags([row.tag for row in task.examples], cross_fitted, seed),
        systems=describe_systems(evidence, picks, shipment.automated, shipper.promise, seed),
        raters=describe_raters(task, np.append(picks, tied), seed),
        thin_classes=classes.thin_classes(task),
        fault=scores.diagnose(evidence.raw, held_out, seed) if evidence.has_logits else None,
        reliability={
            name: curves.reliability(*rows.answered(answers[name]).forecasts, rows.groups)
            for name in ("raw", shown)
            if name in answers
        },
        separation=curves.separation(evidence.raw if evidence.has_logits else cross_fitted),
        learning_curve=LearningCurve(
            method=curved,
            points=learning_curve(corrector.fitter, evidence.raw, seed)
            if isinstance(corrector, Corrector)
            else [],
        ),
        risk_coverage=curves.risk_coverage(unseen, rows.options, shipper.promise),
        classes=classes.describe_classes(task, cross_fitted),
        confident_errors=errors,
        to_relabel=to_relabel,
        notes=task_notes(evidence),
    )
    return Finished(results, predictions_of(evidence, answers, shipment), shipment.rules)


def _head_use(
    evidence: Evidence,
    settings: Settings,
    fits: Mapping[str, Fitted],
    answers: Mapping[str, Floats],
) -> HeadUse:
    rows, gain, curve = evidence.dataset, None, None
    if HEAD in fits:
        rivals = [answers[row_name(name)] for name in ("majority", *fits) if name != HEAD]
        gain = scores.lead_over(answers[HEAD], rivals, rows, settings.seed)
        curve = head_curve(answers[HEAD], rows, settings.seed)
    return HeadUse(
        sources=list(rows.vectors),
        encoder=shareable(rows.encoder.name) if rows.encoder else None,
        rows_without_states=evidence.rows_without_states,
        setting=settings.head,
        long_list=is_long_list(evidence.first.question),
        gain=gain,
        curve=curve,
    )


def _table_rows(evidence: Evidence, job: Job, fits: Mapping[str, Fitted]) -> dict[str, Floats]:
    """Every method's answer to every row, from a fit that did not see it."""
    task, rows = evidence.task, evidence.dataset
    answers = {"majority": calibrators.majority(rows.offered, rows.labels)}
    for name, fit in fits.items():
        answers |= {**fit.alone, row_name(name): fit.held_out}
    for name, calibrator in job.calibrators.items():
        answers[name] = cross_fit(
            as_fitter(name, calibrator), evidence.raw.logprobs, evidence.raw, job.settings.seed
        )
    if task.only_question and task.has_documents:
        answers["tfidf"] = cross_fit_tfidf(
            [as_text(row.document) for row in task.examples],
            rows.answered(answers["majority"]),
            job.settings.seed,
        )
    if evidence.has_logits:
        standard = standard_correction(task.type)
        for name, logprobs in transferred(evidence, standard.fitter, job.settings.seed).items():
            answers[f"{standard.method}_from_{name}"] = logprobs
    return answers


def task_notes(evidence: Evidence) -> list[str]:
    task = evidence.task
    return evidence.notes + _duplicates_note(task) + _tag_note(task) + _picked_note(task)


def _duplicates_note(task: Task) -> list[str]:
    if not task.near_duplicates:
        return []
    return [
        f"Near-duplicates: {task.near_duplicates:,}. Each is grouped with the row that it nearly "
        "repeats, so that no copy of a row is used to test it."
    ]


def _tag_note(task: Task) -> list[str]:
    tags = len({row.tag for row in task.examples} - {None})
    if tags <= scores.MOST_TAGS:
        return []
    return [f"Only the {scores.MOST_TAGS} commonest of the {tags:,} tags are scored."]


def _picked_note(task: Task) -> list[str]:
    if not (picked := int(task.fit_only.sum())):
        return []
    why = "were picked, or had a say in the prompt's examples" if task.preface else "were picked"
    return [
        f"{picked:,} rows {why}, so they fit and never certify. The tables of methods include "
        "them; the promises rest on random rows alone."
    ]


def predictions_of(
    evidence: Evidence, answers: Mapping[str, Floats], shipment: Shipment
) -> pa.Table:
    task, certificate = evidence.task, shipment.certificate
    decided = shipment.rules[0].decide(
        shipment.answers, certificate.withheld if certificate else None
    )
    rows = np.arange(len(task.examples))
    by_option = {"logprobs": evidence.raw.logprobs} if evidence.has_logits else {}
    by_option |= {f"p_{name}": np.exp(logprobs) for name, logprobs in answers.items()}
    picks = zip(task.options, decided.picks, strict=True)
    by_row = {
        "role": np.where(np.isin(rows, shipment.held_rows), "certify", "fit"),
        "answer": [(task.label_names or names)[pick] for names, pick in picks],
        "probability": decided.probabilities[rows, decided.picks],
        "automated": np.zeros(len(rows), bool)
        if decided.automatable is None
        else decided.automatable,
    }
    return predictions_table(task, by_option | {"p_shipped": decided.probabilities}, by_row)
