"""Read an answer from lists of the likeliest next tokens."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ots.errors import OtsError
from ots.prompting.prompt import word_question
from ots.prompting.readout import Readout
from ots.questions import Question, Score

# Raise it for any change here that moves an answer. Stored readouts are tied to it.
READING_VERSION = 3

_WORD_THEM_APART = "Start each level with a word of its own, or ask the question as a choice."

_MOST_LISTS = 12
_LEAST_LEFT_OVER = 1e-6  # Below this, what a list leaves over is the rounding of its sum.
_TIE_BREAK = 1e-6
_SAME_LOGPROB = 0.1  # One prompt, read twice, differs by less than this.


class Listed(NamedTuple):
    """The tokens whose log-probabilities are known, and a ceiling on that of any other."""

    tokens: Sequence[tuple[str, float]]
    ceiling: float

    @property
    def likeliest(self) -> tuple[str, float]:
        return max(self.tokens, key=lambda entry: entry[1])


def listed(tokens: Sequence[tuple[str, float]], sampled: str) -> Listed:
    # Some servers list the token that they sampled whatever its rank.
    ranked = [value for token, value in tokens if token != sampled]
    lowest = min(ranked or [value for _, value in tokens])
    left_over = max(1 - sum(math.exp(value) for _, value in tokens), _LEAST_LEFT_OVER)
    return Listed(tokens, min(lowest, math.log(left_over)) - _TIE_BREAK)


def read_options(question: Question, list_after: Callable[[str], Listed]) -> Readout:
    """`list_after(text)` lists what may follow once the answer has opened with `text`.

    An option with no token in a list gets the most that one token of it could have. The mass is
    that of the listed tokens alone.
    """
    labels = word_question(question).labels
    matches = _opens if isinstance(question, Score) else lambda text, label: text in label
    found, ceilings = np.full(len(labels), -np.inf), np.zeros(len(labels))
    # Levels that open alike, as "very low" and "very high" do, take one more list after "very".
    unsettled = [("", 0.0, list(range(len(labels))))]
    for asked, (opening, before, options) in enumerate(unsettled):
        if asked == _MOST_LISTS:
            raise OtsError("The levels of this score open alike for too long.", _WORD_THEM_APART)
        reply, followed = list_after(opening), set[int]()
        ceilings[options] = before + reply.ceiling
        for token, value in sorted(reply.tokens, key=lambda entry: -entry[1]):
            own = [at for at in options if token and matches(opening + token, labels[at])]
            if len(own) == 1:
                found[own] = np.logaddexp(found[own], before + value)
            elif own and followed.isdisjoint(own):  # Only their likeliest opening is followed.
                followed.update(own)
                unsettled.append((opening + token, before + value, own))
        if opening and _starts_afresh(reply, opening, [labels[at] for at in options]):
            raise OtsError("The server does not continue a begun reply.", _WORD_THEM_APART)
    missing = np.isinf(found)
    mass = min(float(np.exp(found).sum()), 1.0)
    return Readout(np.where(missing, ceilings, found).tolist(), mass, bounded=bool(missing.any()))


def check_not_trimmed(without_space: Listed, with_space: Listed) -> None:
    """Both are lists after one opening. They are the same where the server drops the space."""
    (token, value), (other, other_value) = without_space.likeliest, with_space.likeliest
    if token == other and abs(value - other_value) < _SAME_LOGPROB:
        raise OtsError("The server drops the space that ends a begun reply.", _WORD_THEM_APART)


def _starts_afresh(reply: Listed, opening: str, levels: Sequence[Sequence[str]]) -> bool:
    """Whether the levels that open with `opening` are likelier to be begun again than continued."""
    continued = begun_again = 0.0
    for token, value in reply.tokens:
        if token and any(_opens(opening + token, level) for level in levels):
            continued += math.exp(value)
        elif token.strip() == opening.strip():
            begun_again += math.exp(value)
    return begun_again > continued


def _opens(text: str, spellings: Sequence[str]) -> bool:
    text = text.removeprefix(" ")
    return bool(text) and any(
        spelling.startswith(text) or spelling == text.rstrip('".') for spelling in spellings
    )
