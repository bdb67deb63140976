"""A report's sections about other systems' answers, and about several raters' labels."""

from collections.abc import Sequence

from ots.report.document import Block, Table, section
from ots.report.tables import Row, table_of
from ots.report.words import difference, in_words, interval, percent, rate, share, span
from ots.results.calibration import Agreement, CalibrationResults, Pattern, SystemsResult

RELIABLE_ALPHA = 0.8
_COMPARED = {1: "better than", 0: "not clearly different from", -1: "worse than"}  # By `side`.


def systems_section(results: CalibrationResults) -> list[Block]:
    if not (found := results.systems):
        return []
    names, risk, rows = list(found.systems), results.threshold.risk, results.task.rows
    systems = [
        {
            "System": name,
            "Right, of all rows": percent(each.accuracy),
            "Right, where it answered": percent(each.accuracy_where_answered),
            "Blank": each.blank,
            "Unparseable": each.unparseable,
            "No confidence": each.without_confidence,
        }
        for name, each in found.systems.items()
    ]
    systems.append({"System": "Combination", "Right, of all rows": percent(found.combined)})
    agreements: list[Row] = [{"Agreement": _agreement(each, names)} for each in found.by_agreement]
    answers = [
        {f"{name} says": own or "(no answer)" for name, own in zip(names, by.answers, strict=True)}
        for by in found.by_answers
    ]
    bands = [
        {"Confidence": f"{each.system}: {span([each.lowest, each.highest], '.4g')}"}
        for each in found.by_confidence
    ]
    tables = [
        _patterns(agreements, found.by_agreement, risk, rows),
        _patterns(answers, found.by_answers, risk, rows),
        _patterns(bands, found.by_confidence, risk),
    ]
    text = (
        "Each line shows how often each system, and the combination, is right on some rows. It is "
        "trusted if the combination's whole interval is within the allowed error. The promise "
        "covers all automated rows together, and not each line."
    )
    return [
        _summary(found, results),
        table_of(systems),
        *section("Where the answers can be trusted", text),
        *(table for table in tables if table.rows),
    ]


def _summary(found: SystemsResult, results: CalibrationResults) -> str:
    risk, tolerance = results.threshold.risk, results.threshold.tolerance
    best, own = max(found.systems.items(), key=lambda pair: pair[1].accuracy.point)
    which = f"The best single system, {best!r}," if len(found.systems) > 1 else repr(best)
    verb = {1: "is", 0: "may or may not be", -1: "is not"}[own.accuracy.side(1 - risk)]
    enough = f", which {verb} within {rate(risk)} error" if risk < 1 else ""
    text = (
        f"{which} is right on {own.accuracy.point:.1%} of the rows{enough}. The saved rule, called "
        "the combination here, has learnt from the labels how far to trust each answer. On rows "
        f"that it did not see, it is right on {found.combined.point:.1%}, which is "
        f"{_COMPARED[own.combined_minus_this.side()]} that."
    )
    if tolerance:
        text += f" Here an answer is right if its level is at most {tolerance} off."
    return text


def _patterns(cases: list[Row], patterns: Sequence[Pattern], risk: float, of: int = 0) -> Table:
    """`of` is the number of rows that the cases would hold, if none were left out."""
    trust = {1: "Yes", 0: "Too few rows to tell", -1: "No"}
    rows = [
        case
        | {"Rows": each.rows}
        | {f"{name} alone": "" if own is None else f"{own:.1%}" for name, own in each.alone.items()}
        | {"Combination": percent(each.combined), "Automated": share(each.automated / each.rows)}
        | {"Trusted?": trust[each.combined.side(1 - risk)] if risk < 1 else None}
        for case, each in zip(cases, patterns, strict=True)
    ]
    others = of - sum(each.rows for each in patterns)
    return table_of(rows, f"Rows in rarer cases: {others:,}." if others > 0 else "")


def _agreement(pattern: Agreement, names: list[str]) -> str:
    camps = pattern.camps
    answered = [name for camp in camps for name in camp]
    if len(answered) < 2:
        return f"Only {answered[0]!r} answers" if answered else "No system answers"
    if len(camps) == 1 and len(answered) == len(names):
        return "Both agree" if len(names) == 2 else "All agree"
    parts = [f"{in_words(camp, most=len(camp))} agree" for camp in camps if len(camp) > 1]
    if alone := [camp[0] for camp in camps if len(camp) == 1]:
        parts.append(f"{in_words(alone, most=len(alone))} {'differ' if alone[1:] else 'differs'}")
    if silent := [name for name in names if name not in answered]:
        parts.append(f"no answer from {in_words(silent, 'or', len(silent))}")
    return "; ".join(parts)


def raters_section(results: CalibrationResults) -> list[Block]:
    if not (found := results.raters):
        return []
    heading, model = "How far the raters agree", "Combination" if results.systems else "Model"
    text = (
        f"A row's label is the one that most of the {found.count:,} raters gave. They all agree "
        f"on {found.unanimous:,} of the {found.rows_with_several:,} rows that two or more labelled."
    )
    if found.ties:
        text += f" On {found.ties:,} they tie, and those rows count in this section alone."
    if found.alpha.value is not None:
        text += (
            f" Krippendorff's alpha ({'ordinal' if found.ordinal else 'nominal'}) is "
            f"{interval(found.alpha)}, where 1 is full agreement and 0 is chance. By convention, "
            f"{RELIABLE_ALPHA} or more is reliable, and under 0.667 is not."
        )
    if not (overall := found.overall):
        return section(heading, text)
    ceiling = (
        f"A rater agrees with the other raters' majority {overall.rater.point:.1%} of the time, "
        f"which is the ceiling for a model. The {model.lower()} does so {overall.model.point:.1%} "
        f"of the time, which is {_COMPARED[overall.model_minus_rater.side()]} a rater."
    )
    rows = [
        {"Rater": name, "Rows": each.rows, "The rater": percent(each.rater)}
        | {f"{system} alone": percent(own) for system, own in each.systems.items()}
        | {model: percent(each.model)}
        | {"Minus rater": difference(each.model_minus_rater, "accuracy")}
        for name, each in [*found.by_rater.items(), ("All raters", overall)]
    ]
    caption = "Each line scores everybody against the other raters' majority, on one rater's rows."
    if len(found.by_rater) < found.count:
        caption += f" The {len(found.by_rater)} raters with the most such rows are shown."
    return section(heading, text, ceiling, table_of(rows, caption))
