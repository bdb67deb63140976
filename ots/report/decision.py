"""A report's opening: what can be automated, what that costs each class, and what to do next."""

from pathlib import Path

from ots.certify.promises import fewest_rows
from ots.report.document import Decision, Tone
from ots.report.next_step import costly_class, next_step, shortlist_helps
from ots.report.words import class_name, rate, rows_of, share
from ots.results.calibration import CalibrationResults, ThresholdResult
from ots.rules.promises import ClassCount

_CLASSES_TOLD = 2
_FEW_COPIES = 1.02  # Rows a group, up to which the two are counted alike.
_CLOSE = 1.5  # Times the risk.


def decide(results: CalibrationResults, folder: Path | None = None) -> Decision:
    """`folder` is where the run's calibration.json is, if it has been saved."""
    threshold, tone = results.threshold, _tone(results)
    if threshold.min_probability is None:
        headline = f"Nothing can be automated at {rate(threshold.risk)} error."
        sentences = [
            threshold.reason or refusal_reason(threshold, results.task.groups),
            _shortlist(results),
        ]
    else:
        headline = _promise(threshold)
        if results.task.rows > _FEW_COPIES * results.task.groups or (
            threshold.miss and costly_class(results)
        ):
            headline = headline.removesuffix(".") + ", counting each group of rows once."
        sentences = [_cost(results)]
    step, command = next_step(results, folder)
    return Decision(headline, " ".join([*filter(None, sentences), step]), command, tone)


def decision_text(results: CalibrationResults) -> str:
    headline, detail, command, _ = decide(results)
    return f"{headline} {detail}\n  {command}"


def _tone(results: CalibrationResults) -> Tone:
    threshold = results.threshold
    if threshold.min_probability is None:
        return "warn" if shortlist_helps(results) else "bad"
    reversed_ = results.shipped is not None and results.shipped.scale < 0
    by_row = results.task.rows > results.task.groups and threshold.error_by_row > threshold.risk
    return (
        "warn" if reversed_ or by_row or costly_class(results) or not threshold.exported else "good"
    )


def _promise(threshold: ThresholdResult) -> str:
    levels = f" by more than {threshold.tolerance} level{'s' * (threshold.tolerance > 1)}" * bool(
        threshold.tolerance
    )
    classes = (
        f", and at most {rate(threshold.miss)} of any class is automated as another"
        if threshold.miss
        else ""
    )
    return (
        f"{share(threshold.coverage)} of answers {'can' if threshold.exported else 'could'} be "
        f"automated: with {threshold.confidence:.0%} confidence, at most {rate(threshold.risk)} "
        f"of those are wrong{levels}{classes}."
    )


def _cost(results: CalibrationResults) -> str:
    counts = {
        class_name(results, option): each
        for option, each in results.threshold.by_class.items()
        if each.rows
    }
    if not counts or (results.task.question is None and results.task.type == "choice"):
        return ""
    if len(counts) <= _CLASSES_TOLD:
        first, *others = sorted(counts, key=lambda name: counts[name].rows)
        parts = [
            f"Of the {rows_of(counts[first].rows)} labelled {first!r} that were held back, "
            f"{_fates(counts[first])}"
        ]
        return (
            "; ".join(
                parts
                + [
                    f"of the {counts[name].rows:,} labelled {name!r}, {_fates(counts[name])}"
                    for name in others
                ]
            )
            + "."
        )
    # Half a row on each side, so that a class of one row does not speak for them all.
    worst = max(
        counts,
        key=lambda name: (
            counts[name].missed / (counts[name].rows + 1),
            -counts[name].automated / counts[name].rows,
        ),
    )
    return (
        f"The class that fares worst is {worst!r}: of its {rows_of(counts[worst].rows)} held "
        f"back, {_fates(counts[worst])}."
    )


def _fates(count: ClassCount) -> str:
    return (
        f"{count.automated - count.missed:,} were automated rightly, {count.missed:,} wrongly, and "
        f"{count.rows - count.automated:,} went to a person"
    )


def _shortlist(results: CalibrationResults) -> str:
    if not (shortlist := results.shortlist) or not shortlist_helps(results):
        return ""
    return (
        f"A shortlist, on average {shortlist.size.point:.1f} of the {shortlist.options} "
        f"{'levels' if results.task.type == 'score' else 'options'}, does hold the right answer at "
        f"least {rate(1 - results.threshold.risk)} of the time."
    )


def refusal_reason(threshold: ThresholdResult, groups: int, *, picked: bool = False) -> str:
    rows = f"{groups:,} {'random' if picked else 'independent'} rows"
    needed, miss = threshold.labels_needed, rate(threshold.miss or 0)
    # The first files name no cause.
    match threshold.cause or (
        "too_few_rows" if needed and needed <= 10 * groups else "too_many_errors"
    ):
        case "no_signal":
            return (
                "The answers say no more about the labels than chance would, and more labels "
                "will not change that."
            )
        case "too_few_of_class":
            wanted = ", ".join(
                f"{count:,} more labelled {name!r}"
                for name, count in list(threshold.more_of_class.items())[:4]
            )
            wanted += ", and more of other classes" * (len(threshold.more_of_class) > 4)
            total = f", which is about {needed:,} rows in all at today's rate" if needed else ""
            return (
                f"Too few rows are of a rare class to show that at most {miss} of it would be "
                f"lost: that needs {'about' if needed else 'at least'} {wanted}{total}."
            )
        case "too_few_rows" if (threshold.tested_groups or 0) < fewest_rows(threshold.risk):
            return (
                f"{rows} are too few to show it, however good the model: the "
                f"test alone takes {fewest_rows(threshold.risk):,}, and a very good model needs "
                f"about {needed:,} in all."
            )
        case "too_few_rows":
            return (
                f"The surest answers look good enough, but {rows} are too few to show it: about "
                f"{needed:,} probably would."
            )
        case "risk_too_low":
            return (
                f"Showing so low a rate takes {fewest_rows(threshold.risk):,} answers in a row "
                "without one error."
            )
        case "too_many_misses":
            return (
                f"Wherever enough answers are right, more than {miss} of some class would be "
                "automated as another."
            )
    if not threshold.miss and (threshold.attainable_risk or 1) <= _CLOSE * threshold.risk:
        return "The surest answers come close, but too few are that sure for more labels to pay."
    return "Even the surest answers are wrong too often."
