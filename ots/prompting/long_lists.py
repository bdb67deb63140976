"""Choices with more options than there are letters, in two rounds and on one scale.

Every option's text is first scored as the model's reply, against what it scores with no document.
The best few then meet in a lettered menu, which shares out the probability that they won together.
"""

import numpy as np

from ots.arrays import Floats, log_total, normalise
from ots.prompting.rotations import Order, average_rotations, reorder, rotate
from ots.prompting.tokenising import Branch
from ots.questions import Choice, Question, canonical_order
from ots.settings import Orders

# Chosen by measurement: see docs/methods.md. Changing one changes PROMPT_VERSION.
FINALISTS = 4
FINAL_ROTATIONS = 2
FINAL_WEIGHT = 0.5
CONTENT_FREE_WEIGHT = 0.75


def choose_finalists(
    question: Question, scores: Floats, content_free: Floats
) -> tuple[Floats, list[int]]:
    """From scores in canonical order: the first round as written, and the finalists' indices."""
    order = np.array(canonical_order(question))
    # Descriptions differ widely in length, and any weight under 1 would leave the short ones ahead.
    described = isinstance(question, Choice) and any(question.criteria.values())
    shares = normalise(scores - (1.0 if described else CONTENT_FREE_WEIGHT) * content_free)
    best = np.sort(np.argsort(-shares, kind="stable")[:FINALISTS])
    return shares[np.argsort(order)], order[best].tolist()


def final_orders(finalists: list[int], orders: Orders) -> list[Order]:
    if orders == "balanced":
        return rotate(finalists, FINAL_ROTATIONS)
    return [tuple(sorted(finalists))]


def largest_final(question: Question, names: Branch, orders: Orders) -> list[Question]:
    lengths = [-len(spellings[0]) for spellings in names.labels]
    longest = np.array(canonical_order(question))[np.argsort(lengths, kind="stable")[:FINALISTS]]
    return [reorder(question, order) for order in final_orders(longest.tolist(), orders)]


def merge_rounds(
    first: Floats, shown: Floats, orders: list[Order], weight: float = FINAL_WEIGHT
) -> tuple[Floats, float]:
    """Every option's log-probability as written, and the final round's spread."""
    finalists = list(orders[0])
    final, spread = average_rotations(
        shown, [tuple(map(finalists.index, order)) for order in orders]
    )
    merged = first.copy()
    merged[finalists] = log_total(first[finalists]) + normalise(
        (1 - weight) * first[finalists] + weight * final
    )
    return merged, spread
