"""The shipped rule. The harness, the engine, predictions and audits all decide through it."""

from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, normalise
from ots.errors import OtsError
from ots.questions import option_names
from ots.reading.readout import Item
from ots.rules.heads import Features, answer_with_head
from ots.rules.records import Correction

# For a file that does not say what a 0 stands for.
_SMALLEST = float(np.log(np.finfo(float).tiny))


class Decisions(NamedTuple):
    """A row for each document. `automatable` and `shortlists` are None without such a promise."""

    options: list[str]
    probabilities: Floats
    answers: list[str]
    automatable: np.ndarray | None
    shortlists: list[list[str]] | None


def sureness(probabilities: Floats, tolerance: int = 0) -> Floats:
    """What a threshold is on: the probability that the top answer counts as right."""
    if not tolerance:
        return np.asarray(probabilities.max(axis=1))
    distances = np.abs(np.arange(probabilities.shape[1]) - probabilities.argmax(axis=1)[:, None])
    return np.asarray(np.minimum((probabilities * (distances <= tolerance)).sum(axis=1), 1.0))


def shortlisted(probabilities: Floats, least: float) -> np.ndarray:
    """Rows x options. The top answer is always in, and padding never."""
    top = probabilities.max(axis=1, keepdims=True)
    return np.asarray(
        (probabilities >= np.minimum(least, top)) & (probabilities > 0) | (least <= 0)
    )


class Rule:
    """A correction, ready to apply. Its promises hold only if the question is its `own`."""

    def __init__(self, correction: Correction, *, own: bool = True) -> None:
        self.correction, self.head = correction, correction.head
        self.threshold = correction.threshold if own else None
        self.shortlist = correction.shortlist if own else None
        self._probes = (
            {name: each.probe() for name, each in self.head.probes.items()} if self.head else {}
        )

    def reading(self, item: Item) -> Item:
        """The item as the model was asked when this rule was fitted."""
        wants = self.head.states.wants if self.head and self.head.states else "logits"
        return item._replace(wants=wants, preface=self.correction.preface or "")

    def correct(
        self, logprobs: Floats, names: list[str], features: Features | None = None
    ) -> Floats:
        """Rows x options in and out, in the order of `names`. A reported 0 is -inf."""
        correction = self.correction
        log_zero = _SMALLEST if correction.log_zero is None else correction.log_zero
        logprobs = np.where(np.isfinite(logprobs), logprobs, log_zero)
        if not (self.head and correction.question):
            return correction.apply(logprobs, names)
        for name, probe in self._probes.items():
            if (
                not features
                or name not in features
                or features[name].shape[1:] != probe.centre.shape
            ):
                raise OtsError(
                    f"This calibration has a head, which needs each document's {name}, as its own "
                    "model gives them. Use ots-predict, or Engine."
                )
        fitted = option_names(correction.question)
        order = np.array([names.index(name) for name in fitted])
        biases = np.array([correction.bias.get(name, 0.0) for name in fitted])
        answers = answer_with_head(
            self._probes, features or {}, logprobs[:, order], correction.scale, biases
        )
        return answers[:, np.argsort(order)]

    def decide(
        self, logprobs: Floats, names: list[str], features: Features | None = None
    ) -> Decisions:
        shares = np.exp(self.correct(logprobs, names, features))
        automatable = shortlists = None
        if self.threshold:
            automatable = (
                sureness(shares, self.threshold.tolerance or 0) >= self.threshold.min_probability
            )
        if self.shortlist:
            kept = shortlisted(shares, self.shortlist.min_probability).sum(axis=1)
            ranked = np.argsort(-shares, axis=1, kind="stable")
            shortlists = [
                [names[at] for at in row[:size]] for row, size in zip(ranked, kept, strict=True)
            ]
        return Decisions(
            names, shares, [names[at] for at in shares.argmax(axis=1)], automatable, shortlists
        )


def raw_decisions(logprobs: Floats, names: list[str]) -> Decisions:
    shares = np.exp(normalise(logprobs))
    return Decisions(names, shares, [names[at] for at in shares.argmax(axis=1)], None, None)
