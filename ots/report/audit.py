"""An audit's page."""

from ots.certify.audits import FALSE_ALARMS, FALSE_ALARMS_ON_SEEN_ROWS
from ots.certify.counting import fewest_rows
from ots.report.common import document_of
from ots.report.document import Block, Decision, Document, Finding, Table, Tone, section
from ots.report.tables import class_row, cost_table, table_of
from ots.report.words import counted, in_words, percent, question_title, rate, share, whose_answers
from ots.results.audit import AuditResults, Check, Outcome, QuestionAudit
from ots.tables.task import describe_left_out

_HEADLINES: dict[Outcome, tuple[str, Tone]] = {
    "holds": ("The promise holds", "good"),
    "broken": ("The promise is broken", "bad"),
    "too few rows to tell": ("There are too few rows to tell whether the promise holds", "warn"),
    "no promise": ("No promise was made", "plain"),
}
_METHOD = (
    "The rule was applied unchanged, and these rows are taken to be a random sample. Each promise "
    "had a one-sided exact binomial test, on one row from each group, so the interval of a rate "
    "that passes may still reach past its limit. Where rows repeat or share a group, it was also "
    "tested counting every row, as if a named group's rows were right or wrong together. While "
    f"every promise is kept, at most {rate(FALSE_ALARMS)} of audits call one broken "
    f"({rate(round(FALSE_ALARMS + FALSE_ALARMS_ON_SEEN_ROWS, 6))} with rows that the rule saw)."
)
_QUESTIONS_TOLD = 5  # On a terminal. Of more, such as a multi's labels, it shows only the table.
_CHECKS_TOLD = 2
_CLASSES_TOLD = 4
_NEW_CLASSES_LISTED = 10


def build(results: AuditResults) -> Document:
    audits, whose = results.questions, whose_answers(results.model, len(results.questions))
    blocks: list[Block] = []
    summary: list[Block] = []
    if len(audits) > 1:
        rows = [
            {"Question": question_title(each.question, name)}
            | {"Result": _in_brief(each.verdict, bool(each.lost_classes))}
            | {"Automated": share(each.automated.value or 0) if each.automated else "none"}
            for name, each in audits.items()
        ]
        blocks, summary = [table_of(rows)], [table_of(rows)]
        title = f"{len(audits)} questions about {results.source}"
    else:
        ((name, only),) = audits.items()
        title = question_title(only.question, f"The column {name!r} of {results.source}")
    for (name, each), found in zip(audits.items(), findings(results), strict=True):
        prefix = f"{name}: " if len(audits) > 1 else ""
        decision = Decision(f"{prefix}{found.answer}.", found.detail, tone=found.tone)
        own: list[Block] = [decision, _rows(each)]
        if len(audits) <= _QUESTIONS_TOLD:
            summary += own
        if each.automated and each.groups:
            own.append(cost_table({label: one.now for label, one in each.by_class.items()}))
        blocks += section(f"{prefix}{question_title(each.question, name)}", *own) if prefix else own
        blocks += section(f"{prefix}The test of each promise", _promises(each))
        blocks += section(f"{prefix}Each class, now and when certified", _classes(each))
    blocks += section("Notes on this audit", *results.all_warnings)
    blocks += section("How the audit works", _METHOD)
    verdict = _in_brief(results.verdict, any(each.lost_classes for each in audits.values()))
    subtitle = f"Audit of {results.source}: {verdict}. It tested {whose}, on {results.date[:10]}."
    return document_of(title, subtitle, blocks, summary, len(audits))


def _in_brief(verdict: Outcome, is_losing: bool) -> str:
    """A bare "holds" would reassure somebody whose class is being lost."""
    before = "" if verdict == "holds" else f"{verdict}, and "
    return f"{before}a class is being lost" if is_losing else verdict


def findings(results: AuditResults) -> list[Finding]:
    return [_finding(name, each) for name, each in results.questions.items()]


def _finding(name: str, audit: QuestionAudit) -> Finding:
    (answer, tone), told = _HEADLINES[audit.verdict], [_detail(audit)]
    if lost := audit.lost_classes:
        losses = [
            f"Of {own.rows:,} rows labelled {label!r}, {own.missed:,} were automated as another "
            "class, and no promise covers that."
            for label, own in list(lost.items())[:_CLASSES_TOLD]
        ]
        losses.append("To protect a class, fit again with more of its rows, and set miss.")
        if audit.verdict == "broken":
            told += losses
        else:
            status = "The promises that were made are kept" if tone == "good" else answer
            told, tone = [*losses, f"{status}.", *told], "warn"
            answer = f"Rows labelled {in_words(list(lost))} are being lost to other classes"
    if new := audit.new_classes:
        told.append(
            f"A label that is none of the options, {in_words(list(new), 'or')}, stands in "
            f"{counted(sum(new.values()))}. An automated answer to such a row counts as wrong."
        )
    return Finding(f"What does the audit of {name!r} show?", answer, " ".join(told), tone)


def _detail(audit: QuestionAudit) -> str:
    if audit.verdict == "no promise":
        return "The calibration has no threshold or shortlist, so every row goes to a person."
    deciding = [each for each in audit.all_checks if each.verdict == audit.verdict]
    # The risk first, and then whichever comes closest to its limit or goes furthest past it.
    deciding.sort(key=lambda each: (each.promise != "risk", -(each.rate.high or 1) / each.limit))
    by_promise: dict[tuple[str, str | None], Check] = {}
    for each in deciding:
        by_promise.setdefault((each.promise, each.option), each)
    shown = list(by_promise.values())[:_CHECKS_TOLD]
    told = " ".join(_sentence(audit, each) for each in shown)
    if audit.verdict == "broken":
        return f"{told} Stop automating, and fit the rule again on rows like these."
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


def _what_is_counted(audit: QuestionAudit, check: Check) -> tuple[str, str, str]:
    """How the rows count, which rows they are, and what is an error among them."""
    rows, fault = {
        "risk": ("automated answers", "wrong"),
        "miss": (f"rows labelled {check.option!r}", "automated as another class"),
        "shortlist": ("shortlists", "without the right answer"),
    }[check.promise]
    if check.on == "all rows":
        return "Counting every row, with those that the calibration saw, of", rows, fault
    if check.on == "seen rows":
        rows += " that the calibration saw"
    by_row = any(check is each for each in audit.checks_by_row or ())
    return "Counting every row, of" if by_row else "Of", rows, fault


def _sentence(audit: QuestionAudit, check: Check) -> str:
    opening, rows, fault = _what_is_counted(audit, check)
    errors = f"{check.errors:,} {'was' if check.errors == 1 else 'were'} {fault}"
    text = (
        f"{opening} {check.rows:,} {rows}, {errors} ({check.errors / (check.rows or 1):.1%}), "
        f"against a promise of at most {rate(check.limit)}."
    )
    if check.verdict != "too few rows to tell":
        return text
    if check.unlabelled:
        return f"{text} But {counted(check.unlabelled)} without a label could overturn that."
    if check.independent_rows:
        text += f" In their groups, they are worth {check.independent_rows:,.0f} independent rows."
    if (check.independent_rows or check.rows) < (least := fewest_rows(check.limit)):
        text += f" It takes {least:,} or more to confirm so low a rate."
    return text


def _rows(audit: QuestionAudit) -> str:
    text = f"The audit covers {counted(audit.rows, 'new row')}."
    if audit.groups < audit.rows:
        text += f" The figures count one row from each of their {audit.groups:,} groups."
    if audit.groups:
        text += f" The accuracy of all the answers is {percent(audit.accuracy)}."
    if audit.automated and audit.automated.value is not None:
        then = _share(audit.automated_at_certification)
        text += f" The rule automated {percent(audit.automated)} (when certified: {then})."
    if (size := audit.shortlist_size) and (before := audit.shortlist_size_at_certification):
        text += f" A shortlist has {size:.1f} options (when certified: {before:.1f})."
    if audit.unfamiliar_rows is not None:
        text += f" The gate found {counted(audit.unfamiliar_rows)} unlike the labelled ones."
    if audit.left_out:
        text += f" Rows left out: {describe_left_out(audit.left_out)}."
    if audit.tolerance:
        levels = counted(audit.tolerance, "level")
        text += f" An answer within {levels} of the label counts as right, except in a shortlist."
    if audit.seen_rows is None:
        text += " The audit cannot tell whether the rule was fitted on some of these rows."
    return text


def _promises(audit: QuestionAudit) -> Table:
    return table_of(
        {
            "What is counted": "{} {}, those {}".format(*_what_is_counted(audit, each)),
            "Result": "kept" if each.verdict == "holds" else each.verdict,
            "Promised at most": rate(each.limit),
            "Now": percent(each.rate),
            "Count": f"{each.errors:,} of {each.rows:,}",
            "When certified": _share(each.at_certification),
        }
        for each in audit.all_checks
    )


def _classes(audit: QuestionAudit) -> Table:
    rows, new = [], list(audit.new_classes or ())
    rare = set(new[_NEW_CLASSES_LISTED:])
    for name, each in audit.by_class.items():
        if name in rare:
            continue
        now, then = each.now, each.at_certification
        row = class_row(f"{name} (not an option)" if name in new else name, now)
        row["Automated, now"] = _share(now.automated / now.rows) if now.rows else "n/a"
        row["Wrongly, now"] = percent(each.missed)
        if then and then.rows:
            row["Automated, when certified"] = _share(then.automated / then.rows)
            row["Wrongly, when certified"] = _share(then.missed / then.rows)
        rows.append(row)
    caption = "Precision, recall and F1 are of all the answers. The shares are of a label's rows."
    return table_of(rows, caption)


def _share(value: float | None) -> str:
    return "not recorded" if value is None else f"{value:.1%}"
