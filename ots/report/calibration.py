"""The report of a calibration study, and its main table as CSV and LaTeX."""

from pathlib import Path

from ots.report import calibration_plots as plots
from ots.report import decision, paper
from ots.report.canvas import BLUE, ORANGE, plot
from ots.report.common import study_document
from ots.report.document import Block, Decision, Document, Plots, Table, Verdict, section
from ots.report.judges import raters_section, systems_section
from ots.report.next_step import next_step
from ots.report.tables import PAIRED, Row, metric_cells, readings_section, table_of
from ots.report.verdict import best_without_head, calibration_findings
from ots.report.words import interval, method_name, model_name, percent, rate, shorten
from ots.report.writing import as_csv, as_latex
from ots.results.calibration import CalibrationResults, MethodScores
from ots.results.common import Results
from ots.stats.bootstrap import Estimate

_CONFUSIONS_LISTED = 12
_KEY_COLUMNS = ("Method", "Accuracy", "ECE", "Log loss")


def build(results: CalibrationResults, folder: Path | None) -> Document:
    table, by_tag = main_table(results), paper.tag_tables(results)
    findings, title = calibration_findings(results), None
    tags = section(f"By {paper.tag_word(results)}", *by_tag)
    paired = section("Paired differences between the methods", _differences(results))
    systems, raters = systems_section(results), raters_section(results)
    body: list[Block]
    if results.is_measurement:
        title = f"Calibration of {model_name(results)} on {results.task.name}"
        body = [table, *_reliability(results), *tags, *paired, *raters]
        body += section("Further findings", Verdict(findings))
    else:
        body = [*systems[:2], *decision.consequences(results), *systems[2:], *raters]
        body += readings_section({None: results.readings})
        body += section("The evidence", Verdict(findings))
        body += [*section("Every method, on the same rows", table), *paired, *tags]
        body += _reliability(results)
    blocks: list[Block] = [
        outcome(results).then(*next_step(results, folder)),
        *body,
        *section("The parts of the Brier score", _brier_parts(results)),
        *section("Each class", decision.class_table(results)),
        *_shortlist(results),
        *_signal(results),
        *_curves(results),
        *_confusions(results),
        *_rows_to_check(results),
    ]
    figures = table_of({name: row[name] for name in _KEY_COLUMNS} for row in key_rows(results))
    document = study_document("Calibration", results, blocks, figures, title)
    document.summary[1:] = systems[:2] or [figures]
    methods = paper.methods_paragraph(results)
    document.blocks += section("A methods paragraph for your paper", methods)
    document.files = {"table.tex": as_latex(table), "table.csv": as_csv(_csv_rows(results))}
    document.files["methods.txt"] = f"{methods}\n"
    if by_tag:
        document.files["by_tag.tex"] = "\n".join(map(as_latex, by_tag))
    return document


def outcome(results: CalibrationResults) -> Decision:
    return paper.outcome(results) if results.is_measurement else decision.outcome(results)


def key_rows(results: CalibrationResults) -> list[Row]:
    names = dict.fromkeys([*results.stages.values(), results.chosen])
    return [_row(results, name) for name in names]


def _row(results: CalibrationResults, method: str) -> Row:
    scores = results.methods[method]
    row: Row = {"Method": method_name(method), "Accuracy": None, "acc_norm": scores.acc_norm}
    row |= {"AUC": None, "ECE": None, "ECE floor": scores.ece_floor.mean}
    return row | method_cells(results, scores.metrics)


def method_cells(results: Results, metrics: dict[str, Estimate], *, paired: bool = False) -> Row:
    """An AUC by class means nothing where the options are no classes."""
    shown = (name for name in metrics if name != "auc" or results.task.has_classes)
    return metric_cells({name: metrics[name] for name in shown}, paired=paired)


def overview(results: CalibrationResults) -> list[Block]:
    return [*decision.consequences(results), *(results.shipped.notes if results.shipped else [])]


def _methods(results: CalibrationResults) -> dict[str, MethodScores]:
    """A head with one source is the same as that source alone, which then needs no row."""
    sources = results.head.sources if results.head and "head" in results.methods else []
    return {name: row for name, row in results.methods.items() if [name] != sources}


def main_table(results: CalibrationResults) -> Table:
    rows = [_row(results, name) for name in _methods(results)]
    caption = (
        f"The saved method is the row {method_name(results.chosen)}. A correction or a classifier "
        "is scored on all the rows, by fits that did not see them. The terms are at the end."
    )
    if any("_from_" in name for name in results.methods):
        caption += " A method that is from another task or model was fitted on that one's answers."
    return table_of(rows, caption, highlight=list(_methods(results)).index(results.chosen))


def _csv_rows(results: CalibrationResults) -> list[dict[str, object]]:
    rows = []
    for name, row in results.methods.items():
        cells: dict[str, object] = {"method": name}
        own = row.metrics | ({"acc_norm": row.acc_norm} if row.acc_norm else {})
        for suffix, estimates in (("", own), ("_minus_raw", row.minus_raw)):
            for metric, each in estimates.items():
                stem = metric + suffix
                cells |= {stem: each.value, f"{stem}_low": each.low, f"{stem}_high": each.high}
        cells |= {"ece_floor": row.ece_floor.mean, "ece_debiased": row.ece_debiased}
        rows.append(cells | {f"brier_{part}": value for part, value in row.brier_parts.items()})
    return rows


def _differences(results: CalibrationResults) -> Table:
    base = "raw" if "raw" in results.methods else results.chosen
    rows = [
        {f"Minus {method_name(base)}": method_name(name)}
        | method_cells(results, row.minus_raw or row.minus_recommended, paired=True)
        for name, row in _methods(results).items()
        if name != base
    ]
    return table_of(rows, PAIRED)


def _shortlist(results: CalibrationResults) -> list[Block]:
    if not (shortlist := results.shortlist):
        return []
    text = (
        "A shortlist is a conformal prediction set: the top answer, and every other option with a "
        f"probability of at least {shortlist.min_probability:.3g}. With "
        f"{results.threshold.confidence:.0%} confidence, it holds the right answer at least "
        f"{rate(1 - results.threshold.risk)} of the time. On held-out rows it did so "
        f"{percent(shortlist.coverage)} of the time, and held {interval(shortlist.size, '.2f')} "
        "options on average."
    )
    if not shortlist.exported:
        text += " The rows ask different questions, so it is not saved."
    return section("Shortlists", text)


def _quoted(results: CalibrationResults, option: str) -> str | None:
    """As a plot shows a label, where the question is answered yes or no."""
    return repr(shorten(results.class_name(option), 24)) if results.task.type == "noul" else None


def _reliability(results: CalibrationResults) -> list[Block]:
    shipped, figures = results.shipped, []
    for name, curve in results.reliability.items():
        stage, colour, ece = "after", BLUE, results.estimate(name, "ece")
        caption = "After fitting, with each row answered by a fit that did not see it."
        if name == "raw":
            stage, colour = "before", ORANGE
            caption = "Before any fitting. Below the diagonal, the probabilities are too high."
        elif shipped and results.chosen == name and shipped.scored_on == "certifying rows":
            curve, ece = shipped.reliability, shipped.ece
            caption = f"The rule in calibration.json, on the {shipped.rows:,} held-out rows."
        title = f"{method_name(name)} (ECE {ece.point:.3f})"
        axes = plots.reliability(curve, title, colour, _quoted(results, "yes"))
        figures.append(plot(axes, f"reliability_{stage}", caption))
    return section("Do the probabilities mean what they say?", Plots(figures))


def _brier_parts(results: CalibrationResults) -> Table:
    rows = [
        {"Method": method_name(name)}
        | {part.capitalize(): value for part, value in row.brier_parts.items()}
        | {"Debiased ECE": row.ece_debiased}
        for name, row in _methods(results).items()
    ]
    caption = (
        "The Brier score is miscalibration, minus discrimination, plus uncertainty. Recalibration "
        "removes the first, but only a trained classifier or a better model adds to the second."
    )
    return table_of(rows, caption)


def _signal(results: CalibrationResults) -> list[Block]:
    method, no, yes = results.first_method, _quoted(results, "no"), _quoted(results, "yes")
    auc = f"AUC {interval(results.estimate(method, 'auc'))}" if yes else "all options pooled"
    figures = [
        plot(plots.roc(results.separation, f"ROC, {auc}"), "roc", "The diagonal is chance."),
        plot(plots.scores(results.separation, no, yes), "scores", "Less overlap is better."),
    ]
    whose = "the raw scores" if method == "raw" else "the held-out scores"
    return section(f"How well do {whose} pick out the right option?", Plots(figures))


def _curves(results: CalibrationResults) -> list[Block]:
    caption = (
        "The error on held-out rows if only the most confident answers are automated. The curve "
        "describes these rows, and only a certified threshold carries a promise."
    )
    axes = plots.risk_coverage(results.risk_coverage, results.threshold)
    figures = [plot(axes, "risk_coverage", caption)]
    if results.head and results.head.curve:
        others = {
            method_name(name): results.estimate(name, "accuracy").point
            for name in (best_without_head(results), "tfidf")
            if name in results.methods
        }
        caption = "The dashed lines are other methods, fitted on all the labels."
        figures.append(plot(plots.head_curve(results.head.curve, others), "head_curve", caption))
    if results.learning_curve.points and results.recommended != "head":
        caption = "Below 0, recalibration helps. The band holds 80% of random draws of the labels."
        axes = plots.learning_curve(results.learning_curve)
        figures.append(plot(axes, "learning_curve", caption))
    return section("What would another threshold, or more labels, change?", Plots(figures))


def _confusions(results: CalibrationResults) -> list[Block]:
    if not (classes := results.classes):
        return []
    names, caption = classes.names, "Each class against the rest, for the saved method."
    if len(names) > plots.CLASS_PANELS:
        caption += f" These are the {plots.CLASS_PANELS} worst calibrated of {len(names)}."
    shading = "All the answers, automated or not. Darker cells hold more of a label's rows."
    blocks: list[Block] = [
        Plots([plot(plots.class_reliability(classes), "class_reliability", caption)]),
        Plots([plot(plots.confusion(classes), "confusion", shading)]),
    ]
    mistakes = [
        {"Label": names[truth], "Answer": names[answer], "Rows": count}
        for truth, answer, count in sorted(classes.confusion, key=lambda cell: -cell[2])
        if truth != answer
    ]
    if mistakes and len(names) > plots.ANNOTATED_CLASSES:  # Otherwise the matrix has the counts.
        blocks.append(table_of(mistakes[:_CONFUSIONS_LISTED], "The commonest ones.", wrap=True))
    return section("Calibration and confusions by class", *blocks)


def _rows_to_check(results: CalibrationResults) -> list[Block]:
    heading = "The most confident errors"
    text = "Where a good model is this sure, it is often the label that is wrong."
    if results.to_relabel:
        heading = "Rows to label again"
        text = (
            "About half of these are the most confident errors, and the others are drawn at "
            "random. To check your labels, have somebody label them all afresh, without seeing the "
            "old labels or the answers. Changing labels to agree with the answers would make a "
            "promise false."
        )
    rows = [
        {"Where" if key == "place" else key.capitalize(): cell for key, cell in row}
        for row in results.to_relabel or results.confident_errors
    ]
    if (table := table_of(rows, wrap=True)).header == ["Where"]:
        text += f" They are {', '.join(row.place for row in results.to_relabel)}."
        return section(heading, text)
    return section(heading, text, table)
