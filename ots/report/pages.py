"""The report of a run, or of a run's several questions. A new study is one line here."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ots.report import calibration, length, multi, order, shares
from ots.report.canvas import plot_style
from ots.report.common import task_title
from ots.report.decision import outcome
from ots.report.document import Block, Code, Document, Heading, Links, Paragraph, Table
from ots.report.glossary import glossary
from ots.report.next_step import Step, next_step
from ots.report.scope import column_meanings, scope
from ots.report.tables import (
    AUTOMATION,
    AUTOMATION_CAPTION,
    automation,
    class_table,
)
from ots.report.words import BRACKETS, in_words, interval, method_name, whose_answers
from ots.report.writing import as_csv
from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.multi import MultiResults, QuestionResults
from ots.results.tidy import tidy_rows

_BUILDERS: dict[str, Callable[[Any, Path | None], Document]] = {
    "calibration": calibration.build,
    "multi": multi.build,
    "shares": lambda results, _: shares.build(results),
    "order": lambda results, _: order.build(results),
    "length": lambda results, _: length.build(results),
}


def run_page(results: Results, folder: Path | None) -> Document:
    """`folder` holds the calibration.json that the page's commands should name."""
    with plot_style():
        return _BUILDERS[results.study](results, folder)


def overview_page(questions: Mapping[Path, QuestionResults], folder: Path) -> Document:
    """`questions` are by their folders, relative to this page's."""
    named = {each.task.label or place.name: each for place, each in questions.items()}
    first = next(iter(named.values()))
    single = {name: each for name, each in named.items() if isinstance(each, CalibrationResults)}
    blocks: list[Block] = []
    scopes = [scope(each) for each in single.values()]
    is_shared = all(each == scopes[0] for each in scopes)
    if single:
        summary = [[task_title(each.task), *automation(each)] for each in single.values()]
        blocks.append(Table(["Question", *AUTOMATION], summary, AUTOMATION_CAPTION))
        if is_shared:
            blocks += scopes[0]
    blocks += _next_steps(named, folder)
    for place, (name, each) in zip(questions, named.items(), strict=True):
        blocks.append(Heading(f"{name}: {task_title(each.task)}"))
        if isinstance(each, MultiResults):
            blocks += [multi.outcome(each), multi.label_table(each)]
        else:
            blocks += _question(each, with_scope=not is_shared)
        blocks += map(Paragraph, each.notes)
        blocks.append(Links({f"The full report on {name}": place.as_posix()}))
    if single:
        blocks += [Heading("Accuracy of all the answers, automated or not"), _accuracies(single)]

    title = task_title(first.task)
    if len(named) > 1:
        title = f"{len(named)} questions about {first.task.name}"
    sources = " and ".join(dict.fromkeys(whose_answers(each.model) for each in named.values()))
    subtitle = [f"Calibration report on {sources}, for the rows of {first.task.source}.", BRACKETS]
    if first.task.credit:
        subtitle.append(f"About the data: {first.task.credit}")
    tidy = [
        {"question": each.task.label} | row for each in named.values() for row in tidy_rows(each)
    ]
    return Document(
        title,
        " ".join(subtitle),
        [*blocks, *glossary(blocks)],
        {"table.csv": as_csv(tidy)},
        printed=len(blocks),
    )


def _question(results: CalibrationResults, *, with_scope: bool) -> list[Block]:
    blocks: list[Block] = [outcome(results)]
    if with_scope:
        blocks += scope(results)
    blocks += class_table(results, explained=False)
    if columns := column_meanings(results):
        blocks.append(Paragraph(f"ots-predict adds the columns {', '.join(columns)}."))
    return [*blocks, *map(Paragraph, results.shipped.notes if results.shipped else [])]


def _next_steps(named: Mapping[str, QuestionResults], folder: Path) -> list[Block]:
    """One calibration.json serves every question, so they often share a step."""
    steps: dict[Step, list[str]] = {}
    for name, each in named.items():
        if isinstance(each, MultiResults):
            step = multi.next_step(each, folder)
        else:
            step = next_step(each, folder)
        steps.setdefault(step, []).append(name)
    blocks: list[Block] = []
    for (advice, command), names in steps.items():
        whose = f" That step is for {in_words(names)}." if len(steps) > 1 else ""
        blocks.append(Paragraph(advice + whose))
        if command:
            blocks.append(Code(command))
    return blocks


def _accuracies(named: Mapping[str, CalibrationResults]) -> Table:
    baselines = [
        method
        for method in ("raw", "tfidf", "majority")
        if any(method in each.methods for each in named.values())
    ]
    rows = [
        [
            name,
            f"{each.task.rows:,}",
            method_name(each.chosen),
            interval(each.estimate(each.chosen, "accuracy")),
            *(
                f"{each.estimate(method, 'accuracy').point:.3f}"
                if method in each.methods
                else "n/a"
                for method in baselines
            ),
        ]
        for name, each in named.items()
    ]
    header = ["Question", "Rows", "Saved method", "Its accuracy", *map(method_name, baselines)]
    return Table(header, rows, "Each method is scored on rows that it was not fitted on.")
