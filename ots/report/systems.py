"""The section of a report about other systems' answers: can they be trusted, and on which rows?"""

from collections.abc import Sequence

from ots.report.document import Block, Heading, Paragraph, Table
from ots.report.words import in_words, percent, rate, share
from ots.results.calibration import (
    Agreement,
    CalibrationResults,
    ConfidenceBand,
    Pattern,
    SystemsResult,
)
from ots.stats.bootstrap import Estimate


def systems_section(results: CalibrationResults) -> list[Block]:
    if not (found := results.systems):
        return []
    names, risk = list(found.systems), results.threshold.risk
    blocks: list[Block] = [
        Heading("Each system as it is"),
        Paragraph(_summary(found, results)),
        _systems(found),
        Heading("On which rows the answers can be trusted"),
        Paragraph(_how_to_read(risk)),
    ]
    if found.by_agreement:
        cases = [[_agreement(each, names)] for each in found.by_agreement]
        blocks.append(_patterns(["Agreement"], cases, found.by_agreement, results))
    if found.by_answers:
        cases = [[answer or "(no answer)" for answer in each.answers] for each in found.by_answers]
        header = [f"{name} says" for name in names]
        blocks.append(_patterns(header, cases, found.by_answers, results))
    if found.by_confidence:
        cases = [[_band(each)] for each in found.by_confidence]
        blocks.append(_patterns(["Confidence"], cases, found.by_confidence, results))
    return blocks


def _summary(found: SystemsResult, results: CalibrationResults) -> str:
    risk, tolerance = results.threshold.risk, results.threshold.tolerance
    best = max(found.systems, key=lambda name: found.systems[name].accuracy.point)
    own = found.systems[best]
    which = f"The best single system, {best!r}," if len(found.systems) > 1 else repr(best)
    enough = {
        1: f", which is within {rate(risk)} error",
        0: f", which may or may not be within {rate(risk)} error",
        -1: f", so taking all its answers would exceed {rate(risk)} error",
    }[own.accuracy.side(1 - risk)]
    lead = {1: "better", 0: "not clearly different", -1: "worse"}[own.combined_minus_this.side()]
    told = [
        f"{which} is right on {own.accuracy.point:.1%} of the rows{enough if risk < 1 else ''}.",
        "The saved rule, called the combination here, has learnt from the labels how far to trust "
        f"each answer. It is right on {found.combined.point:.1%} of the rows, which is {lead}.",
    ]
    if tolerance:
        told.append(f"Here an answer is right if its level is at most {tolerance} off.")
    return " ".join(told)


def _systems(found: SystemsResult) -> Table:
    header = ["System", "Right, of all rows", "Right, where it answered", "Blank", "Unparseable"]
    rows = [
        [
            name,
            percent(each.accuracy),
            percent(each.accuracy_where_answered),
            f"{each.blank:,}",
            f"{each.unparseable:,}",
            "" if each.without_confidence is None else f"{each.without_confidence:,}",
        ]
        for name, each in found.systems.items()
    ]
    rows.append(["Combination", percent(found.combined), "", "", "", ""])
    if found.by_confidence:
        header.append("No confidence")
    caption = (
        "An unparseable answer is one that is no option. Such rows and blank ones are kept, and "
        "count as wrong for that system. The combination answered each row without seeing its "
        "label."
    )
    return Table(header, [row[: len(header)] for row in rows], caption)


def _how_to_read(risk: float) -> str:
    told = "Each line shows how often each system, and the combination, is right on some rows. "
    if risk < 1:
        told += (
            "The last column says whether the combination's whole interval is at "
            f"{rate(round(1 - risk, 12))} or above. "
        )
    return (
        f"{told}These tables describe the labelled rows. The promise covers all automated rows "
        "together, and not each line."
    )


def _patterns(
    header: list[str],
    cases: list[list[str]],
    patterns: Sequence[Pattern],
    results: CalibrationResults,
) -> Table:
    risk, rows = results.threshold.risk, []
    for case, each in zip(cases, patterns, strict=True):
        alone = ["" if right is None else f"{right:.1%}" for right in each.alone.values()]
        automated = share(each.automated / each.rows)
        rows.append([*case, f"{each.rows:,}", *alone, percent(each.combined), automated])
        if risk < 1:
            rows[-1].append(_trusted(each.combined, risk))
    header = [*header, "Rows", *patterns[0].alone, "Combination", "Automated"]
    if risk < 1:
        header.append("Trusted?")
    others = results.task.rows - sum(each.rows for each in patterns)
    caption = ""
    if others and not isinstance(patterns[0], ConfidenceBand):
        caption = f"The {len(patterns)} commonest cases are shown. Rows in rarer ones: {others:,}."
    return Table(header, rows, caption)


def _trusted(right: Estimate, risk: float) -> str:
    return {1: "Yes", 0: "Too few rows to tell", -1: "No"}[right.side(1 - risk)]


def _agreement(pattern: Agreement, names: list[str]) -> str:
    camps = pattern.camps
    answered = [name for camp in camps for name in camp]
    if not camps:
        return "No system answers"
    if len(answered) == 1:
        return f"Only {answered[0]!r} answers"
    if len(camps) == 1 and len(answered) == len(names):
        return "Both agree" if len(names) == 2 else "All agree"
    parts = [f"{in_words(camp, most=len(camp))} agree" for camp in camps if len(camp) > 1]
    if len(parts) < len(camps):
        alone = [camp[0] for camp in camps if len(camp) == 1]
        verb = "differ" if len(alone) > 1 else "differs"
        parts.append(f"{in_words(alone, most=len(alone))} {verb}")
    if silent := [name for name in names if name not in answered]:
        parts.append(f"no answer from {in_words(silent, 'or', len(silent))}")
    return "; ".join(parts)


def _band(band: ConfidenceBand) -> str:
    if band.lowest == band.highest:
        return f"{band.system}: {band.lowest:.4g}"
    return f"{band.system}: {band.lowest:.4g} to {band.highest:.4g}"
