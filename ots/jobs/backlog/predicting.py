"""Answer every row of a backlog, as a file or as a DataFrame."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ots.errors import worded_for
from ots.jobs.backlog.backlog import Backlog
from ots.jobs.backlog.columns import AddedColumns
from ots.jobs.backlog.drift import ColumnTally
from ots.jobs.backlog.models import ModelOptions
from ots.jobs.backlog.picking import RANDOM_SHARE, Draw, Picker
from ots.jobs.backlog.questions import GivenOptions, by_label_column
from ots.rules.matching import Calibrations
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
    backlog = Backlog(data, calibration, fields, label, question, options, model)
    if pick is not None:
        picker = Picker.further(backlog, Draw(pick, random_share, seed))
        return picker.frame(picker.choose(), data)
    answers, is_frame = Answers(backlog), isinstance(data, pd.DataFrame)
    check_new_columns(backlog.rows, answers.types)
    inputs, outputs = [], []
    for row, cells in answers:
        if not is_frame:
            inputs.append(row.cells)
        outputs.append(cells)
    for tally in answers.tallies:
        if tally.unfamiliar and not any(each.has_many_unfamiliar for each in tally.tallies):
            counts = f"{tally.unfamiliar:,} of {tally.rows:,}"
            _log.warning("Rows %s for %r: %s.", UNFAMILIAR, tally.name, counts)
    frame = data.copy() if is_frame else pd.DataFrame(inputs, columns=backlog.rows.header)
    return with_columns(frame, answers.types, outputs)


def with_columns(
    frame: "pd.DataFrame", types: dict[str, Any], cells: list[list[Any]]
) -> "pd.DataFrame":
    import pandas as pd

    for at, (name, kind) in enumerate(types.items()):
        values = [row[at] for row in cells]
        whole, with_gaps = _DTYPES.get(kind, ("object", "object"))
        frame[name] = pd.Series(values, dtype=with_gaps if None in values else whole).array
    return frame


class Answers:
    """Each row of a backlog with its added cells. At the end, it warns of what the whole shows."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._added = [AddedColumns(own, backlog.rows) for own in by_label_column(backlog.specs)]
        self.types = {name: kind for each in self._added for name, kind in each.types.items()}
        self.tallies = list(map(ColumnTally, self._added))

    def __iter__(self) -> Iterator[tuple[Row, list[Any]]]:
        for each in self._added:
            _warn_of_rules(each.name, each.specs)
        for rows, answered in self._backlog.answered():
            by_name = dict(zip((spec.name for spec in self._backlog.specs), answered, strict=True))
            cells: list[dict[str, Any]] = [{} for _ in rows]
            for columns, tally in zip(self._added, self.tallies, strict=True):
                tally.add(rows, own := [by_name[spec.name] for spec in columns.specs])
                found = [prediction for _, prediction in own]
                for at, row in enumerate(rows):
                    cells[at] |= {} if row.aside == EMPTY else columns.cells(row, found, at)
            for row, named in zip(rows, cells, strict=True):
                yield row, list(map(named.get, self.types))
        for tally in self.tallies:
            for warning in tally.warnings(self._backlog.rows):
                _log.warning("%s", warning)

    def write(self, output: Destination) -> None:
        """The output is checked before the model is looked for."""
        rows, options = self._backlog.rows, self._backlog.label_options
        with write_rows(output, rows, self.types, options=options) as write:
            for row, cells in self:
                write([*row.cells, *cells])


def _warn_of_rules(name: str, specs: Sequence[QuestionSpec]) -> None:
    refused = [each for each in specs if not each.saved_rule.threshold]
    if refused:
        labels = [each.part.label for each in refused if each.part]
        _log.warning(
            "The calibration has no threshold for %s, so every row needs a person. Its report says "
            "why none was certified.",
            f"{listed(labels, 5)} in {name!r}" if labels else repr(name),
        )
    if any(each.saved_rule.threshold and not each.saved_rule.gate for each in specs):
        _log.warning(
            "The rule for %r has no gate, so it may automate rows about something else.", name
        )
