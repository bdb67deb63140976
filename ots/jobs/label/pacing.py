"""When to start a check, and how much is left. This decides the cost, and never the promise."""

import numpy as np

from ots.arrays import Floats, Indices
from ots.certify.columns import STAKES, Standing

# These were chosen on BANKING77's training file, CLINC150's banking domain and two NLU++ columns.
HOPELESS = 0.15  # The wealth at which a check is given up.
_OVERSTATED = 1.2  # The model's estimate of its errors, over their number, near the end.
_MOSTLY_RIGHT, _TIMES_THE_LIMIT, _FEWEST_RECENT = 0.25, 4.5, 40
_TIMES_THE_LABELS, _AFFORDABLE = 3, 500  # A check may take either number of draws.
_COST_OF_MIXING = 0.4  # The log of what the best stake would gain over their mean, roughly.


def _draws_needed(loss: Floats | float, rows: Floats | int, total: float, goal: float) -> Floats:
    """About how many add `goal` to the log of the wealth against `total`, if the sum is `loss`."""
    rows = np.maximum(rows, 1)[..., None]
    rate, draws = np.minimum(np.expand_dims(loss, -1) / rows, 1), rows * np.geomspace(1e-4, 1, 120)
    mean = np.clip((total + rate * draws / 2) / (rows - draws / 2), 1e-9, 1 - 1e-9)
    stake = np.clip(1 - rate / mean, 0, STAKES.max())
    growth = rate * np.log1p(-stake) + (1 - rate) * np.log1p(stake * mean / (1 - mean))
    is_enough = draws * growth >= goal + _COST_OF_MIXING
    return np.asarray(np.where(is_enough, draws, np.maximum(rows - total, 0)).min(axis=-1))


def plan(
    standing: Standing, probabilities: Floats, recent: Indices, asked: int, log_alpha: float
) -> tuple[bool, float]:
    """Whether a check is worth starting now, and about how many labels remain.

    It is if more teaching would cost more than it saves. With few options the model overstates its
    errors, so it also is once most of its `recent` picks were right: a guess, a label, and rows.
    """
    rows, options = max(len(standing.draws), 1), probabilities.shape[1]
    confusion, weights = np.zeros((options, options)), standing.rows * standing.is_open
    np.add.at(confusion, standing.answers, probabilities * weights[:, None])
    taught = rows * np.append(0, np.geomspace(2e-3, 0.99, 40))
    copies = rows / max(standing.is_open.sum(), 1)
    costs, is_mostly_right = taught, len(recent) >= _FEWEST_RECENT
    goal, affordable = -log_alpha, max(_TIMES_THE_LABELS * asked, _AFFORDABLE)
    for losses, _, total in standing.limits:
        loss = (losses[:options, :options] * confusion).sum() / _OVERSTATED + 1e-9
        found = losses[recent[:, 0], recent[:, 1]] @ recent[:, 2]
        left = loss * np.exp(-(found + 2) / (len(recent) + 4) * taught / loss)
        costs = np.maximum(costs, taught + _draws_needed(left, rows - taught, total, goal))
        most = min(_MOSTLY_RIGHT, _TIMES_THE_LIMIT * total / rows) * len(recent) * copies
        is_mostly_right &= bool(found <= most and _draws_needed(0, rows, total, goal) <= affordable)
    # Where a check would ask for nearly every row, teaching is never dearer.
    is_cheapest = costs[0] <= min(costs.min() + 1, 0.7 * rows)
    return bool(is_cheapest or is_mostly_right), float(costs.min())


def draws_left(standing: Standing, log_alpha: float) -> float:
    drawn, rows, needs = len(standing.drawn), len(standing.draws), []
    for limit, wealths in zip(standing.limits, standing.log_wealths, strict=True):
        # At first, the loss is taken for a third of its limit.
        seen, total = standing.losses(limit).sum(), max(limit.breaks_at, 1)
        loss = (rows - drawn) * (seen + 2) / (drawn + 6 * rows / total)
        needs.append(_draws_needed(loss, rows - drawn, total, -log_alpha - wealths[-1]))
    return float(np.max(needs))
