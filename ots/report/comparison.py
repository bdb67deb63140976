"""The report that compares several runs."""

import os
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ots.report.canvas import BLUE, ORANGE, new_axes, plot, plot_style, values_of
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
from ots.report.multi import comparison_table
from ots.report.words import (
    METRICS,
    difference,
    interval,
    method_name,
    percent,
    rate,
    share,
    shorten,
)
from ots.report.writing import as_csv
from ots.results.calibration import CalibrationResults
from ots.results.comparison import Difference, Run, Section, overrides_of
from ots.results.multi import MultiResults
from ots.results.studies import LengthResults, OrderResults
from ots.results.tidy import tidy_rows


def build(sections: list[Section], failures: list[str], folder: Path) -> Document:
    findings = [Finding("Did every job finish?", "No", failure, "bad") for failure in failures]
    blocks: list[Block] = []
    for number, (runs, differences) in enumerate(sections, 1):
        first = runs[0].results
        label = f" ({first.task.label})" if first.task.label and len(sections) > 1 else ""
        blocks.append(Heading(f"{first.task.name}{label}: {first.study}, {first.task.rows:,} rows"))
        findings += [
            _finding(first.task.name, row) for row in differences if row.stage == "recommended"
        ]
        if calibrations := {
            run.name: run.results for run in runs if isinstance(run.results, CalibrationResults)
        }:
            blocks += _calibration(calibrations, differences, number)
        elif multis := {
            run.name: run.results for run in runs if isinstance(run.results, MultiResults)
        }:
            blocks.append(comparison_table(multis))
        else:
            blocks.append(_order_table(runs) if first.study == "order" else _length_table(runs))
        links = {
            f"Full report: {run.name}": Path(os.path.relpath(run.folder, folder)).as_posix()
            for run in runs
        }
        blocks.append(Links(links))
    every = [run for section in sections for run in section.runs]
    return Document(
        f"Comparison of {len(every)} run{'s' * (len(every) != 1)}",
        "Only runs on the very same rows are paired. Brackets hold 95% intervals.",
        [Verdict(findings)] * bool(findings) + blocks,
        {"table.csv": _tidy_table(every)},
    )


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


def _finding(task: str, row: Difference) -> Finding:
    loss, accuracy = row.metrics["log_loss"], row.metrics["accuracy"]
    detail = (
        f"With each run's recommended method, the first minus the second is "
        f"{interval(loss, '+.3f')} in log loss and {interval(accuracy, '+.3f')} in accuracy."
    )
    answer = (row.run, "Tied", row.minus)[loss.side() + 1]
    return Finding(
        f"{row.run} or {row.minus}, on {task}?", answer, detail, "good" if loss.side() else "plain"
    )


def _calibration(
    runs: dict[str, CalibrationResults], differences: list[Difference], number: int
) -> list[Block]:
    metrics = [metric for metric in next(iter(runs.values())).metric_names if metric in METRICS]
    titles = [METRICS[metric] for metric in metrics]
    rows = [
        [
            f"{name}, {method_name(method).lower()}",
            *(interval(results.estimate(method, metric)) for metric in metrics),
            f"{share(results.threshold.coverage)} at {rate(results.threshold.risk)} risk"
            * (method == results.chosen),
        ]
        for name, results in runs.items()
        for method in dict.fromkeys(["raw", results.chosen])
        if method in results.methods
    ]
    blocks: list[Block] = [
        Table(["Run", *titles, "Automated"], rows, "Each run raw, and with its recommended method.")
    ]
    if differences:
        rows = [
            [
                f"{row.run}, {row.stage}",
                *(difference(row.metrics[metric], metric) for metric in metrics),
            ]
            for row in differences
        ]
        blocks.append(
            Table([f"Minus {differences[0].minus}", *titles], rows, "Paired differences.")
        )
    elif len(runs) > 1:
        blocks.append(
            Paragraph("These runs are not paired, because a predictions.parquet is missing.")
        )
    with plot_style():
        figures = [
            plot(_dots(runs, metric), f"{metric}_{number}", f"{better} is better.")
            for metric, better in (("log_loss", "Lower"), ("accuracy", "Higher"))
        ]
    return [*blocks, Plots(figures)]


def _dots(runs: dict[str, CalibrationResults], metric: str) -> Axes:
    axes = new_axes(METRICS[metric], "", "", (5, 1.3 + 0.5 * len(runs)))
    for stage, colour, nudge in (("Raw", ORANGE, -0.12), ("Recommended", BLUE, 0.12)):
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
            f"{name}, {mode}",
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
