"""Decide which documents to ask next: first a cover, then the doubtful, then a check's draws.

All that lasts is in the journal, so a new `Loop` goes on where another stopped. One thread may
`advance` it while others label.
"""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.batch import NO_LABEL
from ots.certify.columns import Check, Standing
from ots.certify.counting import AUTO_MISS, auto_miss
from ots.errors import OtsError
from ots.jobs.label import pacing
from ots.jobs.label.journal import Entry, Journal, Label
from ots.jobs.label.labels import Documents, Labels
from ots.jobs.picks import key_of
from ots.learn.quick import QuickLearner
from ots.rules.promises import CONFIDENCE, Promise
from ots.settings import Settings
from ots.stats.picking import doubt, pick_rows

_LEAST_COVER, _COVER_AN_OPTION = 30, 2
_SMALLEST_ROUND, _LARGEST_ROUND, _ROUND_SHARE = 10, 100, 0.04  # Of the labels so far.
_RECENT, _RECENT_SHARE = 60, 0.08
_STILL_LEARNING = 0.5  # While more of the picks are wrong, they are also spread out.
_TRUSTED_DRAWS = 10  # What the model's own estimate is worth beside a check's.
_Read = Callable[[], QuickLearner]
_Queue = dict[int, str | None]  # The documents to ask, with the model's guesses.


class Fit(NamedTuple):
    classes: list[str]
    answers: Indices
    wrong: Floats | None = None  # By document, the chance of that, if there are labels enough.
    total: float | None = None  # About how many labels it will take in all.


class Loop:
    """The settings' `miss` names any class as the documents' schema does."""

    def __init__(self, documents: Documents, journal: Journal, settings: Settings, read: _Read):
        self.documents, self.journal, self.settings = documents, journal, settings
        self.lock, self.changed, self._learner = threading.RLock(), threading.Event(), cache(read)
        self._promise = Promise(risk=settings.risk, tolerance=settings.tolerance)
        self._terms = key_of(documents.digest, settings.risk, settings.tolerance, settings.miss)
        self._shuffled = np.random.default_rng([settings.seed, 0]).permutation(len(documents.keys))
        self._queue: _Queue = {}
        self._changes = 0  # Since the last fit.
        self.fit: Fit | None = None
        self.known = Labels(documents, journal)
        if self.known.standing and journal.attempts[-1].terms != self._terms:
            self._give_up(self.known.standing)

    def add(self, labels: Mapping[int, Label | None], place: str) -> None:
        """By document. If one is refused, the others are still saved."""
        with self.lock:
            entries, refusals = dict[str, Entry | None](), list[OtsError]()
            for at, label in labels.items():
                try:
                    self.known.class_of(label, place)
                    entries[self.documents.keys[at]] = Entry(label, self._queue.get(at))
                except OtsError as error:
                    refusals.append(error)
            self._write(entries)
        if refusals:
            raise refusals[0]

    def undo(self, document: int) -> None:
        with self.lock:
            self._write({self.documents.keys[document]: None})

    def _write(self, entries: Mapping[str, Entry | None]) -> None:
        self.journal.add(entries)
        self.known = Labels(self.documents, self.journal)
        self._changes += len(entries)
        self.changed.set()

    def _give_up(self, standing: Standing) -> None:
        self.journal.give_up(len(standing.drawn))
        self.known, self.fit = Labels(self.documents, self.journal), None

    @property
    def _log_alpha(self) -> float:
        return float(np.log(1 - CONFIDENCE)) + sum(each.log_carry for each in self.known.past)

    @property
    def has_skipped_too_many(self) -> bool:
        return self.known.skipped_rows / len(self.documents.of_row) > self.settings.risk

    @property
    def promised(self) -> bool:
        if self.has_skipped_too_many or self.known.undone:
            return False
        if not (self.known.is_open.any() and (standing := self.known.standing)):
            return not self.known.is_open.any()
        return standing.passes(self._log_alpha) and not self._is_outdated(standing)

    @property
    def is_over(self) -> bool:
        return self.promised or self.has_skipped_too_many

    def _is_outdated(self, standing: Standing) -> bool:
        """Whether, since the check began, a class has gone or has turned out to need a limit."""
        limits = standing.check.promise.miss_limits(list(self._miss(self.known, self.answers)))
        return 1 in limits or not set(standing.check.classes) <= set(self.known.classes)

    def _miss(self, known: Labels, answers: Indices) -> dict[str, float]:
        """The classes' limits, if the documents without a label get these answers."""
        miss, of_row = self.settings.miss, self.documents.of_row
        if isinstance(miss, Mapping):
            return dict(miss)
        final = np.where(known.labels == NO_LABEL, answers.clip(0), known.labels)[of_row]
        limit = auto_miss(self.settings.tolerance, final, of_row) if miss == "auto" else miss
        if limit is None:
            lost = set().union(*(each.swallowed for each in [*known.past, known.standing] if each))
            return {name: AUTO_MISS for name in known.classes if name in lost}
        seen = np.union1d(known.labels, np.flatnonzero(self.documents.given_rows))
        return {known.classes[at]: limit for at in seen if at != NO_LABEL and limit < 1}

    @property
    def answers(self) -> Indices:
        """The model's, by document. They are frozen during a check."""
        if not (source := self.known.standing or self.fit):
            return np.full(len(self.documents.keys), NO_LABEL)
        numbers = [self.known.numbers.get(name, NO_LABEL) for name in source.classes]
        return np.array(numbers)[source.answers]

    @property
    def round_size(self) -> int:
        size = 0 if self.known.standing else _ROUND_SHARE * len(self.known.entries)
        return int(np.clip(size, _SMALLEST_ROUND, _LARGEST_ROUND))

    def upcoming(self, count: int) -> list[int]:
        """Until there is a fit, they are in random order."""
        known = self.known
        draws = known.standing.draws if known.standing else ()
        order = np.fromiter(chain(known.undone, draws, self._queue, self._shuffled), int)
        order = order[known.is_open[order]]
        return [] if self.is_over else list(dict.fromkeys(order.tolist()))[:count]

    def advance(self, *, at_once: bool = True) -> None:
        """Give up a failing check, refit, and begin a check. Unless `at_once`, await a round."""
        with self.lock:
            if (standing := self.known.standing) and not (self.is_over or self.known.undone):
                is_hopeless = standing.log_wealths[:, -1].min() <= np.log(pacing.HOPELESS)
                if is_hopeless or self._is_outdated(standing):
                    self._give_up(standing)
            awaited = 1 if at_once or self.is_over else self.round_size
            is_filled = not (self.known.is_open.any() or self.known.skipped_rows)
            if self.known.standing or is_filled or (self.fit and self._changes < awaited):
                return
        self._learner()  # The first call reads every document, and labels may come meanwhile.
        self._changes = 0
        fit, queue, check = self._refit(self.known)
        with self.lock:
            self.fit, self._queue = fit, queue
            if check:
                self.journal.begin(self._terms, check)
                self.known, self._queue = Labels(self.documents, self.journal), {}

    def _refit(self, known: Labels) -> tuple[Fit | None, _Queue, Check | None]:
        learner = self._learner()
        documents, order, size = self.documents, self._shuffled, self.round_size
        seen = np.array([*order[documents.given[order] != NO_LABEL], *known.entries], int)
        taught, open_ones = seen[known.labels[seen] != NO_LABEL], order[known.is_open[order]]
        labels, options, asked = known.labels[taught], len(known.classes), len(known.entries)
        # One answer for every row may pass only if the caller has waived the rare classes.
        has_classes = len(set(labels)) >= (1 if self.settings.miss == 1 else 2)
        # The file's own labels may all be of a few classes, so each class's count only so far.
        covered = asked + documents.given_rows.clip(0, _COVER_AN_OPTION).sum()
        is_covering = covered < max(_LEAST_COVER, _COVER_AN_OPTION * options) or not has_classes
        cover = pick_rows(open_ones, None, learner.vectors, 2 * size, seen) if is_covering else []
        picked = np.isin(taught, [at for at, entry in known.entries.items() if entry.guess])
        if (logprobs := learner.answer(taught, labels, picked, options)) is None:
            return None, dict.fromkeys(cover), None
        probabilities, answers = np.exp(logprobs), logprobs.argmax(axis=1)
        if is_covering and (len(taught) < _LEAST_COVER // 2 or not has_classes):
            return Fit(known.classes, answers), dict.fromkeys(cover), None

        wrong = (probabilities * self._promise.wrong(answers[:, None], np.arange(options))).sum(1)
        check, recent = self._freeze(known, answers, wrong), self._recent(known)
        standing = Standing(check, known.names, None)
        is_ready, remaining = pacing.plan(standing, probabilities, recent, asked, self._log_alpha)
        fit = Fit(known.classes, answers, wrong, asked + remaining)
        if is_covering:
            return fit, dict.fromkeys(cover), None
        doubts = doubt(probabilities) * documents.rows
        is_learning = (recent[:, 0] != recent[:, 1]).sum() >= _STILL_LEARNING * len(recent)
        picks = pick_rows(open_ones, doubts, learner.vectors if is_learning else None, size, seen)
        picks += pick_rows(open_ones, doubts, None, 5 * size)  # For while the next refit runs.
        if known.past and known.past[-1].log_carry:  # Each failure makes the next check longer.
            is_ready &= asked >= known.past[-1].asked + size * 2.0 ** len(known.past)
        return fit, {at: known.classes[answers[at]] for at in picks}, check if is_ready else None

    def _recent(self, known: Labels) -> Indices:
        """The guess, the label and the rows of the latest picks."""
        picks = [
            (known.numbers[entry.guess], known.labels[at], self.documents.rows[at])
            for at, entry in known.entries.items()
            if entry.guess in known.numbers and entry.label is not None
        ]
        count = max(_RECENT, int(_RECENT_SHARE * len(known.entries)))
        return np.array(picks[-count:], int).reshape(-1, 3)

    def _freeze(self, known: Labels, answers: Indices, wrong: Floats) -> Check:
        rows = np.repeat(np.arange(len(answers)), self.documents.rows * known.is_open)
        random = np.random.default_rng([self.settings.seed, 1, len(known.past)])
        return Check(
            promise=self._promise.model_copy(update={"miss": self._miss(known, answers) or None}),
            classes=known.classes,
            given=self.documents.given_rows.tolist(),
            documents=self.documents.keys,
            rows=self.documents.rows.tolist(),
            answers=answers.tolist(),
            draws=random.permutation(rows).tolist(),
            expected=wrong[rows].sum() / max(len(rows), 1),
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
        return float(wrong + known.skipped_rows) / len(self.documents.of_row)

    @property
    def remaining(self) -> int | None:
        """About how many more labels the promise will take."""
        if self.known.standing:
            labels = pacing.draws_left(self.known.standing, self._log_alpha)
        elif self.fit and self.fit.total:
            labels = self.fit.total - len(self.known.entries)
        else:
            return None
        return int(np.clip(labels, 1, self.known.is_open.sum()))
