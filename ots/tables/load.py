"""Data and what is asked of it -> a task for each question, with every row left out counted."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

from ots.errors import OtsError
from ots.questions import as_text
from ots.tables.answers import AskedColumns, read_answers
from ots.tables.asked import Asked
from ots.tables.cells import cell_text, label_key, label_text
from ots.tables.columns import Column, named
from ots.tables.examples import PICKED, SAMPLE_COLUMN, Example, Task
from ots.tables.fields import Fields, as_list
from ots.tables.groups import link_rows, same_text
from ots.tables.hub import HubDataset
from ots.tables.labels import read_labels
from ots.tables.source import Table, Wanted
from ots.tables.table import Row, document, has_document, name_found, open_table, read_rows

_log = logging.getLogger(__name__)


def load_tasks(
    data: Any,
    asked: Mapping[str, Asked],
    fields: Fields,
    *,
    limit: int | None = None,
    seed: int = 0,
    name: str | None = None,
    credit: str | None = None,
    need_labels: bool = True,
    need_state: bool = True,
) -> dict[str, Task]:
    """`data` is a path, a pandas DataFrame, a `datasets.Dataset` or a `HubDataset`."""
    if not asked:
        raise OtsError("There are no questions. Map each label column to its question.")
    if limit is not None and limit < 1:
        raise OtsError(f"The limit is {limit}. Give a number of rows, 1 or more.")
    state = as_list(fields.document)
    states = [Column("state", (column,), need_state) for column in state]
    groups_at, ids_at, tags_at = (
        named("group", fields.group),
        named("id", fields.id),
        named("tag", fields.tag),
    )
    own = {key: AskedColumns(one, need_labels) for key, one in asked.items()}
    sample_at = Column("sample", (SAMPLE_COLUMN,), False)
    wanted = [
        *states,
        *(c for one in own.values() for c in one.all),
        groups_at,
        ids_at,
        tags_at,
        sample_at,
    ]
    source = open_table(
        data, Wanted([c for c in dict.fromkeys(wanted) if c.names], fields.sheet, fields.encoding)
    )
    states = [column for column in states if column in source.positions]

    rows, labels, unused = _usable(source, states if need_state else [], asked, own, need_labels)
    documents = [document(row.cells, states, row.place) for row in rows]
    links = [[same_text(as_text(one)) for one in documents], _group_names(rows, groups_at)]
    if not state:  # Then a row's own question and options are all that the model reads.
        links += [[_own_question(row, columns) for row in rows] for columns in own.values()]
    groups = link_rows(len(rows), links)
    chosen = set(sample_order(len(rows), seed)[:limit] if limit else range(len(rows)))

    tasks = {}
    for key, columns in own.items():
        subject = source.name if len(own) == 1 else f"{source.name} for {key!r}"
        kept = [index for index, label in enumerate(labels[key]) if label or not need_labels]
        left_out = unused + Counter({"without a label": len(rows) - len(kept)})
        if not kept:
            raise _no_rows(subject, left_out)
        answers, written = read_answers(
            [rows[at] for at in kept], [labels[key][at] for at in kept], asked[key], columns, source
        )
        examples, beyond = [], 0
        for index, answer in zip(kept, answers, strict=True):
            row = rows[index]
            if columns.probabilities and answer.probabilities is None:
                left_out["without a probability"] += 1
            elif index not in chosen:
                beyond += 1
            else:
                examples.append(
                    Example(
                        id=label_text(row.cells.get(ids_at)) or str(index),
                        group=groups[index],
                        document=documents[index],
                        question=answer.question,
                        label=answer.label,
                        place=row.place,
                        tag=label_key(row.cells.get(tags_at)) or None,
                        row=row.position,
                        probabilities=answer.probabilities,
                        picked=label_key(row.cells.get(sample_at)) == PICKED,
                    )
                )
        reasons = describe_left_out(+left_out)
        left_out["beyond task.limit"] = beyond
        if not examples:
            raise _no_rows(subject, left_out)
        if reasons:
            _log.warning("Rows of %s left out: %s.", subject, reasons)
        fixed = all(example.question is examples[0].question for example in examples)
        tasks[key] = Task(
            name or _title(data),
            asked[key].type,
            examples,
            source.name,
            credit,
            dict(+left_out),
            label_column=name_found(source, columns.label),
            state_columns=tuple(column.names[0] for column in states),
            label_names=written.labels if fixed else None,
            probability_columns=written.probability,
            has_documents=bool(states),
        )
    return tasks


def describe_left_out(left_out: dict[str, int] | Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())


def sample_order(count: int, seed: int) -> list[int]:
    """A shuffle that no library's version can change. A larger limit keeps a smaller one's rows."""
    return sorted(range(count), key=lambda row: hashlib.sha256(f"{seed}:{row}".encode()).digest())


def _usable(
    source: Table,
    states: Sequence[Column],
    asked: Mapping[str, Asked],
    own: Mapping[str, AskedColumns],
    need_labels: bool,
) -> tuple[list[Row], dict[str, list[str]], Counter[str]]:
    """The rows that any question can use, each question's labels, and why the rest are unused."""
    rows, unused = read_rows(source)
    if states:
        count, rows = len(rows), [row for row in rows if has_document(row.cells, states)]
        unused["without a document"] = count - len(rows)
    labels = {
        key: read_labels(
            rows, asked[key], columns.label, columns.options, source.class_names.get(columns.label)
        )
        for key, columns in own.items()
    }
    if need_labels:
        usable = [any(row) for row in zip(*labels.values(), strict=True)]
        unused["without a label"] = usable.count(False)
        rows = list(compress(rows, usable))
        labels = {key: list(compress(column, usable)) for key, column in labels.items()}
    if not rows:
        raise _no_rows(source.name, unused)
    return rows, labels, unused


def _no_rows(source: str, left_out: Counter[str]) -> OtsError:
    return OtsError(
        f"{source} has no usable rows ({describe_left_out(+left_out) or 'it is empty'}). "
        "Check task.path, task.state and task.label."
    )


def _title(data: object) -> str:
    if isinstance(data, HubDataset):
        return Path(data.repo_or_folder).name
    return Path(data).stem if isinstance(data, str | PathLike) else "data"


def _group_names(rows: Sequence[Row], column: Column) -> list[str]:
    names = [label_key(row.cells.get(column)) for row in rows]
    if column.names and "" in names:
        _log.warning(
            "The column %r is blank in %s of the rows, from %s on. Each counts as a group of its "
            "own, so fill it in where rows belong together.",
            column.names[0],
            f"{names.count(''):,}",
            rows[names.index("")].place,
        )
    return names


def _own_question(row: Row, columns: AskedColumns) -> str:
    parts = (row.cells.get(columns.question), row.cells.get(columns.options))
    return same_text(" ".join(map(cell_text, parts)))
