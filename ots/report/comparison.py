"""The report that compares several runs."""

import os
from pathlib import Path

from ots.report.canvas import forest, plot, plot_style
from ots.report.common import document_of, task_title
from ots.report.decision import AUTOMATION_CAPTION, automation_cells
from ots.report.document import Block, Document, Finding, Heading, Links, Paragraph, Plots, Verdict
from ots.report.pages import STUDY_PAGES
from ots.report.tables import PAIRED, metric_cells, table_of
from ots.report.words import change, counted, metric_name
from ots.report.writing import as_csv
from ots.results.calibration import CalibrationResults
from ots.results.comparison import Difference, Run, Section, overrides_of
from ots.stats.bootstrap import UNDEFINED


def build(sections: list[Section], failures: list[str], folder: Path) -> Document:
    failed = [Finding("Did every run finish?", "No", failure, "bad") for failure in failures]
    blocks: list[Block] = [Verdict(failed)] if failed else []
    summary = list(blocks)
    for number, (runs, differences) in enumerate(sections, 1):
        task, study = runs[0].results.task, runs[0].results.study
        heading = Heading(f"{task_title(task)} ({study}, {task.rows:,} rows of {task.source})")
        key_rows = STUDY_PAGES[study].key_rows
        rows = [{"Run": run.name, **row} for run in runs for row in key_rows(run.results)]
        own: list[Block] = [table_of(rows)]
        if study == "calibration":
            own = _calibration(runs, own[0], differences, number)
        places = {name: Path(os.path.relpath(place, folder)).as_posix() for name, place, _ in runs}
        links = Links({f"The full report on {name}": place for name, place in places.items()})
        blocks += [heading, *own, links]
        summary += [heading, *own[:2]]

    every = [run for section in sections for run in section.runs]
    titles = {task_title(run.results.task) for run in every}
    compared = f"Comparison of {counted(len(every), 'run')}"
    subtitle = f"{compared}. Only runs on the very same rows are compared directly."
    document = document_of(
        titles.pop() if len(titles) == 1 else compared, subtitle, blocks, summary
    )
    document.files, document.questions = {"table.csv": _tidy_table(every)}, len(every)
    return document


def _tidy_table(runs: list[Run]) -> str:
    keys = dict.fromkeys(key for run in runs for key in overrides_of(run.results))
    rows = [
        {"run": name, "question": results.task.label} | keys | overrides_of(results) | row
        for name, _, results in runs
        for row in results.tidy_rows()
    ]
    return as_csv(rows)


def _calibration(
    runs: list[Run], figures: Block, differences: list[Difference], number: int
) -> list[Block]:
    named = {name: each for name, _, each in runs if isinstance(each, CalibrationResults)}
    automated = [{"Run": name, **automation_cells(each)} for name, each in named.items()]
    blocks: list[Block] = [table_of(automated, AUTOMATION_CAPTION)]
    if differences:
        first = runs[0].name
        rows = [
            {f"Minus {first}": f"{name}, {stage}", **metric_cells(metrics, paired=True)}
            for name, stage, metrics in differences
        ]
        findings = [_finding(row, first) for row in differences if row.stage != "raw"]
        blocks += [Verdict(findings), figures, table_of(rows, f"Paired differences. {PAIRED}")]
    else:
        blocks.append(figures)
        if len(runs) > 1:
            blocks.append(Paragraph("These runs cannot be paired: one lacks predictions.parquet."))
    plots = []
    for metric, better in (("log_loss", "Lower is better."), ("accuracy", "Higher is better.")):
        saved = [each.estimate(each.chosen, metric) for each in named.values()]
        raw = [
            q.estimate("raw", metric) if "raw" in q.methods else UNDEFINED for q in named.values()
        ]
        with plot_style():
            axes = forest(metric_name(metric), list(named), {"Saved method": saved, "Raw": raw})
        plots.append(plot(axes, f"{metric}_{number}", better))
    return [*blocks, Plots(plots)]


def _finding(row: Difference, first: str) -> Finding:
    loss, accuracy = row.metrics["log_loss"], row.metrics["accuracy"]
    detail = (
        f"With each run's saved method, the first minus the second is {change(loss)} in log loss, "
        f"where lower is better, and {change(accuracy)} in accuracy."
    )
    question = f"Which gives better probabilities, {row.run} or {first}?"
    if not loss.side():
        return Finding(question, "Neither is clearly better", detail)
    return Finding(question, f"{row.run if loss.side() < 0 else first} does", detail, "good")
