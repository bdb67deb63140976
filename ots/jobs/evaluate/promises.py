"""Describe what was certified, and how the shipped rule does on rows that it did not see."""

import math

import numpy as np

from ots.certify import curves
from ots.certify.shortlists import shortlist_outcomes
from ots.certify.thresholds import outcomes
from ots.jobs.evaluate.classes import count_by_option, errors_by_answer
from ots.jobs.evaluate.scores import accuracy_and_loss
from ots.jobs.evaluate.shipping import Shipment
from ots.learn.dataset import Sample
from ots.results.calibration import Shipped, ShortlistResult, ThresholdResult
from ots.rules.promises import Promise
from ots.stats import metrics
from ots.stats.bootstrap import Bootstrap
from ots.tables.examples import Task


def describe_threshold(task: Task, shipment: Shipment, promise: Promise) -> ThresholdResult:
    everything, certificate = np.arange(len(task.examples)), shipment.certificate
    nobody = np.zeros(len(everything), bool)
    refused = ThresholdResult(
        **dict(promise),
        min_probability=None,
        coverage=0.0,
        reason=None,
        by_class=count_by_option(
            task, shipment.held_rows if shipment.keeps_promises else everything, nobody, nobody
        ),
    )
    if not certificate:
        return refused
    rule, trial = certificate.rule, certificate.trial
    held, tested = trial.held_rows, trial.test_rows
    found: dict[str, object] = {"tested_groups": len(tested)}
    if rule.threshold:
        answers = Sample(trial.answers, task.labels, task.groups)
        automated, wrong = outcomes(rule, answers)
        accepted = tested[automated[tested]]
        found |= {
            "min_probability": rule.threshold.min_probability,
            "coverage": rule.threshold.coverage,
            "automated": len(accepted),
            "errors": int(wrong[accepted].sum()),
            # The test weighs groups alike. This weighs rows, and shows if large groups err more.
            # A head is right on its own rows whatever it is worth, so those say nothing.
            "error_by_row": float(wrong[held[automated[held]] if rule.head else automated].mean()),
            "exported": shipment.keeps_promises,
            "by_answer": errors_by_answer(task, accepted, answers.take(accepted), wrong[accepted]),
            "by_class": count_by_option(task, held, automated, wrong),
        }
    elif certificate.attainable_risk is not None:
        found["attainable_risk"] = math.ceil(certificate.attainable_risk * 1000) / 1000
        found["attainable_coverage"] = certificate.attainable_coverage
    return refused.model_copy(update=found)


def describe_shortlist(task: Task, shipment: Shipment, seed: int) -> ShortlistResult | None:
    if not (shipment.certificate and (shortlist := shipment.certificate.rule.shortlist)):
        return None
    rule, trial = shipment.certificate.rule, shipment.certificate.trial
    held = Sample(trial.answers, task.labels, task.groups).take(trial.held_rows)
    covered, sizes = shortlist_outcomes(rule, held)
    bootstrap = Bootstrap(held.groups, seed)
    return ShortlistResult(
        min_probability=shortlist.min_probability,
        options=held.logprobs.shape[1],
        exported=shipment.keeps_promises,
        **bootstrap.estimates(
            {
                "coverage": bootstrap.mean(covered.astype(float)),
                "size": bootstrap.mean(sizes.astype(float)),
            }
        ),
    )


def describe_shipped(task: Task, shipment: Shipment, unseen: Sample, seed: int) -> Shipped:
    bootstrap, forecasts = (
        Bootstrap(unseen.groups, seed),
        metrics.forecasts(unseen.logprobs, unseen.labels, task.type),
    )
    return Shipped(
        method=shipment.method,
        scale=shipment.rules[0].scale,
        scored_on="certifying rows" if shipment.keeps_promises else "cross-fitted rows",
        rows=len(unseen.labels),
        **accuracy_and_loss(unseen, seed),
        **bootstrap.estimates({"ece": metrics.ece(bootstrap, *forecasts)}),
        ece_floor=metrics.ece_noise_floor(*forecasts, unseen.groups, seed),
        reliability=curves.reliability(*forecasts, unseen.groups),
        notes=list(dict.fromkeys(rule.note for rule in shipment.rules if rule.note)),
    )
