"""How a table is made, and the tables that several kinds of report share."""

from collections.abc import Iterable, Mapping
from typing import Any

from ots.report.document import Block, Table, section
from ots.report.words import difference, interval, metric_name, share
from ots.results.calibration import ReadingResult
from ots.rules.promises import ClassCount
from ots.sources.progress import duration
from ots.stats.bootstrap import Estimate

# By a column's name, or by its group's and its own: a text, a number, an estimate or None.
Row = dict[Any, Any]

CLASSES_AT_FIRST = 10
PAIRED = (
    "Both sides are scored on the same bootstrap samples. Tied means that 0 is in the interval."
)
_READINGS = {
    "encoder": "Sentence encoder alone",
    "document": "Document, {}/8 of the layers",
    "partial": "Question, {}/8 of the layers",
    "full": "The whole model",
}
_ROWS_TIMED = 10_000
_NOTABLE_LOSS = 0.05


def table_of(
    rows: Iterable[Row], caption: str = "", *, highlight: int | None = None, wrap: bool = False
) -> Table:
    """A column that is None in every row is left out."""
    rows = list(rows)
    columns = dict.fromkeys(column for row in rows for column in row)
    header = [column for column in columns if any(row.get(column) is not None for row in rows)]
    cells = [[_text(row.get(column)) for column in header] for row in rows]
    pairs = [column if isinstance(column, tuple) else ("", column) for column in header]
    groups = [group for group, _ in pairs] if any(group for group, _ in pairs) else []
    return Table([name for _, name in pairs], cells, caption, highlight, wrap, groups)


def _text(cell: str | float | Estimate | None) -> str:
    match cell:
        case Estimate():
            return interval(cell)
        case int():
            return f"{cell:,}"
        case float():
            return f"{cell:z.3f}"
    return cell or ""


def metric_cells(estimates: Mapping[str, Estimate | None], *, paired: bool = False) -> Row:
    return {
        metric_name(metric): difference(each, metric) if paired and each else each
        for metric, each in estimates.items()
    }


def grouped(group: str, cells: Row) -> Row:
    return {(group, name): cell for name, cell in cells.items()}


def worst_first(counts: Mapping[str, ClassCount]) -> list[str]:
    """By the share of a class that is automated wrongly, and then by the share sent to a person."""
    # One row is added, so that a class of one row does not speak for them all.
    return sorted(
        counts,
        key=lambda name: (
            -counts[name].missed / (counts[name].rows + 1),
            counts[name].automated / max(counts[name].rows, 1),
        ),
    )


def cost_cells(count: ClassCount) -> Row:
    parts = {
        "Automated rightly": count.automated - count.missed,
        "Automated wrongly": count.missed,
        "Sent to a person": count.rows - count.automated,
    }
    return {name: f"{part:,} ({share(part / (count.rows or 1))})" for name, part in parts.items()}


def cost_table(counts: Mapping[str, ClassCount], caption: str = "") -> Table:
    """What automating costs each class or, where there are many, those that fare worst."""
    names = list(counts)
    if len(names) > CLASSES_AT_FIRST:
        names = worst_first(counts)[:CLASSES_AT_FIRST]
        caption = f"These are the {len(names)} classes that fare worst, of {len(counts)}. {caption}"
    rows = [
        {"Label": name, "Rows": counts[name].rows, **cost_cells(counts[name])} for name in names
    ]
    return table_of(rows, caption.strip())


def class_row(name: str, count: ClassCount) -> Row:
    """Precision, recall and F1, of all the answers, automated or not."""
    row: Row = {"Label": name, "Rows": count.rows}
    if count.answered is None or count.right is None:
        return row
    mean = (count.answered + count.rows) / 2
    wholes = {"Precision": count.answered, "Recall": count.rows, "F1": mean}
    return row | {score: count.right / whole if whole else "n/a" for score, whole in wholes.items()}


def readings_section(by_label: Mapping[str | None, list[ReadingResult]]) -> list[Block]:
    """What each reading costs and automates: all of one question's, or each label's saved one."""
    text = (
        "A reading is how much of the model is run on a row. A rule takes the cheapest one that is "
        "expected to automate within about three points of the best, and is about as accurate."
    )
    rows: list[Row] = []
    for label, readings in by_label.items():
        for each in (each for each in readings if each.shipped or label is None):
            lost = readings[-1].automated - each.automated if each.shipped else 0
            saved = "yes" if each.shipped else ""
            if lost > _NOTABLE_LOSS:  # A split chooses without the rows that test.
                saved += f" (readout.effort=full automates {readings[-1].automated:.0%})"
            rows.append({"Label": label, **reading_row(each), "Saved": saved})
    caption = (
        "A time follows from the pace at which the labelled rows were read, and is for that "
        "question alone: questions that are answered together share the document."
    )
    return section("What answering new rows costs", text, table_of(rows, caption))


def reading_row(reading: ReadingResult) -> Row:
    pace = reading.seconds_a_row
    return {
        "Reading": _READINGS[reading.reading].format(reading.eighths),
        "Accuracy": reading.accuracy,
        "Model's work": f"{reading.model_work:.0%}",
        f"Time for {_ROWS_TIMED:,} rows": duration(pace * _ROWS_TIMED) if pace else "not timed",
        "Automated": f"{reading.automated:.0%}",
    }
