"""Wording that many rows share, such as a footer, which would drown the rest in one vector."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, pairwise
from typing import Self

import numpy as np

from ots.rules.stored import RowMarks

_RUN_WORDS = 8
_FEWEST_TEXTS, _LEAST_SHARE = 5, 0.02
_MOST_WORDS_COUNTED = 1_000_000
# Chinese, Japanese and Thai put no spaces between words, so each character stands for one.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")


class Boilerplate(RowMarks):
    """Hashes of the runs of words that many labelled texts have. It holds no text."""

    varies: bool = False  # Whether it differs between labelled texts, and so may tell them apart.

    @classmethod
    def found_in(cls, texts: Sequence[str]) -> Self | None:
        """No two of `texts` are near-copies, or a forwarded message would count as a footer."""
        sample, words = [], 0
        for at in np.random.default_rng(0).permutation(len(texts)):
            sample.append(_runs(_WORD.findall(texts[at])))
            if (words := words + len(sample[-1])) > _MOST_WORDS_COUNTED:
                break
        counts = Counter(run for runs in sample for run in set(runs))
        fewest, shared = max(_FEWEST_TEXTS, _LEAST_SHARE * len(sample)), set()
        for runs in sample:
            for at, run in enumerate(runs):
                if counts[run] >= fewest and run not in shared:
                    # A common last word before a footer is no part of it, and is far rarer.
                    nearby = runs[max(at - _RUN_WORDS + 1, 0) : at + _RUN_WORDS]
                    if 2 * counts[run] > max(map(counts.__getitem__, nearby)):
                        shared.add(run)
        if not shared:
            return None
        found = cls.of(shared)
        first = found.split(texts[0])[1]
        return found.model_copy(update={"varies": any(found.split(t)[1] != first for t in texts)})

    def split(self, text: str) -> tuple[str, str]:
        """What is particular to a text, and what it shares. One that is all shared stays whole."""
        words = list(_WORD.finditer(text))
        is_shared = np.zeros(len(words), bool)
        for at in np.flatnonzero(self.holds(_runs([word[0] for word in words]))):
            is_shared[at : at + _RUN_WORDS] = True
        if is_shared.all() or not is_shared.any():
            return text, ""
        starts = [0, *(word.start() for word in words[1:]), len(text)]
        pieces = [text[start:stop] for start, stop in pairwise(starts)]
        own, shared = ("".join(compress(pieces, side)).strip() for side in (~is_shared, is_shared))
        return own, shared


def _runs(words: list[str]) -> list[str]:
    starts = range(len(words) - _RUN_WORDS + 1)
    return [" ".join(words[at : at + _RUN_WORDS]).casefold() for at in starts]
