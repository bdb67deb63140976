"""Other systems' answers and confidences, in a table's own columns, as a source."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ots.batch import Given, Said
from ots.errors import Message, OtsError
from ots.rules.judges import BLANK, UNPARSEABLE, System, Systems
from ots.tables.cells import (
    as_typed,
    cell_text,
    folded,
    header_key,
    is_missing,
    label_key,
    label_text,
    listed,
    quoted,
    without_stop,
)
from ots.tables.columns import Column, Names, as_list, named
from ots.tables.rows import Row
from ots.tables.schema import LabelSchema

_log = logging.getLogger(__name__)
_WRAPPING = " *_`'\"!"  # What a chat model puts around a bare answer.
_BRACKETS = "[]()<>{}"
_ROUNDING = 0.01  # How far past 1 another system's arithmetic may stray.
_WORDS = {"very low": 0.1, "low": 0.25, "medium": 0.5, "moderate": 0.5, "high": 0.75}
_WORDS["very high"] = 0.9


@dataclass(frozen=True)
class JudgeColumns:
    systems: Systems
    options: ClassVar[list[str]] = []  # Its columns do not name them.
    array: ClassVar[None] = None
    holds: ClassVar[str] = "other systems' answers"

    @property
    def columns(self) -> list[Column]:
        answers = [named("answer", each.answer) for each in self.systems.columns]
        return answers + [named("confidence", each.confidence) for each in self.systems.columns]

    @property
    def title(self) -> str:
        names = self.systems.names
        return f"column {names[0]}" if len(names) == 1 else f"columns {', '.join(names)}"

    @property
    def saved(self) -> dict[str, Any]:
        return {"systems": self.systems}

    def fitted(self, rows: Sequence[Row], schemas: Sequence[LabelSchema]) -> "JudgeColumns":
        """A column's spellings and its scale are decided here, from the whole of it."""
        columns = []
        for system in self.systems.columns:
            system = system.model_copy(update=_scale_of(_confidence_cells(rows, system)))
            _check_answers(rows, system, self._options_said(rows, schemas, system), schemas[0])
            _check_confidences(rows, system)
            columns.append(system)
        return JudgeColumns(Systems(columns=columns, spellings=schemas[0].spellings()))

    def read(self, rows: Sequence[Row], schemas: Sequence[LabelSchema]) -> list[Given]:
        said = [
            map(Said, self._options_said(rows, schemas, each), _confidences(rows, each))
            for each in self.systems.columns
        ]
        return list(zip(*said, strict=True))

    def _options_said(
        self, rows: Sequence[Row], schemas: Sequence[LabelSchema], system: System
    ) -> list[int]:
        column = named("answer", system.answer)
        answers = [label_text(row.values.get(column)) for row in rows]
        known = dict.fromkeys(schemas, self.systems.spellings)
        if len(known) > 1 or not self.systems.spellings:
            # Where each row has its own options, a system may name them by letter.
            letters = 2 * sum(len(_bare(each)) == 1 and _bare(each).isalpha() for each in answers)
            by_letter = len(known) > 1 and letters > len(rows)
            known = {each: each.spellings(letters=by_letter) for each in known}
        else:  # The labels may be spelt anew since the fit.
            known = {each: each.spellings() | saved for each, saved in known.items()}
        return list(map(_option_said, answers, map(known.__getitem__, schemas)))


def judge_columns(label: str, answer: Names, confidence: object) -> JudgeColumns | None:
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
    return JudgeColumns(
        Systems(columns=[System(answer=name, confidence=own) for name, own in pairs])
    )


def _bare(answer: str, wrapping: str = _WRAPPING + _BRACKETS) -> str:
    return label_key(without_stop(without_stop(answer).strip(wrapping)))


def _option_said(answer: str, spellings: Mapping[str, int]) -> int:
    for key in (answer, folded(answer), _bare(answer, _WRAPPING), _bare(answer)):
        if key in spellings:
            return spellings[key]
    return BLANK if is_missing(answer) else UNPARSEABLE


def _confidence_cells(rows: Sequence[Row], system: System) -> list[str]:
    column = named("confidence", system.confidence)
    return [folded(as_typed(row.values.get(column))) for row in rows]


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _scale_of(cells: list[str]) -> dict[str, object]:
    """The one scale of a column's bare values. A stray cell has no say in it."""
    numbers = np.array(list(map(_number, cells)))
    fractions, negative = ((numbers > 0) & (numbers < 1)).sum(), (numbers < 0).sum()
    to_ten = ((numbers > 1 + _ROUNDING) & (numbers <= 10)).sum()
    above_ten = ((numbers > 10) & (numbers <= 100)).sum()
    if 2 * sum(without_stop(cell) in _WORDS for cell in cells) > sum(map(bool, cells)):
        return {"scale": "words"}
    if negative > fractions + to_ten + above_ten:
        return {"scale": "log"}
    if to_ten > max(fractions / 10, 20 * above_ten):
        return {"scale": 10}
    if above_ten and to_ten >= fractions:
        return {"scale": 100}
    # Some models write 0.9 on one row and 90 on the next, and then nothing lies between the two.
    return {"out_of": 100 if above_ten > fractions else 1}


def _confidences(rows: Sequence[Row], system: System) -> list[float]:
    """From 0 to 1, and NaN for a cell that is off the column's scale."""
    found = (_confidence(cell, system) for cell in _confidence_cells(rows, system))
    return [min(each, 1.0) if 0 <= each <= 1 + _ROUNDING else math.nan for each in found]


def _confidence(cell: str, system: System) -> float:
    number, (part, slash, whole) = _number(cell), cell.partition("/")
    if cell.endswith("%"):
        return round(_number(cell[:-1]) / 100, 12)  # So that 57% and 0.57 tie.
    if slash and _number(whole) > 0:
        return round(_number(part) / _number(whole), 12)
    if system.scale == "words":
        return _WORDS.get(without_stop(cell), math.nan)
    if system.scale == "log":
        return math.exp(min(number, 1))
    if system.scale or number > 1 + _ROUNDING:
        return round(number / (system.scale or 100), 12)
    return number / system.out_of if number == 1 else number


def _check_answers(
    rows: Sequence[Row], system: System, said: list[int], schema: LabelSchema
) -> None:
    column = named("answer", system.answer)
    strays = [row for row, option in zip(rows, said, strict=True) if option == UNPARSEABLE]
    texts = Counter(cell_text(row.values[column]) for row in strays)
    commonest = listed([text for text, _ in texts.most_common(4)], 3)
    if max(said) < 0:
        raise OtsError(
            f"No answer in the column {system.answer!r} is one of {listed(schema.names)}. "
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


def _check_confidences(rows: Sequence[Row], system: System) -> None:
    if not system.confidence:
        return
    column, confidences = named("confidence", system.confidence), _confidences(rows, system)
    strays = [
        row
        for row, share in zip(rows, confidences, strict=True)
        if math.isnan(share) and not is_missing(row.values.get(column))
    ]
    held = f"{quoted(strays[0].values[column])} ({strays[0].place})" if strays else "nothing"
    remedy = (
        "Write each as 0.9, as 90% or as 9/10, or all of them on one scale from 0 to 10 or to 100."
    )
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
