"""The wording of every prompt. The harness and the server both ask through it.

A prompt is the chat template's head, `OPENING`, the document, `JOINT`, and a question's `Wording`.
A bare prompt, for a row that has no document, begins at the question.
The reading of states alone has the question first, so that the rows of a task share it.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from itertools import pairwise
from string import ascii_uppercase
from typing import NamedTuple

from ots.backends.states import EIGHTHS
from ots.backends.tree import shared_length
from ots.prompting.continuations import Continuations
from ots.prompting.readout import STATES_VERSION, Item
from ots.prompting.rotations import Order, as_shown
from ots.questions import Choice, Noul, Question, Score, as_text, canonical_order, option_names

# Raise it for any change that moves an answer. Stored readouts and calibrations are tied to it.
PROMPT_VERSION = 1

OPENING = "Read the document and answer the question about it.\n\nDocument:\n"
# Ends on a word that a colon follows, where every tokenizer starts a new token. So the document
# is tokenised once, and each question apart from it, with the ids of the whole prompt.
JOINT = "\n\nQuestion"
CONTENT_FREE_STATE = "N/A"
MESSAGE_SLOT = "{message}"

LETTERS = ascii_uppercase
_QUOTED_REPLY = 'The answer is "'
_LABEL_REPLY = 'Label: "'


class Wording(NamedTuple):
    body: str  # From JOINT to the end of the user's turn.
    prefill: str  # The opening of the model's reply.
    labels: tuple[tuple[str, ...], ...]  # For each option, the spellings that count for it.


def is_long_list(question: Question) -> bool:
    has_menu = isinstance(question, Choice) and not isinstance(question, Continuations)
    return has_menu and len(option_names(question)) > len(LETTERS)


def _spellings(*words: str) -> tuple[str, ...]:
    return tuple(space + word for word in words for space in ("", " "))


def _asking(question: Question, otherwise: str) -> str:
    return f": {as_text(question.instructions) or otherwise}\n"


def option_lines(question: Choice) -> list[str]:
    # Models read "card arrival" better than "card_arrival", unless that makes two names the same.
    names = [name.replace("_", " ") for name in question.criteria]
    if len(set(names)) < len(names):
        names = list(question.criteria)
    descriptions = map(as_text, question.criteria.values())
    return [
        f"{name}: {text}" if text else name for name, text in zip(names, descriptions, strict=True)
    ]


def word_document(text: str, *, bare: bool) -> tuple[str, str]:
    """What stands before a question's `Wording`: the document, and the joint."""
    return ("", JOINT.lstrip()) if bare else (OPENING + text, JOINT)


def word_question(question: Question, *, bare: bool = False) -> Wording:
    """Yes or no for a noul, the levels' own words for a score, and a lettered menu for a choice."""
    if isinstance(question, Noul):
        return _word_noul(question, "Answer" if bare else "According to the document, answer")
    if isinstance(question, Score):
        return _word_score(question)
    lines = option_lines(question)
    letters = LETTERS[: len(lines)]
    menu = "".join(f"{letter}. {line}\n" for letter, line in zip(letters, lines, strict=True))
    body = _asking(question, "Which fits best?") + menu + "Answer with the letter."
    return Wording(body, "Answer:", tuple(map(_spellings, letters)))


def _word_score(question: Score) -> Wording:
    levels = [as_text(level).strip() for level in question.criteria]
    menu = "".join(f"- {level}\n" for level in levels)
    return Wording(
        _asking(question, "Which fits best?") + menu + "Answer with one of these.",
        _QUOTED_REPLY,
        tuple(
            _telling_apart(level, levels[:index] + levels[index + 1 :])
            for index, level in enumerate(levels)
        ),
    )


def _telling_apart(level: str, others: list[str]) -> tuple[str, ...]:
    """Up to the word that sets the level apart, so that a long description costs it nothing."""
    shared = max(shared_length(level, other) for other in others)
    if word := re.match(r"\W*\w+|.+", level[shared:], re.DOTALL):
        return (level[: shared + word.end()],)
    return _seen_to_end(level)


def _seen_to_end(text: str) -> tuple[str, ...]:
    """Left open, "1" would take the probability of "10" as well, and "card" that of "card fee"."""
    return tuple(text + closing for closing in ('"', '".', '."'))


def _word_noul(question: Noul, order: str) -> Wording:
    # The instruction comes first, where all the nouls of a request share its tokens.
    asked = as_text(question.instructions) or "Is this true?"
    body = f": {order} Yes or No: {asked}"
    if criteria := question.criteria:
        sides = {"Yes": as_text(criteria.true), "No": as_text(criteria.false)}
        body += "".join(f"\n{side} means: {text}" for side, text in sides.items() if text)
    return Wording(body, "", (_spellings("No", "no"), _spellings("Yes", "yes")))


def word_long_list(question: Choice) -> Wording:
    """No menu: each option's own text, in canonical order, is scored as the reply."""
    lines = option_lines(question)
    texts = [lines[index] for index in canonical_order(question)]
    opens_another = {text for text, after in pairwise(sorted(texts)) if after.startswith(text)}
    return Wording(
        _asking(question, "Which label fits best?") + "Answer in a few words.",
        _QUOTED_REPLY,
        tuple(_seen_to_end(text) if text in opens_another else (text,) for text in texts),
    )


def word_item(item: Item) -> tuple[list[Order], list[Wording]]:
    """A wording for each order of the options. A long list has one wording, and no order."""
    if isinstance(item.question, Choice) and is_long_list(item.question):
        return [], [word_long_list(item.question)]
    shown = as_shown(item.question, item.orders)
    return list(shown), [word_question(each, bare=item.bare) for each in shown.values()]


def word_states(question: Question, preface: str = "") -> Wording:
    """No options and no labels. Here the body stands before the document."""
    asked = as_text(question.instructions) or "What is it about?"
    body = f"Give the document a short label that answers the question.\n\nQuestion: {asked}"
    return Wording(preface + body + "\n\nDocument:\n", _LABEL_REPLY, ())


def word_preface(examples: Sequence[tuple[str, Question, int]]) -> str:
    """Documents with their questions and right options. Names, unlike letters, suit any order."""
    text = "Here are some documents, each with a question and its right answer.\n\n"
    if bare := not any(state for state, _, _ in examples):
        text = "Here are some questions, each with its right answer.\n\n"
    for state, question, label in examples:
        if isinstance(question, Choice):
            answer = option_lines(question)[label]
        elif isinstance(question, Score):
            answer = as_text(question.criteria[label])
        else:
            answer = ("No", "Yes")[label]
        text += JOINT.lstrip() if bare else f"Document:\n{state}{JOINT}"
        text += f"{_asking(question, 'Which fits best?')}Answer: {answer}\n\n"
    return text


def example_prompt(template: str, item: Item) -> str:
    """The first prompt that an item is read with, as text."""
    question, state = item.question, as_text(item.document)
    if isinstance(question, Continuations):
        return "".join(question.requests[0])
    head, _, tail = template.partition(MESSAGE_SLOT)
    head += item.preface
    if item.wants == "states":
        wording = word_states(question)
        return head + wording.body + state + reply_opening(tail, wording)
    _, (wording, *_) = word_item(item)
    head += "".join(word_document(state, bare=item.bare))
    return head + wording.body + reply_opening(tail, wording)


def wording_digest() -> str:
    """Changes with the wording, so that trying another one never reads stale stored answers."""
    choice = Choice(criteria={"a_b": "c", "d": None})
    noul = Noul.model_validate({"criteria": {"true": "a", "false": "b"}})
    score = Score(criteria=["a", "a b c"])
    samples = word_question(noul), word_question(choice), word_question(score)
    text = json.dumps([OPENING, JOINT, CONTENT_FREE_STATE, *samples, word_long_list(choice)])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def states_digest() -> str:
    """Changes with the wording of the reading of states alone, and with what the blocks are."""
    text = json.dumps([STATES_VERSION, EIGHTHS, word_states(Noul())])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def reply_opening(tail: str, wording: Wording) -> str:
    """A model without a chat template has no tail, and needs a cue that the answer comes next."""
    return tail + wording.prefill if tail else "\n" + (wording.prefill or "Answer:")
