"""Which hidden states are kept, and how sums of them become a readout's blocks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ots.arrays import Indices

# The blocks: the read position after each of these eighths of the layers, and then the document's
# mean after all but the last, where the packed path computes the read positions alone.
EIGHTHS = (4, 5, 6, 7, 8)

Sums = NDArray[np.float32]  # depths x pools x hidden size
States = NDArray[np.float16]  # blocks x hidden size


@dataclass(frozen=True)
class Pooling:
    """What one pass adds to the pools, which are sets of tokens whose states are summed."""

    pools: Indices
    members: NDArray[np.float32]  # pools x the pass's tokens, 1 or 0


def state_depths(layers: int) -> list[int]:
    """How many layers come before each kept state. Only the last depth is all of them."""
    return [layers_to_run(layers, eighths) for eighths in EIGHTHS]


def layers_to_run(layers: int, eighths: int) -> int:
    return layers * eighths // 8


def blocks_up_to(eighths: int) -> tuple[list[int], list[int]]:
    """The read position's blocks and the document's, where only so many layers are run."""
    kept = [at for at, each in enumerate(EIGHTHS) if each <= eighths]
    return kept, [len(EIGHTHS) + at for at in kept if at < len(EIGHTHS) - 1]


def unit_scale(vectors: NDArray[np.floating]) -> States:
    """Each row with a root mean square of one, which float16 can hold. Zeros stay zeros."""
    size = np.sqrt(np.square(vectors, dtype=np.float64).mean(axis=-1, keepdims=True))
    return np.asarray(vectors / np.where(size > 0, size, 1), dtype=np.float16)


def state_blocks(sums: Sums, read_pool: int, document_pool: int) -> States:
    """The blocks of depths that a pass did not reach are zero."""
    reached = np.zeros((2, len(EIGHTHS), sums.shape[2]), np.float32)
    reached[:, : len(sums)] = sums[:, read_pool], sums[:, document_pool]
    return unit_scale(np.concatenate([reached[0], reached[1, :-1]]))
