"""Count what a rule did with a backlog, and say where that is unlike the labelled rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np

from ots.batch import Batch
from ots.jobs.backlog.backlog import AnsweredChunk
from ots.jobs.backlog.columns import AddedColumns
from ots.rules.featurizer import TOO_LONG
from ots.rules.predictor import UNFAMILIAR, Prediction
from ots.stats.changes import differ, raised_stretch
from ots.tables.judges import JudgeColumns
from ots.tables.rows import EMPTY, Row, Rows
from ots.tables.spec import QuestionSpec
from ots.tables.task import describe_left_out

# The chance of a false warning about a label column, for each of the four tests. Its questions, and
# their systems and options, share that.
_FALSE_ALARMS = 0.002
_FEWEST_ROWS, _SHORTEST_STRETCH = 30, 20
_LENGTH_FACTOR = 2
_NO_ANSWER, _UNREAD = -1, -2


class Tally:
    """For one question, whose tests have false alarms at the rate `level`."""

    def __init__(self, spec: QuestionSpec, level: float) -> None:
        self.spec, self._rule, self._words = spec, spec.saved_rule, spec.saved_schema.names
        self._level = level
        self._systems = spec.given.systems.names if isinstance(spec.given, JudgeColumns) else []
        self.automated = self.unfamiliar = 0
        self.predicted = np.zeros(len(self._words), int)
        self.unanswered, self.silences = Counter[str](), Counter[str]()
        self._characters, self._tokens = Counter[int](), Counter[int]()
        self._answers: list[np.ndarray] = []  # By chunk: rows x (each system, and then the rule).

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
        answers = np.full((len(batch), len(self._systems) + 1), _UNREAD, np.int16)
        answers[read, -1] = found.decisions.predicted[read]
        if self._systems and len(read):
            picks = batch.take(read).given["judgements"]["pick"]
            answers[read, :-1] = np.maximum(picks, _NO_ANSWER)
            missing = (answers[:, :-1] == _NO_ANSWER).sum(axis=0).tolist()
            self.silences += Counter(dict(zip(self._systems, missing, strict=True)))
        self._answers.append(answers)

    @property
    def has_many_unfamiliar(self) -> bool:
        """The gate's share is itself only as exact as the labelled rows made it."""
        gate = self._rule.gate
        return gate is not None and self._moved(gate.share, self.unfamiliar) > 0

    def differences(self) -> list[str]:
        if self.answered < _FEWEST_ROWS:
            return []
        return list(filter(None, [self._coverage(), self._mix(), self._lengths()]))

    def stretch(self) -> tuple[int, int, str] | None:
        """The first and last of the rows in which one answer has taken over, and how it shows."""
        if self.answered < _FEWEST_ROWS:
            return None
        answers, origin = np.concatenate(self._answers), self._rule.origin
        rows = np.flatnonzero(answers[:, -1] != _UNREAD)
        usual = [*(origin.answer_shares if origin else [0] * len(self._words)), 0]
        said = [*map(repr, self._words), "blank, or no option,"]
        level = self._level / (answers.shape[1] * len(said))
        names = [*(f"the column {name!r}" for name in self._systems), "the answer"]
        for name, column in zip(names, answers[rows].T, strict=True):
            for option in np.unique(column):
                found = raised_stretch(series := column == option, level)
                if not found or found.stop - found.start < _SHORTEST_STRETCH:
                    continue
                inside, outside = series[found].mean(), np.delete(series, found).mean()
                if outside >= usual[option] / 2:  # Else the file is merely sorted.
                    how = f"{name} is {said[option]} in {inside:.0%} of those {len(rows[found]):,}"
                    how += f" rows, against {outside:.0%} of the others"
                    return rows[found.start], rows[found.stop - 1], how
        return None

    def _moved(self, share: float, count: int) -> float:
        """How far the count's share is above that of the certifying rows, or 0 unless clearly."""
        threshold = self._rule.threshold
        if not threshold or self.answered < _FEWEST_ROWS:
            return 0
        before = np.array([share, 1 - share]) * threshold.certified_on_groups
        now = np.array([count, self.answered - count])
        return count / self.answered - share if differ(before, now, self._level) else 0

    def _coverage(self) -> str | None:
        threshold = self._rule.threshold
        rise = self._moved(threshold.coverage, self.automated) if threshold else 0
        # A head that was fitted on every label is surer than its folds, above all of a rare class.
        if not (threshold and rise) or (self._rule.head and rise > 0):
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
        if not differ(before * groups, self.predicted, self._level):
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
        self.name, self._columns = columns.name, columns
        self.tallies = [Tally(each, _FALSE_ALARMS / len(columns.specs)) for each in columns.specs]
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

    def warnings(self, rows: Rows) -> Iterator[str]:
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
                f"For {moved.spec.name!r}, {rows.name} looks unlike the labelled rows: "
                f"{'; '.join(moved.differences())}. The calibration may not hold here. Label a "
                "random sample of it, and run ots-audit on that."
            )
        for tally in self.tallies:
            if stretch := tally.stretch():
                first, last, how = stretch
                start, end = (row.place for row in rows if row.position in (first, last))
                yield (
                    f"For {tally.spec.name!r}, the answers change along {start} to "
                    f"{end.removeprefix(f'{rows.name}, ')}: {how}. The calibration may not hold "
                    "there. Check some of those rows, and if a system was stuck, ask it again."
                )
                break
