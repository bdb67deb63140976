"""The wording of every prompt. The harness and the server both ask through it.

A prompt is the chat template's head, `OPENING`, the document, `JOINT`, and a question's `Wording`.
"""

import hashlib
import json
from collections.abc import Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import NamedTuple

from ots.questions import (
    Choice,
    Noul,
    Orders,
    Question,
    Score,
    as_text,
    canonical_order,
    option_names,
)
from ots.rotations import reading_orders, reorder

# Raise it for any change that moves an answer. Stored readouts and calibrations are tied to it.
PROMPT_VERSION = 1

OPENING = "Read the document and answer the question about it.\n\nDocument:\n"
# Ends on a word that a colon follows, where every tokenizer starts a new token. So the document
# is tokenised once, and each question apart from it, with the ids of the whole prompt.
JOINT = "\n\nQuestion"
CONTENT_FREE_STATE = "N/A"
MESSAGE_SLOT = "{message}"

LETTERS = ascii_uppercase


class Wording(NamedTuple):
    body: str  # From JOINT to the end of the user's turn.
    prefill: str  # The opening of the model's reply.
    labels: tuple[tuple[str, ...], ...]  # For each option, the spellings that count for it.


def is_long_list(question: Question) -> bool:
    return isinstance(question, Choice) and len(question.criteria) > len(LETTERS)


def _spellings(*words: str) -> tuple[str, ...]:
    return tuple(space + word for word in words for space in ("", " "))


def _asking(question: Question, otherwise: str) -> str:
    return f": {as_text(question.instructions) or otherwise}\n"


def _option_lines(question: Choice) -> list[str]:
    # Models read "card arrival" better than "card_arrival", unless that makes two names the same.
    names = [name.replace("_", " ") for name in question.criteria]
    if len(set(names)) < len(names):
        names = list(question.criteria)
    descriptions = map(as_text, question.criteria.values())
    return [
        f"{name}: {text}" if text else name for name, text in zip(names, descriptions, strict=True)
    ]


def word_question(question: Question) -> Wording:
    """Yes or no for a noul, a numbered scale for a score, and a lettered menu for a choice."""
    if isinstance(question, Noul):
        return _word_noul(question)
    marks: Sequence[str]
    if isinstance(question, Score):
        marks, lines = option_names(question), list(map(as_text, question.criteria))
        separator, closing = ":", f"Answer with one number from 0 to {marks[-1]}."
    else:
        marks, lines = LETTERS[: len(question.criteria)], _option_lines(question)
        separator, closing = ".", "Answer with the letter."
    menu = "".join(f"{mark}{separator} {line}\n" for mark, line in zip(marks, lines, strict=True))
    body = _asking(question, "Which fits best?") + menu + closing
    return Wording(body, "Answer:", tuple(map(_spellings, marks)))


def _word_noul(question: Noul) -> Wording:
    # The instruction comes first, where all the nouls of a request share its tokens.
    asked = as_text(question.instructions) or "Is this true?"
    body = f": According to the document, answer Yes or No: {asked}"
    if criteria := question.criteria:
        sides = {"Yes": as_text(criteria.true), "No": as_text(criteria.false)}
        body += "".join(f"\n{side} means: {text}" for side, text in sides.items() if text)
    return Wording(body, "", (_spellings("No", "no"), _spellings("Yes", "yes")))


def word_long_list(question: Choice) -> Wording:
    """No menu: each option's own text, in canonical order, is scored as the reply."""
    lines = _option_lines(question)
    texts = [lines[index] for index in canonical_order(question)]
    # "card" must be seen to end, or it would take the probability of "card fee" as well.
    opens_another = {text for text, after in pairwise(sorted(texts)) if after.startswith(text)}
    return Wording(
        _asking(question, "Which label fits best?") + "Answer in a few words.",
        'The answer is "',
        tuple((text + '"' * (text in opens_another),) for text in texts),
    )


def example_prompt(template: str, state: str, question: Question, orders: Orders) -> str:
    """The first prompt that a question is read with, as text."""
    if isinstance(question, Choice) and is_long_list(question):
        wording = word_long_list(question)
    else:
        wording = word_question(reorder(question, reading_orders(question, orders)[0]))
    head, _, tail = template.partition(MESSAGE_SLOT)
    return head + OPENING + state + JOINT + wording.body + reply_opening(tail, wording)


def wording_digest() -> str:
    """Changes with the wording, so that trying another one never reads stale stored answers."""
    choice = Choice(criteria={"a_b": "c", "d": None})
    noul = Noul.model_validate({"criteria": {"true": "a", "false": "b"}})
    samples = word_question(noul), word_question(choice), word_question(Score(criteria=["a", "b"]))
    text = json.dumps([OPENING, JOINT, CONTENT_FREE_STATE, *samples, word_long_list(choice)])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def reply_opening(tail: str, wording: Wording) -> str:
    """A model without a chat template has no tail, and needs a cue that the answer comes next."""
    return tail + wording.prefill if tail else "\n" + (wording.prefill or "Answer:")
