"""When to start a check, and when to give one up. This decides the cost, and never the promise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ots.arrays import Floats
from ots.certify.columns import Standing, draws_needed

# These were chosen on BANKING77's training file, CLINC150's banking domain and two NLU++ columns.
_GENERALISING = 1.3  # The errors that a label removes, for each that it puts right itself.
_MOSTLY_RIGHT, _OF_THE_LIMIT = 0.25, 4.5
_FEWEST_RECENT = 40
_HOPELESS = 0.2  # A wealth.
_FAR_CHEAPER = 1.5
_USUAL_LOSS, _PRIOR_ERRORS = 0.45, 4  # Of its limit, when a check begins, and the trust in that.
_AFFORDABLE, _ALWAYS_AFFORDABLE = 3, 500  # A check's draws: for each label so far, and in any case.


class Recent(NamedTuple):
    """A document that was picked for its doubt, and labelled."""

    guess: int
    label: int
    rows: int


def expected_losses(standing: Standing, probabilities: Floats) -> list[float]:
    """For each limit, the sum over the open rows, by the model's own probabilities."""
    options = probabilities.shape[1]
    confusion = np.zeros((options, options))
    weighed = probabilities * (standing.rows * standing.is_open)[:, None]
    np.add.at(confusion, standing.answers, weighed)
    return [float((each.losses[:options, :options] * confusion).sum()) for each in standing.limits]


def _recent_losses(standing: Standing, recent: Sequence[Recent]) -> list[float]:
    guesses, labels, rows = np.array(recent, int).reshape(-1, 3).T
    return [float(limit.losses[guesses, labels] @ rows) for limit in standing.limits]


def _costs(
    standing: Standing, losses: Sequence[float], recent: Sequence[Recent], log_alpha: float
) -> tuple[Floats, Floats]:
    """Numbers of rows to teach, from 0 up, and the labels that each would take with its check."""
    rows = max(len(standing.draws) - len(standing.drawn), 1)
    taught = rows * np.append(0, np.geomspace(2e-3, 0.99, 40))
    draws = []
    for limit, loss, seen in zip(
        standing.limits, losses, _recent_losses(standing, recent), strict=True
    ):
        gain = _GENERALISING * (seen + 2) / (len(recent) + 4)
        rate = np.minimum(loss * np.exp(-gain * taught / (loss + 1e-9)) / (rows - taught), 1)
        draws.append(draws_needed(rate, rows - taught, limit.breaks_at, -log_alpha))
    return taught, taught + np.max(draws, axis=0)


def plan(
    standing: Standing, losses: list[float], recent: list[Recent], asked: int, log_alpha: float
) -> tuple[bool, float]:
    """Whether a check is worth starting now, and about how many labels remain.

    It is if more teaching would cost more than it saves. With few options the model overstates
    its `losses`, so it also is once it gets most of its hardest rows right.
    """
    taught, costs = _costs(standing, losses, recent, log_alpha)
    rows, tightest = max(len(standing.draws), 1), min(each.breaks_at for each in standing.limits)
    copies = rows / max(standing.is_open.sum(), 1)
    is_cheapest = costs[0] <= costs.min() + 1 and costs[0] < 0.8 * (rows - tightest)
    is_mostly_right = len(recent) >= _FEWEST_RECENT and all(
        seen / len(recent) / copies <= min(_MOSTLY_RIGHT, _OF_THE_LIMIT * limit.breaks_at / rows)
        for limit, seen in zip(standing.limits, _recent_losses(standing, recent), strict=True)
    )
    if_flawless = draws_needed(np.zeros(()), np.array(rows), tightest, -log_alpha)
    is_affordable = if_flawless <= max(_AFFORDABLE * asked, _ALWAYS_AFFORDABLE)
    return bool(is_cheapest or (is_mostly_right and is_affordable)), float(costs.min())


def review(standing: Standing, recent: list[Recent], log_alpha: float) -> tuple[bool, float]:
    """Whether a check that has not passed is worth going on with, and about how many draws remain."""
    drawn, left = len(standing.drawn), len(standing.draws) - len(standing.drawn)
    losses, needs = [], [1.0]
    for limit, target, wealths in zip(
        standing.limits, standing.targets, standing.log_wealths, strict=True
    ):
        seen, usual = standing.losses(limit).sum(), _USUAL_LOSS * target / max(drawn + left, 1)
        rate = min((seen + _PRIOR_ERRORS) / (drawn + _PRIOR_ERRORS / max(usual, 1e-9)), 1)
        losses.append(rate * left)
        if wealths.max() < -log_alpha:
            goal = -log_alpha - wealths[-1]
            needs.append(float(draws_needed(np.array(rate), np.array(left), target - seen, goal)))
    afresh = _costs(standing, losses, recent, log_alpha + standing.log_carry)[1].min()
    is_hopeless = standing.log_wealths[:, -1].min() <= np.log(_HOPELESS)
    is_dearer = standing.log_carry < 0 and max(needs) > _FAR_CHEAPER * afresh
    return not (is_hopeless or is_dearer), max(needs)
