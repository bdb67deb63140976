"""Which cheaper readings do about as well as the best one, going by their held-out answers."""

from collections.abc import Mapping

import numpy as np

from ots.arrays import Floats
from ots.certify.planning import outlook
from ots.learn.dataset import Dataset
from ots.learn.learners import has_learnt
from ots.prompting.readout import FULL, Extent
from ots.rules.promises import Promise
from ots.stats.metrics import log_losses

# How far a reading may trail: in the share that it automates, in accuracy, and in the classes' mean
# recall, which is what shows a rare class being given up. Under 200 labels, accuracy's is no row.
AUTOMATED_SLACK, _ACCURACY_SLACK, _RECALL_SLACK = 0.03, 0.005, 0.05
_FORECAST_SLACK = 0.045  # The forecast of the share moves in steps of two points.
_LOSS_SLACK = 0.02
_DOUBT = 0.005  # That a head has learnt anything. Several are tried, so the usual bar is too low.


def about_as_good(
    held_out: Mapping[Extent, Floats], rows: Dataset, promise: Promise, tests: int, seed: int
) -> list[Extent]:
    """In the order of `held_out`. The promise will be tested on `tests` rows."""
    merits = np.array([_merits(each, rows, promise, tests) for each in held_out.values()])
    slack = np.array([_FORECAST_SLACK, _ACCURACY_SLACK, _RECALL_SLACK])
    is_near = (merits >= merits.max(axis=0) - slack - 1e-9).all(axis=1)
    return [
        extent
        for extent, near in zip(held_out, is_near, strict=True)
        if near and (extent == FULL or has_learnt(held_out[extent], rows, seed, _DOUBT))
    ]


def safe_without_a_test(
    held_out: Mapping[Extent, Floats], rows: Dataset, promise: Promise, tests: int
) -> list[Extent]:
    """Those that few rows speak for clearly, where no certificate may check the choice."""
    losses = {extent: log_losses(each, rows.labels).mean() for extent, each in held_out.items()}
    return [
        extent
        for extent, each in held_out.items()
        if losses[extent] <= min(losses.values()) + _LOSS_SLACK
        and _merits(each, rows, promise, tests)[0] > 0
    ]


def _merits(answers: Floats, rows: Dataset, promise: Promise, tests: int) -> list[float]:
    """The share automated is a smoothed forecast: a test's own would favour the luckiest."""
    view = outlook(rows.answered(answers), rows.options, promise)
    likely = view.coverages[view.chances(promise.risk, tests) >= 0.5]
    right = rows.answered(answers).right
    recalls = [right[rows.labels == label].mean() for label in np.unique(rows.labels)]
    return [float(likely.max(initial=0)), float(right.mean()), float(np.mean(recalls))]
