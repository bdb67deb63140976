"""Choose the rows to label next: a random sample that may certify, and picks that only fit."""

import heapq
import logging
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ots.errors import OtsError
from ots.jobs.backlog.answering import Answerer
from ots.jobs.backlog.reading import Backlog, Chunk
from ots.questions import as_text
from ots.stats.picking import CANDIDATES, doubt, pick_rows
from ots.tables.cells import is_blank
from ots.tables.examples import PICKED, SAMPLE_COLUMN
from ots.tables.groups import same_text
from ots.tables.rows import Row
from ots.tables.write import Destination, write_rows

if TYPE_CHECKING:
    import pandas as pd

RANDOM, RANDOM_SHARE = "random", 0.5

_log = logging.getLogger(__name__)


def random_count(count: int, share: float = RANDOM_SHARE) -> int:
    return math.ceil(round(count * share, 6))


class _Candidate(NamedTuple):
    lot: float
    doubt: float
    text: str | None
    row: Row


class Picker:
    def __init__(self, backlog: Backlog, count: int, random_share: float, seed: int) -> None:
        if not isinstance(count, int | np.integer) or count < 1 or seed < 0:
            raise OtsError("pick is a number of rows, 1 or more, and seed is 0 or more.")
        if not 0 <= random_share <= 1:
            raise OtsError(f"The random share is {random_share}. Give a number from 0 to 1.")
        self._drawn = random_count(count, random_share)
        self._backlog, self.count, self._seed = backlog, int(count), seed
        names = [each.name for each in backlog.subjects]
        self._found = {name: backlog.rows.find(name) for name in [*names, SAMPLE_COLUMN]}
        self.added: dict[str, type] = {name: str for name, at in self._found.items() if at is None}

    def choose(self, answerer: Answerer) -> list[tuple[Row, str]]:
        """In random order, so that a labeller who stops early still leaves a random sample."""
        random, wanted = np.random.default_rng(self._seed), self._drawn
        drawn: list[_Candidate] = []
        doubtful: list[_Candidate] = []
        for chunk in self._backlog.answered(answerer):
            new = list(self._candidates(chunk, random))
            # The lots know nothing of the answers. Spare ones stand in if picks run short.
            drawn = heapq.nsmallest(self.count, drawn + new, key=lambda each: each.lot)
            ranked = sorted(doubtful + new, key=lambda each: (-each.doubt, each.lot))
            doubtful = list(islice(_distinct(ranked, set()), (CANDIDATES + 1) * self.count))
        if not drawn:
            raise OtsError(
                f"{self._backlog.rows.name} has no row to pick: each is labelled already, or "
                "cannot be answered. Give a file of new rows."
            )
        if len(drawn) < self.count:
            _log.warning("Only %s rows are unlabelled, so all are taken.", f"{len(drawn):,}")
            return [(each.row, RANDOM) for each in drawn]

        rest = list(_distinct(doubtful, set(map(_identity, drawn[:wanted]))))
        texts = [each.text or "" for each in rest] if self._backlog.has_documents else None
        picks = pick_rows(np.array([each.doubt for each in rest]), texts, self.count - wanted)
        chosen = {each.row.position: (each.row, RANDOM) for each in drawn[:wanted]}
        chosen |= {rest[at].row.position: (rest[at].row, PICKED) for at in picks}
        # What is left after picking is no random sample either.
        spare = (each.row for each in drawn if each.row.position not in chosen)
        chosen |= {row.position: (row, PICKED) for row in islice(spare, self.count - len(chosen))}
        marked = list(chosen.values())
        return [marked[at] for at in random.permutation(len(marked))]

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
            labelled = all(
                seen[at] or self._has_label(row, each.name)
                for each, seen in zip(subjects, known, strict=True)
            )
            own = [
                each[place]
                for each, answers, places in zip(doubts, chunk.answers, chunk.places, strict=True)
                if isinstance(place := places[at], int) and place not in answers.unread
            ]
            if len(own) == len(subjects) and not labelled:
                text = same_text(as_text(row.document)) if has_text else None
                yield _Candidate(lot, sum(own) / len(own), text, row)

    def _has_label(self, row: Row, name: str) -> bool:
        return (at := self._found[name]) is not None and not is_blank(row.cells[at])

    def write(self, start: Callable[[], Answerer], output: Destination) -> list[str]:
        """Returns the rows' marks."""
        rows, own = self._backlog.rows, self._found[SAMPLE_COLUMN]
        with (
            write_rows(output, rows, self.added, min(self.count, rows.count)) as write,
            start() as answerer,
        ):
            for row, mark in (chosen := self.choose(answerer)):
                cells: list[Any] = [*row.cells, *[None] * len(self.added)]
                cells[-1 if own is None else own] = mark
                write(cells)
        return [mark for _, mark in chosen]

    def marked(self, frame: "pd.DataFrame", chosen: list[tuple[Row, str]]) -> "pd.DataFrame":
        """`frame` holds the chosen rows, and gets the columns that `write` would add."""
        for name in self.added:
            frame[name] = None
        own = self._found[SAMPLE_COLUMN]
        frame[SAMPLE_COLUMN if own is None else frame.columns[own]] = [mark for _, mark in chosen]
        return frame


def _identity(candidate: _Candidate) -> str | int:
    return candidate.text or candidate.row.position


def _distinct(candidates: list[_Candidate], taken: set[str | int]) -> Iterator[_Candidate]:
    for each in candidates:
        if _identity(each) not in taken:
            taken.add(_identity(each))
            yield each
