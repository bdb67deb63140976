"""An audit's page."""

from ots.certify.audits import FALSE_ALARMS, FALSE_ALARMS_ON_SEEN_ROWS
from ots.certify.counting import fewest_rows
from ots.report.document import Block, Decision, Document, Finding, Heading, Paragraph, Table, Tone
from ots.report.glossary import glossary
from ots.report.tables import CLASSES_AT_FIRST, FATES, fates, worst_first
from ots.report.words import (
    BRACKETS,
    OWN_COLUMNS,
    class_scores,
    in_words,
    levels_of,
    percent,
    question_title,
    rate,
    rows_of,
    share,
    whose_answers,
)
from ots.results.audit import AuditResults, Check, Outcome, QuestionAudit
from ots.rules.promises import ClassCount
from ots.sources.source import kind_of
from ots.tables.task import describe_left_out

_HEADLINES: dict[Outcome, tuple[str, Tone]] = {
    "holds": ("The promise holds", "good"),
    "broken": ("The promise is broken", "bad"),
    "too few rows to tell": ("There are too few rows to tell whether the promise holds", "warn"),
    "no promise": ("No promise was made", "plain"),
}
_METHOD = [
    "The rule in calibration.json was applied unchanged, and these rows are taken to be a random "
    "sample of those that it meets. Each promise had an exact binomial test, on one row from each "
    "group of related rows. Where rows repeat or share a group, it was also tested counting every "
    "row, on the assumption that the rows of a named group are right or wrong together.",
    "A promise passes on the same evidence that would certify it. That is a one-sided test, so the "
    "95% interval of a rate that passes may still reach past its limit. A promise is called broken "
    "if chance cannot explain the errors. While every promise is in fact kept, at most "
    f"{rate(FALSE_ALARMS)} of audits call any of them broken "
    f"({rate(round(FALSE_ALARMS + FALSE_ALARMS_ON_SEEN_ROWS, 6))} if the file has rows that the "
    "rule was fitted on).",
]
_QUESTIONS_PRINTED = 5
_CHECKS_TOLD = 2
_CLASSES_TOLD = 4
_NEW_CLASSES_LISTED = 10


def build(results: AuditResults) -> Document:
    audits, blocks = results.questions, _opening(results)
    # Of many questions, such as a multi's labels, a terminal shows only the opening table.
    printed = 1 if len(audits) > _QUESTIONS_PRINTED else len(blocks)
    if warnings := results.all_warnings:  # A terminal has shown these already.
        blocks += [Heading("Notes on this audit"), *map(Paragraph, warnings)]
    for name, each in audits.items():
        prefix = f"{name}: " if len(audits) > 1 else ""
        if each.checks:
            blocks += [Heading(f"{prefix}The test of each promise"), _promises(each)]
        blocks += [Heading(f"{prefix}Now, and when the promise was made")]
        blocks += [_figures(each), _classes(each)]
    blocks += [Heading("How the audit works"), *map(Paragraph, _METHOD), *glossary(blocks)]

    title = f"{len(audits)} questions about {results.source}"
    if len(audits) == 1:
        ((name, only),) = audits.items()
        title = question_title(only.question, f"The column {name!r} of {results.source}")
    whose = whose_answers(results.model)
    if len(audits) > 1 and kind_of(results.model) == "columns":  # The name is the first one's.
        whose = OWN_COLUMNS
    is_losing = any(each.lost_classes for each in audits.values())
    subtitle = (
        f"Audit of {results.source}: {_in_brief(results.verdict, is_losing)}. It tested "
        f"{whose}, on {results.date[:10]}. {BRACKETS}"
    )
    return Document(title, subtitle, blocks, printed=printed)


def _opening(results: AuditResults) -> list[Block]:
    """For the person who decides whether to go on automating."""
    audits = results.questions
    blocks: list[Block] = []
    if len(audits) > 1:
        rows = [
            [
                question_title(each.question, name),
                _in_brief(each.verdict, bool(each.lost_classes)),
                share(each.automated.value or 0) if each.automated else "none",
            ]
            for name, each in audits.items()
        ]
        blocks.append(Table(["Question", "Result", "Automated"], rows))
    for (name, each), found in zip(audits.items(), findings(results), strict=True):
        if len(audits) > 1:
            blocks.append(Heading(f"{name}: {question_title(each.question, name)}"))
        blocks += [Decision(f"{found.answer}.", found.detail, "", found.tone)]
        blocks += [Paragraph(_rows(each)), *_costs(each)]
    return blocks


def _in_brief(verdict: Outcome, is_losing: bool) -> str:
    """A bare "holds" would reassure somebody whose class is being lost."""
    if not is_losing:
        return verdict
    return (
        "a class is being lost" if verdict == "holds" else f"{verdict}, and a class is being lost"
    )


def findings(results: AuditResults) -> list[Finding]:
    found = []
    for name, each in results.questions.items():
        answer, tone = _HEADLINES[each.verdict]
        told = [_detail(each), *_lost_classes(each), *_new_classes(each)]
        if each.lost_classes and each.verdict != "broken":
            lost = in_words(list(each.lost_classes))
            status = "The promises that were made are kept" if each.verdict == "holds" else answer
            answer, tone = f"Rows labelled {lost} are being lost to other classes", "warn"
            told = [*_lost_classes(each), f"{status}.", _detail(each), *_new_classes(each)]
        found.append(
            Finding(f"What does the audit of {name!r} show?", answer, " ".join(told), tone)
        )
    return found


def _detail(audit: QuestionAudit) -> str:
    if audit.verdict == "no promise":
        told = "The calibration has no threshold or shortlist, so every row goes to a person."
        return f"{told} The accuracy is {percent(audit.accuracy)}." if audit.groups else told
    deciding = [each for each in audit.all_checks if each.verdict == audit.verdict]
    # The risk first, and then whichever comes closest to its limit or goes furthest past it.
    deciding.sort(key=lambda each: (each.promise != "risk", -(each.rate.high or 1) / each.limit))
    by_promise: dict[tuple[str, str | None], Check] = {}
    for each in deciding:
        by_promise.setdefault((each.promise, each.option), each)
    shown = list(by_promise.values())[:_CHECKS_TOLD]
    told = " ".join(_sentence(each, _is_by_row(audit, each)) for each in shown)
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
        errors += f" ({check.errors / check.rows:.1%})"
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
        text += f" It takes {least:,} or more to confirm so low a rate."
    return text


def _new_classes(audit: QuestionAudit) -> list[str]:
    if not (new := audit.new_classes):
        return []
    return [
        f"A label that is none of the options, {in_words(list(new), 'or')}, stands in "
        f"{rows_of(sum(new.values()))}. An automated answer to such a row counts as wrong."
    ]


def _lost_classes(audit: QuestionAudit) -> list[str]:
    if not (lost := audit.lost_classes):
        return []
    told = [
        f"Of {each.rows:,} rows labelled {name!r}, {each.missed:,} were automated as another "
        "class, and no promise covers that."
        for name, each in list(lost.items())[:_CLASSES_TOLD]
    ]
    advice = "To protect a class, fit again with more of its rows, and name it in the setting miss."
    return [*told, advice]


def _rows(audit: QuestionAudit) -> str:
    text = f"The audit covers {rows_of(audit.rows).replace(' ', ' new ')}."
    if audit.groups < audit.rows:
        text += (
            f" They fall into {audit.groups:,} independent groups, and the figures count one row "
            "from each."
        )
    if audit.automated and audit.automated.value is not None:
        text += f" The rule automated {share(audit.automated.value)} of them."
    if audit.unfamiliar_rows is not None:
        text += (
            f" Its gate found {rows_of(audit.unfamiliar_rows)} unlike the labelled ones, and such "
            "rows are never automated."
        )
    if audit.left_out:
        text += f" Rows left out: {describe_left_out(audit.left_out)}."
    if audit.tolerance:
        text += (
            f" An answer within {levels_of(audit.tolerance)} of the label counts as right, except "
            "in a shortlist."
        )
    if audit.seen_rows is None:
        text += " The audit cannot tell whether the rule was fitted on some of these rows."
    return text


def _costs(audit: QuestionAudit) -> list[Block]:
    """What automating costs each class or, where there are many, those that fare worst."""
    if not (audit.automated and audit.groups):
        return []
    counts, caption = {name: each.now for name, each in audit.by_class.items()}, ""
    names = list(counts)
    if len(names) > CLASSES_AT_FIRST:
        caption = f"These are the {CLASSES_AT_FIRST} classes that fare worst, of {len(names)}."
        names = worst_first(counts)[:CLASSES_AT_FIRST]
    rows = [[name, f"{counts[name].rows:,}", *fates(counts[name])] for name in names]
    return [Table(["Label", "Rows", *FATES], rows, caption)]


def _promises(audit: QuestionAudit) -> Table:
    def name(check: Check) -> str:
        promise = {
            "risk": "Automated answers that are wrong",
            "miss": f"Rows labelled {check.option!r}, automated as another",
            "shortlist": "Shortlists without the right answer",
        }[check.promise]
        if check.on == "seen rows":
            return f"{promise} (among rows that the rule was fitted on)"
        if check.on == "all rows":
            return f"{promise} (counting every row, also those fitted on)"
        return f"{promise} (counting every row)" if _is_by_row(audit, check) else promise

    return Table(
        ["What is counted", "Result", "Promised at most", "Now", "Count", "When certified"],
        [
            [
                name(each),
                "kept" if each.verdict == "holds" else each.verdict,
                rate(each.limit),
                percent(each.rate),
                f"{each.errors:,} of {each.rows:,}",
                _share(each.at_certification),
            ]
            for each in audit.all_checks
        ],
    )


def _figures(audit: QuestionAudit) -> Table:
    rows = [["Accuracy of all the answers", percent(audit.accuracy), "not recorded"]]
    if audit.automated:
        rows += [
            [
                "Coverage (rows automated)",
                percent(audit.automated),
                _share(audit.automated_at_certification),
            ]
        ]
    if size := audit.shortlist_size_at_certification:
        now = f"{audit.shortlist_size:.1f}" if audit.shortlist_size else "n/a"
        rows += [["Options in a shortlist", now, f"{size:.1f}"]]
    return Table(["Figure", "Now", "When certified"], rows)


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
            name, then, missed = f"{name} (not an option)", "n/a", "n/a"
        figures = [*class_scores(each.now), percent(each.missed), missed, automated, then]
        rows.append([name, f"{each.now.rows:,}", *figures])
    header = ["Label", "Rows", "Precision", "Recall", "F1"]
    return Table(
        [*header, "Automated wrongly, now", "When certified", "Automated, now", "When certified"],
        rows,
        "Precision, recall and F1 are of all the answers, automated or not. The other shares are "
        "of the rows with that label.",
    )


def _share(value: float | None) -> str:
    return "not recorded" if value is None else f"{value:.1%}"
