"""Describe what was certified, or else why nothing was and how many more rows would change that."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ots.certify import curves
from ots.certify.counting import Outcomes, fewest_rows, shortlist_outcomes
from ots.certify.planning import MOST_LABELS, labels_needed
from ots.certify.trials import FIT_SHARE
from ots.jobs.evaluate.certifying import Certifier, Saved
from ots.jobs.evaluate.classes import class_names, count_by_option, errors_by_answer
from ots.jobs.evaluate.fitting import model_work, seconds_a_row
from ots.jobs.evaluate.scores import accuracy_and_loss
from ots.learn.dataset import Dataset
from ots.learn.learners import HEAD
from ots.prompting.readout import FULL
from ots.report.decision import refusal_reason
from ots.results.calibration import (
    Cause,
    MethodScores,
    ReadingResult,
    Shipped,
    ShortlistResult,
    ThresholdResult,
)
from ots.rules.promises import Promise
from ots.sources.source import kind_of
from ots.stats import metrics
from ots.stats.bootstrap import Bootstrap, effective_count, share_of
from ots.stats.metrics import FEWEST_OF_A_CLASS, Sample

Methods = Mapping[str, MethodScores]
# Nobody would automate at more error than these. A split must fit again for each, so it has fewer.
_OFFERS = {"cross": [step / 100 for step in range(1, 16)], "split": [0.1, 0.15]}
# An AUC or an accuracy whose interval reaches this may yet turn out to be useful.
_MIGHT_SERVE = 0.8
_UNEVEN = 0.6  # Of their number, groups of very different sizes are worth less than this.
_RARE_ROWS = 2 * FEWEST_OF_A_CLASS  # With fewer, a forecast for the class is a guess.


def describe_threshold(
    certifier: Certifier, table: Callable[[], Methods], *, offer: bool = True
) -> ThresholdResult:
    """A refusal is explained by the `table`. With `offer`, it names a risk that would certify."""
    task, saved = certifier.evidence.task, certifier.saved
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
        return _explain_refusal(refused, certifier, table())
    rule, trial, outcomes = certificate.rule, certificate.trial, certificate.outcomes
    found: dict[str, object] = {"tested_groups": len(trial.test_rows)}
    if rule.threshold and outcomes:
        accepted = trial.test_rows[outcomes.automated[trial.test_rows]]
        held = outcomes.take(trial.held_rows)
        found |= {
            "min_probability": rule.threshold.min_probability,
            "coverage": rule.threshold.coverage,
            "automated": len(accepted),
            "errors": int(outcomes.wrong[accepted].sum()),
            "error_by_row": float(held.wrong[held.automated].sum() / max(held.automated.sum(), 1)),
            "exported": saved.keeps_promises,
            "by_answer": errors_by_answer(task, accepted, outcomes),
            "by_class": count_by_option(task, trial.held_rows, outcomes),
            "held_back": rule.threshold.held_back or {},
            "unfamiliar": rule.gate.share if rule.gate else None,
        }
        return refused.model_copy(update=found)
    found |= _offer(certifier) if offer else {}
    return _explain_refusal(refused.model_copy(update=found), certifier, table())


def _offer(certifier: Certifier) -> dict[str, object]:
    """The lowest of a few higher risks that does certify, found by running each."""
    for risk in (each for each in _OFFERS[certifier.certify] if each > certifier.promise.risk):
        if coverage := certifier.automated(certifier.cheapest(risk), risk):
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


def describe_readings(certifier: Certifier) -> list[ReadingResult]:
    """Each reading that competed, cheapest first."""
    evidence, seed = certifier.evidence, certifier.settings.seed
    if len(certifier.fits.readings) == 1:
        return []
    return [
        ReadingResult(
            reading=extent.reading,
            eighths=extent.eighths,
            automated=certifier.automated(extent, certifier.promise.risk),
            model_work=model_work(evidence, extent=extent) / model_work(evidence, extent=FULL),
            seconds_a_row=seconds_a_row(evidence, extent),
            shipped=extent == certifier.saved.extent,
            **accuracy_and_loss(fitted.rows.answered(fitted.held_out), seed),
        )
        for extent, fitted in certifier.fits.readings.items()
    ]


def describe_shipped(certifier: Certifier, unseen: Sample) -> Shipped:
    saved, seed, bins = certifier.saved, certifier.settings.seed, certifier.settings.ece_bins
    is_encoder = kind_of(certifier.evidence.answered.identity) == "encoder"
    bootstrap, forecasts = Bootstrap(unseen.groups, seed), unseen.forecasts
    return Shipped(
        method=saved.method,
        reading="encoder" if is_encoder else saved.extent.reading,
        scale=saved.rules[0].scale,
        scored_on="certifying rows" if saved.is_split else "cross-fitted rows",
        rows=len(unseen.labels),
        **accuracy_and_loss(unseen, seed),
        ece=bootstrap.estimate(metrics.ece(bootstrap, *forecasts, bins)),
        ece_floor=metrics.ece_noise_floor(*forecasts, unseen.groups, seed, bins),
        reliability=curves.reliability(*forecasts, unseen.groups, bins),
        notes=list(dict.fromkeys(rule.note for rule in saved.rules if rule.note)),
    )


def _explain_refusal(
    refused: ThresholdResult, certifier: Certifier, table: Methods
) -> ThresholdResult:
    task, rows = certifier.evidence.task, certifier.evidence.dataset
    promise, certificate = certifier.promise, certifier.saved.certificate
    best = rows.answered(certifier.fits.methods[certifier.fits.best].held_out)
    # Only random rows can certify, or show what further ones will be like.
    drawn = best.take(~task.fit_only)
    groups = len(np.unique(drawn.groups))
    limits = promise.miss_limits(rows.options)
    of_class = np.bincount(np.unique([drawn.labels, drawn.groups], axis=1)[0], None, len(limits))
    cause: Cause
    # Among groups of like size, one way of counting fails and the other passes only by luck.
    uneven = effective_count(task.groups) < _UNEVEN * task.group_count
    wrong = promise.wrong(best.predicted, best.labels)
    if uneven and np.bincount(task.groups, wrong).max() > promise.risk * len(wrong):
        cause, needed = "errors_by_row", None  # One group alone uses up all that is allowed.
    elif uneven and certificate and certificate.fails_only_by_row:
        # Each group counted once would pass, so the large ones err or leave too much doubt.
        worth = effective_count(rows.clusters)
        cause, needed = "large_groups" if worth < groups / 2 else "errors_by_row", None
    else:
        rarest = int(of_class[limits < 1].min()) if promise.miss else None
        cause, needed = _cause(certifier, table, drawn, rarest)
    found: dict[str, object] = {"cause": cause, "labels_needed": needed}
    if cause == "too_few_of_class":
        # Enough for the test to allow one miss, where there is no forecast to go by.
        tested = max(certifier.tested_groups(groups), 1)
        least = 1.7 * fewest_rows(float(limits.min())) * groups / tested
        wanted = of_class * needed / groups if needed else np.full(len(of_class), least)
        short = (limits < 1) & (of_class < max(_RARE_ROWS, of_class[limits < 1].min() + 1))
        found["more_of_class"] = {
            class_names(task)[at]: max(math.ceil(wanted[at] - of_class[at]), 1)
            for at in np.flatnonzero(short)
        }
    if task.type == "score":
        near = np.abs(best.predicted - best.labels) <= 1
        found["within_one_level"] = float(near.mean())
    refused = refused.model_copy(update=found)
    reason = refusal_reason(refused, groups, picked=groups < task.group_count)
    return refused.model_copy(update={"reason": reason})


def _cause(
    certifier: Certifier, table: Methods, drawn: Sample, rarest: int | None
) -> tuple[Cause, int | None]:
    """Of the groups that were `drawn` at random, the rarest class with a limit has `rarest`."""
    promise, options = certifier.promise, certifier.evidence.dataset.options
    groups = len(np.unique(drawn.groups))

    def forecast(promise: Promise) -> int | None:
        if not groups or (promise.risk == 1 and not promise.miss):
            return None
        return labels_needed(drawn, options, groups, promise, certifier.tested_groups)

    own = {name: table[name].metrics for name in ("raw", "answers", HEAD) if name in table}
    # Reversed labels are signal too. A cross-fitted head falls under 0.5 by having none.
    signal = any(
        each["auc"].side(0.5) in ((1, -1) if name == "raw" else (1,)) for name, each in own.items()
    )
    # One thin class leaves AUC with no interval, however well the others are told apart.
    signal |= table["majority"].minus_recommended["log_loss"].side() > 0
    if not signal and all((each["auc"].high or 1) < _MIGHT_SERVE for each in own.values()):
        return "no_signal", None
    needed = forecast(promise) if signal and rarest != 0 else None
    share = 1 - FIT_SHARE if certifier.certify == "split" else 1
    fewest = math.ceil(fewest_rows(promise.risk) / share)  # With fewer groups, none could pass.
    if groups < fewest:
        best_case = max(row.metrics["accuracy"].high or 1 for row in table.values())
        if signal and not (needed or promise.tolerance) and best_case < _MIGHT_SERVE:
            return "too_many_errors", None
        return ("too_few_rows", 2 * fewest) if 2 * fewest <= MOST_LABELS else ("risk_too_low", None)
    risk_alone = forecast(promise.model_copy(update={"miss": None})) if promise.miss else needed
    if promise.risk == 1:  # Then only the classes can stand in the way.
        risk_alone = 1
    if needed:
        return ("too_few_of_class" if (risk_alone or 0) < needed else "too_few_rows"), needed
    if rarest is not None and rarest < _RARE_ROWS and (risk_alone or not signal):
        return "too_few_of_class", None
    if not signal:
        return "no_signal", None
    return ("too_many_misses" if risk_alone else "too_many_errors"), None
