"""The labels that people gave each row, and the right answer that those votes come to."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import compress, groupby
from typing import NamedTuple

from ots.errors import Message, OtsError
from ots.tables.cells import (
    INTEGER,
    as_typed,
    cell_items,
    cell_text,
    folded,
    from_json,
    header_key,
    is_blank,
    label_key,
    label_text,
    listed,
    quoted,
    without_stop,
)
from ots.tables.columns import LABEL_STUDIO_REMEDY
from ots.tables.exports import by_rater, is_prodigy, refuse_rejection, submitted, verdict_on
from ots.tables.rows import Row, Rows
from ots.tables.schema import LabelSchema, ones_and_zeros
from ots.tables.spec import QuestionSpec

_log = logging.getLogger(__name__)
_SHORTEST_ABBREVIATION = 3
KEEP_AS_OPTION = "If it is an option, list every option in {options}."
_SHEET_ERROR = re.compile(r"#(n/a|ref!|value!|div/0!|name\?|num!|null!|spill!|calc!|error!)")
_MARK = re.compile("[?.\u2026\u2010-\u2015-]+")
NO_VALUE = {"NA", "NaN", "nan", "NULL", "<NA>", "\\N"}  # As R, pandas and SQL write a blank.


class Vote(NamedTuple):
    """One person's label for one row. An unlabelled row has one vote, whose label is empty."""

    row: Row
    label: str
    cell: object = None  # As it was written.
    rater: str = ""
    is_rejected: bool = False  # The person said only that this label is wrong.


def read_votes(rows: Sequence[Row], spec: QuestionSpec, source: Rows) -> list[list[Vote]]:
    if len(set(map(header_key, spec.raters))) < len(spec.raters):
        raise OtsError(
            f"The raters name a column twice: {listed(list(spec.raters))}.",
            "In {raters}, give each person's column once.",
        )
    has_verdicts = is_prodigy(source, rows)
    votes = [vote for row in rows for vote in cast_votes(row, spec, has_verdicts=has_verdicts)]
    votes = _without_marks(votes, spec, source.table.class_names.get(spec.label_at))
    by_row = (list(own) for _, own in groupby(votes, lambda vote: vote.row.position))
    return [[vote for vote in own if vote.label] or [Vote(own[0].row, "")] for own in by_row]


def cast_votes(row: Row, spec: QuestionSpec, *, has_verdicts: bool) -> list[Vote]:
    cells = [each for column in spec.raters_at for each in by_rater(row, column)]
    cells = cells if spec.raters else [("", submitted(row, spec.label_at))]
    verdict = verdict_on(row) if has_verdicts else "accept"
    # Prodigy's `label` is a suggestion. With any other column, the person rejected the task itself.
    is_rejected = verdict == "reject" and "label" in map(header_key, spec.label)
    if not cells or not (verdict == "accept" or is_rejected):
        return [Vote(row, "")]
    if spec.options_at:
        cells = [(rater, _marked_option(row, spec, cell)) for rater, cell in cells]
    return [Vote(row, label_text(cell), cell, rater, is_rejected) for rater, cell in cells]


def _marked_option(row: Row, spec: QuestionSpec, cell: object) -> object:
    """The option that a cell such as [1, 0, 0] marks. Any other cell stays as it is."""
    marks = ones_and_zeros(from_json(cell_text(cell)))
    if not marks or cell_text(cell) in (names := spec.options_of(row).listed):
        return cell
    if len(marks) != len(names) or sum(marks) != 1:
        raise OtsError(
            f"{row.place}: the label marks {sum(marks):g} of {len(marks)} options as right, and "
            f"the row needs one right answer among its {len(names)}.",
            "Name a column with one right answer in {label}, such as TruthfulQA's mc1_targets.",
        )
    return names[marks.index(1)]


def _without_marks(votes: list[Vote], spec: QuestionSpec, classes: list[str] | None) -> list[Vote]:
    named_options = spec.options or classes or (spec.given.options if spec.given else ())
    declared = set(map(label_key, named_options))

    def is_option(vote: Vote) -> bool:
        own = map(label_key, spec.options_of(vote.row).listed) if spec.options_at else declared
        return folded(vote.label) in own

    votes = [
        only_item(vote) if vote.label.startswith(("[", "{")) and not is_option(vote) else vote
        for vote in votes
    ]
    labels = {vote.label for vote in votes if vote.label}
    keys = set(map(folded, labels))
    if keys == {"-1"} and not is_option(first := next(each for each in votes if each.label)):
        raise OtsError(
            f"{first.row.place}: the label is -1, which marks an unlabelled split.",
            "Use labelled rows.",
            "A dataset often has them under {split=validation}.",
        )
    marks = {key for key in keys if _SHEET_ERROR.fullmatch(key)}
    others = {key for key in keys - marks if not _MARK.fullmatch(key)}
    # Beside + or a single other label, - is a class.
    if len(others) > 1 and all(any(map(str.isalnum, key)) for key in others):
        marks = keys - others
    if "-1" in keys and (classes or spec.options_at or _minus_one_is_blank(others, spec, declared)):
        marks.add("-1")
    if declared or spec.options_at or spec.type == "noul":
        marks |= set(map(folded, labels & NO_VALUE))
    is_marked = [folded(vote.label) in marks and not is_option(vote) for vote in votes]
    if marked := list(compress(votes, is_marked)):
        _log.warning(
            Message(
                f"Rows labelled {listed(sorted({vote.label for vote in marked}))} are taken as "
                f"unlabelled, from {marked[0].row.place} on.",
                "To keep them, list every option in {options}.",
            )
        )
    pairs = zip(votes, is_marked, strict=True)
    return [Vote(vote.row, "") if is_mark else vote for vote, is_mark in pairs]


def marks_no_label(text: str) -> bool:
    """Whether a cell that holds no option only says that its row has no label."""
    key = folded(text)
    is_mark = _SHEET_ERROR.fullmatch(key) or _MARK.fullmatch(key)
    return bool(is_mark) or key == "-1" or text in NO_VALUE


def several_labels(place: str, labels: list[str], *remedies: str) -> OtsError:
    return OtsError(
        f"{place}: the row has several labels ({listed(labels, 5)}), and a question has one right "
        "answer.",
        "These may be several people's labels: then name the column in {raters}, which takes "
        "their majority.",
        "If they all apply, use {multi}.",
        *remedies,
    )


def only_item(vote: Vote) -> Vote:
    """The one label in a cell that is a list."""
    if (items := cell_items(vote.cell)) is None:
        return vote
    if any(isinstance(item, dict) for item in items):
        raise OtsError(
            f"{vote.row.place}: the label {quoted(vote.label)} is a whole record.",
            "Put the label itself in a column.",
            LABEL_STUDIO_REMEDY,
        )
    labels = list({label_key(item): as_typed(item) for item in items if as_typed(item)}.values())
    if len(labels) > 1:
        raise several_labels(vote.row.place, labels)
    return vote._replace(label=label_text("".join(labels)), cell="".join(labels))


def _minus_one_is_blank(keys: set[str], spec: QuestionSpec, declared: set[str]) -> bool:
    """On the hub, -1 marks a row without a label. On a scale around 0, it is a level."""
    numbers = {int(key) for key in keys if INTEGER.fullmatch(key.removeprefix("+"))}
    if len(numbers) < len(keys) or any(map(INTEGER.fullmatch, declared)):
        return min(numbers) == -1
    if spec.type == "noul":
        return numbers == {-1, 0, 1}
    if declared:  # From -1 up, the numbers might be the options in turn.
        return min(numbers) == -1 and max(numbers) > len(declared) - 2
    return min(numbers) == -1 and max(numbers) > 1


class Majority(NamedTuple):
    """It has no label where the row has none, where two labels lead, or where its class is new."""

    row: Row
    schema: LabelSchema
    label: int | None
    new_class: str
    votes: dict[str, int]  # By rater.


def count_votes(
    votes: list[Vote], schemas: list[LabelSchema], *, allow_new: bool
) -> list[Majority]:
    """One for each row. A schema that all rows share learns how the labels write its options."""
    new = _new_classes(votes, schemas[0]) if allow_new else {}
    named = [
        schema.index(vote.label, vote.row.place) if vote.label and vote.label not in new else None
        for vote, schema in zip(votes, schemas, strict=True)
    ]
    if len(set(schemas)) == 1:
        pairs = [(at, _as_written(v)) for at, v in zip(named, votes, strict=True) if at is not None]
        schemas[0].write_like(pairs, {type(v.cell) for v in votes if not is_blank(v.cell)})
    majorities = []
    cast = zip(votes, schemas, map(_meant, votes, schemas, named), strict=True)
    for _, group in groupby(cast, lambda each: each[0].row.position):
        own = list(group)
        counts = Counter((label, new.get(vote.label, "")) for vote, _, label in own)
        (winner, lead), *others = counts.most_common(2)
        label, new_class = (None, "") if others and others[0][1] == lead else winner
        raters = {vote.rater: at for vote, _, at in own if vote.rater and at is not None}
        majorities.append(Majority(own[0][0].row, own[0][1], label, new_class, raters))
    return majorities


def _as_written(vote: Vote) -> str:
    """A dataset's number goes by its class's name."""
    return as_typed(vote.cell) if label_text(vote.cell) == vote.label else vote.label


def _meant(vote: Vote, schema: LabelSchema, named: int | None) -> int | None:
    if not vote.is_rejected or named is None:
        return named
    if len(schema.names) > 2:
        raise refuse_rejection(vote.row.place)
    return 1 - named


def _new_classes(votes: Sequence[Vote], schema: LabelSchema) -> dict[str, str]:
    """For each label outside the options, its class in the first spelling that was used.

    It is empty where the labels are more likely the options in other words, which is an error.
    """
    places = {vote.label: vote.row.place for vote in reversed(votes)}
    found = {vote.label: schema.find(vote.label) for vote in votes if vote.label}
    known = set(found.values()) - {None}
    names: dict[str, str] = {}
    classes = {
        label: names.setdefault(without_stop(folded(label)), label)
        for label, option in found.items()
        if option is None
    }
    has_every_option = len(known) == len(schema.names)
    # Beside no, si is no third class, and neither are ja and nein beside yes and no.
    if not known or (schema.type == "noul" and (not has_every_option or len(names) > 1)):
        return {}
    if not has_every_option and any(map(INTEGER.fullmatch, names)):  # They may count from 0 or 1.
        return {}
    refuse_respellings({label: places[label] for label in classes}, schema.names)
    return classes


def refuse_respellings(places: Mapping[str, str], names: Sequence[str], *remedies: str) -> None:
    """`places` has each label that is no option, and where it first stands."""
    options = {name: _letters(name) for name in names}
    for label, place in places.items():
        own = _letters(label)
        if meant := [name for name, letters in options.items() if _respells(own, letters)]:
            raise OtsError(
                f"{place}: the label {quoted(label)} is no option, and looks like "
                f"{quoted(meant[0])}.",
                "Correct the label or, if it is a new class, give it a name less like that one.",
                *remedies,
            )


def _letters(label: str) -> str:
    """Without case, accents, spaces or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", folded(label))))


def _respells(label: str, option: str) -> bool:
    """Whether it is the option cut short, or but for one letter. Another number is no slip."""
    if list(filter(str.isdigit, label)) != list(filter(str.isdigit, option)):
        return False
    if label == option:
        return bool(label)
    if len(label) >= _SHORTEST_ABBREVIATION and option.startswith(label):
        return True
    if abs(len(label) - len(option)) > 1:
        return False
    shared = sum(block.size for block in SequenceMatcher(None, label, option).get_matching_blocks())
    return shared >= max(len(label) - 1, len(option) - 1, 2)
