"""The report of a calibration study, and its main table as CSV and LaTeX."""

from pathlib import Path

from ots.report import calibration_plots as plots
from ots.report.canvas import BLUE, ORANGE, plot
from ots.report.common import study_document
from ots.report.decision import decide
from ots.report.document import Block, Document, Heading, Paragraph, Plots, Table, Verdict
from ots.report.raters import raters_section
from ots.report.readings import readings_section
from ots.report.scope import predicted_columns, scope
from ots.report.systems import systems_section
from ots.report.tables import (
    brier_table,
    class_table,
    csv_rows,
    differences,
    main_table,
    other_classes,
    scores_table,
    tag_table,
)
from ots.report.verdict import best_without_head, calibration_findings
from ots.report.words import class_name, interval, method_name, percent, rate, shorten
from ots.report.writing import as_csv, as_latex
from ots.results.calibration import CalibrationResults

_CONFUSIONS_LISTED = 12
_DIAGONAL = "On the diagonal, answers with a probability of 0.8 come true 80% of the time."


def build(results: CalibrationResults, folder: Path | None) -> Document:
    table = main_table(results)
    blocks: list[Block] = [
        decide(results, folder),
        *scope(results),
        *_section("What automating costs each class", class_table(results)),
        *(predicted_columns(results) if results.threshold.exported else []),
        *readings_section(results),
        *systems_section(results),
        *raters_section(results),
        Heading("The evidence"),
        Verdict(calibration_findings(results)),
        Heading("Every method, on the same rows"),
        table,
        Heading("Paired differences between the methods"),
        differences(results),
        *_section("Precision and recall of each class", scores_table(results)),
        *other_classes(results),
        *_shortlist(results),
        *tag_table(results),
        *_reliability(results),
        *_signal(results),
        *_decision(results),
        *_classes(results),
        *_errors(results),
        *_to_relabel(results),
    ]
    files = {"table.tex": as_latex(table), "table.csv": as_csv(csv_rows(results))}
    return study_document("Calibration", results, blocks, files)


def _section(heading: str, blocks: list[Block]) -> list[Block]:
    return [Heading(heading), *blocks] if blocks else []


def _no_and_yes(results: CalibrationResults) -> tuple[str, str] | tuple[None, None]:
    """As a plot shows the two labels of a question that is answered yes or no."""
    if results.task.type != "noul":
        return None, None
    no, yes = (repr(shorten(class_name(results, option), 24)) for option in ("no", "yes"))
    return no, yes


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
    # Where there is a threshold too, the first screen has named the columns.
    columns = [] if results.threshold.exported else predicted_columns(results)
    return [Heading("Shortlists"), Paragraph(text), *columns]


def _reliability(results: CalibrationResults) -> list[Block]:
    (_, yes), shipped, figures = _no_and_yes(results), results.shipped, []
    for name, curve in results.reliability.items():
        stage, ece = "before" if name == "raw" else "after", results.estimate(name, "ece")
        caption = f"After fitting, with each row answered by a fit that did not see it. {_DIAGONAL}"
        if name == "raw":
            caption = (
                "Before any fitting. The band is a 95% interval for each bin, and the bars "
                "underneath count the rows."
            )
        elif shipped and results.chosen == name and shipped.scored_on == "certifying rows":
            curve, ece = shipped.reliability, shipped.ece
            caption = (
                f"The rule in calibration.json, on the {shipped.rows:,} held-out rows. {_DIAGONAL}"
            )
        title = f"{method_name(name)} (ECE {ece.point:.3f})"
        if len(results.reliability) > 1:
            title = f"{stage.capitalize()}: {title}"
        axes = plots.reliability(curve, title, ORANGE if name == "raw" else BLUE, yes)
        figures.append(plot(axes, f"reliability_{stage}", caption))
    return [
        Heading("Do the probabilities mean what they say?"),
        Plots(figures),
        Heading("The parts of the Brier score"),
        brier_table(results),
    ]


def _signal(results: CalibrationResults) -> list[Block]:
    is_noul, method = results.task.type == "noul", results.first_method
    title = (
        f"ROC (AUC {interval(results.estimate(method, 'auc'))})"
        if is_noul
        else "ROC, all options pooled"
    )
    whose = "the scores before any fitting" if method == "raw" else "the held-out scores"
    figures = [
        plot(
            plots.roc(results.separation, title),
            "roc",
            "The diagonal is chance, and the top left corner is perfect.",
        ),
        plot(
            plots.scores(results.separation, *_no_and_yes(results)),
            "scores",
            "The less the two distributions overlap, the better the scores separate the classes.",
        ),
    ]
    return [Heading(f"How well do {whose} separate the classes?"), Plots(figures)]


def _decision(results: CalibrationResults) -> list[Block]:
    threshold, curve = results.threshold, results.learning_curve
    caption = (
        "The error on held-out rows if only the most confident answers are automated, with a 95% "
        "band. The curve describes these rows, and only a certified threshold carries a promise."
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
        caption = (
            "The head was fitted again on a part of the labels. The dashed lines are other "
            "methods, fitted on all of them."
        )
        figures.append(plot(plots.head_curve(results.head.curve, others), "head_curve", caption))
    if curve.points and results.recommended != "head":
        caption = "Below 0, recalibration helps. The band holds 80% of random draws of the labels."
        figures.append(
            plot(
                plots.learning_curve(curve.points, method_name(curve.method)),
                "learning_curve",
                caption,
            )
        )
    return [Heading("What would another threshold, or more labels, change?"), Plots(figures)]


def _classes(results: CalibrationResults) -> list[Block]:
    if not (classes := results.classes):
        return []
    names, caption = (
        classes.names,
        "Calibration of each class against the rest, for the saved method under cross-validation.",
    )
    if len(names) > plots.CLASS_PANELS:
        caption += f" These are the {plots.CLASS_PANELS} worst calibrated of {len(names)}."
    shading = "All the answers, automated or not. Darker cells hold more of a label's rows."
    blocks: list[Block] = [
        Heading("Calibration and confusions by class"),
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
    if rows and len(names) > plots.ANNOTATED_CLASSES:  # Otherwise the matrix shows these counts.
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
    places, texts = [row.place for row in rows], [row.text for row in rows]
    return [
        Heading("Rows to label again"),
        Paragraph(
            "About half of these are the rows whose answer most confidently differs from the "
            "label, and the others are drawn at random. To check your labels, have somebody label "
            "them all afresh, without seeing the old labels or the answers. Changing "
            "labels to agree with the answers would make a promise false."
        ),
        Paragraph(f"They are {', '.join(places)}.")
        if texts[0] is None
        else _with_texts(["Where"], [[place] for place in places], texts),
    ]


def _with_texts(header: list[str], rows: list[list[str]], texts: list[str | None]) -> Table:
    if texts[0] is None:
        return Table(header, rows, wrap=True)
    rows = [[*row, text or ""] for row, text in zip(rows, texts, strict=True)]
    return Table([*header, "Text"], rows, wrap=True)
