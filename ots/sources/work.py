"""Roughly how much a language model computes for some items, without its tokenizer.

The unit is one token through every layer. It sizes batches, and compares one reading with another.
"""

from collections import defaultdict
from collections.abc import Iterable

from ots.questions import Choice, Score, as_text
from ots.reading.long_lists import FINAL_ROTATIONS, FINALISTS
from ots.reading.prompt import is_long_list, option_lines
from ots.reading.readout import Item
from ots.reading.rotations import MAX_ROTATIONS

CHARACTERS_PER_TOKEN = 4
_INSTRUCTION = 6  # Such as "Answer with the letter."
_TEMPLATE = 8  # From the end of the user's turn to the place where the answer is read.
_LETTER = 3  # What a menu adds to each option's text.


def work(items: Iterable[Item]) -> float:
    """A document is read once for all its questions, and as far up as any of them needs."""
    by_document: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        by_document[as_text(item.document)].append(item)
    return sum(document_work(text, own) for text, own in by_document.items())


def document_work(text: str, items: list[Item]) -> float:
    # A full reading holds every cheaper one of the same question.
    whole = {id(item.question) for item in items if not item.extent.stops_early}
    items = [item for item in items if not (item.extent.stops_early and id(item.question) in whole)]
    # A prompt that has the question first shares its document with no other.
    alone = sum(item.wants == "states" for item in items)
    passes = alone + (alone < len(items))
    tokens = passes * _tokens(text) + sum(map(_tokens_after_document, items))
    return tokens * max(item.extent.eighths for item in items) / 8


def _tokens_after_document(item: Item) -> float:
    question, is_full = item.question, not item.extent.stops_early
    if item.extent.reading == "document":
        return 0
    if item.wants == "states":
        return _TEMPLATE
    asking, closing = _tokens(as_text(question.instructions)), _INSTRUCTION + _TEMPLATE
    if isinstance(question, Score):
        return (
            asking + sum(_tokens(as_text(each)) + _LETTER for each in question.criteria) + closing
        )
    if not isinstance(question, Choice):
        return asking + closing
    names = [_tokens(line) for line in option_lines(question)]
    rotates = is_full and item.orders == "balanced"
    if not is_long_list(question):
        menus = min(len(names), MAX_ROTATIONS) if rotates else 1
        return asking + menus * (sum(names) + _LETTER * len(names) + closing)
    if not is_full:
        return asking + closing
    final = FINALISTS * (sum(names) / len(names) + _LETTER) + closing
    return 2 * asking + closing + sum(names) + (FINAL_ROTATIONS if rotates else 1) * final


def _tokens(text: str) -> float:
    return len(text) / CHARACTERS_PER_TOKEN
