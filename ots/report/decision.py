"""A report's opening: what can be automated, what that costs each class, and what to do next."""

from ots.certify.counting import fewest_rows
from ots.report import tables
from ots.report.document import Block, Decision, Finding, Table, Tone, Verdict
from ots.report.next_step import costly_class, shortlist_helps
from ots.report.words import counted, in_words, percent, rate, sentence_case, share, shorten
from ots.results.calibration import CalibrationResults, ThresholdResult
from ots.rules.promises import CONFIDENCE, ClassCount

AUTOMATION_CAPTION = (
    f"Each line has its own promise: with {CONFIDENCE:.0%} confidence, the error among its "
    "automated answers is within what is allowed. The other rows go to a person."
)
_CLASSES_TOLD = 2
_CLOSE = 1.5  # Times the risk.


def outcome(results: CalibrationResults) -> Decision:
    """The decision without its next step."""
    threshold = results.threshold
    if threshold.min_probability is None:
        return _refusal(results)
    promises = [_class_promise(results)] if threshold.miss else []
    if threshold.risk < 1:
        off = f" by more than {counted(levels, 'level')}" if (levels := threshold.tolerance) else ""
        promises.insert(0, f"at most {rate(threshold.risk)} of those are wrong{off}")
    headline = (
        f"{share(threshold.coverage)} of answers {'can' if threshold.exported else 'could'} be "
        f"automated: with {threshold.confidence:.0%} confidence, {', and '.join(promises)}."
    )
    counts = _counts(results)
    told = [_cost({name: each for name, each in counts.items() if each.rows})]
    if held := [results.class_name(option) for option in threshold.held_back]:
        told.append(
            f"The answer {in_words(held, 'or')} is often given to rows of another class, so it is "
            "automated less readily."
        )
    if unprotected := [name for name, each in counts.items() if not each.rows]:
        told.append(
            f"No tested row has the label {in_words(unprotected, 'or')}, so such rows are "
            "unprotected: they may all be automated wrongly."
        )
    is_reversed = results.shipped is not None and results.shipped.scale < 0
    doubtful = is_reversed or threshold.error_by_row > threshold.risk or costly_class(results)
    tone: Tone = "warn" if doubtful or unprotected or not threshold.exported else "good"
    return Decision(headline, " ".join(filter(None, told)), tone=tone)


def _refusal(results: CalibrationResults) -> Decision:
    threshold, shortlist = results.threshold, results.shortlist
    headline = f"Nothing can be automated at {rate(threshold.risk)} error."
    if threshold.risk == 1:
        headline = f"Nothing can be automated so that {_class_promise(results)}."
    if not (shortlist and shortlist_helps(results)):
        return Decision(headline, threshold.reason or "", tone="bad")
    detail = (
        f"{threshold.reason} A shortlist can still help a person: with on average "
        f"{shortlist.size.point:.1f} of the {shortlist.options} "
        f"{'levels' if results.task.type == 'score' else 'options'}, it holds the right answer at "
        f"least {rate(1 - threshold.risk)} of the time."
    )
    return Decision(headline, detail, tone="warn")


def _class_promise(results: CalibrationResults) -> str:
    miss = results.threshold.miss
    if not isinstance(miss, dict):
        return f"at most {rate(miss or 1)} of any class is automated as another"
    return " and ".join(
        f"at least {rate(round(1 - limit, 12))} of {results.class_name(option)!r} rows are kept "
        "(answered rightly, or sent to a person)"
        for option, limit in miss.items()
    )


def _counts(results: CalibrationResults) -> dict[str, ClassCount]:
    counts = results.threshold.by_class if results.task.has_classes else {}
    return {results.class_name(option): each for option, each in counts.items()}


def _cost(counts: dict[str, ClassCount]) -> str:
    def fate(count: ClassCount) -> str:
        return (
            f"{count.automated - count.missed:,} were automated rightly, {count.missed:,} wrongly, "
            f"and {count.rows - count.automated:,} went to a person"
        )

    if len(counts) > _CLASSES_TOLD:
        worst = tables.worst_first(counts)[0]
        rows = counted(counts[worst].rows)
        return f"The class that fares worst is {worst!r}: of its {rows}, {fate(counts[worst])}."
    parts = [
        f"of the {counted(count.rows)} labelled {name!r}, {fate(count)}"
        for name, count in sorted(counts.items(), key=lambda pair: pair[1].rows)
    ]
    return f"{sentence_case('; '.join(parts))}." if parts else ""


def automation_cells(results: CalibrationResults) -> tables.Row:
    """Where a page has a line for each question or run."""
    threshold, counts = results.threshold, _counts(results)
    allowed = rate(threshold.risk) if threshold.risk < 1 else "no limit"
    if threshold.tolerance:
        allowed += f" (over {counted(threshold.tolerance, 'level')} off)"
    row: tables.Row = {"Automated": "none", "Error allowed": allowed}
    if threshold.min_probability is not None:
        row["Automated"] = share(threshold.coverage)
        for worst in tables.worst_first(counts)[:1]:
            missed = share(counts[worst].missed / (counts[worst].rows or 1))
            row["Automated wrongly, in the worst class"] = f"{missed} of {shorten(worst, 24)!r}"
    return row


def consequences(results: CalibrationResults) -> list[Block]:
    """Which rows the promise covers, what it costs each class, and what ots-predict writes."""
    threshold, name, blocks = results.threshold, results.task.label, scope(results)
    if threshold.min_probability is not None and threshold.by_class and results.task.has_classes:
        counts = {_explained(results, option): each for option, each in threshold.by_class.items()}
        caption = f"The promise was tested on {sum(each.rows for each in counts.values()):,} rows."
        if not threshold.miss:
            caption += (
                " It covers all automated answers together, so one class can fare worse. The "
                "setting miss adds a promise for each class."
            )
        blocks.append(tables.cost_table(counts, caption))
    has_shortlist = results.shortlist is not None and results.shortlist.exported
    if name and (threshold.exported or shortlist_helps(results)):
        shortlist = f" {name}_shortlist lists the likely answers." if has_shortlist else ""
        text = (
            f"ots-predict copies your file, and adds {name}_answer and {name}_probability. Where "
            f"the answer is not automated, {name}_needs_person is true and {name}_reason says why."
            f"{shortlist} If the file has the column {name}, then {name}_final holds the person's "
            "label, or else the automated answer."
        )
        blocks.append(text)
    return blocks


def _explained(results: CalibrationResults, option: str) -> str:
    """A label that is only a code, such as 3, is followed by what it stands for."""
    name, labels = results.class_name(option), results.task.labels
    if labels and (meaning := labels[option].meaning):
        return f"{name} ({shorten(meaning, 40)})"
    return name


def class_table(results: CalibrationResults) -> Table:
    threshold, rows = results.threshold, []
    errors = {each.answer: each for each in threshold.by_answer}
    for option, count in threshold.by_class.items() if results.task.has_classes else ():
        rows.append(tables.class_row(_explained(results, option), count))
        if errors and len(threshold.by_class) > tables.CLASSES_AT_FIRST:  # The opening lacks some.
            rows[-1] |= tables.cost_cells(count)
        if own := errors.get(results.class_name(option)):
            rows[-1] |= {"Automated as this": own.rows, "Of those, wrong": percent(own)}
    caption = "Precision, recall and F1 are of all the answers, automated or not."
    if errors and results.task.groups < results.task.rows:
        caption += " The last two columns count one row from each group."
    return tables.table_of(rows, caption)


def scope(results: CalibrationResults) -> list[Block]:
    """Which rows the promise covers or, after a refusal, which promise could be made."""
    threshold = results.threshold
    if threshold.exported:
        covered = Finding(
            "Which rows does the promise cover?",
            f"New rows like the {results.task.rows:,} labelled ones",
            "It assumes that those are a random sample of the rows to come, and that their labels "
            "are right. To check it later, label a random sample of new rows and run ots-audit.",
        )
        return [Verdict([covered, _unlike(results)])]
    if not (offered := offer(threshold)):
        return []
    detail = (
        f"A run with risk={threshold.attainable_risk:g} certifies that on these rows. Choosing the "
        "error rate after seeing the results makes the promise a little weaker."
    )
    return [Verdict([Finding("What could be promised instead?", offered, detail)])]


def offer(threshold: ThresholdResult) -> str:
    """With no signal, a low error rate is an empty offer."""
    if (risk := threshold.attainable_risk) is None or threshold.cause == "no_signal":
        return ""
    automated = share(threshold.attainable_coverage or 0)
    return f"At most {rate(risk)} error, with {automated} of answers automated"


def _unlike(results: CalibrationResults) -> Finding:
    question = "What happens to rows unlike these?"
    if stopped := results.threshold.unfamiliar:
        detail = (
            "A check, called the gate, stops rows on other subjects, junk, and documents of very "
            f"different lengths. It also stops about {rate(stopped)} of ordinary rows, and some "
            "unusual rows get past it."
        )
        return Finding(question, "Most go to a person", detail, "good")
    detail = "They are answered like any other row, and the promise does not cover them."
    if not (results.head and results.head.sources):
        detail += " To detect them, a run needs the rows' text and a sentence encoder."
    return Finding(question, "They may be automated wrongly", detail, "warn")


def refusal_reason(threshold: ThresholdResult, groups: int, *, picked: bool = False) -> str:
    rows = f"{groups:,} {'random' if picked else 'independent'} rows"
    limits = threshold.miss.values() if isinstance(threshold.miss, dict) else [threshold.miss or 0]
    needed, miss = threshold.labels_needed, rate(min(limits))
    fewest = fewest_rows(threshold.risk, threshold.certify)
    match threshold.cause:
        case "no_signal":
            return "On these rows, the answers say no more about the labels than chance would."
        case "too_few_of_class":
            more = [f"{n:,} more labelled {name!r}" for name, n in threshold.more_of_class.items()]
            wanted = ", ".join([*more[:4], "and more of other classes"] if more[4:] else more)
            total = f", which is about {needed:,} rows in all at today's rate" if needed else ""
            return (
                f"A rare class has too few rows to promise that at most {miss} of them are "
                f"automated wrongly: that needs {'about' if needed else 'at least'} "
                f"{wanted}{total}."
            )
        case "too_few_rows" if (threshold.tested_groups or 0) < fewest:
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
            return f"To promise so low a rate takes {fewest:,} answers in a row without one error."
        case "errors_by_row":
            return (
                "Counting every row, too many would be wrong: some document that is often "
                "repeated, or some large group, gets a wrong answer."
            )
        case "large_groups":
            return (
                "The test would pass if each group counted once, but a few large groups hold many "
                "of the rows, and so few cannot show that the error over all rows is low enough. "
                "If your new rows come from these very groups, leave the group column out."
            )
        case "too_many_misses":
            return (
                f"At every threshold that keeps the overall error low enough, more than {miss} of "
                "some class would be automated as another."
            )
    if not threshold.miss and (threshold.attainable_risk or 1) <= _CLOSE * threshold.risk:
        return "The surest answers come close, but are not clearly good enough."
    return "Even the surest answers are wrong too often."
