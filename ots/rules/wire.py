"""A rule's decisions, in the wire shape of its question's answers."""

from typing import Any

import numpy as np

from ots.answers import (
    Answer,
    ChoiceAnswer,
    NoulAnswer,
    ScoreAnswer,
    choice_confidence,
    score_confidence,
)
from ots.prompting.readout import Readout
from ots.questions import Choice, Noul, Question, option_names
from ots.rules.predictor import Prediction
from ots.rules.rule import Decisions, Rule


def build_answers(question: Question, rule: Rule, prediction: Prediction) -> list[Answer]:
    decided = prediction.decisions.in_order(option_names(question))
    return [
        _answer(question, rule, decided, at, prediction.readouts.get(at, Readout([])))
        for at in range(len(decided.predicted))
    ]


def _answer(
    question: Question, rule: Rule, decided: Decisions, at: int, readout: Readout
) -> Answer:
    shares = decided.probabilities[at]
    by_name = dict(zip(decided.options, shares.tolist(), strict=True))
    common: dict[str, Any] = {
        "raw_mass": readout.raw_mass,
        "x_calibrated": rule.method != "none",
        "x_automatable": None if decided.automatable is None else bool(decided.automatable[at]),
    }
    if decided.shortlists:
        common["x_shortlist"] = decided.shortlists[at]
    if isinstance(question, Noul):
        return NoulAnswer(noul=by_name["yes"], **common)
    if isinstance(question, Choice):
        return ChoiceAnswer(
            choice=decided.answers[at],
            confidence=choice_confidence(shares),
            probabilities=by_name,
            x_order_spread=readout.order_spread,
            **common,
        )
    return ScoreAnswer(
        score=float(shares @ np.arange(len(shares))),
        confidence=score_confidence(shares),
        legend=dict(zip(decided.options, question.criteria, strict=True)),
        probabilities=by_name,
        **common,
    )
