"""Answers in the wire shapes of `typesafe-sdk`, derived from calibrated probabilities."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from ots.arrays import Floats
from ots.questions import Content
from ots.records import added


class _Answer(BaseModel):
    raw_mass: float | None = Field(
        description="Probability on the offered labels before renormalising; null if none was read."
    )
    x_calibrated: bool = Field(description="Whether a correction changed this answer.")
    x_automatable: bool | None = added(
        "Whether it clears the threshold certified for this question, if there is one."
    )


class _ListingAnswer(_Answer):
    x_shortlist: list[str] | None = added(
        "Keys of `probabilities`, likeliest first, certified to hold the right answer."
    )


class NoulAnswer(_Answer):
    type: Literal["noul"] = "noul"
    noul: float


class ChoiceAnswer(_ListingAnswer):
    type: Literal["choice"] = "choice"
    choice: str
    confidence: float
    probabilities: dict[str, float]
    x_order_spread: float | None = added(
        "The widest range of one option's raw probability over the rotations read."
    )


class ScoreAnswer(_ListingAnswer):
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

    @classmethod
    def of(cls, state_tokens: int = 0, question_tokens: int = 0, peak_mb: float = 0) -> Self:
        return cls(
            input_tokens=state_tokens + question_tokens,
            output_tokens=0,
            state_tokens=state_tokens,
            question_tokens=question_tokens,
            request_peak_mb=round(peak_mb, 1),
        )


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
