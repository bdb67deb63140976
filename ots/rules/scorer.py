"""What a learner fits and calibration.json saves: a map from features to log-probabilities."""

from typing import Literal

import numpy as np
from pydantic import Field

from ots.arrays import FeatureName, Features, Floats, normalise
from ots.questions import Question, QuestionType, option_names
from ots.records import Record, added
from ots.rules.corrections import Correction
from ots.rules.head import Head
from ots.rules.panel import Panel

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
    panel: Panel | None = added()  # It makes the logits, from other systems' answers.

    @property
    def needs(self) -> list[FeatureName]:
        if self.panel:
            return ["answers", *(self.head.probes if self.head else ())]
        if not self.head:
            return ["logits"]
        return ["logits", *self.head.probes] if self.scale else [*self.head.probes]

    def logprobs(self, features: Features) -> Floats:
        """Rows x options, normalised. The options are in the order of the scorer's question."""
        bias = tuple(self.bias[name] for name in self._options) if self.bias else ()
        if self.panel:
            features = {**features, "logits": self.panel.apply(features["answers"])}
        if not self.head:
            correction = Correction(self.scale, bias, tuple(self.knots), self.type == "noul")
            return correction.apply(features["logits"])
        logits = self.head.logits(features) + np.array(bias or 0.0)
        if "logits" in features:
            offered = np.isfinite(features["logits"])
            logits += self.scale * np.where(offered, features["logits"], 0.0)
            logits[~offered] = -np.inf
        return normalise(logits)

    @property
    def _options(self) -> list[str]:
        if self.question:
            return option_names(self.question)
        return ["no", "yes"] if self.type == "noul" else list(self.bias)
