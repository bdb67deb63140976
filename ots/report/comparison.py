"""The report that compares several runs."""

import os
from dataclasses import replace
from pathlib import Path

from ots.report.calibration import shown_metrics
from ots.report.canvas import forest, plot, plot_style
from ots.report.common import document_of, task_title
from ots.report.decision import AUTOMATION_CAPTION, automation_cells
from ots.report.document import (
    Block,
    Document,
    Finding,
    Heading,
    Links,
    Paragraph,
    Plots,
    Table,
    Verdict,
)
from ots.report.pages import STUDY_PAGES
from ots.report.tables import PAIRED, Row, grouped, metric_cells, table_of
from ots.report.words import (
    change,
    counted,
    method_phrase,
    metric_name,
    rows_source,
    sentence_case,
    shorten,
)
from ots.report.writing import as_csv, as_latex
from ots.results.calibration import CalibrationResults
from ots.results.comparison import Difference, Run, Section, overrides_of
from ots.stats.bootstrap import UNDEFINED


def build(sections: list[Section], failures: list[str], folder: Path) -> Document:
    failed = [Finding("Did every run finish?", "No", failure, "bad") for failure in failures]
    blocks: list[Block] = [Verdict(failed)] if failed else []
    every = [run for section in sections for run in section.runs]
    is_measurement = any(each.is_measurement for each in _calibrations(every).values())
    if (grid := _models_by_tasks(sections)).rows and (is_measurement or len(sections) > 1):
        blocks.append(grid)
    summary = list(blocks)
    for number, (_, runs, differences) in enumerate(sections, 1):
        task, study = runs[0].results.task, runs[0].results.study
        heading = Heading(f"{task_title(task)} ({study})")
        key_rows = STUDY_PAGES[study].key_rows
        rows = [{"Run": run.name, **row} for run in runs for row in key_rows(run.results)]
        own: list[Block] = [table_of(rows)]
        if study == "calibration":
            own = _calibration(runs, own[0], differences, number)
        places = {run.name: Path(os.path.relpath(run.folder, folder)).as_posix() for run in runs}
        links = Links({f"The full report on {name}": place for name, place in places.items()})
        blocks += [
            heading,
            Paragraph(f"On {task.rows:,} rows of {rows_source(task)}."),
            *own,
            links,
        ]
        summary += [] if is_measurement and study == "calibration" else [heading, *own[:2]]

    titles = {task_title(run.results.task) for run in every}
    compared = f"Comparison of {counted(len(every), 'run')}"
    subtitle = f"{compared}. Only runs on the very same rows are compared directly."
    title = titles.pop() if len(titles) == 1 else compared
    if is_measurement:
        title = shorten(f"Calibration on {', '.join(each.name for each in sections)}", 100)
    files = {"table.csv": _tidy_table(every)} | ({"table.tex": as_latex(grid)} if grid.rows else {})
    document = document_of(title, subtitle, blocks, summary)
    return replace(document, files=files, questions=len(sections))


def _calibrations(runs: list[Run]) -> dict[str, CalibrationResults]:
    return {name: each for name, _, each, _ in runs if isinstance(each, CalibrationResults)}


def _models_by_tasks(sections: list[Section]) -> Table:
    rows: dict[tuple[str, str], Row] = {}
    corrections = set()
    for section in sections:
        for name, results in _calibrations(section.runs).items():
            # One correction serves every model, so that a column compares like with like.
            stages = {"raw": "raw", "corrected": results.standard}
            if results.fault:
                corrections.add(method_phrase(results.standard))
            for stage, method in (stages if results.fault else results.stages).items():
                scores = results.methods[method]
                cells = {"Accuracy": scores.metrics["accuracy"], "acc_norm": scores.acc_norm}
                cells |= {"ECE": scores.metrics["ece"], "Log loss": scores.metrics["log_loss"]}
                row = rows.setdefault((name, stage), {"Model": name, "Probabilities": stage})
                row |= grouped(section.name, cells)
    caption = f"Corrected is after {' or '.join(sorted(corrections))}, cross-fitted on each task."
    caption += " Where a run prefers another method, that task's own table adds it."
    models = list(dict.fromkeys(name for name, _ in rows))
    ordered = sorted(rows.values(), key=lambda row: models.index(row["Model"]))
    return table_of(ordered, caption if corrections else "")


def _tidy_table(runs: list[Run]) -> str:
    keys = dict.fromkeys(key for run in runs for key in overrides_of(run.results))
    rows = [
        {"run": name, "question": results.task.label} | keys | overrides_of(results) | row
        for _, _, results, name in runs
        for row in results.tidy_rows()
    ]
    return as_csv(rows)


def _calibration(
    runs: list[Run], figures: Block, differences: list[Difference], number: int
) -> list[Block]:
    named, first = _calibrations(runs), runs[0].name
    automated = [{"Run": name, **automation_cells(each)} for name, each in named.items()]
    blocks: list[Block] = []
    if not named[first].is_measurement:
        blocks.append(table_of(automated, AUTOMATION_CAPTION))
    if findings := [_finding(row, first) for row in differences if row.stage != "raw"]:
        blocks.append(Verdict(findings))
    blocks.append(figures)
    rows = [
        {f"Minus {first}": f"{name}, {stage}"}
        | metric_cells(shown_metrics(named[first], metrics), paired=True)
        for name, stage, metrics in differences
    ]
    if rows:
        blocks.append(table_of(rows, f"Paired differences. {PAIRED}"))
    elif len(runs) > 1:
        blocks.append(Paragraph("These runs cannot be paired: one lacks predictions.parquet."))
    stages, plots = dict.fromkeys(stage for each in named.values() for stage in each.stages), []
    for metric, better in (("log_loss", "Lower is better."), ("accuracy", "Higher is better.")):
        series = {
            sentence_case(stage): [
                each.estimate(each.stages[stage], metric) if stage in each.stages else UNDEFINED
                for each in named.values()
            ]
            for stage in reversed(stages)
        }
        with plot_style():
            axes = forest(metric_name(metric), list(named), series)
        plots.append(plot(axes, f"{metric}_{number}", better))
    return [*blocks, Plots(plots)]


def _finding(row: Difference, first: str) -> Finding:
    loss, accuracy = row.metrics["log_loss"], row.metrics["accuracy"]
    stage = "Once corrected" if row.stage == "corrected" else "With each run's saved method"
    detail = (
        f"{stage}, the first minus the second is {change(loss)} in log loss, where lower is "
        f"better, and {change(accuracy)} in accuracy."
    )
    question = f"Which gives better probabilities, {row.run} or {first}?"
    if not loss.side():
        return Finding(question, "Neither is clearly better", detail)
    return Finding(question, f"{row.run if loss.side() < 0 else first} does", detail, "good")
