"""Choose the rows to label next: a random sample that may certify, and picks that only fit."""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ots.errors import OtsError
from ots.jobs.backlog.answering import Answerer
from ots.jobs.backlog.handout import Chosen, Handout, check_draw
from ots.jobs.backlog.reading import Backlog, Chunk
from ots.jobs.picks import PickStore, document_key, key_of, name_key, probability_keys
from ots.questions import as_text
from ots.rules.gate import is_junk
from ots.rules.rule import Rule
from ots.stats.picking import CANDIDATES, doubt, pick_rows
from ots.tables.cells import cell_text, is_blank
from ots.tables.groups import same_text
from ots.tables.rows import Row
from ots.tables.samples import PICKED, RANDOM, ROW_COLUMN, SAMPLE_COLUMN, Mark

RANDOM_SHARE = 1.0  # In benchmarks/picking.py, picks raise accuracy and lower the share automated.
_NAME_DIGITS = 12

_log = logging.getLogger(__name__)


def label_options(backlog: Backlog) -> dict[str, list[str]]:
    """What a person may write in each label column. A drop-down list takes only one label."""
    return {
        column: [] if each.part else each.answers
        for each in backlog.subjects
        for column in each.label_columns
    }


def random_count(count: int, share: float) -> int:
    return math.ceil(round(count * share, 6))


class _Candidate(NamedTuple):
    lot: float
    doubt: float
    text: str | None
    row: Row
    name: str  # For the column ots_row, where there is no document.
    probabilities: list[np.ndarray]  # Each question's, as the table gives them.


class Picker:
    def __init__(self, backlog: Backlog, count: int, random_share: float, seed: int) -> None:
        check_draw(count, random_share, seed)
        self._drawn = random_count(count, random_share)
        self._backlog, self.count, self._seed = backlog, int(count), seed
        own = [SAMPLE_COLUMN] if backlog.has_documents else [ROW_COLUMN, SAMPLE_COLUMN]
        self.handout = Handout(backlog.rows, count, label_options(backlog), own)
        self._fitted_on = key_of(*(each.rule.fitted_on.data_sha256 for each in backlog.subjects))
        self._copies = Counter[str]()

    def choose(self, answerer: Answerer) -> list[Chosen]:
        """In random order, so that a labeller who stops early still leaves a random sample."""
        random, store = np.random.default_rng(self._seed), PickStore(answerer.cache_dir)
        if not self._backlog.has_documents:  # Even with another store, a new round draws anew.
            random = np.random.default_rng([self._seed, int(self._fitted_on, 16)])
        skips_junk = all(_stops_junk(each.rule) for each in self._backlog.subjects)
        drawn: list[_Candidate] = []
        doubtful: list[_Candidate] = []
        for chunk in self._backlog.answered(answerer):
            new = self._not_given_out(list(self._candidates(chunk, random)), store)
            sound = [each for each in new if each.text is None or not is_junk(each.text)]
            # The lots know nothing of the answers. Spare ones stand in if picks run short.
            drawn += sound if skips_junk else new
            drawn = heapq.nsmallest(self.count, drawn, key=lambda each: each.lot)
            ranked = sorted(doubtful + sound, key=lambda each: (-each.doubt, each.lot))
            doubtful = list(islice(_distinct(ranked, set()), (CANDIDATES + 1) * self.count))
        marked = self._mark(drawn, doubtful)
        store.remember(self._keyed(marked), self._fitted_on)
        choices = []
        for each, mark in (marked[at] for at in random.permutation(len(marked))):
            cells = {ROW_COLUMN: each.name, SAMPLE_COLUMN: mark}
            choices.append(Chosen(each.row, {name: cells[name] for name in self.handout.own}))
        return choices

    def _mark(
        self, drawn: list[_Candidate], doubtful: list[_Candidate]
    ) -> list[tuple[_Candidate, Mark]]:
        if not drawn:
            raise OtsError(
                f"{self._backlog.rows.name} has no row to pick: each is labelled already, or "
                "cannot be answered. Give a file of new rows."
            )
        if len(drawn) < self.count:
            _log.warning("Only %s rows are unlabelled, so all are taken.", f"{len(drawn):,}")
            return [(each, RANDOM) for each in drawn]
        wanted = self._drawn
        rest = list(_distinct(doubtful, set(map(_identity, drawn[:wanted]))))
        texts = [each.text or "" for each in rest] if self._backlog.has_documents else None
        picks = pick_rows(np.array([each.doubt for each in rest]), texts, self.count - wanted)
        chosen = {each.row.position: (each, RANDOM) for each in drawn[:wanted]}
        chosen |= {rest[at].row.position: (rest[at], PICKED) for at in picks}
        # What is left after picking is no random sample either.
        spare = [each for each in drawn if each.row.position not in chosen]
        return [*chosen.values(), *((each, PICKED) for each in spare[: self.count - len(chosen)])]

    def _candidates(self, chunk: Chunk, random: np.random.Generator) -> Iterator[_Candidate]:
        subjects, has_text = self._backlog.subjects, self._backlog.has_documents
        known = [
            each.origin.row_marks.holds(row.document or "" for row in chunk.rows)
            if has_text and each.origin and each.origin.row_marks
            else [False] * len(chunk.rows)
            for each in subjects
        ]
        doubts = [doubt(each.decisions.probabilities) for each in chunk.answers]
        for at, (row, lot) in enumerate(
            zip(chunk.rows, random.random(len(chunk.rows)), strict=True)
        ):
            name = "" if has_text else self._name(row)
            labelled = all(
                seen[at] or any(self._has_label(row, column) for column in each.label_columns)
                for each, seen in zip(subjects, known, strict=True)
            )
            places = [
                place
                for answers, own in zip(chunk.answers, chunk.places, strict=True)
                if isinstance(place := own[at], int) and place not in answers.unread
            ]
            if labelled or len(places) < len(subjects):
                continue
            unsure = sum(each[place] for each, place in zip(doubts, places, strict=True))
            given = [
                cases.probabilities[place].copy()
                for cases, place in zip(chunk.cases, places, strict=True)
                if cases.probabilities is not None
            ]
            text = same_text(as_text(row.document)) if has_text else None
            yield _Candidate(lot, unsure / len(places), text, row, name, given)

    def _has_label(self, row: Row, name: str) -> bool:
        return (at := self.handout.found[name]) is not None and not is_blank(row.cells[at])

    def _name(self, row: Row) -> str:
        """From its cells, and how many equal rows came before, so that sorting changes nothing."""
        ours = self.handout.found.values()
        cells = key_of(*(cell_text(cell) for at, cell in enumerate(row.cells) if at not in ours))
        self._copies[cells] += 1
        return f"row-{key_of(cells, self._copies[cells])[:_NAME_DIGITS]}"

    def _not_given_out(self, candidates: list[_Candidate], store: PickStore) -> list[_Candidate]:
        """A calibration knows its rows only by their documents. The store stands in for that."""
        keys = [name_key(each.name) for each in candidates]
        earlier = {
            key
            for key, times in store.recall(keys).items()
            if any(each.fitted_on != self._fitted_on for each in times)
        }
        return [each for each, key in zip(candidates, keys, strict=True) if key not in earlier]

    def _keyed(self, marked: list[tuple[_Candidate, Mark]]) -> Iterator[tuple[str, Mark]]:
        """By everything that may be left to know a row by."""
        if self._backlog.has_documents:
            yield from ((document_key(each.text or ""), mark) for each, mark in marked)
        yield from ((name_key(each.name), mark) for each, mark in marked)
        for at, subject in enumerate(self._backlog.subjects):
            if not subject.asked.probability:
                continue
            given = [each.probabilities[at].tolist() for each, _ in marked]
            keys = probability_keys(subject.asked.probability, given)
            yield from zip(keys, (mark for _, mark in marked), strict=True)


def _stops_junk(rule: Rule) -> bool:
    """Junk that could be automated belongs in a random sample, to be tested with the rest."""
    if rule.gate:
        return rule.gate.stops_junk
    return not rule.threshold and rule.needs_vectors  # Its threshold will come with a gate.


def _identity(candidate: _Candidate) -> str | int:
    return candidate.text or candidate.row.position


def _distinct(candidates: list[_Candidate], taken: set[str | int]) -> Iterator[_Candidate]:
    for each in candidates:
        if _identity(each) not in taken:
            taken.add(_identity(each))
            yield each
