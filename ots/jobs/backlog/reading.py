"""A table's rows, answered a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, TypeVar

from ots.jobs.backlog.added import AnswerColumns
from ots.jobs.backlog.answering import Answerer, needs_documents
from ots.jobs.backlog.lists import ListColumns
from ots.jobs.backlog.subjects import Subject, by_column, with_documents
from ots.questions import as_text
from ots.rules.file import Calibration
from ots.rules.predictor import BLANK, Cases, Prediction
from ots.tables.examples import Example
from ots.tables.fields import Fields
from ots.tables.probabilities import read_probabilities
from ots.tables.rows import NOT_TEXT, Row, Rows
from ots.tables.scheme import Options, Scheme
from ots.tables.source import in_blocks
from ots.tables.systems import read_systems

# Large enough to keep Ray's workers busy, and small enough that hidden states take little memory.
_CHUNK_ROWS = 2048
_CHUNK_ANSWERS = 4 * _CHUNK_ROWS  # Each question has its own states, and a multi has many.
_CHARACTERS_A_ROW = 4000  # A longer document counts as several rows.
_Row = TypeVar("_Row", Row, Example)


class Chunk(NamedTuple):
    """For each subject: its answers, and for each row its place in those, or why it has none."""

    rows: list[Row]
    answers: list[Prediction]
    places: list[list[int | str]]
    cases: Sequence[Cases]


class Backlog:
    """A table to answer. Where `fields` names no document, the calibration does."""

    def __init__(
        self, data: Any, calibration: Calibration, subjects: Sequence[Subject], fields: Fields
    ) -> None:
        self.subjects, self.needs_documents = subjects, needs_documents(calibration, subjects)
        fields, optional = with_documents(fields, subjects, needed=self.needs_documents)
        columns = [column for each in subjects for column in each.asked.probabilities_at]
        columns += [column for each in subjects for column in each.asked.systems_at]
        labels = [each.asked.label_at for each in subjects]
        self.rows = Rows(data, fields, [*columns, *labels], [*optional, *labels], whole=True)
        self.has_documents = bool(fields.document) and all(map(self.rows.has, fields.document_at))

    @cached_property
    def added(self) -> list[AnswerColumns | ListColumns]:
        """What predicting adds for each label column."""
        return [
            ListColumns(own, self.rows) if own[0].part else AnswerColumns(own[0], self.rows)
            for own in by_column(self.subjects)
        ]

    def answered(self, answerer: Answerer) -> Iterator[Chunk]:
        with answerer.progress([self.rows.count] * len(self.subjects), self.rows.name) as progress:
            for rows in in_chunks(self.rows, len(self.subjects)):
                cases, places = zip(
                    *(self._cases(rows, each) for each in self.subjects), strict=True
                )
                progress.skip(answerer.timed([len(rows) - len(own.places) for own in cases]))
                answers = answerer.answer(cases, self.rows.name, progress)
                yield Chunk(rows, answers, list(places), cases)

    def _cases(self, rows: list[Row], subject: Subject) -> tuple[Cases, list[int | str]]:
        """Those rows that can be answered, and each row's place among them or why it has none."""
        reasons = {row.position: why for row in rows if (why := self._why_unanswerable(row))}
        usable = [row for row in rows if row.position not in reasons]
        scheme = Scheme(subject.question.type, Options.of(subject.answers), None)
        given = read_probabilities(usable, subject.asked, [scheme] * len(usable))
        for row, shares in zip(usable, given, strict=True):
            if subject.asked.probability and shares is None:
                reasons[row.position] = "a probability is blank"
        usable, numbers = [row for row in usable if row.position not in reasons], count()
        places = [reasons.get(row.position) or next(numbers) for row in rows]
        systems = subject.asked.systems
        said = read_systems(usable, systems, [scheme] * len(usable))[0] if systems else []
        return subject.cases(usable, given, said), places

    def _why_unanswerable(self, row: Row) -> str | None:
        if row.aside:
            return f"a row {row.aside}"
        if self.needs_documents and not row.document:
            return NOT_TEXT if row.document is None else BLANK
        return None


def in_chunks(rows: Iterable[_Row], questions: int) -> Iterator[list[_Row]]:
    return in_blocks(rows, _weight, min(_CHUNK_ROWS, _CHUNK_ANSWERS // questions))


def _weight(row: Row | Example) -> int:
    return 1 + len(as_text(row.document)) // _CHARACTERS_A_ROW
