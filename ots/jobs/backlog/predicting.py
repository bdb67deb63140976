"""Answer every row of a backlog, as a file or as a DataFrame."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ots.errors import worded_for
from ots.jobs.backlog.answering import Answerer, ModelOptions
from ots.jobs.backlog.drift import ColumnTally
from ots.jobs.backlog.first_sample import FirstSample
from ots.jobs.backlog.picking import RANDOM_SHARE, Picker, label_options
from ots.jobs.backlog.reading import Backlog
from ots.jobs.backlog.subjects import GivenOptions, Subject, subjects_of
from ots.questions import as_text
from ots.rules.merging import Calibrations, load_calibrations
from ots.rules.predictor import UNFAMILIAR, Cases
from ots.tables.asides import EMPTY
from ots.tables.cells import listed
from ots.tables.fields import Fields, Names
from ots.tables.load import describe_left_out
from ots.tables.rows import Row
from ots.tables.write import Destination, check_new_columns, write_rows

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)
# A column's dtype, and the one that it takes if a value is missing.
_DTYPES = {int: ("int64", "Int64"), bool: ("bool", "boolean"), float: ("float64", "float64")}


@worded_for("apply")
def predict(
    data: Any,
    calibration: Calibrations | None = None,
    *,
    state: Names = None,
    label: Names = None,
    question: object = None,
    options: GivenOptions = None,
    sheet: str | None = None,
    encoding: str | None = None,
    pick: int | None = None,
    random_share: float = RANDOM_SHARE,
    seed: int = 0,
    **reading: Unpack[ModelOptions],
) -> "pd.DataFrame":
    """A copy of `data` with each question's answer, probability, needs_person and reason.

    Where `data` has the label column, `NAME_final` holds the person's label, or else the automated
    answer. Counting answers gives biased shares, so use `estimate` for those.

    `data` is a DataFrame of pandas or polars, a file's path or a `datasets.Dataset`. The result is
    always pandas'. The model, the questions and the columns are the calibration's, unless `model`
    (a hub id, a folder or an `Engine`), `question`, `state` or `label` say otherwise. With `pick`,
    the result is that many rows to label next, of which `random_share` are drawn at random. With
    `pick`, `label` and no calibration, it is a first random sample. Only the store in `cache_dir`
    is written. Whatever the caller can put right raises `OtsError`.

    >>> import pandas as pd
    >>> from ots import Noul
    >>> from ots.evaluation import evaluate, predict
    >>> labelled = pd.DataFrame({"refund": ["yes", "no"] * 150, "p": [0.9, 0.2] * 150})
    >>> asked = {"refund": Noul(instructions="Is money asked back?")}
    >>> calibration = evaluate(labelled, asked, probabilities={"refund": "p"}).calibration
    >>> answers = predict(pd.DataFrame({"p": [0.97, 0.55, 0.02]}), calibration)
    >>> answers.refund_needs_person.tolist()
    [False, True, False]
    >>> answers.refund_answer[~answers.refund_needs_person].tolist()
    ['yes', 'no']
    """
    import pandas as pd

    fields = Fields(state, sheet=sheet, encoding=encoding)
    if calibration is None:
        sample = FirstSample(data, fields, label, options, pick, random_share, seed)
        chosen = sample.choose()
        _log.warning("%s", sample.outlook(len(chosen)))
        return sample.handout.frame(chosen, data)

    fitted = load_calibrations(calibration)
    subjects = subjects_of(fitted, label, question, options)
    backlog = Backlog(data, fitted, subjects, fields)
    if pick is not None:
        picker = Picker(backlog, pick, random_share, seed)
        with Answerer(fitted, subjects, reading) as answerer:
            return picker.handout.frame(picker.choose(answerer), data)

    added, is_frame = added_columns(backlog), isinstance(data, pd.DataFrame)
    check_new_columns(backlog.rows, added)
    inputs: list[list[Any]] = []
    outputs: list[list[Any]] = []

    def take(row: Row, cells: list[Any]) -> None:
        if not is_frame:
            inputs.append(row.cells)
        outputs.append(cells)

    with Answerer(fitted, subjects, reading) as answerer:
        tallies = label_rows(backlog, answerer, take)
    for tally in tallies:
        if tally.strangers and not tally.has_many_strangers:
            counts = f"{tally.strangers:,} of {tally.rows:,}"
            _log.warning("Rows %s for %r: %s.", UNFAMILIAR, tally.name, counts)
    frame: pd.DataFrame = (
        data.copy() if is_frame else pd.DataFrame(inputs, columns=backlog.rows.header)
    )
    for at, (name, kind) in enumerate(added.items()):
        values = [cells[at] for cells in outputs]
        whole, with_gaps = _DTYPES.get(kind, ("object", "object"))
        frame[name] = pd.Series(values, dtype=with_gaps if None in values else whole).array
    return frame


def predict_file(
    backlog: Backlog, start: Callable[[], Answerer], output: Destination
) -> list[ColumnTally]:
    """The output is checked before `start` looks for the model."""
    with (
        write_rows(
            output, backlog.rows, added_columns(backlog), options=label_options(backlog)
        ) as write,
        start() as answerer,
    ):
        return label_rows(backlog, answerer, lambda row, cells: write([*row.cells, *cells]))


def added_columns(backlog: Backlog) -> dict[str, Any]:
    """Each one's type, by its name."""
    return {name: kind for each in backlog.added for name, kind in each.types.items()}


def label_rows(
    backlog: Backlog, answerer: Answerer, take: Callable[[Row, list[Any]], object]
) -> list[ColumnTally]:
    """Give `take` each row with its added cells, and warn of what the whole shows."""
    tallies = [ColumnTally(each.subjects) for each in backlog.added]
    for each in backlog.added:
        _warn_of_rules(each.name, each.subjects)
    nothing = [None] * len(added_columns(backlog))
    silences = Counter[str]()
    for chunk in backlog.answered(answerer):
        silences += _silences(chunk.cases)
        for at, row in enumerate(chunk.rows):
            if row.aside == EMPTY:
                take(row, nothing)
                continue
            characters = len(as_text(row.document)) if backlog.has_documents else None
            answered = {
                each.name: (answers, places[at])
                for each, answers, places in zip(
                    backlog.subjects, chunk.answers, chunk.places, strict=True
                )
            }
            cells = []
            for columns, tally in zip(backlog.added, tallies, strict=True):
                own = [answered[each.name] for each in columns.subjects]
                tally.add(own, characters)
                cells += columns.cells(row, own)
            take(row, cells)
    if silences:
        _log.warning(
            "Some systems' answers are blank, or are no option: %s. Those rows are kept.",
            ", ".join(f"{count:,} in {column!r}" for column, count in silences.items()),
        )
    for tally in tallies:
        name = tally.name
        if tally.unanswered:
            _log.warning(
                "Rows with no answer for %r: %s.",
                name,
                describe_left_out({f"({why})": n for why, n in tally.unanswered.items()}),
            )
        if tally.has_many_strangers:
            _log.warning(
                "For %r, %s rows (%s) are %s, which is far more than usual. They go to a person, "
                "but some others like them will have slipped through, and were automated wrongly. "
                "Label some of them as a class of their own, and fit again.",
                name,
                f"{tally.strangers:,} of {tally.rows:,}",
                f"{tally.strangers / tally.rows:.0%}",
                UNFAMILIAR,
            )
        # A multi's labels mostly move together, so the first that does speaks for them.
        if moved := next((each for each in tally.tallies if each.differences()), None):
            _log.warning(
                "For %r, %s looks unlike the labelled rows: %s. The calibration may not hold "
                "here. Label a random sample of it, and run ots-audit on that.",
                moved.subject.name,
                backlog.rows.name,
                "; ".join(moved.differences()),
            )
    return tallies


def _silences(asked: Sequence[Cases]) -> Counter[str]:
    """For each column of another system's answers, the rows where it gave none."""
    counts = Counter[str]()
    for cases in asked:
        if cases.answers is not None and cases.rule.origin and cases.rule.origin.systems:
            missing = (cases.answers["pick"] < 0).sum(axis=0).tolist()
            counts.update(dict(zip(cases.rule.origin.systems.names, missing, strict=True)))
    return counts


def _warn_of_rules(name: str, subjects: Sequence[Subject]) -> None:
    refused = [each for each in subjects if not each.rule.threshold]
    if refused:
        labels = [each.part.label for each in refused if each.part]
        _log.warning(
            "The calibration has no threshold for %s, so every row needs a person. Its report says "
            "why none was certified.",
            f"{listed(labels, 5)} in {name!r}" if labels else repr(name),
        )
    if any(each.rule.threshold and not each.rule.gate for each in subjects):
        _log.warning(
            "The rule for %r has no gate, so it may automate rows about something else.", name
        )
