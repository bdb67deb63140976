"""One question's side of a table: each row's question, right answer and given probabilities."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ots.errors import OtsError
from ots.questions import Question
from ots.tables.asked import Asked
from ots.tables.cells import cell_text, folded, label_key, label_text
from ots.tables.columns import Column, named
from ots.tables.inference import options_from_labels
from ots.tables.numbering import Labelled, first_number, numbers_count_too
from ots.tables.probabilities import column_order, read_probabilities
from ots.tables.row_options import row_options
from ots.tables.scheme import Options, Scheme, means_yes_or_no
from ots.tables.source import Table
from ots.tables.table import Row

_log = logging.getLogger(__name__)
_FIRST = {"indices": 0, "positions": 1}


class AskedColumns:
    def __init__(self, asked: Asked, need_labels: bool) -> None:
        self.label = Column("label", tuple(asked.label), need_labels)
        self.question = named("question_column", asked.question_column)
        self.options = named("options_column", asked.options_column)
        if asked.options_column and asked.options_column.endswith(".text"):  # ARC's choices.text.
            whole = asked.options_column.removesuffix(".text")
            self.options = self.options._replace(names=(asked.options_column, whole))
        given = asked.probability
        names = [] if given is None else given.values() if isinstance(given, Mapping) else [given]
        self.probabilities = [named("probability", name) for name in names]
        self.all = [self.label, self.question, self.options, *self.probabilities]


class RowAnswer(NamedTuple):
    question: Question
    label: int | None
    probabilities: tuple[float, ...] | None


class Written(NamedTuple):
    """How a table writes the options that all its rows share, and their probabilities' columns."""

    labels: list[str] | None = None
    probability: str | dict[str, str] | None = None  # A mapping's keys are `labels`.


def read_answers(
    rows: Sequence[Row], labels: list[str], asked: Asked, columns: AskedColumns, source: Table
) -> tuple[list[RowAnswer], Written]:
    """Each row's answer and, if the rows share their options, how each of those is written."""
    class_names = source.class_names.get(columns.label)
    if class_names and not columns.options.names:
        labels, asked = _with_class_names(labels, asked, class_names)
    if columns.options.names:
        in_quotes = not source.is_grid and all(
            isinstance(row.cells.get(columns.label), str | None) for row in rows
        )
        schemes = _own_schemes(rows, labels, asked, columns.options, in_quotes)
    else:
        schemes = [_shared_scheme(rows, labels, asked)] * len(rows)

    given = read_probabilities(rows, asked, columns.probabilities, schemes)
    questions: dict[tuple[str, Scheme], Question] = {}
    answers = []
    for row, label, scheme, probabilities in zip(rows, labels, schemes, given, strict=True):
        question = asked.ready
        if question is None:
            key = (_instructions(row.cells.get(columns.question), asked, row.place), scheme)
            if key not in questions:
                questions[key] = scheme.question(key[0], row.place)
            question = questions[key]
        right = scheme.index(label, row.place) if label else None
        answers.append(RowAnswer(question, right, probabilities))
    if len(set(schemes)) > 1:
        return answers, Written()
    spellings = Counter(zip((answer.label for answer in answers), labels, strict=True))
    commonest = {at: text for (at, text), _ in reversed(spellings.most_common()) if at is not None}
    names, probability = schemes[0].written(commonest), asked.probability
    if not isinstance(probability, Mapping):
        return answers, Written(names, probability)
    named_columns, order = list(probability.values()), column_order(list(probability), schemes[0])
    return answers, Written(
        names, {name: named_columns[at] for name, at in zip(names, order, strict=True)}
    )


def _shared_scheme(rows: Sequence[Row], labels: list[str], asked: Asked) -> Scheme:
    places, found = [row.place for row in rows], set(map(folded, filter(None, labels)))
    if asked.options:
        options = Options.of(asked.options)
    elif isinstance(asked.probability, Mapping) and asked.type != "noul":
        keys = list(map(label_text, asked.probability))
        options = Options.of(keys)
        if asked.type == "score":
            options = options_from_labels("score", keys, ["task.probability"] * len(keys))
    elif asked.type == "noul" and found in ({"-1", "1"}, {"-1", "+1"}):
        options = Options.of(["-1", "1"])
    elif asked.type != "noul" and asked.labels_are in _FIRST:
        raise OtsError(
            f"With task.labels_are={asked.labels_are}, list the options in task.options."
        )
    else:
        options = options_from_labels(asked.type, labels, places)
    if asked.labels_are != "auto" or asked.type == "noul":
        return _stated_scheme(options, asked)
    return Scheme(asked.type, options, first_number([Labelled(options, found, places[0])]))


def _stated_scheme(options: Options, asked: Asked) -> Scheme:
    first = _FIRST.get(asked.labels_are)
    return Scheme(asked.type, options, first, by_name=first is None)


def _own_schemes(
    rows: Sequence[Row], labels: list[str], asked: Asked, column: Column, in_quotes: bool
) -> list[Scheme]:
    texts = [cell_text(row.cells.get(column)) for row in rows]
    sets: dict[str, Labelled] = {}
    for row, label, text in zip(rows, labels, texts, strict=True):
        if text not in sets:
            sets[text] = Labelled(row_options(text, row.place), set(), row.place)
        if label:
            sets[text].labels.add(folded(label))
    first, counted = first_number(list(sets.values())), False
    stated = asked.labels_are != "auto" or asked.type == "noul"
    if not stated and (first is not None or not in_quotes):
        counted = numbers_count_too(list(sets.values()), first)
    schemes = {}
    for text, (options, _, place) in sets.items():
        try:
            if stated:
                schemes[text] = _stated_scheme(options, asked)
            else:
                counts = not options.letters and (counted or not options.has_numbers)
                schemes[text] = Scheme(asked.type, options, first if counts else None)
        except OtsError as error:
            raise OtsError(f"{place}: {error}") from None
    return [schemes[text] for text in texts]


def _with_class_names(labels: list[str], asked: Asked, names: list[str]) -> tuple[list[str], Asked]:
    """A dataset's labels count its classes from 0."""
    if _names_count(names, asked):
        name_of = {str(index): label_text(name) for index, name in enumerate(names)}
        options = asked.options or dict.fromkeys(names)
        labels = [name_of.get(label, label) for label in labels]
        return labels, replace(asked, options=options, labels_are="names")
    if asked.type == "noul" and len(names) == 2 and not asked.options:
        _log.warning("Reading %r as yes. To change that, list both in task.options.", names[1])
    elif asked.type != "noul" and not Options.of(asked.options or ()).has_numbers:
        return labels, replace(asked, labels_are="indices")
    return labels, asked


def _names_count(class_names: list[str], asked: Asked) -> bool:
    """Whether a dataset's classes go by name. Otherwise their numbers are positions."""
    if asked.options:  # These may reword the classes.
        return bool(set(map(label_key, class_names)) & set(map(label_key, asked.options)))
    return asked.type != "noul" or any(map(means_yes_or_no, class_names))


def _instructions(cell: object, asked: Asked, place: str) -> str:
    text = asked.question or cell_text(cell)
    if not text:
        raise OtsError(f"{place}: the question is empty. Fill in {asked.question_column!r}.")
    if asked.question_format == "sentence":
        return text[0].upper() + text[1:].removesuffix("?") + "?"
    return text
