"""Among an audit's labels, tell a class that the options lack from a slip or another language."""

import unicodedata
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from ots.errors import OtsError
from ots.questions import QuestionType
from ots.tables.cells import INTEGER, folded, quoted
from ots.tables.rows import Row
from ots.tables.scheme import Scheme, without_stop

_SHORTEST_ABBREVIATION = 3


def new_classes(
    rows: Sequence[Row], labels: Sequence[str], scheme: Scheme, kind: QuestionType
) -> dict[str, str]:
    """For each label outside the options, its class in the first spelling that was used.

    It is empty where the labels are more likely the options in other words, which is an error.
    """
    found = {label: scheme.find(label) for label in dict.fromkeys(labels) if label}
    known = set(found.values()) - {None}
    names: dict[str, str] = {}
    classes = {
        label: names.setdefault(without_stop(folded(label)), label)
        for label, option in found.items()
        if option is None
    }
    has_every_option = len(known) == len(scheme.names)
    # Beside no, si is no third class, and neither are ja and nein beside yes and no.
    if not known or (kind == "noul" and (not has_every_option or len(names) > 1)):
        return {}
    if not has_every_option and any(map(INTEGER.fullmatch, names)):  # They may count from 0 or 1.
        return {}
    refuse_respellings({label: rows[labels.index(label)].place for label in classes}, scheme.names)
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
