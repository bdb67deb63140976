"""Why nothing was certified, and how many more rows of which class would change that."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ots.certify.planning import MOST_LABELS, labels_needed
from ots.certify.promises import fewest_rows
from ots.certify.split import FIT_SHARE, fitting_groups
from ots.jobs.evaluate.classes import class_names
from ots.learn.dataset import Sample
from ots.learn.selection import HEAD
from ots.report.decision import refusal_reason
from ots.results.calibration import Cause, MethodScores, ThresholdResult
from ots.rules.promises import Promise
from ots.stats.metrics import FEWEST_OF_A_CLASS
from ots.tables.examples import Task

# An AUC or an accuracy whose interval reaches this may yet turn out to be useful.
_MIGHT_SERVE = 0.8
_RARE_ROWS = 2 * FEWEST_OF_A_CLASS  # With fewer, a forecast for the class is a guess.


def explain_refusal(
    threshold: ThresholdResult,
    task: Task,
    best: Sample,
    table: Mapping[str, MethodScores],
    head_options: int | None,
) -> ThresholdResult:
    """`best` holds the held-out answers of the method that all the rows recommend."""
    promise = Promise(risk=threshold.risk, miss=threshold.miss, tolerance=threshold.tolerance)
    # Only random rows can certify, or show what further ones will be like.
    drawn = best.take(~task.picked)
    groups = len(np.unique(drawn.groups))

    def tests_of(total: int) -> int:
        return total - fitting_groups(total, promise.risk, head_options)

    def forecast(promise: Promise) -> int | None:
        return (
            labels_needed(drawn.logprobs, drawn.labels, groups, promise, tests_of)
            if groups
            else None
        )

    of_class = np.bincount(
        np.unique([drawn.labels, drawn.groups], axis=1)[0], minlength=best.logprobs.shape[1]
    )
    cause, needed = _cause(promise, groups, of_class, table, forecast)
    found: dict[str, object] = {"cause": cause, "labels_needed": needed}
    if cause == "too_few_of_class":
        # Enough for the test to allow one miss, where there is no forecast to go by.
        least = 1.7 * fewest_rows(promise.miss or 0.25) * groups / max(tests_of(groups), 1)
        wanted = of_class * needed / groups if needed else np.full(len(of_class), least)
        short = np.flatnonzero(of_class < max(_RARE_ROWS, of_class.min() + 1))
        found["more_of_class"] = {
            class_names(task)[at]: max(math.ceil(wanted[at] - of_class[at]), 1) for at in short
        }
    if task.type == "score":
        near = np.abs(best.logprobs.argmax(axis=1) - best.labels) <= 1
        found["within_one_level"] = float(near.mean())
    threshold = threshold.model_copy(update=found)
    return threshold.model_copy(
        update={"reason": refusal_reason(threshold, groups, picked=groups < task.group_count)}
    )


def _cause(
    promise: Promise,
    groups: int,
    of_class: np.ndarray,
    table: Mapping[str, MethodScores],
    forecast: Callable[[Promise], int | None],
) -> tuple[Cause, int | None]:
    own = {name: table[name].metrics for name in ("raw", HEAD) if name in table}
    # Reversed labels are signal too. A cross-fitted head falls under 0.5 by having none.
    signal = any(
        each["auc"].side(0.5) in ((1, -1) if name == "raw" else (1,)) for name, each in own.items()
    )
    # One thin class leaves AUC with no interval, however well the others are told apart.
    signal |= table["majority"].minus_recommended["log_loss"].side() > 0
    if not signal and all((each["auc"].high or 1) < _MIGHT_SERVE for each in own.values()):
        return "no_signal", None
    unseen_class = promise.miss is not None and not of_class.min()
    needed = forecast(promise) if signal and not unseen_class else None
    if groups < (fewest := math.ceil(fewest_rows(promise.risk) / (1 - FIT_SHARE))):
        best_case = max(row.metrics["accuracy"].high or 1 for row in table.values())
        if signal and not (needed or promise.tolerance) and best_case < _MIGHT_SERVE:
            return "too_many_errors", None
        return ("too_few_rows", 2 * fewest) if 2 * fewest <= MOST_LABELS else ("risk_too_low", None)
    risk_alone = forecast(promise.model_copy(update={"miss": None})) if promise.miss else needed
    if needed:
        return ("too_few_of_class" if (risk_alone or 0) < needed else "too_few_rows"), needed
    if promise.miss and of_class.min() < _RARE_ROWS and (risk_alone or not signal):
        return "too_few_of_class", None
    if not signal:
        return "no_signal", None
    return ("too_many_misses" if risk_alone else "too_many_errors"), None
