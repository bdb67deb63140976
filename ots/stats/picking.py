"""Choose the rows whose labels would teach most. `--pick` and the labelling loop both ask here."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ots.arrays import Floats, Indices, Singles

CANDIDATES = 3  # For each row that is picked, this many of the most uncertain compete.
_STOOD_FOR = 12  # And they are judged by how well they stand for this many.
_MOST_ROWS = 3000  # That are compared with each other.
_PICKS_AT_ONCE = _MOST_ROWS // _STOOD_FOR
_SHARPNESS = 2


def doubt(probabilities: Floats) -> Floats:
    """1 where the two likeliest options tie, and 0 for a certain answer."""
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return np.asarray(1 - (first - second))


def likeness(vectors: Any, others: Any) -> Singles:
    """A Gaussian kernel between vectors of unit length, which may be sparse."""
    products = (vectors @ others.T).toarray() if issparse(vectors) else vectors @ others.T
    return np.asarray(np.exp(_SHARPNESS * (products - 1)), np.float32)


def word_vectors(texts: Sequence[str]) -> Any:
    """For want of an encoder. Pieces of words serve any script, and survive slips of the pen."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    pieces = HashingVectorizer(
        analyzer="char_wb", ngram_range=(3, 4), n_features=2**16, alternate_sign=False, norm=None
    ).transform([text[:2000] for text in texts])
    return TfidfTransformer(sublinear_tf=True).fit_transform(pieces)


def pick_rows(
    rows: Indices, doubts: Floats | None, vectors: Any, count: int, known: Iterable[int] = ()
) -> list[int]:
    """Uncertain `rows` that stand for many others, and are unlike each other and the `known` ones.

    Without `doubts` the picks cover the rows, which must be in random order. Without `vectors`
    they are simply the most uncertain. Both have a place for every row, known or not.
    """
    if doubts is not None:
        rows = rows[np.argsort(-doubts[rows], kind="stable")]
    if vectors is None or count >= len(rows):
        return list(rows[:count].tolist())
    picked: list[int] = []
    while wanted := min(count - len(picked), _PICKS_AT_ONCE):
        if doubts is None:
            candidates = others = rows[:_MOST_ROWS]
            weights = np.ones(len(others), np.float32)
        else:
            candidates, others = rows[: CANDIDATES * wanted], rows[: _STOOD_FOR * wanted]
            weights = np.linspace(1, 0, len(others), endpoint=False, dtype=np.float32)
        seen = np.array([*known, *picked][-_MOST_ROWS:], int)
        covered = likeness(vectors[seen], vectors[others]).max(axis=0, initial=0)
        places = _cover(likeness(vectors[candidates], vectors[others]), covered, weights, wanted)
        picked += candidates[places].tolist()
        rows = np.delete(rows, places)
    return picked


def _cover(alike: Singles, covered: Singles, weights: Singles, count: int) -> list[int]:
    """Greedy facility location. A gain can only fall, so only the leader's is computed again."""
    gains, places = np.maximum(alike - covered, 0) @ weights, list[int]()
    while len(places) < count:
        leader = int(gains.argmax())
        gains[leader] = np.maximum(alike[leader] - covered, 0) @ weights
        if gains[leader] >= gains.max():
            places.append(leader)
            covered, gains[leader] = np.maximum(covered, alike[leader]), -1
    return places
