"""Decide which documents to ask next: first a cover, then the doubtful, then a check's draws.

All that lasts is in the journal, so a new `Loop` goes on where another stopped. One thread may
`advance` it while others label.
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.batch import NO_LABEL
from ots.certify.columns import Check, Standing, allowed_errors
from ots.certify.counting import AUTO_MISS, auto_miss
from ots.errors import OtsError
from ots.jobs.label import pacing
from ots.jobs.label.documents import Documents
from ots.jobs.label.journal import Entry, Journal, Label, Stage
from ots.jobs.picks import key_of
from ots.learn.quick import QuickLearner
from ots.questions import MAX_OPTIONS
from ots.rules.promises import CONFIDENCE, Promise
from ots.stats.picking import doubt, pick_rows
from ots.tables.cells import INTEGER, folded, label_text, without_stop
from ots.tables.schema import LabelSchema

_LEAST_COVER, _COVER_AN_OPTION = 30, 2
_SMALLEST_ROUND, _LARGEST_ROUND, _ROUND_SHARE = 10, 100, 0.04  # Of the labels so far.
_RECENT, _RECENT_SHARE = 60, 0.08
_STILL_LEARNING = 0.5  # While more of the picks are wrong, they are also spread out.
_PAUSE = 0.05  # Of the labels so far. It doubles with each check that is given up.
_TRUSTED_DRAWS = 20  # What the model's own estimate is worth beside a check's.


class Known(NamedTuple):
    """The journal at one moment."""

    classes: list[str]
    names: dict[str, str | None]  # By key. None is a skip.
    entries: dict[int, Entry]  # By document, of those that this table has.
    labels: Indices  # By document, the file's label or the person's.
    is_open: Flags  # Still to be asked.
    standing: Standing | None  # Of the check that is under way, or has passed.
    past: list[Standing]


class Fit(NamedTuple):
    classes: list[str]
    answers: Indices
    wrong: Floats | None  # By document, the chance of that, if there are labels enough to tell.
    remaining: float | None
    asked: int


class Loop:
    """With `auto`, classes are protected as `miss=auto` does. A choice may start with no class."""

    def __init__(
        self,
        documents: Documents,
        schema: LabelSchema,
        journal: Journal,
        promise: Promise,
        learner: Callable[[], QuickLearner],
        *,
        auto: bool,
        seed: int,
    ) -> None:
        self.documents, self.schema, self.journal, self.promise = (
            documents,
            schema,
            journal,
            promise,
        )
        self.lock = threading.RLock()
        self.fit: Fit | None = None
        self._learner, self._auto, self._seed = cache(learner), auto, seed
        self._terms = key_of(documents.digest, promise.model_dump(), auto)
        self._shuffled = np.random.default_rng([seed, 0]).permutation(len(documents.keys))
        self._queue: dict[int, Entry] = {}
        self._changes = 0  # Since the last fit.
        self.allowed = allowed_errors(promise.risk, len(documents.of_row))
        self._read_journal()
        if self.known.standing and journal.attempts[-1].terms != self._terms:
            self._give_up()

    def class_of(self, label: Label, added: dict[str, str], place: str) -> str:
        """A choice's label that is no option is a new class, which is noted in `added`."""
        text, schema = label_text(label), self.schema
        if (option := schema.find(text)) is not None or (option := schema.named(text)) is not None:
            return schema.names[option]
        is_count = INTEGER.fullmatch(text) and schema.names and not schema.options.has_numbers
        if schema.type != "choice" or is_count:
            return schema.names[schema.index(text, place)]
        if (key := without_stop(folded(text))) not in added:
            if len(schema.names) + len(added) >= MAX_OPTIONS:
                raise OtsError(f"{place}: a choice has at most {MAX_OPTIONS} classes. Use one.")
            added[key] = text
        return added[key]

    def _read_journal(self) -> None:
        entries, places, added = self.journal.entries, self.documents.places, dict[str, str]()
        standing_labels = {entry.label for entry in entries.values()}
        named = {
            label: self.class_of(label, added, self.journal.name)
            for label in self.journal.spellings
            if label is not None and label in standing_labels
        }
        names = {key: None if e.label is None else named[e.label] for key, e in entries.items()}
        own = {places[key]: entry for key, entry in entries.items() if key in places}
        used = {names[self.documents.keys[at]] for at in own}
        classes = [*self.schema.names, *(name for name in added.values() if name in used)]
        numbers: dict[str | None, int] = {name: at for at, name in enumerate(classes)}
        labels, is_open = self.documents.given.copy(), self.documents.rows > 0
        labels[list(own)] = [numbers.get(names[self.documents.keys[at]], NO_LABEL) for at in own]
        is_open[list(own)] = False
        past = [Standing(each.check, names, each.stopped) for each in self.journal.attempts]
        is_checking = past and self.journal.attempts[-1].stopped is None
        standing = past.pop() if is_checking else None
        self.known, self._added = Known(classes, names, own, labels, is_open, standing, past), added

    def add(self, labels: Mapping[int, Label | None], place: Callable[[int], str]) -> None:
        """By document. The valid ones are saved, even if another is then refused."""
        with self.lock:
            entries, added, refusals = dict[str, Entry](), dict(self._added), []
            usual = Entry(None, "check" if self.known.standing else "random")
            for at, label in labels.items():
                try:
                    if label is not None:
                        self.class_of(label, added, place(at))
                except OtsError as error:
                    refusals.append(error)
                    continue
                asked_as = self.known.entries.get(at) or self._queue.get(at, usual)
                entries[self.documents.keys[at]] = asked_as._replace(label=label)
            self._write(entries)
        if refusals:
            raise refusals[0]

    def undo(self, document: int) -> None:
        with self.lock:
            if document in self.known.entries:
                self._write({self.documents.keys[document]: None})

    def _write(self, entries: Mapping[str, Entry | None]) -> None:
        self.journal.add(entries)
        self._changes += len(entries)
        self._read_journal()

    def _give_up(self) -> None:
        assert self.known.standing
        self.journal.give_up(len(self.known.standing.drawn), len(self.known.entries))
        self.fit = None
        self._read_journal()

    @property
    def log_alpha(self) -> float:
        return math.log(1 - CONFIDENCE) + sum(each.log_carry for each in self.known.past)

    @property
    def undone(self) -> list[int]:
        places = self.documents.places
        return [places[key] for key in self.journal.undone if key in places]

    @property
    def skipped_rows(self) -> int:
        known = self.known
        return int(self.documents.rows[~known.is_open & (known.labels == NO_LABEL)].sum())

    @property
    def promised(self) -> bool:
        if self.skipped_rows > self.allowed or self.undone:
            return False
        if not self.known.is_open.any():
            return True
        standing = self.known.standing
        return bool(standing and standing.passes(self.log_alpha) and not self._unguarded(standing))

    @property
    def is_over(self) -> bool:
        """Whether more labels are of no use. Too many skips rule the promise out."""
        return self.promised or self.skipped_rows > self.allowed

    def _unguarded(self, standing: Standing) -> bool:
        """Whether a class has turned out to need a limit that this check lacks."""
        if standing.check.promise.miss is None and not self._auto:
            return False
        final = np.where(self.known.labels == NO_LABEL, self.answers, self.known.labels)
        limited = standing.check.promise.miss or {}
        assert isinstance(limited, dict)
        newly = self._miss(self.known, final).keys() - limited.keys()
        return bool(newly or (self._auto and standing.swallowed))

    def _miss(self, known: Known, final: Indices) -> dict[str, float]:
        """The classes' limits, for a column in which the documents have these labels."""
        miss, documents = self.promise.miss, self.documents
        if isinstance(miss, dict):
            return miss
        if self._auto:
            miss = auto_miss(self.promise.tolerance, final[documents.of_row], documents.of_row)
        if miss:
            seen = {*known.labels.tolist(), *np.flatnonzero(documents.given_rows).tolist()}
            return {known.classes[at]: miss for at in sorted(seen - {NO_LABEL})}
        swallowed = (each.swallowed for each in known.past if self._auto)
        return dict.fromkeys(sorted(set().union(*swallowed) & set(known.classes)), AUTO_MISS)

    @property
    def answers(self) -> Indices:
        """The model's, by document. They are frozen during a check."""
        known = self.known
        source = known.standing or self.fit
        if source is None or not source.classes:
            return np.full(len(known.labels), NO_LABEL)
        numbers = {name: at for at, name in enumerate(known.classes)}
        return np.array([numbers.get(name, NO_LABEL) for name in source.classes])[source.answers]

    @property
    def round_size(self) -> int:
        if self.known.standing:
            return _SMALLEST_ROUND
        size = _ROUND_SHARE * len(self.known.entries)
        return int(np.clip(size, _SMALLEST_ROUND, _LARGEST_ROUND))

    def upcoming(self, count: int) -> list[int]:
        """Until there is a fit, they are in random order."""
        with self.lock:
            known = self.known
            if self.is_over:
                return []
            drawn = known.standing.draws[len(known.standing.drawn) :] if known.standing else ()
            order = chain(self.undone, drawn, self._queue, self._shuffled)
            return list(islice(_each_once(order, known.is_open), count))

    def _recent(self, known: Known) -> list[pacing.Recent]:
        numbers = {name: at for at, name in enumerate(known.classes)}
        recent = [
            pacing.Recent(numbers[entry.guess], known.labels[at], self.documents.rows[at])
            for at, entry in known.entries.items()
            if entry.guess in numbers and entry.label is not None
        ]
        return recent[-max(_RECENT, int(_RECENT_SHARE * len(known.entries))) :]

    def _review(self, standing: Standing) -> tuple[bool, float]:
        numbers = [
            standing.classes.index(name) if name in standing.classes else 0
            for name in self.known.classes
        ]
        recent = [
            each._replace(guess=numbers[each.guess], label=numbers[each.label])
            for each in self._recent(self.known)
        ]
        return pacing.review(standing, recent, self.log_alpha)

    def advance(self, *, at_once: bool = True) -> None:
        """Give up a failing check, refit, and begin a check. Unless `at_once`, a round is awaited."""
        with self.lock:
            if (standing := self.known.standing) and not (self.is_over or self.undone):
                if self._unguarded(standing) or not self._review(standing)[0]:
                    self._give_up()
            known, changes, log_alpha = self.known, self._changes, self.log_alpha
            awaited = 1 if at_once or self.is_over else self.round_size
            is_filled = not (known.is_open.any() or self.skipped_rows)
            if known.standing or is_filled or (self.fit and changes < awaited):
                return
        learner = self._learner()
        with self.lock:  # Reading the documents may have taken long.
            known, changes = self.known, self._changes
        fit, queue, check = self._refit(learner, known, log_alpha)
        with self.lock:
            self.fit, self._queue, self._changes = fit, queue, self._changes - changes
            if check and not self.undone:
                self.journal.begin(self._terms, check)
                self._queue = {}
                self._read_journal()

    def _refit(
        self, learner: QuickLearner, known: Known, log_alpha: float
    ) -> tuple[Fit, dict[int, Entry], Check | None]:
        documents, asked = self.documents, len(known.entries)
        from_file = self._shuffled[documents.given[self._shuffled] != NO_LABEL].tolist()
        taught = np.array([*from_file, *known.entries], int)
        taught = taught[known.labels[taught] != NO_LABEL]
        labels, options = known.labels[taught], len(known.classes)
        logprobs = learner.logprobs(taught, labels, options, self._seed)
        open_ones = self._shuffled[known.is_open[self._shuffled]]
        size, seen = self.round_size, [*from_file, *known.entries]

        # The file's own labels may all be of a few classes, so each class's count only so far.
        covered = np.minimum(documents.given_rows, _COVER_AN_OPTION).sum()
        covered += sum(entry.stage == "cover" for entry in known.entries.values())
        is_covering = covered < max(_LEAST_COVER, _COVER_AN_OPTION * options)
        # Answering alike everywhere passes only if the caller has waived the rare classes.
        fewest_classes = 2 if self._auto or self.promise.miss else 1
        is_covering |= len(set(labels.tolist())) < fewest_classes
        if is_covering:
            picks = pick_rows(open_ones, None, learner.vectors, 2 * size, seen)
            queue = dict.fromkeys(picks, Entry(None, "cover"))
        if logprobs is None:
            return Fit([], np.zeros(0, int), None, None, asked), queue, None

        probabilities, answers = np.exp(logprobs), logprobs.argmax(axis=1)
        wrong = (probabilities * self.promise.wrong(answers[:, None], np.arange(options))).sum(1)
        if len(taught) < _LEAST_COVER // 2 or len(set(labels.tolist())) < fewest_classes:
            return Fit(known.classes, answers, None, None, asked), queue, None
        check = self._freeze(known, answers, wrong)
        standing, recent = Standing(check, known.names), self._recent(known)
        losses = pacing.expected_losses(standing, probabilities)
        is_ready, remaining = pacing.plan(standing, losses, recent, asked, log_alpha)
        fit = Fit(known.classes, answers, wrong, remaining, asked)
        if is_covering:
            return fit, queue, None
        doubts = doubt(probabilities) * documents.rows
        is_learning = not recent or np.mean([e.guess != e.label for e in recent]) > _STILL_LEARNING
        picks = pick_rows(open_ones, doubts, learner.vectors if is_learning else None, size, seen)
        picks += pick_rows(open_ones, doubts, None, 5 * size)  # For while the next refit runs.
        queue = {at: Entry(None, "doubt", known.classes[answers[at]]) for at in picks}
        return fit, queue, check if is_ready and asked >= self._pause_until else None

    def _freeze(self, known: Known, answers: Indices, wrong: Floats) -> Check:
        documents = self.documents
        final = np.where(known.labels == NO_LABEL, answers, known.labels)
        rows = np.repeat(np.arange(len(answers)), documents.rows * known.is_open)
        random = np.random.default_rng([self._seed, 1, len(known.past)])
        return Check(
            promise=self.promise.model_copy(update={"miss": self._miss(known, final) or None}),
            classes=known.classes,
            given=documents.given_rows.tolist(),
            documents=documents.keys,
            rows=documents.rows.tolist(),
            answers=answers.tolist(),
            draws=random.permutation(rows).tolist(),
            expected=float(wrong[rows].sum() / max(len(rows), 1)),
        )

    @property
    def _pause_until(self) -> float:
        """Each check that fails makes the next one longer, so they are tried ever more rarely."""
        failed = [each.asked or 0 for each in self.journal.attempts if each.terms == self._terms]
        if not failed:
            return 0
        return failed[-1] + max(failed[-1] * _PAUSE, _SMALLEST_ROUND) * 2.0 ** len(failed)

    @property
    def stage(self) -> Stage:
        return (
            "check"
            if self.known.standing
            else next(iter(self._queue.values()), Entry(None, "random")).stage
        )

    @property
    def error(self) -> float | None:
        """An estimate of the share of all the rows that are wrong or skipped."""
        known, rows = self.known, self.documents.rows * self.known.is_open
        if standing := known.standing:
            errors = standing.losses(standing.limits[0]).sum()
            errors += _TRUSTED_DRAWS * standing.check.expected
            wrong = rows.sum() * errors / (len(standing.drawn) + _TRUSTED_DRAWS)
        elif self.fit and self.fit.wrong is not None:
            wrong = rows @ self.fit.wrong
        elif wrong := rows.sum():
            return None
        return float(wrong + self.skipped_rows) / len(self.documents.of_row)

    @property
    def remaining(self) -> int | None:
        """About how many more labels the promise will take."""
        known = self.known
        if self.is_over:
            return 0
        if known.standing:
            labels = self._review(known.standing)[1]
        elif self.fit and self.fit.remaining is not None:
            labels = self.fit.remaining - (len(known.entries) - self.fit.asked)
        else:
            return None
        return int(np.clip(labels, 1, known.is_open.sum()))


def _each_once(documents: Iterator[int], is_wanted: Flags) -> Iterator[int]:
    given = set()
    for at in documents:
        if is_wanted[at] and at not in given:
            given.add(at)
            yield int(at)
