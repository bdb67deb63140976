"""Describe what was certified, and how the shipped rule does on rows that it did not see."""

import numpy as np

from ots.certify import curves
from ots.certify.counting import Outcomes
from ots.certify.shortlists import shortlist_outcomes
from ots.jobs.evaluate.certifying import Certifier, Saved
from ots.jobs.evaluate.classes import count_by_option, errors_by_answer
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.fitting import model_work, seconds_a_row
from ots.jobs.evaluate.scores import accuracy_and_loss
from ots.learn.dataset import Dataset
from ots.prompting.readout import FULL
from ots.results.calibration import ReadingResult, Shipped, ShortlistResult, ThresholdResult
from ots.sources.source import kind_of
from ots.stats import metrics
from ots.stats.bootstrap import Bootstrap, share_of
from ots.stats.metrics import Sample

# Nobody would automate at more error than these. A split must fit again for each, so it has fewer.
_OFFERS = {"cross": [step / 100 for step in range(1, 16)], "split": [0.1, 0.15]}


def describe_threshold(
    certifier: Certifier, saved: Saved, *, offer: bool = True
) -> ThresholdResult:
    """With `offer`, a refusal says which higher risk would certify."""
    task = certifier.evidence.task
    certificate, decided = saved.certificate, saved.rules[0].decide(saved.answers)
    rows = saved.held_rows if len(saved.held_rows) else np.arange(len(task))
    nobody = np.zeros(len(task), bool)
    refused = ThresholdResult(
        **dict(certifier.promise),
        min_probability=None,
        coverage=0.0,
        reason=None,
        certify=certifier.certify,
        why_split=certifier.fits.why_split,
        by_class=count_by_option(task, rows, Outcomes(nobody, nobody, decided.predicted)),
    )
    if not certificate:
        return refused
    rule, trial, outcomes = certificate.rule, certificate.trial, certificate.outcomes
    found: dict[str, object] = {"tested_groups": len(trial.test_rows)}
    if rule.threshold and outcomes:
        accepted = trial.test_rows[outcomes.automated[trial.test_rows]]
        answers = certifier.evidence.dataset.answered(trial.unseen).take(accepted)
        held = outcomes.take(trial.held_rows)
        found |= {
            "min_probability": rule.threshold.min_probability,
            "coverage": rule.threshold.coverage,
            "automated": len(accepted),
            "errors": int(outcomes.wrong[accepted].sum()),
            "error_by_row": float(held.wrong[held.automated].mean())
            if held.automated.any()
            else 0.0,
            "exported": saved.keeps_promises,
            "by_answer": errors_by_answer(task, accepted, answers, outcomes.wrong[accepted]),
            "by_class": count_by_option(task, trial.held_rows, outcomes),
            "held_back": rule.threshold.held_back or {},
            "unfamiliar": rule.gate.share if rule.gate else None,
        }
    elif offer:
        found |= _offer(certifier)
    return refused.model_copy(update=found)


def _offer(certifier: Certifier) -> dict[str, object]:
    """The lowest of a few higher risks that does certify, found by running each."""
    for risk in _OFFERS[certifier.certify]:
        if risk > certifier.promise.risk and (
            coverage := certifier.automated(certifier.cheapest(risk), risk)
        ):
            return {"attainable_risk": risk, "attainable_coverage": coverage}
    return {}


def describe_shortlist(rows: Dataset, saved: Saved, seed: int) -> ShortlistResult | None:
    if not (saved.certificate and (shortlist := saved.certificate.rule.shortlist)):
        return None
    rule, trial = saved.certificate.rule, saved.certificate.trial
    held = rows.answered(trial.unseen).take(trial.held_rows)
    covered, sizes = shortlist_outcomes(rule, held)
    bootstrap = Bootstrap(held.groups, seed)
    return ShortlistResult(
        min_probability=shortlist.min_probability,
        options=held.logprobs.shape[1],
        exported=saved.keeps_promises,
        coverage=share_of(covered, held.groups, seed),
        size=bootstrap.estimate(bootstrap.mean(sizes)),
    )


def describe_readings(certifier: Certifier, saved: Saved, seed: int) -> list[ReadingResult]:
    """Each reading that competed, cheapest first."""
    evidence = certifier.evidence
    if len(certifier.fits.readings) == 1:
        return []
    return [
        ReadingResult(
            reading=extent.reading,
            eighths=extent.eighths,
            automated=certifier.automated(extent, certifier.promise.risk),
            model_work=model_work(evidence, extent) / model_work(evidence, FULL),
            seconds_a_row=seconds_a_row(evidence, extent),
            shipped=extent == saved.extent,
            **accuracy_and_loss(rows.answered(fitted.held_out), seed),
        )
        for extent, (rows, fitted) in certifier.fits.readings.items()
    ]


def describe_shipped(evidence: Evidence, saved: Saved, unseen: Sample, seed: int) -> Shipped:
    is_encoder = kind_of(evidence.answered.identity) == "encoder"
    bootstrap, forecasts = (
        Bootstrap(unseen.groups, seed),
        unseen.forecasts,
    )
    return Shipped(
        method=saved.method,
        reading="encoder" if is_encoder else saved.extent.reading,
        scale=saved.rules[0].scale,
        scored_on="certifying rows" if saved.is_split else "cross-fitted rows",
        rows=len(unseen.labels),
        **accuracy_and_loss(unseen, seed),
        ece=bootstrap.estimate(metrics.ece(bootstrap, *forecasts)),
        ece_floor=metrics.ece_noise_floor(*forecasts, unseen.groups, seed),
        reliability=curves.reliability(*forecasts, unseen.groups),
        notes=list(dict.fromkeys(rule.note for rule in saved.rules if rule.note)),
    )
