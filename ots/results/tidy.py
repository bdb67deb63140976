"""A run's figures with one on each row, for data frames and sweeps."""

from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.multi import MultiResults
from ots.results.shares import SharesResults
from ots.results.studies import LengthResults, OrderResults
from ots.stats.bootstrap import Estimate

COLUMNS = ["method", "metric", "value", "low", "high"]


def tidy_rows(results: Results) -> list[dict[str, object]]:
    """In the order study a method is a way of reading, and in the length study a length."""
    if isinstance(results, MultiResults):
        return _label_rows(results)
    if isinstance(results, SharesResults):
        return results.share_rows()
    parts: dict[str, dict[str, object]] = {}
    if isinstance(results, CalibrationResults):
        parts = {name: dict(row.metrics) for name, row in results.methods.items()}
    elif isinstance(results, OrderResults):
        parts = {mode: dict(part) for mode, part in results.modes.items()}
    elif isinstance(results, LengthResults):
        parts = {f"{row.tokens} tokens": dict(row) for row in results.lengths}
    return _rows(parts)


def _label_rows(results: MultiResults) -> list[dict[str, object]]:
    """With a column `label`, which is None in the figures of all the labels together."""
    labels = [*results.labels.items(), (None, results.all_labels)]
    return [
        {"label": label} | row for label, each in labels for row in _rows({"shipped": dict(each)})
    ]


def _rows(parts: dict[str, dict[str, object]]) -> list[dict[str, object]]:
    return [
        {"method": method, "metric": metric, **dict(estimate)}
        for method, figures in parts.items()
        for metric, estimate in figures.items()
        if isinstance(estimate, Estimate)
    ]
