"""A report's opening: what can be automated, what that costs each class, and what to do next."""

from pathlib import Path

from ots.certify.counting import fewest_rows
from ots.report.document import Decision, Tone
from ots.report.next_step import costly_class, next_step, shortlist_helps
from ots.report.tables import has_classes, worst_first
from ots.report.words import class_name, in_words, levels_of, rate, rows_of, sentence_case, share
from ots.results.calibration import CalibrationResults, ThresholdResult
from ots.rules.promises import ClassCount

_CLASSES_TOLD = 2
_CLOSE = 1.5  # Times the risk.


def decide(results: CalibrationResults, folder: Path | None = None) -> Decision:
    """`folder` is where the run's calibration.json is, if it has been saved."""
    decision, (step, command) = outcome(results), next_step(results, folder)
    return decision._replace(detail=f"{decision.detail} {step}".lstrip(), command=command)


def outcome(results: CalibrationResults) -> Decision:
    """The decision without its next step."""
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
    return Decision(headline, " ".join(filter(None, sentences)), "", tone)


def decision_text(results: CalibrationResults) -> str:
    headline, detail, command, _ = decide(results)
    return f"{headline} {detail}\n  {command}".rstrip()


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
            promises[0] += f" by more than {levels_of(threshold.tolerance)}"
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
        return (
            f"The answer {names[0]!r} is often given to rows of another class, so it is automated "
            "less readily."
        )
    return (
        f"The answers {in_words(names)} are often given to rows of other classes, so they are "
        "automated less readily."
    )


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
    if not counts or not has_classes(results):
        return ""
    if len(counts) <= _CLASSES_TOLD:
        parts = [
            f"of the {rows_of(counts[name].rows)} labelled {name!r}, {_fates(counts[name])}"
            for name in sorted(counts, key=lambda name: counts[name].rows)
        ]
        return sentence_case("; ".join(parts)) + "."
    worst = worst_first(counts)[0]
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
        f"A shortlist can still help a person: with on average {shortlist.size.point:.1f} of the "
        f"{shortlist.options} "
        f"{'levels' if results.task.type == 'score' else 'options'}, it holds the right answer at "
        f"least {rate(1 - results.threshold.risk)} of the time."
    )


def refusal_reason(threshold: ThresholdResult, groups: int, *, picked: bool = False) -> str:
    rows = f"{groups:,} {'random' if picked else 'independent'} rows"
    limits = threshold.miss.values() if isinstance(threshold.miss, dict) else [threshold.miss or 0]
    needed, miss = threshold.labels_needed, rate(min(limits))
    # The first files name no cause.
    fewest = fewest_rows(threshold.risk, threshold.certify)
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
                f"A rare class has too few rows to promise that at most {miss} of them are "
                f"automated wrongly: that needs {'about' if needed else 'at least'} "
                f"{wanted}{total}."
            )
        case "too_few_rows" if (threshold.tested_groups or 0) < fewest_rows(
            threshold.risk, threshold.certify
        ):
            return (
                f"{rows} are too few to promise that, however good the answers are: the test "
                f"needs at least {fewest:,} automated answers, which takes "
                f"about {needed:,} rows even with a very good model."
            )
        case "too_few_rows":
            return (
                f"The surest answers look good enough, but {rows} are too few to promise that: "
                f"about {needed:,} probably would be enough."
            )
        case "risk_too_low":
            return (
                f"To promise so low an error rate takes {fewest:,} answers "
                "in a row without one error."
            )
        case "errors_by_row":
            return (
                "Counting every row, too many would be wrong: some document that is often "
                "repeated, or some large group, gets a wrong answer."
            )
        case "large_groups":
            return (
                "The test would pass if each group of rows counted once, but a few large groups "
                "hold many of the rows, and so few groups cannot show that the error over all "
                "rows is low enough. If your new rows come from these very groups, leave the "
                "group column out."
            )
        case "too_many_misses":
            return (
                f"At every threshold that keeps the overall error low enough, more than {miss} of "
                "some class would be automated as another."
            )
    if not threshold.miss and (threshold.attainable_risk or 1) <= _CLOSE * threshold.risk:
        return "The surest answers come close, but are not clearly good enough."
    return "Even the surest answers are wrong too often."
