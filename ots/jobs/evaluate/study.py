"""How far can the probabilities be trusted, which method helps, what is safe to automate?"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ots.arrays import Floats
from ots.certify import curves
from ots.certify.promises import choose_promise
from ots.jobs.evaluate import classes, promises, scores
from ots.jobs.evaluate.custom import as_fitter
from ots.jobs.evaluate.describe import describe_run, shareable
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.refusal import explain_refusal
from ots.jobs.evaluate.shipping import Shipment, ship
from ots.jobs.evaluate.transfer import transferred
from ots.jobs.settings import Settings
from ots.learn import calibrators
from ots.learn.folds import cross_fit
from ots.learn.learner import Learner
from ots.learn.learners import Corrector, learners_for, standard_correction
from ots.learn.learning import head_curve, learning_curve
from ots.learn.selection import HEAD
from ots.learn.tfidf import cross_fit_tfidf
from ots.questions import as_text
from ots.reading.prompt import is_long_list
from ots.results.calibration import CalibrationResults, HeadUse, LearningCurve, row_name
from ots.results.files import predictions_table
from ots.rules.promises import Promise
from ots.rules.rule import Rule
from ots.stats import metrics
from ots.tables.examples import Task


class Finished(NamedTuple):
    results: CalibrationResults
    predictions: pa.Table
    rules: list[Rule]


def study(evidence: Evidence, job: Job) -> Finished:
    task, rows, seed = evidence.task, evidence.dataset, job.settings.seed
    learners, promise = learners_for(rows), _promise(task, job.settings)
    held_out = {name: learner.cross_fit(rows, seed) for name, learner in learners.items()}
    answers = _table_rows(evidence, job, held_out)
    shipment = ship(evidence, learners, held_out, promise, seed, job.fields.group)
    table = scores.score_methods(answers, rows, seed, row_name(shipment.method), job.metrics)

    threshold = promises.describe_threshold(task, shipment, promise)
    if threshold.min_probability is None:
        best = rows.answered(held_out[shipment.best])
        threshold = explain_refusal(threshold, task, best, table, shipment.head_options)
    shortlist = promises.describe_shortlist(task, shipment, seed)
    cross_fitted = unseen = rows.answered(held_out[shipment.method])
    if shipment.keeps_promises:
        unseen = rows.answered(shipment.answers).take(shipment.held_rows)

    standard = standard_correction(task.type).method
    shown = standard if shipment.method == "none" else shipment.method
    curved = standard if shown == HEAD else shown
    corrector = learners.get(curved)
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
        recommended_on_all_rows=shipment.best,
        fitted_rows=sum(rule.fitted_on.rows for rule in shipment.rules),
        threshold=threshold,
        shipped=promises.describe_shipped(task, shipment, unseen, seed),
        shortlist=shortlist,
        head=_head_use(evidence, job.settings, learners, answers),
        by_tag=scores.score_tags([row.tag for row in task.examples], cross_fitted, seed),
        thin_classes=classes.thin_classes(task),
        fault=scores.diagnose(evidence.raw, held_out, task.type, seed)
        if evidence.has_logits
        else None,
        reliability={
            name: curves.reliability(
                *metrics.forecasts(answers[name], rows.labels, task.type), rows.groups
            )
            for name in ("raw", shown)
            if name in answers
        },
        separation=curves.separation(
            evidence.raw if evidence.has_logits else cross_fitted, is_noul=task.type == "noul"
        ),
        learning_curve=LearningCurve(
            method=curved,
            points=learning_curve(corrector.fitter, evidence.raw, seed)
            if isinstance(corrector, Corrector)
            else [],
        ),
        risk_coverage=curves.risk_coverage(unseen, promise),
        classes=classes.describe_classes(task, cross_fitted),
        confident_errors=classes.confident_errors(
            task, cross_fitted, with_text=job.settings.text and task.has_documents
        ),
        notes=evidence.notes + _tag_note(task) + _picked_note(task),
    )
    return Finished(results, _predictions(evidence, answers, shipment), shipment.rules)


def _promise(task: Task, settings: Settings) -> Promise:
    # Where each row has its own options, a position in the list is no class.
    miss = settings.miss if task.only_question or task.type == "noul" else 1
    tolerance = settings.tolerance if task.type == "score" else 0
    drawn = ~task.picked | task.picked.all()  # Only these show how common each class is.
    return choose_promise(settings.risk, miss, tolerance, task.labels[drawn], task.groups[drawn])


def _head_use(
    evidence: Evidence,
    settings: Settings,
    learners: Mapping[str, Learner],
    answers: Mapping[str, Floats],
) -> HeadUse:
    rows, gain, curve = evidence.dataset, None, None
    if HEAD in learners:
        rivals = [answers[row_name(name)] for name in ("majority", *learners) if name != HEAD]
        gain = scores.lead_over(answers[HEAD], rivals, rows, settings.seed)
        curve = head_curve(learners[HEAD], answers[HEAD], rows, settings.seed)
    return HeadUse(
        sources=list(rows.vectors),
        encoder=shareable(rows.encoder.name) if rows.encoder else None,
        rows_without_states=evidence.rows_without_states,
        setting=settings.head,
        long_list=is_long_list(evidence.first.question),
        gain=gain,
        curve=curve,
    )


def _table_rows(evidence: Evidence, job: Job, held_out: Mapping[str, Floats]) -> dict[str, Floats]:
    """Every method's answer to every row, from a fit that did not see it."""
    task, rows = evidence.task, evidence.dataset
    answers = {"majority": calibrators.majority(rows.offered, rows.labels)}
    answers |= {row_name(name): logprobs for name, logprobs in held_out.items()}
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


def _tag_note(task: Task) -> list[str]:
    tags = len({row.tag for row in task.examples} - {None})
    if tags <= scores.MOST_TAGS:
        return []
    return [f"Only the {scores.MOST_TAGS} commonest of the {tags:,} tags are scored."]


def _picked_note(task: Task) -> list[str]:
    if not (picked := int(task.picked.sum())):
        return []
    why = "were picked, or had a say in the prompt's examples" if task.preface else "were picked"
    return [
        f"{picked:,} rows {why}, so they fit and never certify. The tables of methods include "
        "them; the promises rest on random rows alone."
    ]


def _predictions(evidence: Evidence, answers: Mapping[str, Floats], shipment: Shipment) -> pa.Table:
    task, decided = evidence.task, shipment.rules[0].decide(shipment.answers)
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
