"""A raw readout and what a calibration holds for its question -> an answer."""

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
from ots.questions import Choice, Noul, Question, canonical_order, option_names
from ots.reading.readout import Readout
from ots.rules.heads import Features
from ots.rules.rule import Rule, raw_decisions


def build_answer(
    question: Question, readout: Readout, rule: Rule | None, features: Features
) -> Answer:
    # In canonical order, neither rounding nor a tie depends on how the options were written.
    written, order = option_names(question), canonical_order(question)
    names, raw = [written[index] for index in order], np.array([readout.logprobs])[:, order]
    decided = rule.decide(raw, names, features) if rule else raw_decisions(raw, names)
    (shares,) = decided.probabilities
    by_name = dict(zip(names, shares.tolist(), strict=True))
    common: dict[str, Any] = {
        "raw_mass": readout.raw_mass,
        "x_calibrated": rule is not None and rule.correction.method != "none",
        "x_automatable": None if decided.automatable is None else bool(decided.automatable[0]),
    }
    if decided.shortlists:
        common["x_shortlist"] = decided.shortlists[0]
    if isinstance(question, Noul):
        return NoulAnswer(noul=by_name["yes"], **common)
    if isinstance(question, Choice):
        return ChoiceAnswer(
            choice=names[shares.argmax()],
            confidence=choice_confidence(shares),
            probabilities={name: by_name[name] for name in written},
            x_order_spread=readout.order_spread,
            **common,
        )
    return ScoreAnswer(
        score=float(shares @ np.arange(len(shares))),
        confidence=score_confidence(shares),
        legend=dict(zip(names, question.criteria, strict=True)),
        probabilities=by_name,
        **common,
    )
