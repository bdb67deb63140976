"""The report that compares several runs."""

import os
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ots.report.canvas import BLUE, ORANGE, new_axes, plot, plot_style, values_of
from ots.report.common import task_title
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
from ots.report.glossary import glossary
from ots.report.multi import comparison_table
from ots.report.order import READINGS
from ots.report.shares import shares_of_runs
from ots.report.tables import AUTOMATION, AUTOMATION_CAPTION, automation
from ots.report.words import (
    BRACKETS,
    METRICS,
    difference,
    interval,
    method_name,
    percent,
    shorten,
)
from ots.report.writing import as_csv
from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.comparison import Difference, Run, Section, overrides_of
from ots.results.multi import MultiResults
from ots.results.shares import SharesResults
from ots.results.studies import LengthResults, OrderResults
from ots.results.tidy import tidy_rows


def build(sections: list[Section], failures: list[str], folder: Path) -> Document:
    blocks: list[Block] = []
    if failures:
        failed = [Finding("Did every run finish?", "No", failure, "bad") for failure in failures]
        blocks.append(Verdict(failed))
    for number, (runs, differences) in enumerate(sections, 1):
        first = runs[0].results
        if len(sections) > 1:
            blocks.append(Heading(f"{task_title(first.task)} ({first.study}, {_rows(first)})"))
        if calibrations := {
            run.name: run.results for run in runs if isinstance(run.results, CalibrationResults)
        }:
            blocks += _calibration(calibrations, differences, number)
        elif multis := {
            run.name: run.results for run in runs if isinstance(run.results, MultiResults)
        }:
            blocks.append(comparison_table(multis))
        elif estimated := {
            run.name: run.results for run in runs if isinstance(run.results, SharesResults)
        }:
            blocks.append(shares_of_runs(estimated))
        else:
            blocks.append(_order_table(runs) if first.study == "order" else _length_table(runs))
        links = {
            f"The full report on {run.name}": Path(os.path.relpath(run.folder, folder)).as_posix()
            for run in runs
        }
        blocks.append(Links(links))

    every = [run for section in sections for run in section.runs]
    counted = "1 run" if len(every) == 1 else f"{len(every)} runs"
    titles = {task_title(run.results.task) for run in every}
    subtitle = f"Comparison of {counted}. Only runs on the very same rows are compared directly."
    if len(sections) == 1:
        subtitle = f"Comparison of {counted}, on {_rows(every[0].results)}."
    return Document(
        titles.pop() if len(titles) == 1 else f"Comparison of {counted}",
        f"{subtitle} {BRACKETS}",
        [*blocks, *glossary(blocks)],
        {"table.csv": _tidy_table(every)},
        printed=len(blocks),
    )


def _rows(results: Results) -> str:
    return f"{results.task.rows:,} rows of {results.task.source}"


def _tidy_table(runs: list[Run]) -> str:
    keys = dict.fromkeys(key for run in runs for key in overrides_of(run.results))
    return as_csv(
        [
            {"run": run.name, "question": run.results.task.label}
            | keys
            | overrides_of(run.results)
            | row
            for run in runs
            for row in tidy_rows(run.results)
        ]
    )


def _finding(row: Difference) -> Finding:
    loss, accuracy = row.metrics["log_loss"], row.metrics["accuracy"]
    detail = (
        f"With each run's saved method, the first minus the second is {interval(loss, '+.3f')} in "
        f"log loss, where lower is better, and {interval(accuracy, '+.3f')} in accuracy."
    )
    question = f"Which gives better probabilities, {row.run} or {row.minus}?"
    if not loss.side():
        return Finding(question, "Neither is clearly better", detail)
    return Finding(question, f"{row.run if loss.side() < 0 else row.minus} does", detail, "good")


def _calibration(
    runs: dict[str, CalibrationResults], differences: list[Difference], number: int
) -> list[Block]:
    automated = [[name, *automation(results)] for name, results in runs.items()]
    blocks: list[Block] = [Table(["Run", *AUTOMATION], automated, AUTOMATION_CAPTION)]
    if findings := [_finding(row) for row in differences if row.stage == "recommended"]:
        blocks.append(Verdict(findings))

    metrics = [metric for metric in next(iter(runs.values())).metric_names if metric in METRICS]
    titles = [METRICS[metric] for metric in metrics]
    rows = [
        [
            name,
            method_name(method),
            *(interval(results.estimate(method, metric)) for metric in metrics),
        ]
        for name, results in runs.items()
        for method in dict.fromkeys(["raw", results.chosen])
        if method in results.methods
    ]
    caption = (
        "These figures are of all the answers, automated or not. A run's last row is its saved "
        "method, scored on rows that it was not fitted on."
    )
    blocks.append(Table(["Run", "Method", *titles], rows, caption))
    if differences:
        rows = [
            [
                f"{row.run}, {'raw' if row.stage == 'raw' else 'saved method'}",
                *(difference(row.metrics[metric], metric) for metric in metrics),
            ]
            for row in differences
        ]
        caption = (
            f"Paired differences: each run's figure minus that of {differences[0].minus}, with "
            "both scored on the same bootstrap samples. Tied means that the interval includes 0."
        )
        blocks.append(Table([f"Minus {differences[0].minus}", *titles], rows, caption))
    elif len(runs) > 1:
        blocks.append(
            Paragraph(
                "The differences between these runs cannot be computed, because the folder of one "
                "of them lacks its predictions.parquet."
            )
        )
    with plot_style():
        figures = [
            plot(
                _dots(runs, metric),
                f"{metric}_{number}",
                f"{better} is better. Bars are 95% intervals.",
            )
            for metric, better in (("log_loss", "Lower"), ("accuracy", "Higher"))
        ]
    return [*blocks, Plots(figures)]


def _dots(runs: dict[str, CalibrationResults], metric: str) -> Axes:
    axes = new_axes(METRICS[metric], "", "", (5, 1.3 + 0.5 * len(runs)))
    for stage, colour, nudge in (("Raw", ORANGE, -0.12), ("Saved method", BLUE, 0.12)):
        shown = {
            at: results.estimate(method, metric)
            for at, results in enumerate(runs.values())
            if (method := "raw" if stage == "Raw" else results.chosen) in results.methods
        }
        if shown:
            value, low, high = values_of(list(shown.values()))
            axes.errorbar(
                value,
                np.array(list(shown)) + nudge,
                xerr=[value - low, high - value],
                fmt="o",
                color=colour,
                label=stage,
            )
    axes.set_yticks(range(len(runs)), [shorten(name, 36) for name in runs])
    axes.set_ylim(len(runs) - 0.5, -0.5)
    axes.figure.legend(loc="outside lower center", ncols=2)
    return axes


def _order_table(runs: list[Run]) -> Table:
    rows = [
        [
            f"{name}, {READINGS[mode]}",
            percent(part.flip_rate),
            interval(part.accuracy),
            interval(part.log_loss),
        ]
        for name, _, results in runs
        if isinstance(results, OrderResults)
        for mode, part in results.modes.items()
    ]
    return Table(["Run", "Flip rate", "Accuracy", "Log loss"], rows)


def _length_table(runs: list[Run]) -> Table:
    rows = [
        [f"{name}, {row.tokens:,} tokens", *map(interval, (row.separation, row.auc, row.ece))]
        for name, _, results in runs
        if isinstance(results, LengthResults)
        for row in results.lengths
    ]
    return Table(["Run", "Separation", "AUC", "ECE"], rows)
