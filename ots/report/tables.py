"""How a table is made, and the tables that several kinds of report share."""

from collections.abc import Iterable, Mapping

from ots.report.document import Table
from ots.report.words import METRICS, difference, interval, share
from ots.rules.promises import ClassCount
from ots.stats.bootstrap import Estimate

Cell = str | int | float | Estimate | None
Row = dict[str, Cell]  # By column.

CLASSES_AT_FIRST = 10
PAIRED = (
    "Both sides are scored on the same bootstrap samples. Tied means that the interval holds 0."
)


def table_of(
    rows: Iterable[Row], caption: str = "", *, highlight: int | None = None, wrap: bool = False
) -> Table:
    """A column that is None in every row is left out."""
    rows = list(rows)
    columns = dict.fromkeys(column for row in rows for column in row)
    header = [column for column in columns if any(row.get(column) is not None for row in rows)]
    cells = [[_text(row.get(column)) for column in header] for row in rows]
    return Table(header, cells, caption, highlight, wrap)


def _text(cell: Cell) -> str:
    match cell:
        case Estimate():
            return interval(cell)
        case int():
            return f"{cell:,}"
        case float():
            return f"{cell:z.3f}"
    return cell or ""


def metric_cells(estimates: Mapping[str, Estimate], *, paired: bool = False) -> Row:
    return {
        METRICS.get(metric, metric): difference(each, metric) if paired else each
        for metric, each in estimates.items()
    }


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
