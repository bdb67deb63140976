"""How far can the probabilities be trusted, which method helps, what is safe to automate?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from ots.arrays import Floats
from ots.certify import curves
from ots.certify.promises import Promise, choose_promise
from ots.jobs.evaluate import classes, promises, scores
from ots.jobs.evaluate.custom import Calibrator, Metric, as_fitter
from ots.jobs.evaluate.describe import Invocation, describe_run, shareable
from ots.jobs.evaluate.evidence import Evidence, HeadSetting
from ots.jobs.evaluate.export import export
from ots.jobs.evaluate.methods import methods_for, standard_method
from ots.jobs.evaluate.refusal import explain_refusal
from ots.jobs.evaluate.shipping import Shipment, ship
from ots.jobs.evaluate.transfer import transferred
from ots.learn import calibrators
from ots.learn.learning import head_curve, learning_curve
from ots.learn.selection import HEAD, Method, cross_fit
from ots.learn.tfidf import cross_fit_tfidf
from ots.questions import as_text
from ots.reading.prompt import is_long_list
from ots.results.calibration import CalibrationResults, HeadUse, LearningCurve, row_name
from ots.results.files import predictions_table
from ots.rules.records import Correction
from ots.stats import metrics
from ots.tables.examples import Task


class Finished(NamedTuple):
    results: CalibrationResults
    predictions: pa.Table
    corrections: list[Correction]


@dataclass(frozen=True)
class Study:
    """What is the same for every question of a run."""

    risk: float
    miss: float | Literal["auto"]
    tolerance: int
    head: HeadSetting
    seed: int
    with_text: bool
    group: str | None
    calibrators: Mapping[str, Calibrator]
    metrics: Mapping[str, Metric]
    invocation: Invocation | None

    def run(self, evidence: Evidence) -> Finished:
        task, sample, seed = evidence.task, evidence.sample, self.seed
        methods, promise = methods_for(evidence), self._promise(task)
        held_out = {name: cross_fit(method, sample, seed) for name, method in methods.items()}
        answers = self._table_rows(evidence, methods, held_out)
        shipment = ship(task, sample, methods, held_out, promise, seed)
        table = scores.score_methods(
            answers, sample, task.type, seed, row_name(shipment.method), self.metrics
        )

        threshold = promises.describe_threshold(task, shipment, promise)
        if threshold.min_probability is None:
            best = sample._replace(logprobs=held_out[shipment.best])
            threshold = explain_refusal(threshold, task, best, table, shipment.head_options)
        shortlist = promises.describe_shortlist(task, shipment, seed)
        cross_fitted = unseen = sample._replace(logprobs=held_out[shipment.method])
        if shipment.keeps_promises:
            unseen = sample._replace(logprobs=shipment.logprobs).take(shipment.held_rows)
        corrections = export(
            evidence,
            shipment,
            threshold,
            shortlist,
            unseen.logprobs.argmax(axis=1),
            group=self.group,
        )
        file_notes = list(dict.fromkeys(each.note for each in corrections if each.note))

        standard = standard_method(task.type)
        shown = standard if shipment.method == "none" else shipment.method
        curved = standard if shown == HEAD else shown
        results = CalibrationResults(
            **describe_run(
                "calibration",
                task,
                evidence.answered,
                evidence.first,
                seed=seed,
                with_text=self.with_text,
                invocation=self.invocation,
            ),
            methods=table,
            standard=standard,
            recommended=shipment.method,
            recommended_on_all_rows=shipment.best,
            fitted_rows=sum(len(part.rows) for part in shipment.parts),
            threshold=threshold,
            shipped=promises.describe_shipped(task, shipment, unseen, file_notes, seed),
            shortlist=shortlist,
            head=self._head_use(evidence, methods, answers),
            by_tag=scores.score_tags([row.tag for row in task.examples], cross_fitted, seed),
            thin_classes=classes.thin_classes(task),
            fault=scores.diagnose(sample, held_out, task.type, seed)
            if evidence.has_logits
            else None,
            reliability={
                name: curves.reliability(
                    *metrics.forecasts(answers[name], sample.labels, task.type), sample.groups
                )
                for name in ("raw", shown)
                if name in answers
            },
            separation=curves.separation(
                sample if evidence.has_logits else cross_fitted, is_noul=task.type == "noul"
            ),
            learning_curve=LearningCurve(
                method=curved,
                points=learning_curve(methods[curved].fitter, sample, seed)
                if curved in methods
                else [],
            ),
            risk_coverage=curves.risk_coverage(unseen, promise),
            classes=classes.describe_classes(task, cross_fitted),
            confident_errors=classes.confident_errors(
                task, cross_fitted, with_text=self.with_text and task.has_documents
            ),
            notes=evidence.notes + _tag_note(task) + _picked_note(task),
        )
        return Finished(results, _predictions(evidence, answers, shipment, promise), corrections)

    def _promise(self, task: Task) -> Promise:
        # Where each row has its own options, a position in the list is no class.
        miss = self.miss if task.only_question or task.type == "noul" else 1
        tolerance = self.tolerance * (task.type == "score")
        drawn = ~task.picked | task.picked.all()  # Only these show how common each class is.
        return choose_promise(self.risk, miss, tolerance, task.labels[drawn], task.groups[drawn])

    def _head_use(
        self, evidence: Evidence, methods: Mapping[str, Method], answers: Mapping[str, Floats]
    ) -> HeadUse:
        gain = curve = None
        if HEAD in methods:
            rivals = [answers[row_name(name)] for name in ("majority", *methods) if name != HEAD]
            gain = scores.lead_over(answers[HEAD], rivals, evidence.sample, self.seed)
            curve = head_curve(methods[HEAD], answers[HEAD], evidence.sample, self.seed)
        return HeadUse(
            sources=list(evidence.features),
            encoder=shareable(evidence.encoder.name) if evidence.encoder else None,
            rows_without_states=evidence.rows_without_states,
            setting=self.head,
            long_list=is_long_list(evidence.first.question),
            gain=gain,
            curve=curve,
        )

    def _table_rows(
        self, evidence: Evidence, methods: Mapping[str, Method], held_out: Mapping[str, Floats]
    ) -> dict[str, Floats]:
        """Every method's answer to every row, from a fit that did not see it."""
        task, sample, standard = evidence.task, evidence.sample, standard_method(evidence.task.type)
        answers = {"majority": calibrators.majority(sample.logprobs, sample.labels)}
        answers |= {row_name(name): logprobs for name, logprobs in held_out.items()}
        for name, calibrator in self.calibrators.items():
            answers[name] = cross_fit(
                Method(as_fitter(name, calibrator), sample.logprobs), sample, self.seed
            )
        if task.only_question and task.has_documents:
            answers["tfidf"] = cross_fit_tfidf(
                [as_text(row.document) for row in task.examples], sample, self.seed
            )
        if evidence.has_logits:
            borrowed = transferred(evidence, methods[standard].fitter, self.seed)
            answers |= {f"{standard}_from_{name}": logprobs for name, logprobs in borrowed.items()}
        return answers


def _tag_note(task: Task) -> list[str]:
    tags = len({row.tag for row in task.examples} - {None})
    return [f"Only the {scores.MOST_TAGS} commonest of the {tags:,} tags are scored."] * (
        tags > scores.MOST_TAGS
    )


def _picked_note(task: Task) -> list[str]:
    if not (picked := int(task.picked.sum())):
        return []
    why = "were picked, or had a say in the prompt's examples" if task.preface else "were picked"
    return [
        f"{picked:,} rows {why}, so they fit and never certify. The tables of methods include "
        "them; the promises rest on random rows alone."
    ]


def _predictions(
    evidence: Evidence, answers: Mapping[str, Floats], shipment: Shipment, promise: Promise
) -> pa.Table:
    task, shipped = evidence.task, np.exp(shipment.logprobs)
    by_option = {"logprobs": evidence.logprobs} if evidence.has_logits else {}
    by_option |= {f"p_{name}": np.exp(logprobs) for name, logprobs in answers.items()}
    certifies = np.isin(np.arange(len(shipped)), shipment.held_rows)
    least = np.inf if shipment.min_probability is None else shipment.min_probability
    picks = zip(task.options, shipped.argmax(axis=1), strict=True)
    by_row = {
        "role": np.where(certifies, "certify", "fit"),
        "answer": [(task.label_names or names)[pick] for names, pick in picks],
        "probability": shipped.max(axis=1),
        "automated": promise.sureness(shipment.logprobs) >= least,
    }
    return predictions_table(task, by_option | {"p_shipped": shipped}, by_row)
