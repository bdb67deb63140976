"""The report of a run, or of a run's several questions. A new study is one line here."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ots.report import calibration, length, order
from ots.report.canvas import plot_style
from ots.report.decision import decide
from ots.report.document import Block, Document, Heading, Links, Paragraph, Table
from ots.report.tables import class_table
from ots.report.words import interval, method_name, rate, share
from ots.report.writing import as_csv
from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.tidy import tidy_rows

_BUILDERS: dict[str, Callable[[Any, Path | None], Document]] = {
    "calibration": calibration.build,
    "order": lambda results, _: order.build(results),
    "length": lambda results, _: length.build(results),
}


def run_page(results: Results, folder: Path | None) -> Document:
    """`folder` holds the calibration.json that the page's commands should name."""
    with plot_style():
        return _BUILDERS[results.study](results, folder)


def overview_page(questions: Mapping[Path, CalibrationResults], folder: Path) -> Document:
    """`questions` are by their folders, relative to this page's."""
    first, rows = next(iter(questions.values())), []
    blocks: list[Block] = []
    for place, each in questions.items():
        name, threshold = each.task.label or place.name, each.threshold
        rows.append(
            [
                name,
                share(threshold.coverage) if threshold.exported else "none",
                method_name(each.recommended),
                interval(each.estimate(each.chosen, "accuracy")),
                *(
                    f"{each.estimate(m, 'accuracy').point:.3f}" if m in each.methods else "n/a"
                    for m in ("raw", "tfidf", "majority")
                ),
                f"{each.task.rows:,}",
            ]
        )
        notes = [*(each.shipped.notes if each.shipped else []), *each.notes]
        blocks += [
            Heading(f"{name}: {each.task.question}"),
            decide(each, folder),
            *map(Paragraph, notes),
        ]
        blocks += [*class_table(each), Links({f"The full report on {name}": place.as_posix()})]
    counted = "1 question" if len(questions) == 1 else f"{len(questions)} questions"
    risk = first.threshold.risk
    summary = Table(
        [
            "Question",
            f"Automated at {rate(risk)} error" if risk < 1 else "Automated",
            "Method",
            "Accuracy",
            "Raw",
            "TF-IDF",
            "Majority",
            "Rows",
        ],
        rows,
        "Accuracies are held out. One calibration.json serves every question, and each has a "
        "promise of its own.",
    )
    tidy = [
        {"question": each.task.label} | row
        for each in questions.values()
        for row in tidy_rows(each)
    ]
    return Document(
        f"Calibration: {first.model.name} on {first.task.name}",
        f"{counted}. Brackets hold 95% intervals. {first.task.credit or ''}".strip(),
        [summary, *blocks],
        {"table.csv": as_csv(tidy)},
    )
