"""An audit's page."""

from ots.certify.audits import FALSE_ALARMS, FALSE_ALARMS_ON_SEEN_ROWS
from ots.certify.promises import fewest_rows
from ots.report.document import Block, Document, Finding, Heading, Paragraph, Table, Tone, Verdict
from ots.report.words import class_scores, in_words, percent, rate, rows_of
from ots.results.audit import AuditResults, Check, Outcome, QuestionAudit
from ots.rules.promises import ClassCount
from ots.sources.kinds import kind_of
from ots.tables.load import describe_left_out

_TONES: dict[Outcome, Tone] = {
    "holds": "good",
    "broken": "bad",
    "too few rows to tell": "warn",
    "no promise": "plain",
}
_CHECKS_TOLD = 2
_CLASSES_TOLD = 4
_NEW_CLASSES_LISTED = 10


def build(results: AuditResults) -> Document:
    blocks: list[Block] = [Verdict(findings(results))]
    blocks += map(Paragraph, results.all_warnings)
    for name, each in results.questions.items():
        blocks += [Heading(f"{name}: {each.question}"), Paragraph(_rows(each))]
        blocks += [_promises(each)] if each.checks else []
        blocks += [_figures(each), _classes(each)]
    method = (
        "The rule was applied unchanged, and each promise had an exact binomial test on one row "
        "from each group. Where rows repeat or share a group, it was also tested by row, taking "
        "the rows of a named group to err together. A promise holds on the evidence that would "
        "certify it, which is a one-sided test, so its 95% interval may still reach past the "
        "limit. It is broken if "
        "chance cannot explain the errors: while every promise is kept, at most "
        f"{rate(FALSE_ALARMS)} of audits call any of them broken "
        f"({rate(round(FALSE_ALARMS + FALSE_ALARMS_ON_SEEN_ROWS, 6))} if the file has rows that "
        "the calibration saw). All this takes the rows to be a random sample of those that the "
        "rule meets."
    )
    model, verdict = results.model, str(results.verdict)
    if verdict == "holds" and any(each.lost_classes for each in results.questions.values()):
        verdict += ", but a class is being lost"
    answered = "the file's own probabilities" if kind_of(model) == "columns" else model.name
    return Document(
        f"Audit of {results.source}: {verdict}",
        f"Answers from {answered}, audited on {results.date[:10]}. Brackets hold 95% intervals.",
        [*blocks, Heading("Method"), Paragraph(method)],
        printed=1,
    )


def findings(results: AuditResults) -> list[Finding]:
    found = []
    for name, each in results.questions.items():
        answer, tone = each.verdict.capitalize(), _TONES[each.verdict]
        if each.verdict == "holds" and each.lost_classes:
            answer, tone = f"Holds, but it loses {in_words(list(each.lost_classes))}", "warn"
        detail = " ".join([_detail(each), *_about_classes(each)])
        found.append(Finding(f"Is the promise for {name!r} kept?", answer, detail, tone))
    return found


def _detail(audit: QuestionAudit) -> str:
    if audit.verdict == "no promise":
        return (
            "The calibration has no threshold or shortlist for it, so every row goes to a person. "
            f"Accuracy is {percent(audit.accuracy)}."
        )
    deciding = [each for each in audit.all_checks if each.verdict == audit.verdict]
    # The risk first, and then whichever comes closest to its limit or goes furthest past it.
    deciding.sort(key=lambda each: (each.promise != "risk", -(each.rate.high or 1) / each.limit))
    by_promise: dict[tuple[str, str | None], Check] = {}
    for each in deciding:
        by_promise.setdefault((each.promise, each.option), each)
    shown = list(by_promise.values())[:_CHECKS_TOLD]
    told = " ".join(_sentence(each, _is_by_row(audit, each)) for each in shown)
    if audit.verdict == "broken":
        return f"{told} Stop automating, and fit again on rows like these."
    if audit.verdict == "holds":
        return told
    if not audit.groups:
        return "There are no new rows. Label a random sample of the backlog."
    if any(each.unlabelled for each in shown):
        return (
            f"{told} Label those rows, with a new label where no option fits. Delete them only "
            "if nobody has looked at them."
        )
    if any(each.independent_rows for each in shown):
        return f"{told} Label more rows, drawn at random, and look at the largest groups' errors."
    return f"{told} Label more rows, drawn at random."


def _is_by_row(audit: QuestionAudit, check: Check) -> bool:
    return any(check is each for each in audit.checks_by_row or ())


def _sentence(check: Check, by_row: bool) -> str:
    counted, fault = {
        "risk": ("automated answers", "wrong"),
        "miss": (f"rows labelled {check.option!r}", "automated as another class"),
        "shortlist": ("shortlists", "without the right answer"),
    }[check.promise]
    opening = "Counting every row, of" if by_row else "Of"
    if check.on == "all rows":
        opening = "Counting every row, with those that the calibration saw, of"
    elif check.on == "seen rows":
        counted += " that the calibration saw"
    errors = f"{check.errors:,} {'was' if check.errors == 1 else 'were'} {fault}"
    if check.rows:
        errors += f" ({percent(check.rate)})"
    promised = f"against a promise of at most {rate(check.limit)}"
    text = f"{opening} {check.rows:,} {counted}, {errors}, {promised}."
    if check.verdict != "too few rows to tell":
        return text
    if check.unlabelled:
        return f"{text} But {rows_of(check.unlabelled)} without a label could overturn that."
    if check.independent_rows:
        text += (
            f" They come in groups, and are worth {check.independent_rows:,.0f} independent rows."
        )
    if (check.independent_rows or check.rows) < (least := fewest_rows(check.limit)):
        text += f" It takes {least:,} or more to show that."
    return text


def _about_classes(audit: QuestionAudit) -> list[str]:
    told = []
    if new := audit.new_classes:
        told.append(
            f"Labelled outside the options, as {in_words(list(new), 'or')}: "
            f"{rows_of(sum(new.values()))}. An automated answer to such a row is wrong."
        )
    lost = audit.lost_classes or {}
    for name, each in list(lost.items())[:_CLASSES_TOLD]:
        told.append(
            f"Of {each.rows:,} rows labelled {name!r}, {each.missed:,} were automated as another "
            "class, and no promise covers that."
        )
    if lost:
        told.append("To keep a class, fit again with more of its rows, and give it a miss target.")
    return told


def _rows(audit: QuestionAudit) -> str:
    text = f"{rows_of(audit.rows).replace(' ', ' new ')} in {audit.groups:,} independent groups."
    if audit.unfamiliar_rows is not None:
        text += (
            f" The gate found {audit.unfamiliar_rows:,} of them unlike the labelled rows, and "
            "those are not automated."
        )
    if audit.left_out:
        text += f" Rows left out: {describe_left_out(audit.left_out)}."
    if audit.tolerance:
        levels = "1 level" if audit.tolerance == 1 else f"{audit.tolerance} levels"
        text += f" An answer within {levels} counts as right, except in a shortlist."
    if audit.seen_rows is None:
        text += " It cannot be told whether the calibration was fitted on some of these rows."
    return text


def _promises(audit: QuestionAudit) -> Table:
    def name(check: Check) -> str:
        promise = {
            "risk": "Automated answers that are wrong",
            "miss": f"Rows labelled {check.option!r}, automated as another",
            "shortlist": "Shortlists without the right answer",
        }[check.promise]
        if check.on == "seen rows":
            return f"{promise} (rows seen in fitting)"
        if check.on == "all rows":
            return f"{promise} (by row, seen ones too)"
        return f"{promise} (by row)" if _is_by_row(audit, check) else promise

    return Table(
        ["Promise", "Verdict", "At most", "Now", "Count", "At certification"],
        [
            [
                name(each),
                each.verdict,
                rate(each.limit),
                percent(each.rate),
                f"{each.errors:,} of {each.rows:,}",
                _share(each.at_certification),
            ]
            for each in audit.all_checks
        ],
    )


def _figures(audit: QuestionAudit) -> Table:
    rows = [["Right answers, of all", percent(audit.accuracy), "not recorded"]]
    if audit.automated:
        rows += [["Automated", percent(audit.automated), _share(audit.automated_at_certification)]]
    if size := audit.shortlist_size_at_certification:
        now = f"{audit.shortlist_size:.1f}" if audit.shortlist_size else "n/a"
        rows += [["Options in a shortlist", now, f"{size:.1f}"]]
    return Table(["Other figures", "Now", "At certification"], rows)


def _classes(audit: QuestionAudit) -> Table:
    def shares(count: ClassCount | None) -> list[str]:
        if not (count and count.rows):
            return ["n/a" if count else "not recorded"] * 2
        return [_share(count.automated / count.rows), _share(count.missed / count.rows)]

    rows, new = [], list(audit.new_classes or ())
    rare = set(new[_NEW_CLASSES_LISTED:])
    for name, each in audit.by_class.items():
        if name in rare:
            continue
        (automated, _), (then, missed) = shares(each.now), shares(each.at_certification)
        if name in new:
            name, then, missed = f"{name} (no option)", "n/a", "n/a"
        figures = [*class_scores(each.now), percent(each.missed), missed, automated, then]
        rows.append([name, f"{each.now.rows:,}", *figures])
    header = ["Class", "Rows", "Precision", "Recall", "F1"]
    return Table(
        [*header, "Automated wrongly", "At certification", "Automated", "At certification"],
        rows,
        "Precision, recall and F1 are of all the answers, automated or not. The other shares are "
        "of the rows with that label.",
    )


def _share(value: float | None) -> str:
    return "not recorded" if value is None else f"{value:.1%}"
