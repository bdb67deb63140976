"""What labelling tools write beside a label, and which decides whether it is one."""

import re
from collections.abc import Iterable

from ots.errors import OtsError
from ots.tables.cells import cell_items, is_missing, label_key, label_text
from ots.tables.columns import Column
from ots.tables.rows import Row, Rows

_VERDICT = Column(None, ("answer",))  # Prodigy's, on the label that it suggested.
_PRODIGY_KEY = Column(None, ("_task_hash", "_input_hash", "_view_id"))
ANNOTATION = Column(None, ("annotation_id",))  # Label Studio's, for a row that was submitted.
_BARE_LIST = re.compile(r"\[[\w+., -]*\]")  # Of numbers or booleans, as text.


def export_columns(label: Column) -> list[Column]:
    return [_beside(label, "users"), _beside(label, "status"), _VERDICT, _PRODIGY_KEY, ANNOTATION]


def _beside(label: Column, ending: str) -> Column:
    """Argilla writes a list of who gave each label, and one of whether they submitted it."""
    return Column(None, tuple(f"{name}.{ending}" for name in label.names))


def submitted(row: Row, column: Column) -> object:
    """The row's cell, without the responses that are drafts or were discarded."""
    cell = row.values.get(column)
    if (status := row.values.get(_beside(column, "status"))) is None:
        return cell
    statuses = list(map(label_key, _responses(status) or [status]))
    if not {"draft", "discarded", "pending"} & set(statuses):
        return cell
    responses = _responses(cell) or [cell]
    pairs = zip(responses, statuses, strict=False)
    return [response if state == "submitted" else None for response, state in pairs]


def by_rater(row: Row, column: Column) -> list[tuple[str, object]]:
    """Each rater's name and cell. A list holds several people, whose names may stand beside it."""
    cell, name = submitted(row, column), column.names[0]
    if (items := _responses(cell)) is None:
        return [(name, cell)]
    names = list(map(label_text, _responses(row.values.get(_beside(column, "users"))) or []))
    if len(names) != len(items) or len(set(names) - {""}) != len(items):
        names = [f"{name}[{number}]" for number in range(1, len(items) + 1)]
    return list(zip(names, items, strict=True))


def _responses(cell: object) -> list[object] | None:
    """A label such as [0, 5] may be a class. Among responses, it is two people's labels."""
    if isinstance(cell, str) and _BARE_LIST.fullmatch(text := cell.strip()):
        return [item for item in re.split("[, ]+", text[1:-1]) if not is_missing(item)]
    return cell_items(cell)


def is_prodigy(source: Rows, rows: Iterable[Row]) -> bool:
    """Any table may have a column of accept and reject, so that alone is not enough."""
    asked_for = [at for column, at in source.table.positions.items() if column.setting]
    if not source.has(_VERDICT) or source.table.positions[_VERDICT] in asked_for:
        return False
    verdicts = {label_key(row.values.get(_VERDICT)) for row in rows if not row.aside}
    if not verdicts <= {"accept", "reject", "ignore", ""}:
        return False
    has_its_layout = source.name.endswith(".jsonl") and source.has_name("label")
    return has_its_layout or "ignore" in verdicts or source.has(_PRODIGY_KEY)


def verdict_on(row: Row) -> str:
    return label_key(row.values.get(_VERDICT)) or "accept"


def refuse_rejection(place: str) -> OtsError:
    return OtsError(
        f"{place}: Prodigy's column 'answer' rejects the label, and with more than two options "
        "that does not say which is right. To leave such rows out would leave out just the errors.",
        "Give the rejected rows their right labels, and mark them accept.",
        "If that column is no verdict on the labels, rename it.",
    )
