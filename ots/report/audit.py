"""An audit's page."""

from ots.certify.audits import FALSE_ALARMS, FALSE_ALARMS_ON_SEEN_ROWS
from ots.certify.promises import fewest_rows
from ots.report.document import Block, Document, Finding, Heading, Paragraph, Table, Tone, Verdict
from ots.report.words import percent, rate, rows_of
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


def build(results: AuditResults) -> Document:
    blocks: list[Block] = [Verdict(findings(results))]
    blocks += map(Paragraph, results.all_warnings)
    for name, each in results.questions.items():
        blocks += [Heading(f"{name}: {each.question}"), Paragraph(_rows(each))]
        blocks += [_promises(each)] if each.checks else []
        blocks += [_figures(each), *([_classes(each)] if each.automated else [])]
    method = (
        "The rule was applied unchanged, and each promise had an exact binomial test on one row "
        "from each group. A promise holds on the evidence that would certify it, which is a "
        "one-sided test, so its 95% interval may still reach past the limit. It is broken if "
        "chance cannot explain the errors: while every promise is kept, at most "
        f"{rate(FALSE_ALARMS)} of audits call any of them broken "
        f"({rate(round(FALSE_ALARMS + FALSE_ALARMS_ON_SEEN_ROWS, 6))} if the file has rows that "
        "the calibration saw). All this takes the rows to be a random sample of those that the "
        "rule meets."
    )
    model = results.model
    answered = "the file's own probabilities" if kind_of(model) == "columns" else model.name
    return Document(
        f"Audit of {results.source}: {results.verdict}",
        f"Answers from {answered}, audited on {results.date[:10]}. Brackets hold 95% intervals.",
        [*blocks, Heading("Method"), Paragraph(method)],
        printed=1,
    )


def findings(results: AuditResults) -> list[Finding]:
    return [
        Finding(
            f"Is the promise for {name!r} kept?",
            each.verdict.capitalize(),
            _detail(each),
            _TONES[each.verdict],
        )
        for name, each in results.questions.items()
    ]


def _detail(audit: QuestionAudit) -> str:
    if audit.verdict == "no promise":
        return (
            "The calibration has no threshold or shortlist for it, so every row goes to a person. "
            f"Accuracy is {percent(audit.accuracy)}."
        )
    deciding = [each for each in audit.checks if each.verdict == audit.verdict]
    # The risk first, and then whichever comes closest to its limit or goes furthest past it.
    deciding.sort(key=lambda each: (each.promise != "risk", -(each.rate.high or 1) / each.limit))
    told = " ".join(map(_sentence, deciding[:_CHECKS_TOLD]))
    if audit.verdict == "broken":
        return f"{told} Stop automating, and fit again on rows like these."
    if audit.verdict == "holds":
        return told
    if not audit.groups:
        return "There are no new rows. Label a random sample of the backlog."
    return f"{told} Label more rows, drawn at random."


def _sentence(check: Check) -> str:
    counted, fault = {
        "risk": ("automated answers", "wrong"),
        "miss": (f"rows labelled {check.option!r}", "automated as another class"),
        "shortlist": ("shortlists", "without the right answer"),
    }[check.promise]
    seen = " that the calibration saw" * (check.on == "seen rows")
    share = f" ({percent(check.rate)})" if check.rows else ""
    errors = f"{check.errors:,} {'was' if check.errors == 1 else 'were'} {fault}"
    text = (
        f"Of {check.rows:,} {counted}{seen}, {errors}{share}, against a promise of at most "
        f"{rate(check.limit)}."
    )
    if check.verdict == "too few rows to tell" and check.rows < (least := fewest_rows(check.limit)):
        text += f" It takes {least:,} or more to show that."
    return text


def _rows(audit: QuestionAudit) -> str:
    text = f"{rows_of(audit.rows).replace(' ', ' new ')} in {audit.groups:,} independent groups."
    if audit.left_out:
        text += f" Rows left out: {describe_left_out(audit.left_out)}."
    if audit.tolerance:
        levels = f"{audit.tolerance} level{'s' * (audit.tolerance > 1)}"
        text += f" An answer within {levels} counts as right, except in a shortlist."
    if audit.seen_rows is None:
        text += " It cannot be told whether the calibration was fitted on some of these rows."
    return text


def _promises(audit: QuestionAudit) -> Table:
    def name(check: Check) -> str:
        return {
            "risk": "Automated answers that are wrong",
            "miss": f"Rows labelled {check.option!r}, automated as another",
            "shortlist": "Shortlists without the right answer",
        }[check.promise] + " (rows seen in fitting)" * (check.on == "seen rows")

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
            for each in audit.checks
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

    rows = []
    for name, each in audit.by_class.items():
        (automated, _), (then, missed) = shares(each.now), shares(each.at_certification)
        rows.append([name, f"{each.now.rows:,}", percent(each.missed), missed, automated, then])
    return Table(
        ["Class", "Rows", "Automated wrongly", "At certification", "Automated", "At certification"],
        rows,
        "Shares of the rows with that label.",
    )


def _share(value: float | None) -> str:
    return "not recorded" if value is None else f"{value:.1%}"
