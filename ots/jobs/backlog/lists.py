"""The columns that `predict` adds for a label column that holds several labels a row."""

from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from ots.errors import OtsError
from ots.jobs.backlog.added import Answered, gets_final, why_not_automated, why_unanswered
from ots.jobs.backlog.subjects import Subject
from ots.tables.cells import INTEGER, cell_text
from ots.tables.multi import reader_for
from ots.tables.rows import Row, Rows


class ListColumns:
    """`subjects` are the column's labels. `types` has each added column's type, by its name."""

    def __init__(self, subjects: Sequence[Subject], rows: Rows) -> None:
        first = subjects[0]
        assert first.part
        self.name, self.subjects = first.column, list(subjects)
        self._written = first.part.written
        self._words = [self._written[each.part.label] for each in subjects if each.part]
        word = type(self._words[0])
        labels = GenericAlias(list, word)
        types: dict[str, Any] = {"answer": labels, "probability": float, "needs_person": bool}
        types |= {"unsure": labels, "reason": str}
        self._column, self._reader, self._final_type = first.asked.label_at, None, word
        if gets_final(first, rows):
            self._reader = reader_for(first.asked, rows)
            # A list has one type, so a single label that is no number turns them all into text.
            given = (label for row in rows for label in self._given(row) or ())
            if word is int and not all(INTEGER.fullmatch(str(label)) for label in given):
                self._final_type = str
            types["final"] = GenericAlias(list, self._final_type)
        self.types = {f"{self.name}_{ending}": each for ending, each in types.items()}

    def cells(self, row: Row, answered: Sequence[Answered]) -> list[Any]:
        """A row needs a person if any of its labels does."""
        if why := next(filter(None, (why_unanswered(*each) for each in answered)), None):
            return [None, None, True, None, why, *self._final(row, None)]
        applying, unsure, probabilities, reasons = [], [], [], []
        for subject, word, (answers, place) in zip(
            self.subjects, self._words, answered, strict=True
        ):
            assert isinstance(place, int)
            pick = answers.decisions.picks[place]
            probabilities.append(float(answers.decisions.probabilities[place, pick]))
            if answers.decisions.options[pick] == "yes":
                applying.append(word)
            if reason := why_not_automated(subject.rule, answers, place):
                unsure.append(word)
                # What is wrong with the whole row says more than one label's threshold.
                reasons.append((place not in answers.withheld, reason))
        cells = [applying, min(probabilities), bool(unsure), unsure]
        if unsure:
            return [*cells, min(reasons)[1], *self._final(row, None)]
        return [*cells, None, *self._final(row, applying)]

    def _final(self, row: Row, automated: list[str | int] | None) -> list[Any]:
        """The cell of `NAME_final`, if there is that column."""
        if not self._reader:
            return []
        given = self._given(row)
        labels = automated if given is None else given
        return [None if labels is None else list(map(self._final_type, labels))]

    def _given(self, row: Row) -> list[str | int] | None:
        """The person's labels. One that is no option stays as it was typed."""
        assert self._reader
        cell = row.values.get(self._column)
        try:
            labels = self._reader.read(cell, row.place)
        except OtsError:
            return [cell_text(cell)]
        return None if labels is None else [self._written.get(each, each) for each in labels]
