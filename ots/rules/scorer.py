"""What a learner fits and calibration.json saves: a map from features to log-probabilities."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from ots.arrays import FeatureName, Features, Floats, by_column, log_odds, normalise
from ots.questions import Noul, Question, QuestionType, option_names
from ots.records import Record, added
from ots.rules.head import Head
from ots.rules.judges import Combination

# Keeps the model's ranking inside the flat ends of an isotonic curve.
_TILT = 1e-6


class Correction(NamedTuple):
    """`softmax(scale * logprobs + bias)`, or an isotonic curve.

    `knots` map log-odds to log-odds: those of yes for a noul, and else each option's.
    """

    scale: float = 1.0
    bias: tuple[float, ...] = ()
    knots: tuple[tuple[float, float], ...] = ()
    is_noul: bool = False

    def apply(self, logprobs: Floats) -> Floats:
        logprobs = by_column(logprobs)
        offered = np.isfinite(logprobs)
        if self.knots:
            odds = np.where(offered, log_odds(logprobs), 0.0)
            inputs, outputs = np.transpose(self.knots)
            mapped = np.interp(odds, inputs, outputs) + _TILT * odds
            if self.is_noul:
                mapped[:, 0] = -mapped[:, 1]
            logits = -np.logaddexp(0.0, -mapped)
        else:
            logits = self.scale * np.where(offered, logprobs, 0.0) + np.array(self.bias or 0.0)
        return normalise(np.where(offered, logits, -np.inf))


MethodName = Literal[
    "none", "platt", "temperature", "content_free", "bias", "isotonic", "answers", "head"
]


class Scorer(Record):
    """It applies to `question` if there is one, and else to every question of its type."""

    type: QuestionType
    long_list: bool = False  # Long lists are read another way, so they have another scale.
    question: Question | None = None
    method: MethodName
    scale: float = 1.0
    bias: dict[str, float] = Field(default_factory=dict)
    knots: list[tuple[float, float]] = Field(default_factory=list)
    head: Head | None = added()
    panel: Combination | None = added()  # It makes the logits, from other systems' answers.

    @property
    def needs(self) -> list[FeatureName]:
        if self.panel:
            return ["judgements", *(self.head.probes if self.head else ())]
        if not self.head:
            return ["logits"]
        return ["logits", *self.head.probes] if self.scale else [*self.head.probes]

    def logprobs(self, features: Features) -> Floats:
        """Rows x options, normalised. The options are in the order of the scorer's question."""
        options = names_of_options(self.type, self.question, 0) if self.bias else []
        bias = tuple(self.bias[name] for name in options)
        if self.panel:
            features = {**features, "logits": self.panel.apply(features["judgements"])}
        if not self.head:
            correction = Correction(self.scale, bias, tuple(self.knots), self.type == "noul")
            return correction.apply(features["logits"])
        logits = self.head.logits(features) + np.array(bias or 0.0)
        if "logits" in features:
            offered = np.isfinite(features["logits"])
            logits += self.scale * np.where(offered, features["logits"], 0.0)
            logits[~offered] = -np.inf
        return normalise(logits)


def names_of_options(kind: QuestionType, question: Question | None, count: int) -> list[str]:
    """Where each row has its own, they go by position."""
    if question or kind == "noul":
        return option_names(question or Noul())
    return list(map(str, range(count)))
