"""The columns that `predict` adds for one label column, and a row's cells in them."""

import logging
from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from ots.jobs.backlog.final import GivenLabels
from ots.jobs.backlog.subjects import Subject
from ots.rules.predictor import Prediction
from ots.rules.rule import Rule
from ots.tables.labels import label_type, typed_labels
from ots.tables.rows import Row, Rows

_log = logging.getLogger(__name__)

# A rule's answers to a chunk, and one row's place among them or why it has none.
Answered = tuple[Prediction, int | str]


class AnswerColumns:
    """For a question with one right answer. `types` has each column's type, by its name."""

    def __init__(self, subject: Subject, rows: Rows) -> None:
        self.name, self.subjects, self._rule = subject.name, [subject], subject.rule
        # A calibration from a CSV file knows no type of the labels, but this table may.
        fitted = subject.origin.label_type if subject.origin else None
        kind = fitted or label_type(rows.types_in(subject.name), subject.answers)
        self._words = typed_labels(subject.answers, kind)
        word = type(self._words[0])
        types: dict[str, Any] = {"answer": word, "probability": float, "needs_person": bool}
        if subject.rule.shortlist:
            types["shortlist"] = GenericAlias(list, word)
        types["reason"] = str
        self._given = None
        if gets_final(subject, rows):
            self._given = GivenLabels(subject, rows, self._words)
            types["final"] = self._given.type
        self.types = {f"{self.name}_{ending}": each for ending, each in types.items()}

    def cells(self, row: Row, answered: Sequence[Answered]) -> list[Any]:
        ((answers, place),) = answered
        automated = None
        if why := why_unanswered(answers, place):
            cells: list[Any] = [None, None, True]
            cells += [None, why] if self._rule.shortlist else [why]
        else:
            assert isinstance(place, int)
            decided, reason = answers.decisions, why_not_automated(self._rule, answers, place)
            pick = decided.picks[place]
            cells = [self._words[pick], float(decided.probabilities[place, pick]), bool(reason)]
            if decided.shortlists is not None:
                word_for = dict(zip(decided.options, self._words, strict=True))
                cells.append([word_for[option] for option in decided.shortlists[place]])
            cells.append(reason)
            automated = None if reason else int(pick)
        return [*cells, self._given.final(row, automated)] if self._given else cells


def gets_final(subject: Subject, rows: Rows) -> bool:
    """Whether the table has the label column, and no column of that name of its own."""
    if not rows.has(subject.asked.label_at):
        return False
    name = f"{subject.asked.label[0]}_final"
    if rows.find(name) is not None:
        _log.warning("%s already has a column %r, which is left as it is.", rows.name, name)
        return False
    return True


def why_unanswered(answers: Prediction, place: int | str) -> str | None:
    if isinstance(place, str):
        return place
    return answers.withheld[place] if place in answers.unread else None


def why_not_automated(rule: Rule, answers: Prediction, place: int) -> str | None:
    if answers.automated[place]:
        return None
    reason = "below the threshold" if rule.threshold else "no threshold was certified"
    return answers.withheld.get(place, reason)
