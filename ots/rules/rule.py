"""The rule: the one object that is certified, saved, and applied by every front end."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from pydantic import NegativeFloat, model_validator

from ots.arrays import FeatureName, Features, Flags, Floats, Indices, top_options
from ots.prompting.prompt import is_long_list
from ots.prompting.readout import ENCODER_ALONE, FULL, Extent
from ots.prompting.rotations import orders_for, reorder
from ots.questions import Question, canonical_order, option_names
from ots.records import added
from ots.rules.featurizer import Recipe
from ots.rules.gate import Gate
from ots.rules.head import EncoderUsed, StatesUsed
from ots.rules.origin import FittedOn, Origin
from ots.rules.promises import Chance, Shortlist, Threshold
from ots.rules.scorer import Scorer, names_of_options
from ots.settings import Orders

# For a file that does not say what a 0 stands for.
_SMALLEST = float(np.log(np.finfo(float).tiny))


@dataclass(frozen=True)
class Decisions:
    """A row for each document. `automatable` and `shortlists` are None without such a promise."""

    options: list[str]
    probabilities: Floats
    predicted: Indices  # Each row's answer, as an index into `options`.
    automatable: Flags | None
    listed: Flags | None  # Rows x options: which of them are on the shortlist.
    precedence: list[int]  # The options, in the order in which they win a tie.

    @cached_property
    def answers(self) -> list[str]:
        return [self.options[pick] for pick in self.predicted]

    @cached_property
    def shortlists(self) -> list[list[str]] | None:
        """Likeliest first."""
        if self.listed is None:
            return None
        order = np.array(self.precedence)
        ranked = order[np.argsort(-self.probabilities[:, order], axis=1, kind="stable")]
        return [
            [self.options[at] for at in row[:size]]
            for row, size in zip(ranked, self.listed.sum(axis=1), strict=True)
        ]

    def in_order(self, options: list[str]) -> "Decisions":
        """The same decisions, for a question that lists its options in another order."""
        columns = [self.options.index(name) for name in options]
        places = np.argsort(columns)
        return replace(
            self,
            options=options,
            probabilities=self.probabilities[:, columns],
            predicted=places[self.predicted],
            listed=None if self.listed is None else self.listed[:, columns],
            precedence=places[self.precedence].tolist(),
        )


class Rule(Scorer):
    """A scorer, and the promises that were certified with it."""

    note: str = ""
    fitted_on: FittedOn
    threshold: Threshold | None = None
    shortlist: Shortlist | None = added()
    gate: Gate | None = added()
    origin: Origin | None = added()
    log_zero: NegativeFloat | None = added()  # What stands for the logarithm of a reported 0.
    preface: str | None = added()  # The examples that open the prompt, word for word.
    bare: bool | None = added()  # Its rows had no documents, and their prompts mentioned none.
    orders: Orders | None = added()  # Where its options refer to each other, and so cannot move.
    extent: Extent | None = added()  # The reading that was chosen, where there was a choice.
    cutoff: Chance | None = added()  # The probability from which a multi's label is given.

    @classmethod
    def raw(cls, question: Question, orders: Orders = "balanced") -> "Rule":
        """The rule that takes a model's answers as they are."""
        nothing = FittedOn(task="", rows=0, groups=0, data_sha256="", document_tokens=None)
        rule = cls(
            type=question.type, long_list=is_long_list(question), method="none", fitted_on=nothing
        )
        return rule.lent_to(question, orders)

    @property
    def own_question(self) -> Question | None:
        """The one that it was fitted on. A threshold or a shortlist holds for no other."""
        return next(iter(self._questions), None)

    @property
    def needs(self) -> list[FeatureName]:
        if self.gate and self.gate.source not in super().needs:
            return [*super().needs, self.gate.source]
        return super().needs

    @property
    def needs_vectors(self) -> bool:
        return "states" in self.needs or "encoder" in self.needs

    @property
    def reads_model(self) -> bool:
        """Whether it asks the calibration's language model, if that has one."""
        return self.extent != ENCODER_ALONE

    @property
    def states(self) -> StatesUsed | None:
        return next((part.states for part in (self.head, self.gate) if part and part.states), None)

    @property
    def encoder(self) -> EncoderUsed | None:
        parts = self.head, self.gate
        return next((part.encoder for part in parts if part and part.encoder), None)

    def lent_to(self, question: Question, orders: Orders) -> "Rule":
        """A rule for a whole type, applied to a question for which it promises nothing."""
        own = orders_for(question, orders)
        if own == "balanced":  # Then not even the rounding depends on how the options were written.
            question = reorder(question, canonical_order(question))
        dropped = dict.fromkeys(["threshold", "shortlist", "gate", "origin", "cutoff"])
        return self.model_copy(update={"question": question, "orders": own, **dropped})

    def recipe(self, orders: Orders) -> Recipe:
        """As its rows were read when it was fitted, however a caller orders the options."""
        wants, extent = self.states.wants if self.states else "logits", self.extent or FULL
        asked = self.orders or orders, wants, self.preface or ""
        return Recipe(*asked, extent, self.encoder, self.own_question, bool(self.bare))

    def scores(self, features: Features) -> Floats:
        """As `logprobs`, for new rows, in whose logits -inf is a reported 0."""
        if (logits := features.get("logits")) is not None:
            floored = np.where(np.isfinite(logits), logits, self.log_zero or _SMALLEST)
            features = {**features, "logits": floored}
        return self.logprobs(features)

    def decide(self, scores: Floats, withheld: Flags | None = None) -> Decisions:
        """The only code that turns scores into answers and decisions, in certifying too.

        `withheld` rows go to a person whatever their scores.
        """
        probabilities, question = np.exp(scores), self.own_question
        options = names_of_options(self.type, question, scores.shape[1])
        precedence = canonical_order(question) if question else list(range(len(options)))
        predicted = top_options(scores, precedence, self.cutoff)
        automatable = listed = None
        if self.threshold:
            automatable = self.threshold.clears(probabilities, predicted, options)
            # Such an answer is a suggestion. A client that reads the probability would turn it.
            automatable &= predicted == top_options(scores, precedence)
            if withheld is not None:
                automatable &= ~withheld
        if self.shortlist:
            least = np.minimum(self.shortlist.min_probability, probabilities.max(axis=1))
            listed = (probabilities >= least[:, None]) & np.isfinite(scores)
        return Decisions(options, probabilities, predicted, automatable, listed, precedence)

    @property
    def _questions(self) -> list[Question]:
        holders: list[Any] = [self, self.threshold, self.origin]
        return [each.question for each in holders if each and each.question]

    @model_validator(mode="after")
    def _scorer_fits_its_question(self) -> Self:
        options = names_of_options(self.type, self.question, 0)
        if self.bias and set(self.bias) != set(options):
            raise ValueError("bias must name exactly the options of its question")
        if any(left[0] > right[0] for left, right in pairwise(self.knots)):
            raise ValueError("the knots must be in rising order")
        if (self.method == "head") != bool(self.head):
            raise ValueError("a head goes with the method head, and with no other")
        if self.head and not (self.question and self.head.options == len(options)):
            raise ValueError("a head must have weights for exactly the options of its question")
        return self

    @model_validator(mode="after")
    def _needs_what_its_reading_gives(self) -> Self:
        if self.extent and self.extent != FULL:
            if "logits" in self.needs or ("states" in self.needs) != self.extent.stops_early:
                raise ValueError(f"the {self.extent.reading} reading does not give what it needs")
            states = self.head.probes.get("states") if self.head else None
            if states and states.centre.shape[0] != len(self.extent.blocks):
                raise ValueError("its head was fitted on another reading")
        return self

    @model_validator(mode="after")
    def _panel_fits_its_systems(self) -> Self:
        panel, systems = self.panel, self.origin.systems if self.origin else None
        if self.method != "head" and (self.method == "answers") != bool(panel):
            raise ValueError("a panel goes with the method answers, or with a head")
        if systems and not (panel and len(panel.curves) == len(systems.columns)):
            raise ValueError("origin.systems must name the columns of each system in the panel")
        if panel and self.origin and not (systems and panel.options == len(self.origin.answers)):
            raise ValueError("a panel needs origin.systems, and the options of its question")
        return self

    @model_validator(mode="after")
    def _promises_fit_its_question(self) -> Self:
        question = self.own_question
        for each in self._questions:
            # Equal dictionaries may list their options in different orders.
            same = question and each == question and option_names(each) == option_names(question)
            if not same or each.type != self.type:
                raise ValueError(f"its questions must all be the same {self.type}")
        if self.cutoff and self.type != "noul":
            raise ValueError("only a noul can have a cutoff")
        if self.shortlist and (self.type == "noul" or not question):
            raise ValueError("a shortlist needs a choice or a score")
        if not (threshold := self.threshold):
            return self
        if not (question and threshold.question):
            raise ValueError("a threshold needs its question")
        options = option_names(question)
        if threshold.tolerance and self.type != "score":
            raise ValueError("tolerance counts levels, and only a score has them")
        if threshold.tolerance >= len(options) - 1:
            raise ValueError("with this tolerance, no answer could be wrong")
        for key in ("by_class", "held_back", "miss"):
            if isinstance(named := getattr(threshold, key), dict) and set(named) - set(options):
                raise ValueError(f"{key} must name options of the question")
        if threshold.risk == 1 and (threshold.miss_limits(options) == 1).all():
            raise ValueError("with a risk of 1 and no miss, the threshold promises nothing")
        return self
