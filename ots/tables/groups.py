"""Link the rows that are not independent, such as copies but for a prefix or a word or two.

Texts are compared by their runs of three words. A run that many texts have belongs to a template
or a footer, and counts for nothing. That also bounds the pairs that are compared, so the time
grows about linearly with the texts.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from ots.arrays import Indices
from ots.rules.boilerplate import UNSPACED

_WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")
_MOST_COPIES = 20  # A run in more texts than this, or in a quarter of them, is a template's.
_FEWEST_COPIES = 3
_MOST_CHANGED = 8  # Runs. A changed word is three, and a signature of six words is six.
_PASSAGE = 12  # So many runs in common are a quotation, however much else the longer text says.
_TEXTS_AT_ONCE = 2000


def near_duplicates(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Pairs of places in `texts`, which are distinct and have no capitals."""
    runs = _runs(texts)
    limit = np.clip(len(texts) // 4, _FEWEST_COPIES, _MOST_COPIES)
    is_own = np.bincount(runs.indices, minlength=runs.shape[1]) <= limit
    own = runs[:, np.flatnonzero(is_own)]
    by_run, sizes, own_sizes = own.T.tocsr(), np.diff(runs.indptr), np.diff(own.indptr)
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        pairs = (own[start : start + _TEXTS_AT_ONCE] @ by_run).tocoo()
        one, other, shared = pairs.row + start, pairs.col, pairs.data
        changed = own_sizes[one] - shared
        # Nearly all that the first says of its own is in the other, and is much of that one.
        alike = (one != other) & (shared >= 2) & (changed <= np.minimum(shared // 3, _MOST_CHANGED))
        alike &= (shared >= _PASSAGE) | (2.5 * shared >= own_sizes[other])
        one, other, shared = one[alike], other[alike], shared[alike]
        # A few runs may be only a name in two templates. Then the whole text must be there too.
        whole = sizes[one] - (runs[one] * runs[other]).sum(axis=1) <= (sizes[one] > _MOST_CHANGED)
        linked = whole | (shared >= _MOST_CHANGED)
        yield from zip(one[linked].tolist(), other[linked].tolist(), strict=True)


def _runs(texts: Sequence[str]) -> csr_array:
    """Texts x distinct runs, with a 1 where a text has the run."""
    numbers: dict[str, int] = defaultdict(count(1).__next__)
    hashes, rows = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        split = list(map(_WORD.findall, texts[start : start + _TEXTS_AT_ONCE]))
        words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(split)), np.uint64)
        row_of: Indices = np.repeat(np.arange(len(split)) + start, list(map(len, split)))
        within = row_of[:-2] == row_of[2:]
        # Wraps round on overflow, as a hash should.
        pairs = words[:-2] * np.uint64(2**40 + 15) + words[1:-1]
        hashes.append((pairs * np.uint64(2**21 + 17) + words[2:])[within])
        rows.append(row_of[:-2][within])
    distinct, columns = np.unique(np.concatenate(hashes), return_inverse=True)
    shape = len(texts), max(len(distinct), 1)
    runs = csr_array((np.ones(len(columns), np.int32), (np.concatenate(rows), columns)), shape)
    runs.data[:] = 1
    return runs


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
    families = zip(distinct, _components(len(distinct), near_duplicates(distinct)), strict=True)
    original = {text: first.setdefault(family, text) for text, family in families}
    return [original[text] for text in plain]


def _components(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    links = [*((row, row) for row in range(count)), *pairs]
    graph = coo_array(
        (np.ones(len(links)), np.array(links, int).reshape(-1, 2).T), shape=(count, count)
    )
    return list(connected_components(graph, directed=False)[1].tolist())
