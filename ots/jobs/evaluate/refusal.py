"""Why nothing was certified, and how many more rows of which class would change that."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ots.certify.counting import fewest_rows
from ots.certify.planning import MOST_LABELS, labels_needed
from ots.certify.trials import FIT_SHARE
from ots.jobs.evaluate.certifying import Certifier, Saved
from ots.jobs.evaluate.classes import class_names
from ots.learn.learners import HEAD
from ots.report.decision import refusal_reason
from ots.results.calibration import Cause, MethodScores, ThresholdResult
from ots.rules.promises import Promise
from ots.stats.bootstrap import effective_count
from ots.stats.metrics import FEWEST_OF_A_CLASS

# An AUC or an accuracy whose interval reaches this may yet turn out to be useful.
_MIGHT_SERVE = 0.8
_UNEVEN = 0.6  # Of their number, groups of very different sizes are worth less than this.
_RARE_ROWS = 2 * FEWEST_OF_A_CLASS  # With fewer, a forecast for the class is a guess.


def explain_refusal(
    threshold: ThresholdResult,
    certifier: Certifier,
    saved: Saved,
    table: Mapping[str, MethodScores],
) -> ThresholdResult:
    task = certifier.evidence.task
    promise, options = certifier.promise, certifier.evidence.dataset.options
    best = certifier.evidence.dataset.answered(certifier.fits.methods[certifier.fits.best].held_out)
    # Only random rows can certify, or show what further ones will be like.
    drawn = best.take(~task.fit_only)
    groups = len(np.unique(drawn.groups))

    def forecast(promise: Promise) -> int | None:
        if not groups or (promise.risk == 1 and not promise.miss):
            return None
        return labels_needed(drawn, options, groups, promise, certifier.tested_groups)

    of_class = np.bincount(
        np.unique([drawn.labels, drawn.groups], axis=1)[0], minlength=len(options)
    )
    limits = promise.miss_limits(options)
    cause: Cause
    # Among groups of like size, one way of counting fails and the other passes only by luck.
    uneven = effective_count(task.groups) < _UNEVEN * task.group_count
    wrong = promise.wrong(best.predicted, best.labels)
    if uneven and np.bincount(task.groups, wrong).max() > promise.risk * len(wrong):
        cause, needed = "errors_by_row", None  # One group alone uses up all that is allowed.
    elif uneven and saved.certificate and saved.certificate.fails_only_by_row:
        cause, needed = _cause_by_row(certifier, groups), None
    else:
        share = 1 - FIT_SHARE if certifier.certify == "split" else 1
        fewest = math.ceil(fewest_rows(promise.risk) / share)
        rarest = int(of_class[limits < 1].min()) if promise.miss else None
        cause, needed = _cause(promise, groups, fewest, rarest, table, forecast)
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
    threshold = threshold.model_copy(update=found)
    return threshold.model_copy(
        update={"reason": refusal_reason(threshold, groups, picked=groups < task.group_count)}
    )


def _cause_by_row(certifier: Certifier, groups: int) -> Cause:
    """Each group counted once would pass, so the large ones either err or leave too much doubt."""
    worth = effective_count(certifier.evidence.dataset.clusters)
    return "large_groups" if worth < groups / 2 else "errors_by_row"


def _cause(
    promise: Promise,
    groups: int,
    fewest: int,
    rarest: int | None,
    table: Mapping[str, MethodScores],
    forecast: Callable[[Promise], int | None],
) -> tuple[Cause, int | None]:
    """`fewest` groups could pass at all. The rarest class with a limit has `rarest` of them."""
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
