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
    is clearly above another if it matches it in no more than `doubt` of the resamples. A head that
    does not clearly beat the labels' shares may have learnt nothing, so it must be clearly better.
    """
    bootstrap = Bootstrap(rows.groups, seed)
    losses = {name: log_losses(held_out[name], rows.labels) for name in held_out}
    draws = bootstrap.draw({name: bootstrap.mean(each) for name, each in losses.items()})
    head = draws.pop(HEAD, None)
    if not draws:
        return HEAD
    best = min(draws.values(), key=lambda drawn: drawn[0])
    if head is not None:
        has_signal = has_learnt(held_out[HEAD], rows, seed, doubt)
        if np.mean(best <= head) <= (head_doubt if has_signal else min(doubt, head_doubt)):
            return HEAD
    return next(name for name in draws if np.mean(draws[name] <= best) > doubt)


def has_learnt(held_out: Floats, rows: Dataset, seed: int, doubt: float) -> bool:
    """Whether these answers clearly beat guessing from the labels' shares, in log loss."""
    guessing = -np.log(np.bincount(rows.labels)[rows.labels] / len(rows.labels))
    bootstrap = Bootstrap(rows.groups, seed)
    gains = bootstrap.draw({"gain": bootstrap.mean(guessing - log_losses(held_out, rows.labels))})
    return bool(np.mean(gains["gain"] <= 0) <= doubt)
