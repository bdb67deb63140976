"""Data and what is asked of it -> a task for each question, with every row left out counted."""

import hashlib
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

from ots.errors import OtsError
from ots.questions import as_text
from ots.tables.answers import read_answers
from ots.tables.asked import Asked
from ots.tables.cells import cell_text, header_key, label_key, label_text
from ots.tables.columns import FIRST_SAMPLE_REMEDY, Column
from ots.tables.examples import BEYOND_LIMIT, Example, Task
from ots.tables.fields import Fields
from ots.tables.groups import link_rows, originals, same_text
from ots.tables.hub import HubDataset
from ots.tables.labels import read_labels
from ots.tables.multi import in_parts, part_labels
from ots.tables.raters import TIED, read_ballots, read_majorities
from ots.tables.rows import NOT_TEXT, Row, Rows
from ots.tables.samples import PICKED, RANDOM, ROW_AT, SAMPLE_AT, mark_of

_log = logging.getLogger(__name__)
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
    every_row: bool = False,
) -> dict[str, Task]:
    """`data` is a path, a DataFrame, an Arrow table, a `datasets.Dataset` or a `HubDataset`."""
    if not asked:
        raise OtsError("There are no questions.", "Map each label column to its question.")
    if limit is not None and limit < 1:
        raise OtsError(f"The limit is {limit}.", "Give a number of rows, 1 or more.")
    optional = [] if need_state else fields.document_at
    if not need_labels:
        optional += [one.label_at for one in asked.values()]
    columns = [column for one in asked.values() for column in one.columns]
    source = open_labelled(data, fields, columns, optional)
    tasks = read_tasks(
        source,
        asked,
        limit=limit,
        seed=seed,
        need_labels=need_labels,
        need_state=need_state,
        every_row=every_row,
    )
    name = name or _title(data)
    return {key: replace(task, name=name, credit=credit) for key, task in tasks.items()}


def open_labelled(
    data: Any, fields: Fields, columns: Sequence[Column], optional: Collection[Column]
) -> Rows:
    """With the columns that say how a row came by its label."""
    used = [*columns, *fields.columns]
    extra = [SAMPLE_AT, ROW_AT]
    if not any(header_key(name) in _REVIEW.names for column in used for name in column.names):
        extra.append(_REVIEW)
    unasked = [column for column in columns if column.setting is None]
    return Rows(data, fields, [*columns, *extra], [*optional, *extra, *unasked])


def read_tasks(
    source: Rows,
    asked: Mapping[str, Asked],
    *,
    limit: int | None = None,
    seed: int = 0,
    need_labels: bool = True,
    need_state: bool = True,
    auditing: bool = False,
    every_row: bool = False,
) -> dict[str, Task]:
    """`auditing` keeps rows without a label, after the others, and labels that are no option.

    `every_row` keeps those without a label or a probability in their places, if any has a label.
    """
    need_labels = need_labels and not every_row
    rows, unused = _data_rows(source, asked, need_state)
    columns, asked = len(asked), in_parts(asked, rows, source)
    rows, labels = _usable(source, rows, unused, asked, need_labels, auditing)
    texts = [as_text(row.document) for row in rows]
    families = originals(texts)
    groups = _groups(source, rows, asked, families)
    chosen = set(sample_order(len(rows), seed)[:limit] if limit else range(len(rows)))
    ids_at, tags_at = source.fields.id_at, source.fields.tag_at

    tasks, keeps_blanks = {}, auditing or not need_labels
    told: set[tuple[str, str]] = set()
    for key, one in asked.items():
        column = one.part.column if one.part else key
        subject = source.name if columns == 1 else f"{source.name} for {column!r}"
        kept = [index for index, label in enumerate(labels[key]) if label or keeps_blanks]
        left_out = unused + Counter({"without a label": len(rows) - len(kept)})
        if not kept or ((auditing or every_row) and not any(labels[key])):
            left_out["without a label"] += len(kept)
            raise _no_rows(subject, left_out)
        own_rows, own_labels = [rows[at] for at in kept], [labels[key][at] for at in kept]
        if one.raters:
            answers, written = read_majorities(own_rows, one, source.table, auditing=auditing)
        else:
            answers, written = read_answers(
                own_rows, own_labels, one, source.table, auditing=auditing
            )
        examples: list[Example] = []
        ties: list[Example] = []
        beyond, kinds = 0, {}
        for index, answer in zip(kept, answers, strict=True):
            row = rows[index]
            mark = mark_of(row.values)
            if one.probability and answer.probabilities is None and not every_row:
                left_out["without a probability"] += 1
            elif index not in chosen:
                beyond += 1
            else:
                kinds[same_text(texts[index])] = families[index]
                (ties if answer.is_tied else examples).append(
                    Example(
                        id=label_text(row.values.get(ids_at)) or str(index),
                        group=groups[index],
                        document=row.document or "",
                        question=answer.question,
                        label=answer.label,
                        place=row.place,
                        tag=label_key(row.values.get(tags_at)) or None,
                        row=row.position,
                        probabilities=answer.probabilities,
                        picked=mark == PICKED,
                        drawn=mark == RANDOM,
                        name=label_key(row.values.get(ROW_AT)),
                        new_class=answer.new_class,
                        said=answer.said,
                        votes=answer.votes,
                        written_tag=label_text(row.values.get(tags_at)),
                    )
                )
        left_out[TIED] = len(ties)
        reasons = describe_left_out(+left_out)
        left_out[BEYOND_LIMIT] = beyond
        if not examples:
            raise _no_rows(subject, left_out)
        if reasons and (subject, reasons) not in told:  # A multi's parts mostly lose the same rows.
            told.add((subject, reasons))
            _log.warning("Rows of %s left out: %s.", subject, reasons)
        fixed = all(example.question is examples[0].question for example in examples)
        label_columns = [name for name in one.label if source.has_name(name) and not one.raters]
        label_column = label_columns[0] if label_columns else one.label[0]
        tasks[key] = Task(
            source.name,
            one.type,
            examples,
            source.name,
            left_out=dict(+left_out),
            label_column=one.part.name if one.part else label_column,
            part=one.part,
            unused_labels=tuple(label_columns[1:]),
            state_columns=tuple(column.names[0] for column in source.document_at),
            label_names=written.labels if fixed else None,
            label_type=written.label_type if fixed else None,
            probability_columns=written.probability,
            systems=written.systems,
            raters=one.raters,
            ties=tuple(ties),
            has_documents=bool(source.document_at),
            near_duplicates=len(kinds) - len(set(kinds.values())),
        )
    return tasks


def describe_left_out(left_out: dict[str, int] | Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())


def sample_order(count: int, seed: int) -> list[int]:
    """A shuffle that no library's version can change. A larger limit keeps a smaller one's rows."""
    return sorted(range(count), key=lambda row: hashlib.sha256(f"{seed}:{row}".encode()).digest())


def _data_rows(
    source: Rows, asked: Mapping[str, Asked], need_state: bool
) -> tuple[list[Row], Counter[str]]:
    """The rows that hold data, and why the rest are unused."""
    rows = list(source)
    for one in asked.values():
        _add_array(rows, one)
    unused = source.table.left_out.copy()
    unused.update(row.aside for row in rows if row.aside)
    rows = [row for row in rows if not row.aside]
    reviews = [label_key(row.values.get(_REVIEW)) for row in rows]
    if set(reviews) <= {"accept", "reject", "ignore", ""}:
        accepted = [review in ("accept", "") for review in reviews]
        unused["rejected or ignored in the column 'answer'"] = accepted.count(False)
        rows = list(compress(rows, accepted))
    if need_state and source.document_at:
        count, rows = len(rows), [row for row in rows if row.document != ""]
        unused["without a document"] = count - len(rows)
    return rows, unused


def _usable(
    source: Rows,
    rows: list[Row],
    unused: Counter[str],
    asked: Mapping[str, Asked],
    need_labels: bool,
    auditing: bool,
) -> tuple[list[Row], dict[str, list[str]]]:
    """The rows that any question can use, and each question's labels. `unused` counts the rest."""
    labels = part_labels(asked, rows, source, auditing=auditing) | {
        key: read_ballots(rows, one, source.table)
        if one.raters
        else read_labels(rows, one, source.table.class_names.get(one.label_at))
        for key, one in asked.items()
        if not one.part
    }
    if need_labels:
        usable = [any(row) for row in zip(*labels.values(), strict=True)]
        kept = list(compress(range(len(rows)), usable))
        if auditing and kept:  # They come last, so that the others keep the ids of a run.
            kept += [at for at, has_label in enumerate(usable) if not has_label]
        unused["without a label"] = len(rows) - len(kept)
        rows = [rows[at] for at in kept]
        labels = {key: [column[at] for at in kept] for key, column in labels.items()}
    if not rows:
        raise _no_rows(source.name, unused)
    for row in rows:
        if row.document is None:
            raise OtsError(f"{row.place}: {NOT_TEXT}.", "Convert or remove that value.")
    return rows, labels


def _add_array(rows: Sequence[Row], asked: Asked) -> None:
    """Put probabilities that came as an array among the rows' values."""
    if asked.array is None:
        return
    if len(asked.array) != len(rows):
        raise OtsError(
            f"The probabilities of {asked.label[0]!r} have {len(asked.array):,} rows, and the data "
            f"{len(rows):,}.",
            "Give one for each row, in the same order.",
        )
    for row, values in zip(rows, asked.array.tolist(), strict=True):
        row.values.update(zip(asked.probabilities_at, values, strict=True))


def _no_rows(source: str, left_out: Counter[str]) -> OtsError:
    remedies = ["Check that it is the right data.", "Check {state} and {label} too."]
    if left_out["without a label"]:
        remedies.append(FIRST_SAMPLE_REMEDY)
    return OtsError(
        f"{source} has no usable rows ({describe_left_out(+left_out) or 'it is empty'}).", *remedies
    )


def _title(data: object) -> str:
    if isinstance(data, HubDataset):
        return Path(data.repo_or_folder).name
    return Path(data).stem if isinstance(data, str | PathLike) else "data"


def _groups(
    source: Rows, rows: Sequence[Row], asked: Mapping[str, Asked], families: list[str]
) -> list[int]:
    column = source.fields.group_at
    names = [label_key(row.values.get(column)) for row in rows]
    if source.has(column) and "" in names:
        _log.warning(
            "The column %r is blank in %s of the rows, from %s on. Each counts as a group of its "
            "own, so fill it in where rows belong together.",
            column.names[0],
            f"{names.count(''):,}",
            rows[names.index("")].place,
        )
    ids = [label_text(row.values.get(source.fields.id_at)) for row in rows]
    links = [families, names, ids]
    if not source.fields.document_at:  # Then a row's question and options are all that is read.
        links += [[_own_question(row, one) for row in rows] for one in asked.values()]
    return link_rows(len(rows), links)


def _own_question(row: Row, asked: Asked) -> str:
    parts = (row.values.get(asked.question_at), row.values.get(asked.options_at))
    return same_text(" ".join(map(cell_text, parts)))
