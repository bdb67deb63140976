"""Answer every row of a backlog, as a file or as a DataFrame."""

import logging
from collections.abc import Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

from ots.errors import OtsError, worded_for
from ots.jobs.backlog.answering import Answerer, ModelOptions
from ots.jobs.backlog.drift import Tally
from ots.jobs.backlog.picking import RANDOM_SHARE, Picker
from ots.jobs.backlog.reading import Backlog
from ots.jobs.backlog.subjects import Names, Subject, subjects_of
from ots.questions import as_text
from ots.rules.merging import Calibrations, load_calibrations
from ots.rules.predictor import Prediction
from ots.tables.cells import header_key
from ots.tables.load import describe_left_out
from ots.tables.rows import InputRow
from ots.tables.write import write_rows

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)
_DTYPES: dict[type, str] = {str: "object", float: "float64", bool: "bool", list: "object"}


@worded_for("apply")
def predict(
    data: Any,
    calibration: Calibrations,
    *,
    state: Names = None,
    label: Names = None,
    question: object = None,
    sheet: str | None = None,
    pick: int | None = None,
    random_share: float = RANDOM_SHARE,
    seed: int = 0,
    **reading: Unpack[ModelOptions],
) -> "pd.DataFrame":
    """A copy of `data` with each question's answer, probability, needs_person and reason.

    `data` is a DataFrame, a file's path or a `datasets.Dataset`. The model, the questions and the
    columns are the calibration's, unless `model` (a hub id, a folder or an `Engine`), `question`,
    `state` or `label` say otherwise. With `pick`, the result is that many rows to label next,
    of which `random_share` are drawn at random. Only the store in `cache_dir` is written. Whatever
    the caller can put right raises `OtsError`.
    """
    import pandas as pd

    fitted = load_calibrations(calibration)
    backlog = Backlog(data, fitted, subjects_of(fitted, label, question, None), state, sheet)
    rows = backlog.rows
    picker = None if pick is None else Picker(backlog, pick, random_share, seed)
    added = picker.added if picker else added_columns(backlog.subjects)
    for name in added:
        if header_key(name) in map(header_key, rows.header):
            raise OtsError(f"{rows.name} already has a column {name!r}. Rename or remove it.")

    lines: list[list[Any]] = []
    with Answerer(fitted, backlog.subjects, reading) as answerer:
        if picker:
            chosen = picker.choose(answerer)
        else:
            label_rows(backlog, answerer, lambda _, cells: lines.append(cells))
    if isinstance(data, pd.DataFrame):
        frame = data.copy()
    else:
        frame = pd.DataFrame([row.cells for row in rows], columns=rows.header)
    if picker:
        return picker.as_frame(frame, chosen)
    for at, (name, kind) in enumerate(added.items()):
        frame[name] = pd.Series([line[at] for line in lines], dtype=_DTYPES[kind]).to_numpy()
    return frame


def predict_file(
    backlog: Backlog, start: Callable[[], Answerer], output: str | PathLike[str]
) -> list[Tally]:
    """The output is checked before `start` looks for the model."""
    with (
        write_rows(output, backlog.rows, added_columns(backlog.subjects)) as write,
        start() as answerer,
    ):
        return label_rows(backlog, answerer, lambda row, cells: write([*row.cells, *cells]))


def added_columns(subjects: Sequence[Subject]) -> dict[str, type]:
    columns: dict[str, type] = {}
    for each in subjects:
        own: dict[str, type] = {"answer": str, "probability": float, "needs_person": bool}
        own |= ({"shortlist": list} if each.rule.shortlist else {}) | {"reason": str}
        columns |= {f"{each.name}_{name}": kind for name, kind in own.items()}
    return columns


def label_rows(
    backlog: Backlog, answerer: Answerer, take: Callable[[InputRow, list[Any]], object]
) -> list[Tally]:
    """Give `take` each row with its added cells, and warn of what the whole shows."""
    tallies = [Tally(each) for each in backlog.subjects]
    for each in backlog.subjects:
        if not each.rule.threshold:
            _log.warning(
                "The calibration has no threshold for %r, so every row needs a person. Its "
                "report says why none was certified.",
                each.name,
            )
    for chunk in backlog.answered(answerer):
        for at, row in enumerate(chunk.rows):
            cells, characters = [], len(as_text(row.document)) if backlog.state else None
            for tally, answers, places in zip(tallies, chunk.answers, chunk.places, strict=True):
                tally.add(answers, places[at], characters)
                cells += _cells(tally.subject, answers, places[at])
            take(row, cells)
    for tally in tallies:
        name = tally.subject.name
        if tally.unanswered:
            _log.warning(
                "Rows with no answer for %r: %s.",
                name,
                describe_left_out({f"({why})": n for why, n in tally.unanswered.items()}),
            )
        if differences := tally.differences():
            _log.warning(
                "For %r, %s looks unlike the labelled rows: %s. The calibration may not hold "
                "here. Label a random sample of it, and run ots-audit on that.",
                name,
                backlog.rows.name,
                "; ".join(differences),
            )
    return tallies


def _cells(subject: Subject, answers: Prediction, place: int | str) -> list[Any]:
    rule = subject.rule
    if isinstance(place, str):
        return [None, None, True, None, place] if rule.shortlist else [None, None, True, place]
    decided = answers.decisions
    pick, automated = decided.picks[place], bool(answers.automated[place])
    cells: list[Any] = [
        subject.answers[pick],
        float(decided.probabilities[place, pick]),
        not automated,
    ]
    if decided.shortlists is not None:
        words = dict(zip(decided.options, subject.answers, strict=True))
        cells.append([words[option] for option in decided.shortlists[place]])
    reason = "below the threshold" if rule.threshold else "no threshold was certified"
    return [*cells, None if automated else reason]
