"""Link the rows that are not independent of each other."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ots.tables.duplicates import near_duplicates


def same_text(text: str) -> str:
    """What two texts share when they differ only in case and spacing."""
    return " ".join(text.casefold().split())


def link_rows(count: int, keys: Sequence[Sequence[str]]) -> list[int]:
    """Each row's group. Rows are linked by an equal, filled value in any one list of keys."""
    links = []
    for values in keys:
        first_with: dict[str, int] = {}
        links += [(row, first_with.setdefault(key, row)) for row, key in enumerate(values) if key]
    return _components(count, links)


def originals(texts: Sequence[str]) -> list[str]:
    """For each text, the first of those that are nearly the same as it, as `same_text` gives it."""
    plain = list(map(same_text, texts))
    distinct = list(dict.fromkeys(plain))
    first: dict[int, str] = {}
    original = {
        text: first.setdefault(family, text)
        for text, family in zip(
            distinct, _components(len(distinct), near_duplicates(distinct)), strict=True
        )
    }
    return [original[text] for text in plain]


def _components(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    links = [*((row, row) for row in range(count)), *pairs]
    graph = coo_array(
        (np.ones(len(links)), np.array(links, int).reshape(-1, 2).T), shape=(count, count)
    )
    return list(connected_components(graph, directed=False)[1].tolist())
