"""Read the answers that other systems gave, and their confidences, from a row's cells."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from ots.errors import Message, OtsError
from ots.rules.panel import BLANK, UNPARSEABLE, Said, System, Systems
from ots.tables.cells import cell_text, folded, header_key, label_key, listed, quoted
from ots.tables.columns import named
from ots.tables.fields import Names, as_list
from ots.tables.probabilities import is_missing
from ots.tables.rows import Row
from ots.tables.scheme import Scheme, without_stop

_log = logging.getLogger(__name__)
_WRAPPING = " *_`'\"!"  # What a chat model puts around a bare answer.

Spellings = Mapping[str, int]


def systems_of(label: str, answer: Names, confidence: object) -> Systems | None:
    """`confidence` is one column for all the systems, or a column or None for each in turn."""
    answers = as_list(answer)
    given = confidence if isinstance(confidence, list | tuple) else [confidence]
    confidences = [None if each is None else str(each) for each in given]
    if not answers:
        if any(confidences):
            raise OtsError(
                f"{label!r} has a confidence, and no answer that it belongs to.",
                "Name the column of answers with {answer}.",
            )
        return None
    if len(set(map(header_key, answers))) < len(answers):
        raise OtsError(
            f"The answers to {label!r} name a column twice: {listed(answers, 5)}.",
            "In {answer}, give the name of each system's column once.",
        )
    if len(confidences) == 1:
        confidences *= len(answers)
    if len(confidences) != len(answers):
        raise OtsError(
            f"{label!r} has {len(answers)} columns of answers and {len(confidences)} of "
            "confidences.",
            "In {confidence}, list a column for each system in turn, with null (None in Python) "
            "for a system that states none.",
        )
    pairs = zip(answers, confidences, strict=True)
    return Systems(columns=[System(answer=name, confidence=own) for name, own in pairs])


def read_systems(
    rows: Sequence[Row], systems: Systems, schemes: Sequence[Scheme]
) -> tuple[list[tuple[Said, ...]], Systems]:
    """What each row's systems said, and how to read their columns again in another table."""
    is_fitted = bool(systems.spellings)
    known = {each: {**each.spellings, **systems.spellings} for each in set(schemes)}
    spellings = [known[each] for each in schemes]
    columns, said = [], []
    for system in systems.columns:
        picks = [_pick(row, system, own) for row, own in zip(rows, spellings, strict=True)]
        written = [_confidence(row, system) for row in rows]
        system = system.model_copy(update={"out_of": _out_of(written) or system.out_of})
        confidences = [_share(*each, system.out_of) for each in written]
        if not is_fitted:
            _check_answers(rows, system, picks, schemes[0])
            _check_confidences(rows, system, confidences)
        columns.append(system)
        said.append(map(Said, picks, confidences))
    if not is_fitted:
        systems = Systems(columns=columns, spellings=spellings[0])
    return list(zip(*said, strict=True)), systems


def _pick(row: Row, system: System, spellings: Spellings) -> int:
    key = label_key(row.values.get(named("answer", system.answer)))
    bare = without_stop(without_stop(key).strip(_WRAPPING))
    if (pick := spellings.get(key, spellings.get(label_key(bare)))) is not None:
        return pick
    return BLANK if is_missing(key) else UNPARSEABLE


def _confidence(row: Row, system: System) -> tuple[float, bool]:
    """The number as it is written, or NaN, and whether a percent sign follows it."""
    text = folded(cell_text(row.values.get(named("confidence", system.confidence)))).strip()
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return math.nan, False
    return number if 0 <= number <= 100 else math.nan, text.endswith("%")


def _out_of(written: list[tuple[float, bool]]) -> Literal[1, 100] | None:
    """Only a bare 1 is ambiguous, and the column's other numbers may tell what it means."""
    fractions = sum(0 < number < 1 for number, is_percent in written if not is_percent)
    above_one = sum(number > 1 for number, is_percent in written if not is_percent)
    if fractions == above_one:
        return None
    return 1 if fractions > above_one else 100


def _share(number: float, is_percent: bool, out_of: int) -> float:
    if is_percent or number > 1:
        return round(number / 100, 12)  # So that 57% and 0.57 tie.
    return number / out_of if number == 1 else number


def _once(rows: Iterable[Row]) -> list[Row]:
    """A row is read once for each of its raters."""
    return list({row.position: row for row in rows}.values())


def _check_answers(rows: Sequence[Row], system: System, picks: list[int], scheme: Scheme) -> None:
    column = named("answer", system.answer)
    strays = _once(row for row, pick in zip(rows, picks, strict=True) if pick == UNPARSEABLE)
    texts = Counter(cell_text(row.values[column]) for row in strays)
    commonest = listed([text for text, _ in texts.most_common(4)], 3)
    if max(picks) < 0:
        raise OtsError(
            f"No answer in the column {system.answer!r} is one of {listed(scheme.names)}. "
            f"In the labelled rows it holds {commonest or 'nothing'}.",
            "Write the answers as the labels are written, or name another column with {answer}.",
        )
    if strays:
        _log.warning(
            Message(
                f"Answers in the column {system.answer!r} that are no option: {len(strays):,} "
                f"({commonest}), from {strays[0].place} on. They count as no answer, and their "
                "rows are kept.",
                "If one of them is an option, list every option in {options}.",
            )
        )


def _check_confidences(rows: Sequence[Row], system: System, confidences: list[float]) -> None:
    if not system.confidence:
        return
    column = named("confidence", system.confidence)
    strays = _once(
        row
        for row, share in zip(rows, confidences, strict=True)
        if math.isnan(share) and not is_missing(row.values.get(column))
    )
    held = f"{quoted(strays[0].values[column])} ({strays[0].place})" if strays else "nothing"
    remedy = "Write each as 0.9, as 90%, or as a number from 0 to 100."
    if all(map(math.isnan, confidences)):
        raise OtsError(
            f"The column {system.confidence!r} has no confidence: it holds {held}.",
            remedy,
            "Or leave {confidence} out.",
        )
    if strays:
        cause = (
            f"Cells in the column {system.confidence!r} that are no confidence: {len(strays):,}, "
            f"such as {held}. They count as blank."
        )
        _log.warning(Message(cause, remedy))
