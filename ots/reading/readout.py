"""What is asked of a model, and what it said before any correction."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ots.questions import Content, Orders, Question
from ots.reading.extent import FULL, Extent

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


class Readout(NamedTuple):
    """`logprobs` follow the options as written, and are empty where only states were read.

    A remote server may leave the rest unknown.
    """

    logprobs: list[float]
    raw_mass: float | None = None
    order_spread: float | None = None
    state_tokens: int | None = None
    states: NDArray[np.float16] | None = None  # blocks x hidden size
