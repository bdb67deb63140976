"""The columns that `predict` adds for one label column, and a row's cells in them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from types import GenericAlias
from typing import Any

from ots.errors import OtsError
from ots.questions import Noul
from ots.rules.predictor import Prediction
from ots.rules.rule import Decisions
from ots.tables.cells import INTEGER, cell_text, folded, label_key, label_text
from ots.tables.exports import is_prodigy
from ots.tables.labels import cast_votes, marks_no_label, only_item
from ots.tables.multi import MultiSchema
from ots.tables.rows import Row, Rows
from ots.tables.schema import option_words
from ots.tables.spec import QuestionSpec

_log = logging.getLogger(__name__)


class AddedColumns:
    """`specs` are the label column's one question, or each of its labels."""

    label_of: Callable[[Row], Any]  # What a person gave, if anything. It may be no option.

    def __init__(self, specs: Sequence[QuestionSpec], rows: Rows) -> None:
        self.name, self.specs = specs[0].label[0], specs
        if part := specs[0].part:
            self._words: list[Any] = [part.written[each.part.label] for each in specs if each.part]
            self._texts, self.label_of = {}, MultiSchema(specs[0], rows).as_written
        else:
            # A calibration from a CSV file knows no type of the labels, but this table may.
            self._words = specs[0].saved_schema.values(rows.types_in(self.name))
            self._texts = dict(zip(self._words, specs[0].saved_schema.names, strict=True))
            self.label_of = _LabelReader(specs[0], rows, self._words).as_written
        self.has_final = rows.has(specs[0].label_at)
        if self.has_final and rows.find(name := f"{self.name}_final") is not None:
            _log.warning("%s already has a column %r, which is left as it is.", rows.name, name)
            self.has_final = False
        self._final_type: Any = (word := type(self._words[0]))
        if self.has_final and word is not str and not _fits(map(self.label_of, rows), word):
            self._final_type = str
        answer: Any = word
        final = self._final_type
        if part:
            answer, final = GenericAlias(list, answer), GenericAlias(list, final)
        types = {"answer": answer, "probability": float, "needs_person": bool}
        if part or specs[0].saved_rule.shortlist:
            types["unsure" if part else "shortlist"] = GenericAlias(list, word)
        types |= {"reason": str} | ({"final": final} if self.has_final else {})
        self.types = {f"{self.name}_{ending}": kind for ending, kind in types.items()}

    def cells(self, row: Row, found: Sequence[Prediction], at: int) -> dict[str, Any]:
        """A row needs a person if any of its answers does."""
        reasons = [_reason(spec, each, at) for spec, each in zip(self.specs, found, strict=True)]
        # What is wrong with the whole row says more than one label's threshold.
        reason = next((each.withheld[at] for each in found if at in each.withheld), None)
        cells: dict[str, Any] = {"needs_person": any(reasons)}
        if unread := [each for each in found if at in each.unread]:
            cells["reason"] = unread[0].withheld[at]
        else:
            decided = [each.decisions for each in found]
            cells |= self._answer(decided, at, reasons)
            cells["probability"] = min(float(d.probabilities[at, d.predicted[at]]) for d in decided)
            cells["reason"] = reason or min(filter(None, reasons), default=None)
        if self.has_final:
            label = self.label_of(row)
            automated = None if any(reasons) else cells["answer"]
            cells["final"] = self._final(automated if label is None else label)
        return {f"{self.name}_{ending}": cell for ending, cell in cells.items()}

    def _answer(self, decided: list[Decisions], at: int, reasons: list[str]) -> dict[str, Any]:
        if self.specs[0].part:
            applies = (each.answers[at] == "yes" for each in decided)
            unsure = list(compress(self._words, reasons))
            return {"answer": list(compress(self._words, applies)), "unsure": unsure}
        (own,) = decided
        cells = {"answer": self._words[own.predicted[at]]}
        if own.shortlists is not None:
            cells["shortlist"] = [self._words[own.options.index(o)] for o in own.shortlists[at]]
        return cells

    def _final(self, label: Any) -> Any:
        """In the column's one type."""
        if isinstance(label, list):
            return list(map(self._final, label))
        if label is None or isinstance(label, self._final_type):
            return label
        is_text = self._final_type is str
        return self._texts.get(label, str(label)) if is_text else int(label_text(label))


def _reason(spec: QuestionSpec, found: Prediction, at: int) -> str:
    if found.automated[at]:
        return ""
    return "below the threshold" if spec.saved_rule.threshold else "no threshold was certified"


def _fits(label: object, kind: type) -> bool:
    """A column has one type, so a single label that does not fit turns it into text."""
    if isinstance(label, list | Iterator):
        return all(_fits(each, kind) for each in label)
    return not isinstance(label, str) or bool(kind is int and INTEGER.fullmatch(label_text(label)))


class _LabelReader:
    """For a column with one label a row. It refuses nothing, unlike the reading for a fit."""

    def __init__(self, spec: QuestionSpec, rows: Rows, words: list[Any]) -> None:
        self._spec, self._schema, self._words = spec, spec.saved_schema, words
        self._has_verdicts = is_prodigy(rows, rows)
        self._as_asked = list(map(label_key, option_words(spec.ready or Noul())))
        self._class_of = dict(enumerate(rows.table.class_names.get(spec.label_at) or ()))

    def as_written(self, row: Row) -> Any:
        """One of the words. A label that is no option stays as it was typed."""
        (vote,) = cast_votes(row, self._spec, has_verdicts=self._has_verdicts)
        if self._option(vote.label) is None:
            with suppress(OtsError):  # Several labels in a cell are kept as they stand.
                vote = only_item(vote)
        option = self._option(vote.label)
        if vote.is_rejected:
            return self._words[1 - option] if option is not None and len(self._words) == 2 else None
        if option is not None:
            return self._words[option]
        return None if not vote.label or marks_no_label(vote.label) else cell_text(vote.cell)

    def _option(self, label: str) -> int | None:
        number = int(label) if INTEGER.fullmatch(label) else None
        for name in (self._class_of.get(-1 if number is None else number), label):
            if name and (found := self._schema.find(label_text(name))) is not None:
                return found
        is_asked = number is None and folded(label) in self._as_asked
        return self._as_asked.index(folded(label)) if is_asked else None
