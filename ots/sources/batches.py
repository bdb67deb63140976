"""Split what is to be read into batches: the units of work, and of what a crash can lose."""

from collections import defaultdict
from itertools import groupby

from ots.questions import as_text, question_fingerprint
from ots.reading.readout import Item

_CHARACTERS_PER_TOKEN = 4
_QUESTION_TOKENS = 25
_MOST_ORDERS = 256


def in_batches(items: dict[bytes, Item], tokens: int) -> list[list[bytes]]:
    """Whole documents, each encoded once, in batches that do not depend on the executor."""
    by_document: dict[str, list[bytes]] = defaultdict(list)
    for key, item in items.items():
        by_document[as_text(item.document)].append(key)
    batches: list[list[bytes]] = []
    room = -1
    for document, keys in by_document.items():
        size = len(document) // _CHARACTERS_PER_TOKEN
        # A document with very many questions is split after all, or a crash would lose too much.
        most = max(2 * max(tokens, size) // _QUESTION_TOKENS, 48)
        for part in _parts(keys, items, most):
            cost = size + sum(_question_tokens(items[key]) for key in part)
            if cost > room:
                batches.append([])
                room = tokens
            batches[-1] += part
            room -= cost
    return batches


def _parts(keys: list[bytes], items: dict[bytes, Item], most: int) -> list[list[bytes]]:
    """About `most` keys each. The orders of one question share most tokens, and stay together."""
    if len(keys) <= most:
        return [keys]
    parts: list[list[bytes]] = [[]]
    for _, same in groupby(keys, lambda key: question_fingerprint(items[key].question, "balanced")):
        orders = list(same)
        for start in range(0, len(orders), _MOST_ORDERS):
            if len(parts[-1]) >= most:
                parts.append([])
            parts[-1] += orders[start : start + _MOST_ORDERS]
    return parts


def _question_tokens(item: Item) -> int:
    question = item.question
    options = 0 if question.type == "noul" or item.wants == "states" else len(question.criteria)
    return _QUESTION_TOKENS + 8 * options * (min(options, 4) if item.orders == "balanced" else 1)
