"""A report's opening: what can be automated, what that costs each class, and what to do next."""

from pathlib import Path

from ots.certify.promises import fewest_rows
from ots.report.document import Decision, Tone
from ots.report.next_step import costly_class, next_step, shortlist_helps
from ots.report.words import class_name, in_words, rate, rows_of, share
from ots.results.calibration import CalibrationResults, ThresholdResult
from ots.rules.promises import ClassCount

_CLASSES_TOLD = 2
_CLOSE = 1.5  # Times the risk.


def decide(results: CalibrationResults, folder: Path | None = None) -> Decision:
    """`folder` is where the run's calibration.json is, if it has been saved."""
    threshold, tone = results.threshold, _tone(results)
    if threshold.min_probability is None:
        headline = f"Nothing can be automated at {rate(threshold.risk)} error."
        if threshold.risk == 1:
            headline = f"Nothing can be automated so that {_class_promise(results)}."
        sentences = [
            threshold.reason or refusal_reason(threshold, results.task.groups),
            _shortlist(results),
        ]
    else:
        headline = _promise(results)
        sentences = [_cost(results), _held_back(results), _unprotected(results)]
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
    doubtful = reversed_ or threshold.error_by_row > threshold.risk or costly_class(results)
    return "warn" if doubtful or _unprotected(results) or not threshold.exported else "good"


def _promise(results: CalibrationResults) -> str:
    threshold, promises = results.threshold, []
    if threshold.risk < 1:
        promises.append(f"at most {rate(threshold.risk)} of those are wrong")
        if threshold.tolerance:
            levels = "1 level" if threshold.tolerance == 1 else f"{threshold.tolerance} levels"
            promises[0] += f" by more than {levels}"
    if threshold.miss:
        promises.append(_class_promise(results))
    headline = (
        f"{share(threshold.coverage)} of answers {'can' if threshold.exported else 'could'} be "
        f"automated: with {threshold.confidence:.0%} confidence, {', and '.join(promises)}"
    )
    # Earlier releases did not test the error by row.
    if "certify" not in threshold.model_fields_set and results.task.rows > results.task.groups:
        headline += ", counting each group of rows once"
    return f"{headline}."


def _class_promise(results: CalibrationResults) -> str:
    miss = results.threshold.miss
    if not isinstance(miss, dict):
        return f"at most {rate(miss or 1)} of any class is automated as another"
    return " and ".join(
        f"at least {rate(round(1 - limit, 12))} of {class_name(results, option)!r} rows are kept "
        "(answered rightly, or sent to a person)"
        for option, limit in miss.items()
    )


def _held_back(results: CalibrationResults) -> str:
    names = [class_name(results, option) for option in results.threshold.held_back]
    if not names:
        return ""
    if len(names) == 1:
        return f"The answer {names[0]!r} would swallow another class, so it is held back more."
    return f"The answers {in_words(names)} would swallow other classes, so they are held back more."


def _unprotected(results: CalibrationResults) -> str:
    counts = results.threshold.by_class
    names = [class_name(results, option) for option, each in counts.items() if not each.rows]
    if not names:
        return ""
    return (
        f"No tested row has the label {in_words(names, 'or')}, so such rows are "
        "unprotected: they may all be automated wrongly."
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
            f"Of the {rows_of(counts[first].rows)} labelled {first!r}, {_fates(counts[first])}"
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
        f"The class that fares worst is {worst!r}: of its {rows_of(counts[worst].rows)}, "
        f"{_fates(counts[worst])}."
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
    limits = threshold.miss.values() if isinstance(threshold.miss, dict) else [threshold.miss or 0]
    needed, miss = threshold.labels_needed, rate(min(limits))
    # The first files name no cause.
    match threshold.cause or (
        "too_few_rows" if needed and needed <= 10 * groups else "too_many_errors"
    ):
        case "no_signal":
            return "On these rows, the answers say no more about the labels than chance would."
        case "too_few_of_class":
            wanted = ", ".join(
                f"{count:,} more labelled {name!r}"
                for name, count in list(threshold.more_of_class.items())[:4]
            )
            if len(threshold.more_of_class) > 4:
                wanted += ", and more of other classes"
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
        case "errors_by_row":
            return (
                "Counting every row, too many would be wrong: some document that is often "
                "repeated, or some large group, gets a wrong answer."
            )
        case "large_groups":
            return (
                "Counting each group once would pass, but a few large groups hold many of the "
                "rows, and so few cannot show that the error by row is low enough. If the backlog "
                "comes from these very groups, leave the group column out."
            )
        case "too_many_misses":
            return (
                f"Wherever enough answers are right, more than {miss} of some class would be "
                "automated as another."
            )
    if not threshold.miss and (threshold.attainable_risk or 1) <= _CLOSE * threshold.risk:
        return "The surest answers come close, but are not clearly good enough."
    return "Even the surest answers are wrong too often."
