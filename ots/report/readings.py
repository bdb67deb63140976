"""The trade between a reading's cost and what it automates, as a table and a plot."""

from collections.abc import Mapping

from ots.report.canvas import BLUE, GREY, new_axes, plot
from ots.report.document import Block, Heading, Paragraph, Plot, Plots, Table
from ots.report.words import interval
from ots.results.calibration import CalibrationResults, ReadingResult
from ots.sources.progress import duration

_ROWS = 10_000
_NAMES = {
    "encoder": "Sentence encoder alone",
    "document": "Document, {} of the layers",
    "partial": "Question, {} of the layers",
    "full": "The whole model",
}
_MEANINGS = {
    "encoder": "only the sentence encoder, and no language model",
    "document": "{} of the model's layers on the document, without the question",
    "partial": "{} of the model's layers on the document and the question",
    "full": "the whole model, because no cheaper reading did about as well",
}
_HEADING = "What answering new rows costs"
_CHOICE = (
    "A reading is how much of the model is run on a row. A rule takes the cheapest one that is "
    "expected to automate within about three points of the best, and is about as accurate."
)
_NOTABLE_LOSS = 0.05
_MARKERS = {"encoder": "s", "document": "v^", "partial": "DP", "full": "o"}


def _shipped_sentence(shipped: ReadingResult) -> str:
    text = (
        f"To answer new rows, the rule runs {_MEANINGS[shipped.reading].format(_depth(shipped))}."
    )
    if shipped.seconds_a_row is None:
        return text
    return f"{text} At the pace of the labelled rows, {_ROWS:,} rows take about {_time(shipped)}."


def readings_section(results: CalibrationResults) -> list[Block]:
    if not (readings := results.readings):
        return []
    return [
        Heading(_HEADING),
        Paragraph(f"{_CHOICE} {_shipped_sentence(_shipped(readings))}{_regret(readings)}"),
        readings_table(readings),
        Plots([_trade(readings)]),
    ]


def readings_by_label(by_label: Mapping[str, list[ReadingResult]]) -> list[Block]:
    rows = [
        [
            label,
            _name(own := _shipped(each)),
            f"{own.automated:.0%}",
            f"{each[-1].automated:.0%}",
            _time(own),
        ]
        for label, each in by_label.items()
        if each
    ]
    if not rows:
        return []
    header = ["Label", "Reading", "Automated", "With the whole model", f"Time for {_ROWS:,} rows"]
    caption = (
        "Each time is for that label alone. Labels that are answered together share the document, "
        "so the times do not add up."
    )
    return [Heading(_HEADING), Paragraph(_CHOICE), Table(header, rows, caption)]


def _shipped(readings: list[ReadingResult]) -> ReadingResult:
    return next(each for each in readings if each.shipped)


def _regret(readings: list[ReadingResult]) -> str:
    """A split chooses without the rows that test, which may then tell another story."""
    if readings[-1].automated - _shipped(readings).automated <= _NOTABLE_LOSS:
        return ""
    return (
        " The rows that test the promise had no say in that choice, and on them the whole model "
        f"automates {readings[-1].automated:.0%}. A run with readout.effort=full saves it instead."
    )


def readings_table(readings: list[ReadingResult]) -> Table:
    header = ["Reading", "Accuracy", "Automated", "Model's work", f"Time for {_ROWS:,} rows"]
    rows = [
        [
            _name(each),
            interval(each.accuracy),
            f"{each.automated:.0%}",
            f"{each.model_work:.0%}",
            _time(each),
        ]
        for each in readings
    ]
    caption = (
        "Accuracy is cross-validated, and the automated share is what each reading certifies. "
        "The work is estimated from the length of the text. The times follow from that and from "
        "the pace at which the labelled rows were read, and are for this question alone: questions "
        "that are answered together share the document."
    )
    if not _is_timed(readings):
        caption += " A reading is not timed if its rows came from a store with no timing."
    return Table(header, rows, caption, [each.shipped for each in readings].index(True))


def _is_timed(readings: list[ReadingResult]) -> bool:
    return all(each.seconds_a_row for each in readings)


def _trade(readings: list[ReadingResult]) -> Plot:
    is_timed = _is_timed(readings)
    cost = f"Minutes for {_ROWS:,} rows" if is_timed else "Model's work (% of the whole)"
    axes = new_axes("What each reading costs", cost, "Automated (%)", (5, 4.2))
    markers = {name: iter(own) for name, own in _MARKERS.items()}
    for each in readings:
        x = (each.seconds_a_row or 0) * _ROWS / 60 if is_timed else 100 * each.model_work
        axes.plot(
            x,
            100 * each.automated,
            next(markers[each.reading], "o"),
            color=BLUE if each.shipped else GREY,
            markersize=8,
            clip_on=False,
            label=_name(each),
        )
    axes.set(xlim=(0, None), ylim=(0, 100))
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.17), fontsize=8)
    return plot(axes, "readings", "The blue mark is the reading that the saved rule uses.")


def _depth(reading: ReadingResult) -> str:
    return f"{reading.eighths}/8"


def _name(reading: ReadingResult) -> str:
    return _NAMES[reading.reading].format(_depth(reading))


def _time(reading: ReadingResult) -> str:
    return "not timed" if reading.seconds_a_row is None else duration(reading.seconds_a_row * _ROWS)
