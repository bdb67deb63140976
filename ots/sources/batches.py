"""Split what is to be read into batches: the units of work, and of what a crash can lose."""

from collections import defaultdict
from itertools import groupby

from ots.questions import as_text, question_fingerprint
from ots.reading.readout import Item
from ots.sources.work import CHARACTERS_PER_TOKEN, document_work

_QUESTION_TOKENS = 25
_MOST_ORDERS = 256
# The first batches may be so many times smaller, so that the pace is known within seconds.
_FIRST_BATCHES = (64, 16, 4)


def in_batches(
    items: dict[bytes, Item], tokens: int, *, start_small: bool = False
) -> list[list[bytes]]:
    """Whole documents, each encoded once, in batches that do not depend on the executor."""
    by_document: dict[str, list[bytes]] = defaultdict(list)
    for key, item in items.items():
        by_document[as_text(item.document)].append(key)
    batches: list[list[bytes]] = []
    room, fractions = -1.0, iter(_FIRST_BATCHES if start_small else ())
    for document, keys in by_document.items():
        size = len(document) // CHARACTERS_PER_TOKEN
        # A document with very many questions is split after all, or a crash would lose too much.
        most = max(2 * max(tokens, size) // _QUESTION_TOKENS, 48)
        for part in _parts(keys, items, most):
            cost = document_work(document, [items[key] for key in part])
            if cost > room:
                batches.append([])
                room = tokens / next(fractions, 1)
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
