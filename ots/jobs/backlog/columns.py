"""The columns that `predict` adds for one label column, and a row's cells in them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from types import GenericAlias
from typing import Any

from ots.errors import OtsError
from ots.jobs.backlog.questions import by_column, rule_of
from ots.questions import Noul
from ots.rules.predictor import Prediction
from ots.rules.rule import Decisions
from ots.tables.cells import INTEGER, cell_text, folded, label_key, label_text
from ots.tables.exports import is_prodigy
from ots.tables.labels import cast_votes, marks_no_label, only_item
from ots.tables.load import saved_schema
from ots.tables.multi import MultiSchema
from ots.tables.rows import Row, Rows
from ots.tables.schema import option_words
from ots.tables.spec import QuestionSpec

_log = logging.getLogger(__name__)


class AddedColumns(ABC):
    """`specs` are the label column's one question, or each of its labels."""

    def __init__(self, specs: Sequence[QuestionSpec], rows: Rows) -> None:
        self.name, self.specs, self._rows = specs[0].label[0], specs, rows
        self.has_final = rows.has(specs[0].label_at)
        if self.has_final and rows.find(name := f"{self.name}_final") is not None:
            _log.warning("%s already has a column %r, which is left as it is.", rows.name, name)
            self.has_final = False

    @property
    def types(self) -> dict[str, Any]:
        """Each column's type, by its name."""
        return {f"{self.name}_{ending}": kind for ending, kind in self._types().items()}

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

    @abstractmethod
    def label_of(self, row: Row) -> Any:
        """What a person gave, if anything. A label that is no option stays as it was typed."""

    @abstractmethod
    def _types(self) -> dict[str, Any]: ...

    @abstractmethod
    def _answer(self, decided: list[Decisions], at: int, reasons: list[str]) -> dict[str, Any]: ...

    @abstractmethod
    def _final(self, value: Any) -> Any: ...


def added_columns(specs: Sequence[QuestionSpec], rows: Rows) -> list[AddedColumns]:
    return [(_Several if own[0].part else _One)(own, rows) for own in by_column(specs)]


def _reason(spec: QuestionSpec, found: Prediction, at: int) -> str:
    if found.automated[at]:
        return ""
    return "below the threshold" if rule_of(spec).threshold else "no threshold was certified"


def _fits(label: object, kind: type) -> bool:
    """A column has one type, so a single label that does not fit turns it into text."""
    return not isinstance(label, str) or (
        kind is int and bool(INTEGER.fullmatch(label_text(label)))
    )


class _One(AddedColumns):
    def __init__(self, specs: Sequence[QuestionSpec], rows: Rows) -> None:
        super().__init__(specs, rows)
        spec, self._schema = specs[0], saved_schema(specs[0])
        # A calibration from a CSV file knows no type of the labels, but this table may.
        self._words = self._schema.values(rows.types_in(self.name))
        self._has_verdicts = is_prodigy(rows, rows)
        self._as_asked = list(map(label_key, option_words(spec.ready or Noul())))
        self._class_of = dict(enumerate(rows.table.class_names.get(spec.label_at) or ()))
        self._final_type = kind = type(self._words[0])
        if (
            self.has_final
            and kind is not str
            and not all(_fits(self.label_of(r), kind) for r in rows)
        ):
            self._final_type = str

    def label_of(self, row: Row) -> Any:
        (vote,) = cast_votes(row, self.specs[0], has_verdicts=self._has_verdicts)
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

    def _types(self) -> dict[str, Any]:
        word = type(self._words[0])
        types: dict[str, Any] = {"answer": word, "probability": float, "needs_person": bool}
        if rule_of(self.specs[0]).shortlist:
            types["shortlist"] = GenericAlias(list, word)
        return types | {"reason": str} | ({"final": self._final_type} if self.has_final else {})

    def _answer(self, decided: list[Decisions], at: int, reasons: list[str]) -> dict[str, Any]:
        own = decided[0]
        cells = {"answer": self._words[own.predicted[at]]}
        if own.shortlists is not None:
            cells["shortlist"] = [self._words[own.options.index(o)] for o in own.shortlists[at]]
        return cells

    def _final(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if self._final_type is str else int(label_text(value))
        is_recast = value is not None and self._final_type is str
        return self._schema.names[self._words.index(value)] if is_recast else value


class _Several(AddedColumns):
    def __init__(self, specs: Sequence[QuestionSpec], rows: Rows) -> None:
        super().__init__(specs, rows)
        self._schema = MultiSchema(specs[0], rows)
        self._words = [self._schema.written[each.part.label] for each in specs if each.part]
        self._final_type = kind = type(self._words[0])
        given = (label for row in rows for label in self.label_of(row) or ())
        if self.has_final and kind is int and not all(_fits(label, kind) for label in given):
            self._final_type = str

    def label_of(self, row: Row) -> Any:
        try:
            labels = self._schema.labels_of(row)
        except OtsError:
            return [cell_text(row.values.get(self.specs[0].label_at))]
        return None if labels is None else [self._schema.written.get(each, each) for each in labels]

    def _types(self) -> dict[str, Any]:
        labels = GenericAlias(list, type(self._words[0]))
        types = {"answer": labels, "probability": float, "needs_person": bool, "unsure": labels}
        final = {"final": GenericAlias(list, self._final_type)} if self.has_final else {}
        return types | {"reason": str} | final

    def _answer(self, decided: list[Decisions], at: int, reasons: list[str]) -> dict[str, Any]:
        applies = (each.answers[at] == "yes" for each in decided)
        unsure = list(compress(self._words, reasons))
        return {"answer": list(compress(self._words, applies)), "unsure": unsure}

    def _final(self, value: Any) -> Any:
        if value is None:
            return None
        return [str(each) if self._final_type is str else int(label_text(each)) for each in value]
