"""A question with several labels a row becomes one yes/no question, a part, for each label."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ots.errors import OtsError
from ots.questions import MAX_OPTIONS, Content, noul_for_label
from ots.rules.origin import MultiPart
from ots.tables.asked import Asked
from ots.tables.cells import INTEGER, is_blank, label_key, label_text, listed, quoted
from ots.tables.label_lists import NONE, LabelLists, labels_in
from ots.tables.new_classes import refuse_respellings
from ots.tables.rows import Row, Rows

_log = logging.getLogger(__name__)
_FIRST = {"indices": 0, "positions": 1}


def in_parts(asked: Mapping[str, Asked], rows: Sequence[Row], source: Rows) -> dict[str, Asked]:
    """The same questions, with its parts in place of each multi."""
    questions: list[tuple[str, Asked]] = []
    for key, one in asked.items():
        # A column with no label at all is left whole, to be refused as any other would be.
        if one.is_multi and not all(is_blank(row.values.get(one.label_at)) for row in rows):
            questions += _parts(one, rows, source).items()
        else:
            questions.append((key, replace(one, probability=None) if one.is_multi else one))
    ((commonest, count),) = Counter(key for key, _ in questions).most_common(1)
    if count > 1:
        raise OtsError(f"{commonest!r} is both a column and a label's name.", "Rename the column.")
    return dict(questions)


def part_labels(
    asked: Mapping[str, Asked], rows: Sequence[Row], source: Rows, *, auditing: bool
) -> dict[str, list[str]]:
    """For each part, each row's yes or no. It is blank where the row is unlabelled."""
    labels, read = {}, dict[str, list[list[str] | None]]()
    for key, one in asked.items():
        if not (part := one.part):
            continue
        if part.column not in read:
            read[part.column] = _read_column(one, rows, source, auditing=auditing)
        labels[key] = [
            "" if own is None else "yes" if part.label in own else "no" for own in read[part.column]
        ]
    return labels


def reader_for(asked: Asked, source: Rows) -> LabelLists:
    assert asked.part
    return LabelLists(asked.part.written, source.table.class_names.get(asked.label_at) or ())


def new_labels(asked: Asked, source: Rows) -> dict[str, int]:
    """The rows of each label that a part's question lacks."""
    assert asked.part
    reader, counts = reader_for(asked, source), Counter[str]()
    for row in source:
        if not row.aside:
            counts.update(reader.read(row.values.get(asked.label_at), row.place) or ())
    return {name: rows for name, rows in counts.most_common() if name not in asked.part.written}


def _read_column(
    asked: Asked, rows: Sequence[Row], source: Rows, *, auditing: bool
) -> list[list[str] | None]:
    assert asked.part
    reader, known = reader_for(asked, source), list(asked.part.written)
    lists = [reader.read(row.values.get(asked.label_at), row.place) for row in rows]
    place_of: dict[str, str] = {}
    for row, own in zip(rows, lists, strict=True):
        for label in own or ():
            place_of.setdefault(label, row.place)
    unknown = {label: place for label, place in place_of.items() if label not in known}
    if auditing and len(unknown) < len(place_of):  # An audit may meet a label that is new.
        refuse_respellings(unknown, known)
    elif unknown:
        label, place = next(iter(unknown.items()))
        remedies = ["Correct the label.", "Or add it to {options}."]
        if INTEGER.fullmatch(label):
            remedies.append("If the numbers count the options from 0, set {labels_are=indices}.")
        raise OtsError(
            f"{place}: the label {quoted(label)} is not one of {listed(known)}.", *remedies
        )
    if None in lists and any(lists) and [] not in lists:
        _log.warning(
            "A blank cell in the column %r counts as not labelled yet. Where no label applies, "
            "write %s.",
            asked.part.column,
            NONE,
        )
    return lists


def _parts(asked: Asked, rows: Sequence[Row], source: Rows) -> dict[str, Asked]:
    column = next(filter(source.has_name, asked.label), asked.label[0])
    if asked.raters or asked.systems:
        raise OtsError(
            f"{column!r} has several labels a row, and raters' labels and other systems' answers "
            "are read only as one a row.",
            "Give one column of agreed labels. For the answers, use a model or {probability}.",
        )
    if asked.question_column or asked.options_column:
        raise OtsError(
            f"{column!r} has several labels a row, and those need one question and one list of "
            "labels for all rows.",
            "Leave out {question_column} and {options_column}, and set {question}.",
        )
    options = _options(asked, rows, source, column)
    written = _written(list(options), asked, rows, source)
    probabilities = _probabilities(list(options), asked, column)
    parts = {}
    for label, description in options.items():
        part = MultiPart(column=column, label=label, written=written)
        parts[part.name] = replace(
            asked,
            is_multi=False,
            part=part,
            ready=noul_for_label(asked.question, label, description),
            options=None,
            labels_are="auto",
            probability=probabilities.get(label),
            array=None,
        )
    return parts


def _options(
    asked: Asked, rows: Sequence[Row], source: Rows, column: str
) -> dict[str, Content | None]:
    """Each label with its description: those that were given, or else those in the column."""
    names = list(asked.options or source.table.class_names.get(asked.label_at) or ())
    if not names and isinstance(asked.probability, Mapping):
        names = list(asked.probability)
    if not names and asked.labels_are in _FIRST:
        raise OtsError(
            f"The labels are {asked.labels_are}, and there are no options to count.",
            "List them in {options}.",
        )
    names = names or labels_in((row.values.get(asked.label_at), row.place) for row in rows)
    if not 1 <= len(names) <= MAX_OPTIONS:
        raise OtsError(
            f"A multi has 1 to {MAX_OPTIONS} labels, and the column {column!r} of {source.name} "
            f"holds {len(names):,}{': ' if names else ''}{listed(names, 5)}.",
            "Check {label}.",
            "Each labelled row should name the labels that apply to it.",
        )
    if len(set(map(label_key, names)) - {""}) < len(names):
        raise OtsError(
            f"Two labels differ only in case or spaces, or one is blank: {listed(names)}.",
            "Rename one.",
        )
    return {label_text(name): (asked.options or {}).get(name) for name in names}


def _written(
    names: list[str], asked: Asked, rows: Sequence[Row], source: Rows
) -> dict[str, str | int]:
    """How the column writes each label, which is how answers will be written."""
    first = _FIRST.get(asked.labels_are)
    class_names = list(map(label_key, source.table.class_names.get(asked.label_at) or ()))
    if class_names and not set(class_names) & set(map(label_key, names)):
        first = 0  # The options reword the dataset's classes.
    if first is not None:
        return {name: number for number, name in enumerate(names, first)}
    cells = [row.values.get(asked.label_at) for row in rows]
    items = [
        item for cell in cells if isinstance(cell, list) for item in cell if not is_blank(item)
    ]
    is_numbers = all(isinstance(item, int | float) for item in items)
    if items and is_numbers and all(map(INTEGER.fullmatch, names)):
        return {name: int(name) for name in names}
    return {name: name for name in names}


def _probabilities(names: list[str], asked: Asked, column: str) -> dict[str, str]:
    """Each label's column of P(yes), if another system gave the answers."""
    if not asked.probability:
        return {}
    given = asked.probability if isinstance(asked.probability, Mapping) else {}
    by_key = {label_key(label): each for label, each in given.items()}
    if set(by_key) != set(map(label_key, names)):
        raise OtsError(
            f"{column!r} needs a column of probabilities for each of its labels: {listed(names)}.",
            "In {probability}, map each label to its column.",
        )
    return {name: by_key[label_key(name)] for name in names}
