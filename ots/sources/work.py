"""Roughly how much a language model computes for some items, without its tokenizer.

The unit is one token through every layer. It sizes the batches, which are what a crash can lose,
and compares one reading with another.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ots.prompting.continuations import Continuations
from ots.prompting.long_lists import FINAL_ROTATIONS, FINALISTS
from ots.prompting.prompt import is_long_list, option_lines
from ots.prompting.readout import Item
from ots.prompting.rotations import MAX_ROTATIONS
from ots.questions import Choice, Score, as_text, question_fingerprint

CHARACTERS_PER_TOKEN = 4
_INSTRUCTION = 6  # Such as "Answer with the letter."
_TEMPLATE = 8  # From the end of the user's turn to the place where the answer is read.
_LETTER = 3  # What a menu adds to each option's text.
_QUESTION_TOKENS = 25
_MOST_ORDERS = 256
# The first batches may be so many times smaller, so that the pace is known within seconds.
_FIRST_BATCHES = (64, 16, 4)

ByKey = dict[bytes, Item]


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
    if isinstance(question, Continuations):  # Its document is a part of its first context.
        contexts, options = zip(*question.endings, strict=True)
        return _tokens("".join([*set(contexts), *options])) - _tokens(as_text(item.document))
    asking, closing = _tokens(as_text(question.instructions)), _INSTRUCTION + _TEMPLATE
    if isinstance(question, Score):
        levels = sum(_tokens(as_text(each)) + _LETTER for each in question.criteria)
        return asking + levels + closing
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


class Pace(NamedTuple):
    seconds: float = 0.0
    work: float = 0.0  # As `ots.sources.work` counts it.

    def seconds_for(self, work: float) -> float | None:
        """None if nothing was timed."""
        return work * self.seconds / self.work if self.work else None


def in_batches(items: ByKey, tokens: int, *, start_small: bool = False) -> list[ByKey]:
    """Whole documents, each encoded once, in batches that do not depend on the executor."""
    by_document: dict[tuple[str, str], ByKey] = defaultdict(dict)
    for key, item in sorted(items.items(), key=lambda pair: _beginning(pair[1])):
        by_document[_beginning(item)[0], as_text(item.document)][key] = item
    batches: list[ByKey] = []
    room, fractions = -1.0, iter(_FIRST_BATCHES if start_small else ())
    last_opening = ""
    for (opening, document), own in by_document.items():
        if opening != last_opening:  # Only what a whole batch shares is kept for the next.
            room, last_opening = -1.0, opening
        size = len(document) // CHARACTERS_PER_TOKEN
        # A document with very many questions is split after all, or a crash would lose too much.
        most = max(2 * max(tokens, size) // _QUESTION_TOKENS, 48)
        for part in _parts(own, most):
            cost = document_work(document, list(part.values()))
            if cost > room:
                batches.append({})
                room = tokens / next(fractions, 1)
            batches[-1] |= part
            room -= cost
    return batches


def _beginning(item: Item) -> tuple[str, str]:
    """A benchmark's rows are sorted by it, so that a batch's prompts share the most tokens."""
    asked = item.question
    return (asked.opening, asked.endings[0][0]) if isinstance(asked, Continuations) else ("", "")


def _parts(items: ByKey, most: int) -> list[ByKey]:
    """About `most` items each. The orders of one question share most tokens, and stay together."""
    if len(items) <= most:
        return [items]
    parts: list[ByKey] = [{}]
    for _, same in groupby(items, lambda k: question_fingerprint(items[k].question, "balanced")):
        for at, key in enumerate(same):
            if at % _MOST_ORDERS == 0 and len(parts[-1]) >= most:
                parts.append({})
            parts[-1][key] = items[key]
    return parts
