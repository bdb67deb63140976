"""A table to answer, read a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from ots.batch import Batch, Example
from ots.jobs.backlog.models import ModelOptions, open_predictor
from ots.jobs.backlog.questions import GivenOptions, saved_specs, with_documents
from ots.questions import as_text
from ots.rules.matching import Calibrations, load_calibrations
from ots.rules.predictor import Prediction
from ots.tables.columns import Fields, Names
from ots.tables.load import read_batch
from ots.tables.rows import Row, Rows
from ots.tables.source import in_blocks

# Large enough to keep Ray's workers busy, and small enough that hidden states take little memory.
_CHUNK_ROWS = 2048
_CHUNK_ANSWERS = 4 * _CHUNK_ROWS  # Each question has its own states, and a multi has many.
_CHARACTERS_A_ROW = 4000  # A longer document counts as several rows.
_Row = TypeVar("_Row", Row, Example)
AnsweredChunk = list[tuple[Batch, Prediction]]  # One chunk's, for each question.


class Backlog:
    """It takes `predict`'s arguments. Where `fields` names no document, the calibration does."""

    def __init__(
        self,
        data: Any,
        calibration: Calibrations,
        fields: Fields,
        label: Names,
        question: object,
        options: GivenOptions,
        model: ModelOptions,
    ) -> None:
        self.calibration, self.options = load_calibrations(calibration), model
        self.specs = saved_specs(self.calibration, label, question, options)
        fields, optional = with_documents(fields, self.calibration, self.specs)
        columns = [column for each in self.specs for column in each.columns]
        optional += [each.label_at for each in self.specs]
        self.rows = Rows(data, fields, columns, optional, whole=True)

    def batches(self, rows: Sequence[Row]) -> list[Batch]:
        return [read_batch(rows, spec, self.rows) for spec in self.specs]

    def answered(self) -> Iterator[tuple[list[Row], AnsweredChunk]]:
        """The model is looked for only now."""
        rows: list[Row] = []

        def chunks() -> Iterator[list[Batch]]:
            for rows[:] in in_chunks(self.rows, len(self.specs)):
                yield self.batches(rows)

        with open_predictor(self.calibration, self.specs, self.options) as predictor:
            for answered in predictor.decide_each(chunks(), self.rows.count, self.rows.name):
                yield list(rows), answered

    @property
    def label_options(self) -> dict[str, list[str]]:
        """What a person may write in each label column. A drop-down list takes only one label."""
        return {
            column: [] if spec.part else spec.saved_schema.names
            for spec in self.specs
            for column in spec.remembered_raters or spec.label
        }


def in_chunks(rows: Iterable[_Row], questions: int) -> Iterator[list[_Row]]:
    return in_blocks(rows, _weight, min(_CHUNK_ROWS, _CHUNK_ANSWERS // questions))


def _weight(row: Row | Example) -> int:
    return 1 + len(as_text(row.document)) // _CHARACTERS_A_ROW
