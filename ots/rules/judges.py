"""Other systems' answers as a source: where they stand, and how far a rule trusts each."""

from collections.abc import Sequence
from itertools import combinations
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from ots.arrays import Flags, Floats, normalise
from ots.records import Record, added
from ots.rules.stored import Array

BLANK, UNPARSEABLE = -1, -2  # In place of an option's index.
TERMS_A_SYSTEM = 4
_UNTESTED = "an answer or a confidence is missing, as in no labelled row"
_SILENT = "no system gave an answer"
_NO_GUESS = 0.9  # The labels may show that silence itself all but gives the answer.

# From a confidence to a score around 0. Between the knots it is linear, and beyond them flat.
Curve = list[tuple[float, float]]


class System(Record):
    """One system's columns, and the `scale` of its confidences.

    Without one, they are fractions and percentages, and a bare 1 is 1 `out_of` so many.
    """

    answer: str
    confidence: str | None = None
    out_of: Literal[1, 100] = 1
    scale: Literal[10, 100, "log", "words"] | None = added()


class Systems(Record):
    columns: list[System] = Field(min_length=1)
    # Each way to write an option, with that option's index. Empty until the labels are read.
    spellings: dict[str, NonNegativeInt] = Field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [each.answer for each in self.columns]


def gaps_in(judgements: np.ndarray) -> Flags:
    """Rows x systems x 2: whether the answer is missing, and whether only its confidence is."""
    silent = judgements["pick"] < 0
    return np.stack([silent, ~silent & np.isnan(judgements["confidence"])], axis=2)


def support(judgements: np.ndarray, curves: Sequence[Curve], options: int, ordered: bool) -> Floats:
    """Rows x terms x options: what speaks for each option.

    Each system has four terms: its answer, that answer's confidence, the lack of one, and for a
    score how near each level is. Then each pair of systems has one, for an answer that they share.
    """
    terms, chosen = [], []
    for own, curve in zip(judgements.T, curves, strict=True):
        predicted, confidence = own["pick"][:, None], own["confidence"][:, None]
        chosen.append(predicted == np.arange(options))
        stated, unstated, nearness = np.zeros((3, len(own), 1))
        if curve:
            unstated = np.isnan(confidence)
            stated = np.nan_to_num(np.interp(confidence, *np.transpose(curve)))
        if ordered:
            nearness = -np.abs(predicted - np.arange(options))
        terms += [chosen[-1], chosen[-1] * stated, chosen[-1] * unstated]
        terms.append(np.broadcast_to(nearness * (predicted >= 0), chosen[-1].shape))
    terms += [first & second for first, second in combinations(chosen, 2)]
    return np.stack(terms, axis=1, dtype=float)


class Combination(Record):
    """A logistic regression from several systems' answers to the options."""

    curves: list[Curve]  # By system. Empty where it states no confidence.
    ordered: bool
    weights: list[float]  # Of the terms of `support`.
    # Systems x (options + 1) x options: what each answer adds to the logits. The last is for none.
    by_answer: Array
    gaps_seen: list[tuple[bool, bool]]  # Whether any labelled row had each of `gaps_in`.

    @property
    def options(self) -> int:
        return self.by_answer.shape[2]

    def apply(self, judgements: np.ndarray) -> Floats:
        """Rows x options, as log-probabilities."""
        terms = support(judgements, self.curves, self.options, self.ordered)
        logits = np.einsum("rto,t->ro", terms, self.weights)
        for table, predicted in zip(self.by_answer.values, judgements["pick"].T, strict=True):
            logits += table[np.where(predicted < 0, self.options, predicted)]
        return normalise(logits)

    def withheld(self, judgements: np.ndarray, *, reads_text: bool) -> dict[int, str]:
        """Why these rows need a person, however low the threshold is."""
        untested = (gaps_in(judgements) & ~np.array(self.gaps_seen)).any(axis=(1, 2))
        reasons = dict.fromkeys(np.flatnonzero(untested).tolist(), _UNTESTED)
        silent = np.flatnonzero((judgements["pick"] < 0).all(axis=1))
        may_guess = len(silent) and not reads_text
        if may_guess and np.exp(self.apply(judgements[silent])).max() < _NO_GUESS:
            reasons |= dict.fromkeys(silent.tolist(), _SILENT)
        return reasons

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        systems, shape = len(self.curves), self.by_answer.shape
        terms = TERMS_A_SYSTEM * systems + systems * (systems - 1) // 2
        if len(shape) != 3 or shape[:2] != [systems, shape[2] + 1]:
            raise ValueError("by_answer needs a row for each answer of each system, and for none")
        if (len(self.weights), len(self.gaps_seen)) != (terms, systems):
            raise ValueError("weights and gaps_seen do not fit the number of systems")
        if any(curve != sorted(curve) for curve in self.curves):
            raise ValueError("a curve's knots must be in rising order")
        return self
