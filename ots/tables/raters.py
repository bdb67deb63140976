"""Several people's labels for each row, and their majority."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ots.errors import OtsError
from ots.tables.answers import RowAnswer, Written, read_answers
from ots.tables.asked import Asked
from ots.tables.cells import header_key, label_text, listed
from ots.tables.columns import Column
from ots.tables.labels import cell_items, read_labels
from ots.tables.probabilities import is_missing
from ots.tables.rows import Row
from ots.tables.source import Table

TIED = "where the raters tie"
_BARE_LIST = re.compile(r"\[[\w+., -]*\]")  # Of numbers or booleans, as text.


class _Ballot(NamedTuple):
    rater: str
    label: str
    cell: object


def read_ballots(rows: Sequence[Row], asked: Asked, table: Table) -> list[str]:
    """Put each row's labels among its values. Returns one of them, or a blank if it has none."""
    if len(set(map(header_key, asked.raters))) < len(asked.raters):
        raise OtsError(
            f"The raters name a column twice: {listed(list(asked.raters))}.",
            "In {raters}, give each person's column once.",
        )
    cells = [_cells(row, asked) for row in rows]
    alone = [
        _with_label(row, asked, cell)
        for row, own in zip(rows, cells, strict=True)
        for _, cell in own
    ]
    labels = iter(read_labels(alone, asked, table.class_names.get(asked.label_at)))
    for row, own in zip(rows, cells, strict=True):
        ballots = (_Ballot(rater, next(labels), cell) for rater, cell in own)
        row.values[_ballots_at(asked)] = [each for each in ballots if each.label]
    return [next((each.label for each in row.values[_ballots_at(asked)]), "") for row in rows]


def read_majorities(
    rows: Sequence[Row], asked: Asked, table: Table, *, auditing: bool
) -> tuple[list[RowAnswer], Written]:
    """As `read_answers`. Each person's label is read as a row's own would be, and then counted."""
    ballots = [row.values[_ballots_at(asked)] or [_Ballot("", "", None)] for row in rows]
    pairs = [(row, each) for row, own in zip(rows, ballots, strict=True) for each in own]
    alone = [_with_label(row, asked, each.cell) for row, each in pairs]
    labels = [each.label for _, each in pairs]
    answers, written = read_answers(alone, labels, asked, table, auditing=auditing)
    stream = iter(answers)
    return [_majority(own, list(islice(stream, len(own)))) for own in ballots], written


def _majority(ballots: list[_Ballot], answers: list[RowAnswer]) -> RowAnswer:
    """The label that most raters gave. Where two labels lead, the row is tied."""
    pairs = zip(ballots, answers, strict=True)
    votes = {each.rater: answer.label for each, answer in pairs if answer.label is not None}
    given = [(answer.label, answer.new_class) for answer in answers]
    (commonest, count), *others = Counter(given).most_common(2)
    if others and others[0][1] == count:
        return answers[0]._replace(label=None, new_class="", votes=votes, is_tied=True)
    return answers[given.index(commonest)]._replace(votes=votes)


def _cells(row: Row, asked: Asked) -> list[tuple[str, object]]:
    """Each rater's name and cell. A list holds several people, whose names may stand beside it."""
    cells: list[tuple[str, object]] = []
    for column, names_at in zip(asked.raters_at, asked.rater_names_at, strict=True):
        cell, name = row.values.get(column), column.names[0]
        if (items := _items(cell)) is None:
            cells.append((name, cell))
            continue
        names = list(map(label_text, _items(row.values.get(names_at)) or []))
        if len(names) != len(items) or len(set(names) - {""}) != len(items):
            names = [f"{name}[{number}]" for number in range(1, len(items) + 1)]
        cells += zip(names, items, strict=True)
    return cells


def _items(cell: object) -> list[object] | None:
    """A label such as [0, 5] may be a class. Among raters, it is two people's labels."""
    if isinstance(cell, str) and _BARE_LIST.fullmatch(text := cell.strip()):
        return [item for item in re.split("[, ]+", text[1:-1]) if not is_missing(item)]
    return cell_items(cell)


def _with_label(row: Row, asked: Asked, cell: object) -> Row:
    return row._replace(values={**row.values, asked.label_at: cell})


def _ballots_at(asked: Asked) -> Column:
    return Column(None, ("ballots", *asked.label, *asked.raters))
