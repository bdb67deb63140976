"""Answer every row of a backlog, as a file or as a DataFrame."""

import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ots.errors import worded_for
from ots.jobs.backlog.backlog import Backlog
from ots.jobs.backlog.columns import AddedColumns, added_columns
from ots.jobs.backlog.drift import ColumnTally
from ots.jobs.backlog.models import ModelOptions
from ots.jobs.backlog.picking import RANDOM_SHARE, Draw, Picker
from ots.jobs.backlog.questions import GivenOptions, rule_of, saved_specs
from ots.rules.matching import Calibrations, load_calibrations
from ots.rules.predictor import UNFAMILIAR
from ots.tables.cells import listed
from ots.tables.columns import Fields, Names
from ots.tables.rows import EMPTY, Row
from ots.tables.spec import QuestionSpec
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
    **model: Unpack[ModelOptions],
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

    fields = Fields(state=state, sheet=sheet, encoding=encoding)
    if calibration is None:
        picker = Picker.first(data, fields, label, options, Draw(pick, random_share, seed))
        _log.warning("%s", picker.outlook(len(chosen := picker.choose())))
        return picker.frame(chosen, data)
    fitted = load_calibrations(calibration)
    backlog = Backlog(data, fitted, saved_specs(fitted, label, question, options), fields, model)
    if pick is not None:
        picker = Picker.further(backlog, Draw(pick, random_share, seed))
        return picker.frame(picker.choose(), data)
    added, is_frame = added_columns(backlog.specs, backlog.rows), isinstance(data, pd.DataFrame)
    check_new_columns(backlog.rows, types := _types(added))
    inputs: list[list[Any]] = []
    outputs: list[list[Any]] = []

    def take(row: Row, cells: list[Any]) -> None:
        if not is_frame:
            inputs.append(row.cells)
        outputs.append(cells)

    for tally in _answer_rows(backlog, added, take):
        if tally.unfamiliar and not any(each.has_many_unfamiliar for each in tally.tallies):
            counts = f"{tally.unfamiliar:,} of {tally.rows:,}"
            _log.warning("Rows %s for %r: %s.", UNFAMILIAR, tally.name, counts)
    frame = data.copy() if is_frame else pd.DataFrame(inputs, columns=backlog.rows.header)
    return with_columns(frame, types, outputs)


def with_columns(
    frame: "pd.DataFrame", types: dict[str, Any], cells: list[list[Any]]
) -> "pd.DataFrame":
    import pandas as pd

    for at, (name, kind) in enumerate(types.items()):
        values = [row[at] for row in cells]
        whole, with_gaps = _DTYPES.get(kind, ("object", "object"))
        frame[name] = pd.Series(values, dtype=with_gaps if None in values else whole).array
    return frame


def predict_file(backlog: Backlog, output: Destination) -> list[ColumnTally]:
    """The output is checked before the model is looked for."""
    added = added_columns(backlog.specs, backlog.rows)
    with write_rows(output, backlog.rows, _types(added), options=backlog.label_options) as write:
        return _answer_rows(backlog, added, lambda row, cells: write([*row.cells, *cells]))


def _types(added: Sequence[AddedColumns]) -> dict[str, Any]:
    return {name: kind for each in added for name, kind in each.types.items()}


def _answer_rows(
    backlog: Backlog, added: Sequence[AddedColumns], take: Callable[[Row, list[Any]], object]
) -> list[ColumnTally]:
    """Give `take` each row with its added cells, and warn of what the whole shows."""
    tallies, names = list(map(ColumnTally, added)), list(_types(added))
    for each in added:
        _warn_of_rules(each.name, each.specs)
    for rows, answered in backlog.answered():
        by_name = dict(zip((spec.name for spec in backlog.specs), answered, strict=True))
        cells: list[dict[str, Any]] = [{} for _ in rows]
        for columns, tally in zip(added, tallies, strict=True):
            tally.add(rows, own := [by_name[spec.name] for spec in columns.specs])
            found = [prediction for _, prediction in own]
            for at, row in enumerate(rows):
                cells[at] |= {} if row.aside == EMPTY else columns.cells(row, found, at)
        for row, named in zip(rows, cells, strict=True):
            take(row, list(map(named.get, names)))
    for warning in (text for each in tallies for text in each.warnings(backlog.rows)):
        _log.warning("%s", warning)
    return tallies


def _warn_of_rules(name: str, specs: Sequence[QuestionSpec]) -> None:
    refused = [each for each in specs if not rule_of(each).threshold]
    if refused:
        labels = [each.part.label for each in refused if each.part]
        _log.warning(
            "The calibration has no threshold for %s, so every row needs a person. Its report says "
            "why none was certified.",
            f"{listed(labels, 5)} in {name!r}" if labels else repr(name),
        )
    if any(rule_of(each).threshold and not rule_of(each).gate for each in specs):
        _log.warning(
            "The rule for %r has no gate, so it may automate rows about something else.", name
        )
