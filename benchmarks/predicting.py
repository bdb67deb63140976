"""Time `predict` on a backlog, in float32 and with an empty store. Loading the models counts."""

import tempfile

import pandas as pd

from benchmarks.timing import timed
from ots.cli.console import say
from ots.evaluation import predict
from ots.rules.file import Calibration

_FEW_ROWS = 4


def seconds_to_predict(backlog: pd.DataFrame, calibration: Calibration) -> float:
    with tempfile.TemporaryDirectory() as store:

        def job() -> None:
            predict(backlog, calibration, dtype="float32", cache_dir=store)

        return timed(job)[0]


def extrapolated_seconds(backlog: pd.DataFrame, calibration: Calibration, rows: int) -> float:
    """For the whole backlog, on the line through two short ones that differ by so many rows."""
    seconds_to_predict(backlog[:1], calibration)  # Imports are left out.
    few, more = (
        seconds_to_predict(backlog[:count], calibration) for count in (_FEW_ROWS, _FEW_ROWS + rows)
    )
    say(f"  {few:.1f} s for {_FEW_ROWS} rows, and {more:.1f} s with {rows} more")
    return few + (more - few) / rows * (len(backlog) - _FEW_ROWS)
