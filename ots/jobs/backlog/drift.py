"""Count what a rule did with a backlog, and say where that is unlike the labelled rows."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np
from scipy.special import chdtrc, rel_entr

from ots.jobs.backlog.added import Answered
from ots.jobs.backlog.subjects import Subject
from ots.rules.predictor import UNFAMILIAR, Prediction

# A difference must be both large and beyond chance, or every large backlog would have a warning.
_FEWEST_ROWS = 30
_CHANCE = 1e-4
_LARGE = 0.1
_LARGE_IF_DOUBLED = 0.03  # So that a rare answer counts too.
_LENGTH_FACTOR = 2


class Tally:
    def __init__(self, subject: Subject) -> None:
        self.subject, self.automated = subject, 0
        self.rows = self.strangers = 0
        self.picks = np.zeros(len(subject.answers), int)
        self.unanswered = Counter[str]()
        self._characters, self._tokens = Counter[int](), Counter[int]()

    @property
    def answered(self) -> int:
        return int(self.picks.sum())

    def add(self, answers: Prediction, place: int | str, characters: int | None) -> None:
        self.rows += 1
        if isinstance(place, str) or place in answers.unread:
            self.unanswered[place if isinstance(place, str) else "the document is too long"] += 1
            return
        self.picks[answers.decisions.picks[place]] += 1
        self.automated += bool(answers.automated[place])
        self.strangers += answers.withheld.get(place) == UNFAMILIAR
        if characters:
            self._characters[characters] += 1
        if answers.readouts and (tokens := answers.readouts[place].state_tokens):
            self._tokens[tokens] += 1

    @property
    def has_many_strangers(self) -> bool:
        """The gate's share is itself only as exact as the labelled rows made it."""
        gate, threshold = self.subject.rule.gate, self.subject.rule.threshold
        if not (gate and threshold) or self.answered < _FEWEST_ROWS:
            return False
        before = np.array([gate.share, 1 - gate.share]) * threshold.certified_on_groups
        now = np.array([self.strangers, self.answered - self.strangers])
        return self.strangers > gate.share * self.answered and _differ(before, now)

    def differences(self) -> list[str]:
        if self.answered < _FEWEST_ROWS:
            return []
        return list(filter(None, [self._coverage(), self._mix(), self._lengths()]))

    def _coverage(self) -> str | None:
        if not (threshold := self.subject.rule.threshold):
            return None
        before = np.array([threshold.coverage, 1 - threshold.coverage])
        now = np.array([self.automated, self.answered - self.automated])
        if not _differ(before * threshold.certified_on_groups, now):
            return None
        return (
            f"{self.automated / self.answered:.0%} of its answers are automated, against "
            f"{threshold.coverage:.0%}"
        )

    def _mix(self) -> str | None:
        rule, origin = self.subject.rule, self.subject.origin
        if not origin:
            return None
        promise = rule.threshold or rule.shortlist
        groups = promise.certified_on_groups if promise else rule.fitted_on.groups
        before, now = np.array(origin.answer_shares), self.picks / self.answered
        if not _differ(before * groups, self.picks):
            return None
        at = int(np.argmax(now - before))
        return (
            f"the mix of answers has moved, with {self.subject.answers[at]!r} in {now[at]:.0%} of "
            f"rows, against {before[at]:.0%}"
        )

    def _lengths(self) -> str | None:
        origin, tokens = self.subject.origin, self.subject.rule.fitted_on.document_tokens
        before, lengths, unit = tokens.median if tokens else None, self._tokens, "tokens"
        if origin:
            before, lengths, unit = origin.median_characters, self._characters, "characters"
        if not before or lengths.total() < _FEWEST_ROWS:
            return None
        values, counts = np.transpose(sorted(lengths.items()))
        now = int(values[np.searchsorted(counts.cumsum(), lengths.total() / 2)])
        if 1 / _LENGTH_FACTOR < now / before < _LENGTH_FACTOR:
            return None
        return f"its documents' median length is {now:,} {unit}, against {before:,}"


class ColumnTally:
    """For a label column: one question, or all the labels of a multi."""

    def __init__(self, subjects: Sequence[Subject]) -> None:
        self.name, self.tallies = subjects[0].column, list(map(Tally, subjects))
        self.has_gate = any(each.rule.gate for each in subjects)
        self.rows = self.automated = self.strangers = 0

    def add(self, answered: Sequence[Answered], characters: int | None) -> None:
        for tally, (answers, place) in zip(self.tallies, answered, strict=True):
            tally.add(answers, place, characters)
        self.rows += 1
        read = [(answers, place) for answers, place in answered if isinstance(place, int)]
        self.automated += sum(bool(answers.automated[at]) for answers, at in read) == len(answered)
        self.strangers += any(answers.withheld.get(at) == UNFAMILIAR for answers, at in read)

    @property
    def unanswered(self) -> Counter[str]:
        return reduce(or_, (each.unanswered for each in self.tallies))

    @property
    def has_many_strangers(self) -> bool:
        return any(each.has_many_strangers for each in self.tallies)


def _differ(before: np.ndarray, now: np.ndarray) -> bool:
    """Two rows of counts, by the G-test and by the size of the difference."""
    counts = np.array([before, now])[:, before + now > 0]
    if counts.shape[1] < 2:
        return False
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    chance = chdtrc(counts.shape[1] - 1, 2 * rel_entr(counts, expected).sum())
    low, high = np.sort(counts / counts.sum(axis=1, keepdims=True), axis=0)
    doubled = (high >= 2 * low) & (high - low >= _LARGE_IF_DOUBLED)
    return bool(chance < _CHANCE and ((high - low).sum() / 2 >= _LARGE or doubled.any()))
