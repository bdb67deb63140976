"""Describe what was certified, and how the shipped rule does on rows that it did not see."""

import math

import numpy as np

from ots.arrays import Floats
from ots.certify import curves
from ots.certify.promises import CONFIDENCE, Promise
from ots.jobs.evaluate.classes import count_by_class, errors_by_answer
from ots.jobs.evaluate.scores import accuracy_and_loss
from ots.jobs.evaluate.shipping import Shipment
from ots.learn.selection import Sample
from ots.results.calibration import Shipped, ShortlistResult, ThresholdResult
from ots.rules.rule import shortlisted
from ots.stats import metrics
from ots.stats.bootstrap import Bootstrap
from ots.tables.examples import Task


def describe_threshold(task: Task, shipment: Shipment, promise: Promise) -> ThresholdResult:
    everything, certificate = np.arange(len(task.examples)), shipment.certificate
    nobody = np.zeros(len(everything), bool)
    refused = ThresholdResult(
        **promise._asdict(),
        confidence=CONFIDENCE,
        min_probability=None,
        coverage=0.0,
        reason=None,
        by_class=count_by_class(
            task, shipment.held_rows if shipment.keeps_promises else everything, nobody, nobody
        ),
    )
    if not certificate:
        return refused
    answers, (_, held, tested) = (
        Sample(certificate.logprobs, task.labels, task.groups),
        certificate.split,
    )
    top, wrong = promise.sureness(answers.logprobs), promise.wrong(answers.logprobs, task.labels)
    found: dict[str, object] = {"tested_groups": len(tested)}
    if certificate.min_probability is not None:
        automated = top >= certificate.min_probability
        accepted = tested[automated[tested]]
        found |= {
            "min_probability": certificate.min_probability,
            "coverage": len(accepted) / len(tested),
            "automated": len(accepted),
            "errors": int(wrong[accepted].sum()),
            # The test weighs groups alike. This weighs rows, and shows if large groups err more.
            # A head is right on its own rows whatever it is worth, so those say nothing.
            "error_by_row": float(
                wrong[held[automated[held]] if certificate.method == "head" else automated].mean()
            ),
            "exported": shipment.keeps_promises,
            "by_answer": errors_by_answer(task, accepted, answers.take(accepted), wrong[accepted]),
            "by_class": count_by_class(task, held, automated, wrong),
        }
    elif certificate.attainable_risk is not None:
        found["attainable_risk"] = math.ceil(certificate.attainable_risk * 1000) / 1000
        found["attainable_coverage"] = float(np.mean(top[tested] >= certificate.first_threshold))
    return refused.model_copy(update=found)


def describe_shortlist(task: Task, shipment: Shipment, seed: int) -> ShortlistResult | None:
    if not shipment.certificate or shipment.shortlist_cut is None:
        return None
    rows = shipment.certificate.split.held_rows
    logprobs: Floats = shipment.certificate.logprobs[rows]
    kept = shortlisted(np.exp(logprobs), shipment.shortlist_cut) & np.isfinite(logprobs)
    bootstrap = Bootstrap(task.groups[rows], seed)
    held = kept[np.arange(len(rows)), task.labels[rows]]
    return ShortlistResult(
        min_probability=shipment.shortlist_cut,
        options=logprobs.shape[1],
        exported=shipment.keeps_promises,
        **bootstrap.estimates(
            {
                "coverage": bootstrap.mean(held.astype(float)),
                "size": bootstrap.mean(kept.sum(axis=1).astype(float)),
            }
        ),
    )


def describe_shipped(
    task: Task, shipment: Shipment, unseen: Sample, notes: list[str], seed: int
) -> Shipped:
    bootstrap, forecasts = (
        Bootstrap(unseen.groups, seed),
        metrics.forecasts(unseen.logprobs, unseen.labels, task.type),
    )
    return Shipped(
        method=shipment.method,
        scale=shipment.parts[0].fit.scale,
        scored_on="certifying rows" if shipment.keeps_promises else "cross-fitted rows",
        rows=len(unseen.labels),
        **accuracy_and_loss(unseen, seed),
        **bootstrap.estimates({"ece": metrics.ece(bootstrap, *forecasts)}),
        ece_floor=metrics.ece_noise_floor(*forecasts, unseen.groups, seed),
        reliability=curves.reliability(*forecasts, unseen.groups),
        notes=notes,
    )
