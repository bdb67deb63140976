"""Cross-validation by group."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.learn.dataset import Sample

FOLDS = 5


def folds(labels: Indices, groups: Indices, seed: int, count: int = FOLDS) -> Iterator[Flags]:
    """Each fold's rows. Whole groups are dealt out by mean label, so that the folds are alike."""
    group_of = np.unique(groups, return_inverse=True)[1]
    means = np.bincount(group_of, labels) / np.bincount(group_of)
    order = np.lexsort((np.random.default_rng(seed).random(len(means)), means))
    fold_of = np.argsort(order)[group_of] % count
    return (fold_of == fold for fold in np.unique(fold_of))


def cross_fit(
    fitter: Callable[[Any, Indices], Any],
    inputs: np.ndarray,
    sample: Sample,
    seed: int,
    apply_to: Floats | None = None,
) -> Floats:
    """Answer each row with `fitter(inputs, labels).apply`, fitted without the row's group.

    `apply_to` swaps in other inputs to answer.
    """
    target = inputs if apply_to is None else apply_to
    answers = np.empty_like(sample.logprobs)
    for held in folds(sample.labels, sample.groups, seed):
        answers[held] = fitter(inputs[~held], sample.labels[~held]).apply(target[held])
    return answers
