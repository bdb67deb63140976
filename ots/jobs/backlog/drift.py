"""Count what a rule did with a backlog, and say where that is unlike the labelled rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np
from scipy.special import chdtrc, rel_entr

from ots.batch import Batch
from ots.jobs.backlog.backlog import AnsweredChunk
from ots.jobs.backlog.columns import AddedColumns
from ots.jobs.backlog.questions import rule_of
from ots.rules.featurizer import TOO_LONG
from ots.rules.predictor import UNFAMILIAR, Prediction
from ots.tables.judges import JudgeColumns
from ots.tables.load import saved_schema
from ots.tables.rows import EMPTY, Row
from ots.tables.spec import QuestionSpec
from ots.tables.task import describe_left_out

# A difference must be both large and beyond chance, or every large backlog would have a warning.
_FEWEST_ROWS = 30
_CHANCE = 1e-4
_LARGE = 0.1
_LARGE_IF_DOUBLED = 0.03  # So that a rare answer counts too.
_LENGTH_FACTOR = 2


class Tally:
    """For one question."""

    def __init__(self, spec: QuestionSpec) -> None:
        self.spec, self._rule, self._words = spec, rule_of(spec), saved_schema(spec).names
        self.automated = self.unfamiliar = 0
        self.predicted = np.zeros(len(self._words), int)
        self.unanswered, self.silences = Counter[str](), Counter[str]()
        self._characters, self._tokens = Counter[int](), Counter[int]()

    @property
    def answered(self) -> int:
        return int(self.predicted.sum())

    def add(self, batch: Batch, found: Prediction) -> None:
        reasons = (found.withheld[at] for at in sorted(found.unread))
        self.unanswered.update(TOO_LONG if why.startswith(TOO_LONG) else why for why in reasons)
        del self.unanswered[f"a row {EMPTY}"]
        read = np.delete(np.arange(len(batch)), list(found.unread))
        self.predicted += np.bincount(found.decisions.predicted[read], minlength=len(self._words))
        self.automated += int(found.automated.sum())
        self.unfamiliar += list(found.withheld.values()).count(UNFAMILIAR)
        self._characters.update(filter(None, (len(batch.texts[at]) for at in read)))
        self._tokens.update(filter(None, (each.state_tokens for each in found.readouts.values())))
        if isinstance(source := self.spec.given, JudgeColumns) and len(read):
            missing = (batch.take(read).given["judgements"]["pick"] < 0).sum(axis=0).tolist()
            self.silences += Counter(dict(zip(source.systems.names, missing, strict=True)))

    @property
    def has_many_unfamiliar(self) -> bool:
        """The gate's share is itself only as exact as the labelled rows made it."""
        gate, threshold = self._rule.gate, self._rule.threshold
        if not (gate and threshold) or self.answered < _FEWEST_ROWS:
            return False
        before = np.array([gate.share, 1 - gate.share]) * threshold.certified_on_groups
        now = np.array([self.unfamiliar, self.answered - self.unfamiliar])
        return self.unfamiliar > gate.share * self.answered and _differ(before, now)

    def differences(self) -> list[str]:
        if self.answered < _FEWEST_ROWS:
            return []
        return list(filter(None, [self._coverage(), self._mix(), self._lengths()]))

    def _coverage(self) -> str | None:
        if not (threshold := self._rule.threshold):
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
        rule, origin = self._rule, self._rule.origin
        if not origin:
            return None
        promise = rule.threshold or rule.shortlist
        groups = promise.certified_on_groups if promise else rule.fitted_on.groups
        before, now = np.array(origin.answer_shares), self.predicted / self.answered
        if not _differ(before * groups, self.predicted):
            return None
        at = int(np.argmax(now - before))
        return (
            f"the mix of answers has moved, with {self._words[at]!r} in {now[at]:.0%} of "
            f"rows, against {before[at]:.0%}"
        )

    def _lengths(self) -> str | None:
        origin, tokens = self._rule.origin, self._rule.fitted_on.document_tokens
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

    def __init__(self, columns: AddedColumns) -> None:
        self.name, self.tallies = columns.name, list(map(Tally, columns.specs))
        self._columns = columns
        self.rows = self.automated = self.unfamiliar = self.labelled = 0

    def add(self, rows: Sequence[Row], answered: AnsweredChunk) -> None:
        """A row that is not automated needs no person if one has labelled it already."""
        for tally, own in zip(self.tallies, answered, strict=True):
            tally.add(*own)
        automated = np.all([found.automated for _, found in answered], axis=0)
        self.automated += int(automated.sum())
        for at, row in enumerate(rows):
            self.rows += row.aside != EMPTY
            self.labelled += not automated[at] and self._columns.label_of(row) is not None
            self.unfamiliar += any(found.withheld.get(at) == UNFAMILIAR for _, found in answered)

    def summary(self) -> str:
        rows, left = max(self.rows, 1), self.rows - self.automated - self.labelled
        text = f"{self.name}: {self.automated:,} of {self.rows:,} rows automated "
        text += f"({self.automated / rows:.0%}), "
        if self.labelled:
            text += f"{self.labelled:,} others labelled already, "
        text += f"{left:,} for a person."
        if self.unfamiliar:
            text += f" Of all the rows, {self.unfamiliar:,} were {UNFAMILIAR}."
        if len(self.tallies) > 1:
            answers = sum(each.automated for each in self.tallies) / len(self.tallies)
            text += (
                f" Counting each label apart, {answers / rows:.0%} of the answers are automated, "
                f"and {self.name}_unsure lists the rest."
            )
        return text

    def warnings(self, source: str) -> Iterator[str]:
        """What the whole backlog shows."""
        if silences := self.tallies[0].silences:
            counts = ", ".join(f"{count:,} in {column!r}" for column, count in silences.items())
            yield f"Some systems' answers are blank, or are no option: {counts}. The rows are kept."
        if unanswered := reduce(or_, (each.unanswered for each in self.tallies)):
            reasons = describe_left_out({f"({why})": count for why, count in unanswered.items()})
            yield f"Rows with no answer for {self.name!r}: {reasons}."
        if many := next((each for each in self.tallies if each.has_many_unfamiliar), None):
            yield (
                f"For {self.name!r}, {many.unfamiliar:,} of {self.rows:,} rows "
                f"({many.unfamiliar / self.rows:.0%}) are {UNFAMILIAR}, which is far more than "
                "usual. They go to a person, but some others like them will have slipped through, "
                "and were automated wrongly. Label some of them as a class of their own, and fit "
                "again."
            )
        # A multi's labels mostly move together, so the first that does speaks for them.
        if moved := next((each for each in self.tallies if each.differences()), None):
            yield (
                f"For {moved.spec.name!r}, {source} looks unlike the labelled rows: "
                f"{'; '.join(moved.differences())}. The calibration may not hold here. Label a "
                "random sample of it, and run ots-audit on that."
            )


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
