"""Each row's right answer, from its votes. In an audit, that may be a class that is new."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from ots.errors import OtsError
from ots.tables.cells import INTEGER, as_typed, folded, is_blank, label_text, quoted, without_stop
from ots.tables.exports import refuse_rejection
from ots.tables.labels import Vote
from ots.tables.rows import Row
from ots.tables.schema import LabelSchema

_SHORTEST_ABBREVIATION = 3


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


def refuse_respellings(places: Mapping[str, str], names: Sequence[str]) -> None:
    """`places` has each label that is no option, and where it first stands."""
    options = {name: _letters(name) for name in names}
    for label, place in places.items():
        own = _letters(label)
        if meant := [name for name, letters in options.items() if _respells(own, letters)]:
            raise OtsError(
                f"{place}: the label {quoted(label)} is no option, and looks like "
                f"{quoted(meant[0])}.",
                "Correct the label or, if it is a new class, give it a name less like that one.",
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
