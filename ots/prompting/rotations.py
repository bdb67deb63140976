"""Make a choice's answer independent of how its options were written."""

import re
from collections.abc import Sequence

import numpy as np

from ots.arrays import Floats, normalise
from ots.questions import Choice, Question, canonical_order, option_names
from ots.settings import Orders

# Chosen by measurement: see docs/methods.md. Changing it changes PROMPT_VERSION.
MAX_ROTATIONS = 4
_LETTER = r"\(?(?:[A-H]|(?<=\()[a-h])\)?"
_REFERENCE = re.compile(
    r"(?i:\b(of|all|both|none|neither|as) (the |those )?(\w+ )?(above|preceding|foregoing)"
    r"( (are|is|options?|answers?|choices?)\b|\W*$))"
    rf"|^(?i:(both|neither|either|only|options?|answers?|choices?) )*{_LETTER}"
    rf"(,? (and|or|nor|&) {_LETTER}|, ?{_LETTER})+(?i: only| are \w+)?\.?$"
    r"|^(?i:(both|neither|either) [a-h] (and|or|nor) [a-h]\b)"
)

Order = tuple[int, ...]  # The index of the written option that is shown at each position.


def rotate(order: Sequence[int], most: int) -> list[Order]:
    """Cyclic rotations, evenly spaced if there are more than `most`."""
    count = min(len(order), most)
    shifts = (step * len(order) // count for step in range(count))
    return [(*order[shift:], *order[:shift]) for shift in shifts]


def reading_orders(question: Question, orders: Orders) -> list[Order]:
    if orders == "balanced" and isinstance(question, Choice):
        return rotate(canonical_order(question), MAX_ROTATIONS)
    return [tuple(range(len(option_names(question))))]


def reorder(question: Question, order: Sequence[int]) -> Question:
    """The question with these of its options, in this order. Only a choice has any to move."""
    if not isinstance(question, Choice):
        return question
    options = list(question.criteria.items())
    return question.model_copy(update={"criteria": dict(options[index] for index in order)})


def as_shown(question: Question, orders: Orders) -> dict[Order, Question]:
    """The question in each of the orders in which it is read."""
    return {order: reorder(question, order) for order in reading_orders(question, orders)}


def average_rotations(shown: Floats, orders: Sequence[Order]) -> tuple[Floats, float]:
    """Log-probabilities by position (a row an order) -> one list as written, and the spread.

    The mean is taken over logarithms, where a preference for a position is a term that cancels.
    """
    # Sums run in the first order's sequence, so that even the rounding ignores the written one.
    back = np.argsort(orders[0])
    aligned = np.take_along_axis(normalise(shown), np.argsort(orders)[:, orders[0]], axis=1)
    return normalise(aligned.mean(axis=0))[back], float(np.ptp(np.exp(aligned), axis=0).max())


def orders_for(question: Question, orders: Orders) -> Orders:
    """To move "Both A and B" or "All of the above" would change the question."""
    refers = isinstance(question, Choice) and any(map(_REFERENCE.search, question.criteria))
    return "written" if refers else orders
