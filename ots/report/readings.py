"""The trade between a reading's cost and what it automates."""

from collections.abc import Mapping

from ots.report.document import Block, Paragraph, Table, section
from ots.report.tables import Row, table_of
from ots.results.calibration import ReadingResult
from ots.sources.progress import duration

_ROWS = 10_000
_NAMES = {
    "encoder": "Sentence encoder alone",
    "document": "Document, {}/8 of the layers",
    "partial": "Question, {}/8 of the layers",
    "full": "The whole model",
}
_HEADING = "What answering new rows costs"
_CHOICE = (
    "A reading is how much of the model is run on a row. A rule takes the cheapest one that is "
    "expected to automate within about three points of the best, and is about as accurate."
)
_CAPTION = (
    "A time follows from the pace at which the labelled rows were read, and is for that question "
    "alone: questions that are answered together share the document."
)
_NOTABLE_LOSS = 0.05


def readings_section(readings: list[ReadingResult]) -> list[Block]:
    if not readings:
        return []
    saved, whole = _saved(readings), readings[-1]
    text = f"{_CHOICE} This one's reading is: {_row(saved)['Reading']}."
    if whole.automated - saved.automated > _NOTABLE_LOSS:  # A split chooses without the test rows.
        text += (
            " The rows that test the promise had no say in that choice, and on them the whole "
            f"model automates {whole.automated:.0%}. A run with readout.effort=full saves it."
        )
    return section(_HEADING, Paragraph(text), readings_table(readings))


def readings_table(readings: list[ReadingResult]) -> Table:
    return table_of(map(_row, readings), _CAPTION, highlight=readings.index(_saved(readings)))


def readings_by_label(by_label: Mapping[str, list[ReadingResult]]) -> list[Block]:
    rows = [
        {"Label": label, **_row(_saved(each)), "With the whole model": f"{each[-1].automated:.0%}"}
        for label, each in by_label.items()
        if each
    ]
    return section(_HEADING, Paragraph(_CHOICE), table_of(rows, _CAPTION))


def _saved(readings: list[ReadingResult]) -> ReadingResult:
    return next(each for each in readings if each.shipped)


def _row(reading: ReadingResult) -> Row:
    seconds = reading.seconds_a_row
    return {
        "Reading": _NAMES[reading.reading].format(reading.eighths),
        "Accuracy": reading.accuracy,
        "Model's work": f"{reading.model_work:.0%}",
        f"Time for {_ROWS:,} rows": "not timed" if seconds is None else duration(seconds * _ROWS),
        "Automated": f"{reading.automated:.0%}",
    }
