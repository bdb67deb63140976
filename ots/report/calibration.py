"""The report of a calibration study, and its main table as CSV and LaTeX."""

from pathlib import Path

from ots.report import calibration_plots as plots
from ots.report.canvas import BLUE, ORANGE, plot
from ots.report.common import study_document
from ots.report.decision import decide
from ots.report.document import Block, Document, Heading, Paragraph, Plots, Table, Verdict
from ots.report.tables import brier_table, class_table, csv_rows, differences, main_table, tag_table
from ots.report.verdict import best_without_head, calibration_findings
from ots.report.words import interval, method_name, percent, rate
from ots.report.writing import as_csv, as_latex
from ots.results.calibration import CalibrationResults

_CONFUSIONS_LISTED = 12


def build(results: CalibrationResults, folder: Path | None) -> Document:
    table = main_table(results)
    blocks: list[Block] = [
        decide(results, folder),
        Verdict(calibration_findings(results)),
        Heading("What happens to each class"),
        *class_table(results),
        *_shortlist(results),
        Heading("Every method, on the same rows"),
        table,
        differences(results),
        *tag_table(results),
        *_reliability(results),
        *_signal(results),
        *_decision(results),
        *_classes(results),
        *_errors(results),
        *_to_relabel(results),
    ]
    if not results.threshold.by_class:  # The first files have no such counts.
        blocks.remove(Heading("What happens to each class"))
    files = {"table.tex": as_latex(table), "table.csv": as_csv(csv_rows(results))}
    return study_document("Calibration", results, blocks, files)


def _shortlist(results: CalibrationResults) -> list[Block]:
    if not (shortlist := results.shortlist):
        return []
    saved = (
        "Answers carry it as x_shortlist."
        if shortlist.exported
        else "The rows ask different questions, so it is not saved."
    )
    return [
        Paragraph(
            "A shortlist of the top answer and every other with a probability of "
            f"{shortlist.min_probability:.3g} or more holds the right one at least "
            f"{rate(1 - results.threshold.risk)} of the time, with "
            f"{results.threshold.confidence:.0%} confidence. On held-out answers it held "
            f"{percent(shortlist.coverage)}, with {interval(shortlist.size, '.1f')} options on "
            f"average. {saved}"
        )
    ]


def _reliability(results: CalibrationResults) -> list[Block]:
    is_noul, shipped, figures = results.task.type == "noul", results.shipped, []
    for name, curve in results.reliability.items():
        stage, ece = "before" if name == "raw" else "after", results.estimate(name, "ece")
        caption = "Each row is corrected by a fit that did not see it. Bars show where rows fall."
        if name == "raw":
            caption = (
                "On the diagonal, probabilities mean what they say. The band is a 95% interval "
                "for each bin."
            )
        elif shipped and shipped.method == name and shipped.scored_on == "certifying rows":
            curve, ece = shipped.reliability, shipped.ece
            caption = (
                f"The rule in calibration.json, on the {shipped.rows:,} rows held back. Bars show "
                "where rows fall."
            )
        title = f"{stage.capitalize()}: {method_name(name)} (ECE {ece.point:.3f})"
        axes = plots.reliability(curve, title, ORANGE if name == "raw" else BLUE, is_noul=is_noul)
        figures.append(plot(axes, f"reliability_{stage}", caption))
    return [Heading("Reliability"), Plots(figures), brier_table(results)]


def _signal(results: CalibrationResults) -> list[Block]:
    is_noul, method = results.task.type == "noul", "raw" if "raw" in results.methods else "head"
    title = (
        f"ROC (AUC {interval(results.estimate(method, 'auc'))})"
        if is_noul
        else "ROC, all options pooled"
    )
    whose = "the raw scores" if method == "raw" else "the head's held-out scores"
    figures = [
        plot(plots.roc(results.separation, title), "roc", f"How well {whose} rank the rows."),
        plot(
            plots.scores(results.separation, is_noul=is_noul),
            "scores",
            "The less the two overlap, the more signal.",
        ),
    ]
    return [Heading("Signal"), Plots(figures)]


def _decision(results: CalibrationResults) -> list[Block]:
    threshold, curve = results.threshold, results.learning_curve
    caption = (
        "Held-out error when only the most confident answers are automated, with a 95% band. "
        "This describes the rows; the certified threshold is the guarantee."
    )
    figures = [
        plot(plots.risk_coverage(results.risk_coverage, threshold), "risk_coverage", caption)
    ]
    if results.head and results.head.curve:
        others = {
            method_name(name): results.estimate(name, "accuracy").point
            for name in (best_without_head(results), "tfidf")
            if name in results.methods
        }
        caption = "The head, with fewer labels to fit on. The dashed lines have all the labels."
        figures.append(plot(plots.head_curve(results.head.curve, others), "head_curve", caption))
    if curve.points and results.recommended != "head":
        caption = "Below 0, the correction helps. The band holds 80% of random draws of the labels."
        figures.append(
            plot(
                plots.learning_curve(curve.points, method_name(curve.method)),
                "learning_curve",
                caption,
            )
        )
    blocks: list[Block] = [Heading("Automation and labels"), Plots(figures)]
    if 0 < len(threshold.by_answer) <= plots.CLASS_PANELS:
        rows = [[row.answer, f"{row.rows:,}", percent(row)] for row in threshold.by_answer]
        caption = (
            "Held-out answers that clear the threshold. The promised error rate covers them "
            "together, not each answer."
        )
        blocks.append(Table(["Automated answer", "Rows", "Error"], rows, caption))
    return blocks


def _classes(results: CalibrationResults) -> list[Block]:
    if not (classes := results.classes):
        return []
    names, caption = (
        classes.names,
        "Each class against the rest, with the recommended method, cross-fitted.",
    )
    if len(names) > plots.CLASS_PANELS:
        caption += f" These are the {plots.CLASS_PANELS} worst calibrated of {len(names)}."
    shading = "Shading is the share of each label's rows."
    blocks: list[Block] = [
        Heading("By class"),
        Plots([plot(plots.class_reliability(classes), "class_reliability", caption)]),
        Plots([plot(plots.confusion(classes), "confusion", shading)]),
    ]
    mistakes = sorted(
        (cell for cell in classes.confusion if cell[0] != cell[1]), key=lambda cell: -cell[2]
    )
    rows = [
        [names[truth], names[answer], str(count)]
        for truth, answer, count in mistakes[:_CONFUSIONS_LISTED]
    ]
    if rows:
        blocks.append(
            Table(["Label", "Answer", "Rows"], rows, "The commonest confusions.", wrap=True)
        )
    return blocks


def _errors(results: CalibrationResults) -> list[Block]:
    if not (errors := results.confident_errors):
        return []
    rows = [[row.place, row.label, row.answer, f"{row.probability:.3f}"] for row in errors]
    return [
        Heading("The most confident errors"),
        Paragraph("Where a good model is this sure, it is often the label that is wrong."),
        _with_texts(
            ["Where", "Label", "Answer", "Probability"], rows, [row.text for row in errors]
        ),
    ]


def _to_relabel(results: CalibrationResults) -> list[Block]:
    if not (rows := results.to_relabel):
        return []
    return [
        Heading("Rows to label again"),
        Paragraph(
            "About half of these are the rows where the model most surely disagrees with the "
            "label, and the others are drawn at random. To check your labels, have somebody label "
            "them all afresh, without seeing the old labels or the model's answers. Changing "
            "labels to agree with the model makes the promise false."
        ),
        _with_texts(["Where"], [[row.place] for row in rows], [row.text for row in rows]),
    ]


def _with_texts(header: list[str], rows: list[list[str]], texts: list[str | None]) -> Table:
    if texts[0] is None:
        return Table(header, rows, wrap=True)
    rows = [[*row, text or ""] for row, text in zip(rows, texts, strict=True)]
    return Table([*header, "Text"], rows, wrap=True)
