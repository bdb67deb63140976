"""One question's side of a table: each row's question, right answer and given probabilities."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ots.errors import Message, OtsError
from ots.questions import Question
from ots.rules.panel import Said, Systems
from ots.tables.asked import Asked
from ots.tables.cells import INTEGER, cell_text, folded, is_blank, label_key, label_text, listed
from ots.tables.columns import Column
from ots.tables.examples import LabelType
from ots.tables.inference import options_from_labels
from ots.tables.labels import label_type
from ots.tables.new_classes import new_classes
from ots.tables.numbering import Labelled, first_number, numbers_count_too
from ots.tables.probabilities import column_order, read_probabilities
from ots.tables.row_options import row_options
from ots.tables.rows import Row
from ots.tables.scheme import Options, Scheme, means_yes_or_no
from ots.tables.source import Table
from ots.tables.systems import read_systems

_log = logging.getLogger(__name__)
_FIRST = {"indices": 0, "positions": 1}


class RowAnswer(NamedTuple):
    question: Question
    label: int | None
    probabilities: tuple[float, ...] | None
    new_class: str
    said: tuple[Said, ...] = ()
    votes: Mapping[str, int] = {}  # By rater.
    is_tied: bool = False


class Written(NamedTuple):
    """How a table writes the options that all its rows share, and their probabilities' columns."""

    labels: list[str] | None = None
    label_type: LabelType | None = None
    probability: str | dict[str, str] | None = None  # A mapping's keys are `labels`.
    systems: Systems | None = None


def read_answers(
    rows: Sequence[Row], labels: list[str], asked: Asked, source: Table, *, auditing: bool
) -> tuple[list[RowAnswer], Written]:
    """Each row's answer and, if the rows share their options, how each of those is written."""
    class_names = source.class_names.get(asked.label_at)
    if class_names and not (asked.options_at.names or asked.part):
        labels, asked = _with_class_names(labels, asked, class_names)
    if asked.options_at.names:
        in_quotes = not source.is_grid and all(
            isinstance(row.values.get(asked.label_at), str | None) for row in rows
        )
        schemes = _own_schemes(rows, labels, asked, asked.options_at, in_quotes)
    else:
        schemes = [_shared_scheme(rows, labels, asked)] * len(rows)

    new = new_classes(rows, labels, schemes[0], asked.type) if auditing else {}
    given = read_probabilities(rows, asked, schemes)
    questions: dict[tuple[str, Scheme], Question] = {}
    answers = []
    for row, label, scheme, probabilities in zip(rows, labels, schemes, given, strict=True):
        question = asked.ready
        if question is None:
            key = (_instructions(row.values.get(asked.question_at), asked, row.place), scheme)
            if key not in questions:
                questions[key] = scheme.question(key[0], row.place)
            question = questions[key]
        right = scheme.index(label, row.place) if label and label not in new else None
        answers.append(RowAnswer(question, right, probabilities, new.get(label, "")))
    systems = asked.systems
    if systems:
        said, systems = read_systems(rows, systems, schemes)
        answers = [each._replace(said=own) for each, own in zip(answers, said, strict=True)]
    if len(set(schemes)) > 1:
        return answers, Written(systems=systems)
    spellings = Counter(zip((answer.label for answer in answers), labels, strict=True))
    commonest = {at: text for (at, text), _ in reversed(spellings.most_common()) if at is not None}
    names, probability = schemes[0].written(commonest), asked.probability
    if isinstance(probability, Mapping):
        columns, order = list(probability.values()), column_order(list(probability), schemes[0])
        probability = {name: columns[at] for name, at in zip(names, order, strict=True)}
    if asked.array is not None and asked.array.shape[1] > 1:
        _check_array_order(answers, names, asked.label[0])
    cells = (row.values.get(asked.label_at) for row in rows)
    types = {type(cell) for cell in cells if not is_blank(cell)}
    return answers, Written(names, label_type(types, names), probability, systems)


def _check_array_order(answers: list[RowAnswer], names: list[str], label: str) -> None:
    """An array's columns are read in the options' order, but scikit-learn sorts its classes."""
    in_order = sorted(names, key=int) if all(map(INTEGER.fullmatch, names)) else sorted(names)
    gains = []
    for _, right, given, *_ in answers:
        if given and right is not None:
            top = given.index(max(given))
            gains.append((in_order[top] == names[right]) - (top == right))
    if sum(gains) > 3 * math.sqrt(sum(map(abs, gains))):  # A sign test, at three deviations.
        raise OtsError(
            f"The probabilities of {label!r} are read in the order {listed(names)}, but they fit "
            f"the labels far better in the order {listed(in_order)}.",
            "Put the array's columns in the options' order, or name them: "
            "pandas.DataFrame(array, columns=classifier.classes_).",
        )


def _shared_scheme(rows: Sequence[Row], labels: list[str], asked: Asked) -> Scheme:
    places, found = [row.place for row in rows], set(map(folded, filter(None, labels)))
    if asked.options:
        options = Options.of(asked.options)
    elif isinstance(asked.probability, Mapping) and asked.type != "noul":
        keys = list(map(label_text, asked.probability))
        options = Options.of(keys)
        if asked.type == "score":
            options = options_from_labels("score", keys, ["Among the probabilities"] * len(keys))
    elif asked.type == "noul" and found in ({"-1", "1"}, {"-1", "+1"}):
        options = Options.of(["-1", "1"])
    elif asked.type != "noul" and asked.labels_are in _FIRST:
        raise OtsError(
            f"The labels are {asked.labels_are}, and there are no options to count.",
            "List them in {options}.",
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
    texts = [cell_text(row.values.get(column)) for row in rows]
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
            raise error.at(place) from None
    return [schemes[text] for text in texts]


def _with_class_names(labels: list[str], asked: Asked, names: list[str]) -> tuple[list[str], Asked]:
    """A dataset's labels count its classes from 0."""
    if _names_count(names, asked):
        name_of = {str(index): label_text(name) for index, name in enumerate(names)}
        options = asked.options or dict.fromkeys(names)
        labels = [name_of.get(label, label) for label in labels]
        return labels, replace(asked, options=options, labels_are="names")
    if asked.type == "noul" and len(names) == 2 and not asked.options:
        remedy = "To change that, name both with {noul_labels}, the one for no first."
        _log.warning(Message(f"Reading {names[1]!r} as yes.", remedy))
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
