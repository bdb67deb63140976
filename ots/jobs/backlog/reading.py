"""A table's rows, answered a chunk at a time."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tqdm import tqdm

from ots.errors import OtsError
from ots.jobs.backlog.answering import Answerer, Case, needs_documents
from ots.jobs.backlog.subjects import Names, Subject, state_columns
from ots.questions import as_text
from ots.rules.file import Calibration
from ots.rules.predictor import Prediction
from ots.tables.columns import locate, named
from ots.tables.probabilities import read_probabilities
from ots.tables.rows import InputRow, Rows, open_rows
from ots.tables.scheme import Options, Scheme
from ots.tables.table import Row

# Large enough to keep Ray's workers busy, and small enough that hidden states take little memory.
_CHUNK_ROWS, _CHUNK_CHARACTERS = 2048, 8_000_000


class Chunk(NamedTuple):
    """For each subject: its answers, and for each row its place in those, or why it has none."""

    rows: list[InputRow]
    answers: list[Prediction]
    places: list[list[int | str]]


class Backlog:
    """`state` is empty where the rule needs no documents and the table has none."""

    def __init__(
        self,
        data: Any,
        calibration: Calibration,
        subjects: Sequence[Subject],
        state: Names,
        sheet: str | None,
    ) -> None:
        self.subjects, self.state = subjects, state_columns(subjects, state)
        self.needs_documents = needs_documents(calibration, subjects)
        self._asked = [each.asked for each in subjects]
        names = [_columns(each.probability) for each in self._asked]
        self._given = [[named("probability", name) for name in own] for own in names]
        if self.needs_documents or (state is not None and self.state):
            with in_own_words():
                self.rows: Rows = open_rows(data, self.state, sheet)
        else:
            with in_own_words(state_is="probability"):
                self.rows = open_rows(data, list(dict.fromkeys(names[0])), sheet)
            if self.state and all(self.rows.find(name) is not None for name in self.state):
                self.rows = open_rows(data, self.state, sheet)
            else:
                self.state = []
        with in_own_words():
            columns = [column for own in self._given for column in own]
            self._at = locate(self.rows.header, columns, self.rows.name)

    def answered(
        self, answerer: Answerer, rows: Iterable[InputRow] | None = None, count: int | None = None
    ) -> Iterator[Chunk]:
        """All the rows, or `count` of them."""
        total = (self.rows.count if count is None else count) * len(self.subjects)
        with progress(total, self.rows.name, slow=self.needs_documents) as advance:
            for some in _chunks(self.rows if rows is None else rows):
                found = [self._cases(some, at) for at in range(len(self.subjects))]
                cases = [[each for each in own if isinstance(each, Case)] for own in found]
                advance(len(some) * len(cases) - sum(map(len, cases)))
                answers = answerer.answer(cases, self.rows.name, advance)
                yield Chunk(some, answers, list(map(_places, found, answers)))

    def _cases(self, rows: list[InputRow], at: int) -> list[Case | str]:
        asked, columns = self._asked[at], self._given[at]
        reasons = [row.reason if self.needs_documents or _is_aside(row) else None for row in rows]
        given: list[tuple[float, ...] | None] = [None] * len(rows)
        if columns:
            cells = [
                Row(row.position, row.place, {} if why else self._cells(row))
                for row, why in zip(rows, reasons, strict=True)
            ]
            scheme = Scheme(asked.type, Options.of(self.subjects[at].answers), None)
            with in_own_words():
                given = read_probabilities(cells, asked, columns, [scheme] * len(rows))
        return [
            why
            or (
                "a probability is blank"
                if columns and shares is None
                else Case(row.place, row.document or "", shares)
            )
            for row, why, shares in zip(rows, reasons, given, strict=True)
        ]

    def _cells(self, row: InputRow) -> dict[Any, Any]:
        return {column: row.cells[at] for column, at in self._at.items()}


def _is_aside(row: InputRow) -> bool:
    return (row.reason or "").startswith("a row")


def _columns(probability: str | Mapping[str, str] | None) -> list[str]:
    return [probability] if isinstance(probability, str) else list((probability or {}).values())


def _chunks(rows: Iterable[InputRow]) -> Iterator[list[InputRow]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += len(as_text(row.document))
        if len(chunk) == _CHUNK_ROWS or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _places(found: list[Case | str], answers: Prediction) -> list[int | str]:
    places: list[int | str] = []
    at = 0
    for each in found:
        if isinstance(each, str):
            places.append(each)
            continue
        places.append(answers.withheld.get(at, at))
        at += 1
    return places


@contextmanager
def progress(total: int, title: str, *, slow: bool) -> Iterator[Callable[[int], object]]:
    pause = 0.2 if sys.stderr.isatty() else 15  # In a log file, every refresh is another line.
    with tqdm(
        total=total,
        desc=title,
        unit="answer",
        mininterval=pause,
        miniters=1,  # Stored rows come in thousands, and would hide the slow ones after them.
        smoothing=0.1,
        delay=0 if slow else 2,
    ) as bar:
        yield bar.update


@contextmanager
def in_own_words(state_is: str = "state") -> Iterator[None]:
    """The readers of tables advise a task's keys, and here there is no task."""
    try:
        yield
    except OtsError as error:
        text = str(error).replace("task.state", f"task.{state_is}")
        text = text.replace(
            "Set task.probability to one of them.",
            "The calibration was fitted on the probabilities in that column, so add or rename it.",
        )
        text = text.replace("task.path, ", "").replace("task.probability names", "it is")
        raise OtsError(re.sub(r"\btask\.(state|label|group|sheet)\b", r"--\1", text)) from None
