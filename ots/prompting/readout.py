"""What is asked of a model, how much of its work is done, and what it said before any correction.

The full pass holds the features of every cheaper reading, so one pass over the labelled rows shows
which reading a question needs.
"""

from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from ots.backends.states import EIGHTHS, blocks_up_to
from ots.questions import Content, Question
from ots.records import Record
from ots.settings import Orders

# `encoder` runs no language model. `document` leaves the question out, and `partial` has it once,
# with no rotations. Both stop part-way up the layers, and read no logits.
ReadingName = Literal["encoder", "document", "partial", "full"]


class Extent(Record):
    reading: ReadingName
    eighths: int  # Of the model's layers.

    @property
    def stops_early(self) -> bool:
        return self.reading in ("document", "partial")

    @property
    def blocks(self) -> list[int]:
        """Those of the full pass's blocks of states that this one gives."""
        at_answer, over_document = blocks_up_to(self.eighths)
        return over_document if self.reading == "document" else at_answer + over_document

    @model_validator(mode="after")
    def _stops_where_states_are_kept(self) -> Self:
        allowed = {"encoder": (0,), "full": EIGHTHS[-1:]}.get(self.reading, EIGHTHS[:-1])
        if self.eighths not in allowed:
            raise ValueError(f"the {self.reading} reading has no depth of {self.eighths} eighths")
        return self


ENCODER_ALONE = Extent(reading="encoder", eighths=0)
FULL = Extent(reading="full", eighths=8)
# Each one costs a fit, and is another chance to be misled by luck, so there are few.
EARLY_STOPS = (
    Extent(reading="document", eighths=4),
    Extent(reading="document", eighths=7),
    Extent(reading="partial", eighths=6),
)
# Under head=only the question comes first, so there is no document without it.
QUESTION_FIRST_STOPS = (Extent(reading="partial", eighths=4), Extent(reading="partial", eighths=6))


# Below this, most of the model's probability went to something other than the offered labels.
LOW_RAW_MASS = 0.5
# Raise it for any change that moves a hidden state. Stored states and heads are tied to it.
STATES_VERSION = 1

# "states" is a cheaper reading with a prompt of its own, which offers no options.
Wants = Literal["logits", "both", "states"]


class Item(NamedTuple):
    document: Content
    question: Question
    orders: Orders = "balanced"
    name: str = "question"  # Only for messages.
    wants: Wants = "logits"
    preface: str = ""  # Worked examples, which open the prompt.
    extent: Extent = FULL  # One that stops early gives its own blocks of states, and no logits.
    bare: bool = False  # There is no document, and the prompt mentions none.


class Readout(NamedTuple):
    """`logprobs` follow the options as written, and are empty where only states were read.

    A remote server may leave the rest unknown.
    """

    logprobs: list[float]
    raw_mass: float | None = None
    order_spread: float | None = None
    state_tokens: int | None = None
    vectors: NDArray[np.float16] | None = None  # Hidden states or an embedding: blocks x width.
    bounded: bool = False  # Whether one of `logprobs` is only an upper bound.
