"""Rows whose right answer always stands in the same place, as TruthfulQA's stands first."""

import hashlib
from collections.abc import Sequence

SHUFFLED = (
    "The right answer stands in the same place in every row, so each row's options were shuffled. "
    "Otherwise a position alone would score perfectly."
)


def shuffled_order(options: Sequence[str], row: str) -> list[int]:
    """It depends on the texts alone, so the store serves any seed. Equal ones keep their order."""
    ranks = [hashlib.sha256(ascii((row, option)).encode()).digest() for option in options]
    return sorted(range(len(options)), key=ranks.__getitem__)
