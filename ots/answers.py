"""Answers in the wire shapes of `typesafe-sdk`, derived from calibrated probabilities."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ots.calibration import Correction, Threshold
from ots.corrections import normalise
from ots.questions import Choice, Content, Noul, Question, canonical_order, option_names
from ots.readout import Readout
from ots.tree import Floats


def _absent(value: object) -> bool:
    return value is None


class _Answer(BaseModel):
    raw_mass: float = Field(description="Probability on the offered labels before renormalising.")
    x_calibrated: bool = Field(description="Whether a correction changed this answer.")
    x_automatable: bool | None = Field(
        None,
        exclude_if=_absent,
        description="Whether it clears the threshold certified for this question, if there is one.",
    )


class NoulAnswer(_Answer):
    type: Literal["noul"] = "noul"
    noul: float


class ChoiceAnswer(_Answer):
    type: Literal["choice"] = "choice"
    choice: str
    confidence: float
    probabilities: dict[str, float]
    x_order_spread: float | None = Field(
        None,
        exclude_if=_absent,
        description="The widest range of one option's raw probability over the rotations read.",
    )


class ScoreAnswer(_Answer):
    type: Literal["score"] = "score"
    score: float
    confidence: float
    legend: dict[str, Content]
    probabilities: dict[str, float]


Answer = Annotated[NoulAnswer | ChoiceAnswer | ScoreAnswer, Field(discriminator="type")]


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int
    state_tokens: int
    question_tokens: int
    request_peak_mb: float


class Response(BaseModel):
    model: str
    answers: dict[str, Answer]
    usage: Usage
    x_warnings: list[str]


def choice_confidence(probabilities: Floats) -> float:
    """0 for a uniform answer, 1 for a certain one. It is not a probability."""
    uniform = 1 / len(probabilities)
    return float(np.clip((probabilities.max() - uniform) / (1 - uniform), 0, 1))


def score_confidence(probabilities: Floats) -> float:
    """1 minus the mean distance from the likeliest level, relative to a uniform answer's."""
    levels = np.arange(len(probabilities))
    spread = probabilities @ np.abs(levels - probabilities.argmax())
    return float(max(0.0, 1 - spread / np.abs(levels - levels.mean()).mean()))


def build_answer(
    question: Question,
    readout: Readout,
    correction: Correction | None = None,
    threshold: Threshold | None = None,
) -> Answer:
    # In canonical order, neither rounding nor a tie depends on how the options were written.
    written, order = option_names(question), canonical_order(question)
    names = [written[index] for index in order]
    raw = np.array(readout.logprobs)[order]
    shares = np.exp(correction.apply(raw, names) if correction else normalise(raw))
    by_name = dict(zip(names, shares.tolist(), strict=True))
    common: dict[str, Any] = {
        "raw_mass": readout.raw_mass,
        "x_calibrated": correction is not None and correction.method != "none",
        "x_automatable": bool(shares.max() >= threshold.min_probability) if threshold else None,
    }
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
