"""Choose among methods by their held-out answers."""

from collections.abc import Mapping

import numpy as np

from ots.arrays import Floats
from ots.learn.dataset import Dataset
from ots.stats.bootstrap import Bootstrap
from ots.stats.metrics import log_losses

HEAD = "head"
_DOUBT = 0.025
# One sure error can hide a large lead in log loss, and a head loses little where it is not needed.
_HEAD_DOUBT = 0.3


def recommend(
    held_out: Mapping[str, Floats],
    rows: Dataset,
    seed: int,
    doubt: float = _DOUBT,
    head_doubt: float = _HEAD_DOUBT,
) -> str:
    """The head if it is probably better than every correction, and else the simplest good one.

    That is the first of `held_out` whose log loss is not clearly above the best correction's. One
    is clearly above another if it matches it in no more than `doubt` of the resamples.
    """
    bootstrap = Bootstrap(rows.groups, seed)
    draws = bootstrap.draw(
        {name: bootstrap.mean(log_losses(held_out[name], rows.labels)) for name in held_out}
    )
    head = draws.pop(HEAD, None)
    if not draws:
        return HEAD
    best = min(draws.values(), key=lambda losses: losses[0])
    if head is not None and np.mean(best <= head) <= head_doubt:
        return HEAD
    return next(name for name in draws if np.mean(draws[name] <= best) > doubt)
