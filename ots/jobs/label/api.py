"""`label`: finish a column by asking a function for labels."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ots.errors import OtsError
from ots.jobs.backlog.predicting import with_columns
from ots.jobs.evaluate.api import Call, taking
from ots.jobs.label.column import JOURNAL_SUFFIX, Column
from ots.jobs.label.journal import Label
from ots.jobs.label.outcome import fit_rule, verdict
from ots.rules.file import Calibration
from ots.settings import Folder
from ots.tables.cells import label_text, listed, quoted

if TYPE_CHECKING:
    import pandas as pd

_log = logging.getLogger(__name__)
_ONE_EACH = "Return a list with one label for each row, and None where you cannot tell."


@dataclass(frozen=True, kw_only=True)
class LabelCall(Call):
    ask: Callable[["pd.DataFrame"], Any]
    journal: Folder | None = None
    max_labels: int | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Labelling:
    table: "pd.DataFrame"  # The input, with NAME_final, and NAME_by: "person" or "model".
    promised: bool
    verdict: str
    estimated_error: float | None  # As a share of all the rows.
    calibration: Calibration | None  # For later rows. None if there are too few labels to fit.

    def __repr__(self) -> str:
        return self.verdict


@taking(LabelCall)
def label(call: LabelCall) -> Labelling:
    """Fill a column with few labels, and promise that at most `risk` of its rows are wrong.

    `questions` maps the one label column to a `Noul`, a `Choice` or a `Score`. `ask` gets a few
    rows at a time, as a DataFrame with the input's index, and returns one label for each. None
    means "cannot tell", and a choice's label that is no option adds a class. Labels that the column
    has already are used. The other keywords are those of `evaluate`.

    Each round is saved in the SQLite file `journal`, so the same call goes on where it stopped. By
    default that lies beside the data's file, or in the current folder. Once it holds `max_labels`
    answers, the column is returned as it stands, with an estimate of its error and no promise.
    """
    import pandas as pd

    most = call.max_labels
    if not callable(call.ask):
        raise OtsError(f"ask is a {type(call.ask).__name__}. Pass a function from rows to labels.")
    if most is not None and not (pd.api.types.is_integer(most) and most >= 0):
        raise OtsError(f"max_labels is {most!r}. It should be a whole number, 0 or more, or None.")
    column, frame = Column(call.job()), call.data
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame([row.cells for row in column.rows], columns=column.source.header)
    with column.open(Path(call.journal or column.usual_output.with_suffix(JOURNAL_SUFFIX))) as loop:
        while True:
            loop.advance()
            left = loop.round_size if most is None else max(most - len(loop.known.entries), 0)
            if not (asked := loop.upcoming(min(loop.round_size, left))):
                break
            rows = frame.iloc[[column.shown(at).row for at in asked]]
            answers, labels = _in_order(call.ask(rows.copy()), rows), list[Label | None]()
            try:
                labels.extend(map(_plain, answers))
            except BaseException:  # A generator has been paid for the labels that it gave.
                loop.add(dict(zip(asked, labels, strict=False)), "ask")
                raise
            if len(labels) != len(asked):
                raise OtsError(f"ask gave {len(labels)} labels for {len(asked)} rows.", _ONE_EACH)
            loop.add(dict(zip(asked, labels, strict=True)), "ask")
        if added := loop.known.classes[len(column.documents.schema.names) :]:
            _log.warning("These labels are no option, so they are new classes: %s.", listed(added))
        table, rule = with_columns(frame.copy(), *column.filled(loop)), fit_rule(column, loop)
        return Labelling(table, loop.promised, verdict(column, loop), loop.error, rule)


def _in_order(answers: Any, rows: "pd.DataFrame") -> Iterable[Any]:
    """A mapping goes by the rows' index, and so does a Series that has an index of its own."""
    import pandas as pd

    is_indexed = isinstance(answers, pd.Series) and not isinstance(answers.index, pd.RangeIndex)
    if isinstance(answers, Mapping) or (is_indexed and not answers.index.equals(rows.index)):
        if Counter(answers.keys()) != Counter(rows.index) or not rows.index.is_unique:
            raise OtsError("ask returned labels under another index than its rows'.", _ONE_EACH)
        return map(answers.get, rows.index)
    if isinstance(answers, str | bytes | set | pd.DataFrame) or not isinstance(answers, Iterable):
        raise OtsError(f"ask returned a {type(answers).__name__}.", _ONE_EACH)
    return answers


def _plain(label: Any) -> Label | None:
    import pandas as pd

    if not pd.api.types.is_scalar(label):
        raise OtsError(f"ask gave {quoted(label)} as one row's label.", _ONE_EACH)
    if pd.isna(label) or not label_text(label := label.item() if hasattr(label, "item") else label):
        return None
    return label if isinstance(label, Label) else str(label)
