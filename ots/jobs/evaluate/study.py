"""How far can the probabilities be trusted, which method helps, what is safe to automate?"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ots.arrays import Floats
from ots.batch import Batch
from ots.certify import curves
from ots.jobs.evaluate import classes, promises, scores
from ots.jobs.evaluate.certifying import Certifier
from ots.jobs.evaluate.custom import as_fitter
from ots.jobs.evaluate.describe import describe_run, shareable
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.judges import describe_raters, describe_systems
from ots.learn import calibrators
from ots.learn.dataset import Fitted, cross_fit
from ots.learn.learners import HEAD, correctors_for, standard_correction
from ots.learn.learning import head_curve, learning_curve
from ots.learn.tfidf import cross_fit_tfidf
from ots.prompting.prompt import is_long_list
from ots.prompting.readout import FULL
from ots.results.calibration import (
    CHEAPER_HEAD,
    CalibrationResults,
    HeadUse,
    LearningCurve,
    row_name,
)
from ots.results.files import predictions_table
from ots.results.multi import QuestionResults
from ots.rules.featurizer import Featurizer
from ots.rules.predictor import Predictor
from ots.rules.rule import Rule


class Finished(NamedTuple):
    results: QuestionResults
    predictions: pa.Table
    rules: list[Rule]


def study(evidence: Evidence, job: Job, featurizer: Featurizer) -> Finished:
    task, rows, seed = evidence.task, evidence.dataset, job.settings.seed
    certifier, bins = Certifier(evidence, job.settings), job.settings.ece_bins
    saved, fits = certifier.saved, dict(certifier.fits.methods)
    own_row = row_name(saved.method) if saved.extent == FULL else CHEAPER_HEAD
    if saved.extent != FULL:
        fits[own_row] = certifier.fits.readings[saved.extent]
    answers = _table_rows(evidence, job, fits)
    table = scores.score_methods(answers, rows, seed, own_row, job.metrics, bins)

    cross_fitted = unseen = rows.answered(saved.cross_fitted)
    if saved.is_split:
        unseen = rows.answered(saved.answers).take(saved.held_rows)

    standard = standard_correction(task.type).method
    shown = standard if saved.method == "none" else own_row
    curved = standard if saved.method == HEAD else shown
    corrector = correctors_for(rows).get(curved)
    with_text = job.settings.text and task.has_documents
    errors, to_relabel = [], []
    if rows.question:
        to_relabel = classes.rows_to_relabel(task, cross_fitted, seed, with_text=with_text)
    elif job.settings.text or task.has_classes:  # A row's own options are a part of its text.
        errors = classes.confident_errors(task, cross_fitted, with_text=with_text)
    predicted = cross_fitted.predicted
    if task.ties:  # They have no label, so they were not read, and are answered as a backlog's are.
        predictor = Predictor(saved.rules, evidence.recipe.orders, featurizer)
        (tied,) = predictor.decide([(saved.rules[0], Batch([*task.ties]))], "the tied rows", True)
        predicted = np.append(predicted, tied.decisions.predicted)
    stages = {"saved": cross_fitted}
    if evidence.has_logits:
        stages["raw"] = rows.answered(answers["raw"])
        stages["corrected"] = rows.answered(answers[standard])
    by_tag, macro = scores.score_tags([row.tag for row in task.examples], stages, job.settings)
    results = CalibrationResults(
        **describe_run("calibration", task, evidence.answered, job.settings, job.invocation),
        methods=table,
        standard=standard,
        recommended=saved.method,
        recommended_on_all_rows=certifier.fits.best,
        fitted_rows=sum(rule.fitted_on.rows for rule in saved.rules),
        threshold=promises.describe_threshold(certifier, lambda: table),
        shipped=promises.describe_shipped(certifier, unseen),
        readings=promises.describe_readings(certifier),
        shortlist=promises.describe_shortlist(rows, saved, seed),
        head=_head_use(certifier, answers),
        by_tag=by_tag,
        macro=macro,
        systems=describe_systems(certifier, cross_fitted.predicted),
        raters=describe_raters(task, predicted, seed),
        thin_classes=classes.thin_classes(task),
        fault=scores.diagnose(evidence.raw, answers, seed) if evidence.has_logits else None,
        reliability={
            name: curves.reliability(*rows.answered(answers[name]).forecasts, rows.groups, bins)
            for name in ("raw", shown)
            if name in answers
        },
        separation=curves.separation(evidence.raw if evidence.has_logits else cross_fitted),
        learning_curve=LearningCurve(
            method=curved,
            points=learning_curve(corrector.fitter, evidence.raw, seed) if corrector else [],
        ),
        risk_coverage=curves.risk_coverage(unseen, rows.options, certifier.promise),
        classes=classes.describe_classes(task, cross_fitted),
        confident_errors=errors,
        to_relabel=to_relabel,
        notes=task_notes(evidence),
    )
    return Finished(results, predictions_of(certifier, answers), saved.rules)


def _head_use(certifier: Certifier, answers: Mapping[str, Floats]) -> HeadUse:
    evidence, settings, fits = certifier.evidence, certifier.settings, certifier.fits.methods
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
    task, rows, seed = evidence.task, evidence.dataset, job.settings.seed
    answers = {"majority": calibrators.majority(rows.offered, rows.labels)}
    for name, fit in fits.items():
        answers |= {**fit.alone, row_name(name): fit.held_out}
    for name, calibrator in job.calibrators.items():
        answers[name] = cross_fit(as_fitter(name, calibrator), evidence.raw.logprobs, rows, seed)
    if task.only_question and task.has_documents:
        answers["tfidf"] = cross_fit_tfidf(task.texts, rows, seed)
    if evidence.has_logits:
        (method, fitter), ours = standard_correction(task.type), evidence.raw
        for name, theirs in evidence.other_tasks.items():
            correction = fitter(theirs.logprobs, theirs.labels)
            answers[f"{method}_from_{name}"] = correction.apply(ours.logprobs)
        for name, logprobs in evidence.other_models.items():
            carried = cross_fit(fitter, logprobs, rows, seed, ours.logprobs)
            answers[f"{method}_from_{name}"] = carried
    return answers


def task_notes(evidence: Evidence) -> list[str]:
    task, notes = evidence.task, list(evidence.notes)
    if task.near_duplicates:
        notes.append(
            f"Near-duplicates: {task.near_duplicates:,}. Each is grouped with the row that it "
            "nearly repeats, so that no copy of a row is used to test it."
        )
    if (count := len({row.tag for row in task.examples} - {None})) > scores.MOST_TAGS:
        notes.append(f"Only the {scores.MOST_TAGS} commonest of the {count:,} tags are scored.")
    if picked := int(task.fit_only.sum()):
        why = ", or had a say in the prompt's examples" if task.preface else ""
        notes.append(
            f"{picked:,} rows were picked{why}, so they fit and never certify. The tables of "
            "methods include them; the promises rest on random rows alone."
        )
    return notes


def predictions_of(certifier: Certifier, answers: Mapping[str, Floats]) -> pa.Table:
    evidence, saved = certifier.evidence, certifier.saved
    task, certificate = evidence.task, saved.certificate
    decided = saved.rules[0].decide(saved.answers, certificate.withheld if certificate else None)
    rows, nobody = np.arange(len(task)), np.zeros(len(task), bool)
    by_option = {"logprobs": evidence.raw.logprobs} if evidence.has_logits else {}
    by_option |= {f"p_{name}": np.exp(logprobs) for name, logprobs in answers.items()}
    predicted = zip(task.options, decided.predicted, strict=True)
    by_row = {
        "role": np.where(np.isin(rows, saved.held_rows), "certify", "fit"),
        "answer": [(task.label_names or names)[pick] for names, pick in predicted],
        "probability": decided.probabilities[rows, decided.predicted],
        "automated": nobody if decided.automatable is None else decided.automatable,
    }
    return predictions_table(task, by_option | {"p_shipped": decided.probabilities}, by_row)
