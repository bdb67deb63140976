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
from ots.tables.answers import read_answers
from ots.tables.asked import Asked
from ots.tables.cells import cell_text, header_key, label_key, label_text
from ots.tables.columns import Column, named
from ots.tables.examples import BEYOND_LIMIT, PICKED, SAMPLE_COLUMN, Example, Task
from ots.tables.fields import Fields, as_list
from ots.tables.groups import link_rows, same_text
from ots.tables.hub import HubDataset
from ots.tables.labels import read_labels
from ots.tables.source import Table, Wanted
from ots.tables.table import Row, document, has_document, name_found, open_table, read_rows

_log = logging.getLogger(__name__)
_SAMPLE = Column("sample", (SAMPLE_COLUMN,))
_REVIEW = Column(None, ("answer",))  # Prodigy's verdict on the label that it suggested.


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
    """`data` is a path, a DataFrame, an Arrow table, a `datasets.Dataset` or a `HubDataset`."""
    if not asked:
        raise OtsError("There are no questions. Map each label column to its question.")
    if limit is not None and limit < 1:
        raise OtsError(f"The limit is {limit}. Give a number of rows, 1 or more.")
    state = as_list(fields.document)
    states = [Column("state", (column,)) for column in state]
    groups_at = named("group", fields.group)
    ids_at, tags_at = named("id", fields.id), named("tag", fields.tag)
    columns = [*states, *(c for one in asked.values() for c in one.columns)]
    columns = [c for c in dict.fromkeys([*columns, groups_at, ids_at, tags_at]) if c.names]
    extra = [_SAMPLE]
    if not any(header_key(name) == "answer" for column in columns for name in column.names):
        extra.append(_REVIEW)
    optional = [*extra]
    if not need_state:
        optional += states
    if not need_labels:
        optional += [one.label_at for one in asked.values()]
    source = open_table(data, Wanted(columns + extra, optional, fields.sheet, fields.encoding))
    states = [column for column in states if column in source.positions]

    rows, labels, unused = _usable(source, states if need_state else [], asked, need_labels)
    documents = [document(row.cells, states, row.place) for row in rows]
    links = [[same_text(as_text(one)) for one in documents], _group_names(rows, groups_at)]
    if not state:  # Then a row's own question and options are all that the model reads.
        links += [[_own_question(row, one) for row in rows] for one in asked.values()]
    groups = link_rows(len(rows), links)
    chosen = set(sample_order(len(rows), seed)[:limit] if limit else range(len(rows)))

    tasks = {}
    for key, one in asked.items():
        subject = source.name if len(asked) == 1 else f"{source.name} for {key!r}"
        kept = [index for index, label in enumerate(labels[key]) if label or not need_labels]
        left_out = unused + Counter({"without a label": len(rows) - len(kept)})
        if not kept:
            raise _no_rows(subject, left_out)
        answers, written = read_answers(
            [rows[at] for at in kept], [labels[key][at] for at in kept], one, source
        )
        examples, beyond = [], 0
        for index, answer in zip(kept, answers, strict=True):
            row = rows[index]
            if one.probability and answer.probabilities is None:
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
                        picked=label_key(row.cells.get(_SAMPLE)) == PICKED,
                    )
                )
        reasons = describe_left_out(+left_out)
        left_out[BEYOND_LIMIT] = beyond
        if not examples:
            raise _no_rows(subject, left_out)
        if reasons:
            _log.warning("Rows of %s left out: %s.", subject, reasons)
        fixed = all(example.question is examples[0].question for example in examples)
        tasks[key] = Task(
            name or _title(data),
            one.type,
            examples,
            source.name,
            credit,
            dict(+left_out),
            label_column=name_found(source, one.label_at),
            state_columns=tuple(column.names[0] for column in states),
            label_names=written.labels if fixed else None,
            label_type=written.label_type if fixed else None,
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
    need_labels: bool,
) -> tuple[list[Row], dict[str, list[str]], Counter[str]]:
    """The rows that any question can use, each question's labels, and why the rest are unused."""
    rows, unused = read_rows(source)
    for key, one in asked.items():
        _add_array(rows, source.count, one, key)
    reviews = {label_key(row.cells.get(_REVIEW)) for row in rows}
    if reviews <= {"accept", "reject", "ignore", ""}:
        count = len(rows)
        rows = [row for row in rows if label_key(row.cells.get(_REVIEW)) in ("accept", "")]
        unused["rejected or ignored in the column 'answer'"] = count - len(rows)
    if states:
        count, rows = len(rows), [row for row in rows if has_document(row.cells, states)]
        unused["without a document"] = count - len(rows)
    labels = {
        key: read_labels(rows, one, source.class_names.get(one.label_at))
        for key, one in asked.items()
    }
    if need_labels:
        usable = [any(row) for row in zip(*labels.values(), strict=True)]
        unused["without a label"] = usable.count(False)
        rows = list(compress(rows, usable))
        labels = {key: list(compress(column, usable)) for key, column in labels.items()}
    if not rows:
        raise _no_rows(source.name, unused)
    return rows, labels, unused


def _add_array(rows: Sequence[Row], count: int, asked: Asked, key: str) -> None:
    """Put probabilities that came as an array among the cells of the table's `count` rows."""
    if asked.array is None:
        return
    if len(asked.array) != count:
        raise OtsError(
            f"The probabilities of {key!r} have {len(asked.array):,} rows, and the data {count:,}.",
            "Give one for each row, in the same order.",
        )
    for row in rows:
        values = asked.array[row.position].tolist()
        row.cells.update(zip(asked.probabilities_at, values, strict=True))


def _no_rows(source: str, left_out: Counter[str]) -> OtsError:
    return OtsError(
        f"{source} has no usable rows ({describe_left_out(+left_out) or 'it is empty'}).",
        "Check that it is the right data.",
        "Check {state} and {label} too.",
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


def _own_question(row: Row, asked: Asked) -> str:
    parts = (row.cells.get(asked.question_at), row.cells.get(asked.options_at))
    return same_text(" ".join(map(cell_text, parts)))
