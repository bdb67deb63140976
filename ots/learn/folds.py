"""Cross-validation by group."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.learn.dataset import Dataset
from ots.stats.metrics import Sample

FOLDS = 5


def folds(
    groups: Indices, seed: int, count: int = FOLDS, strata: Indices | None = None
) -> Iterator[Flags]:
    """Each fold's rows. Whole groups are dealt out at random, or by their mean in `strata`."""
    group_of = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(group_of)
    means = np.zeros(len(sizes)) if strata is None else np.bincount(group_of, strata) / sizes
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), means))
    fold_of = np.argsort(order)[group_of] % count
    return (fold_of == fold for fold in np.unique(fold_of))


def labelled_folds(rows: Sample | Dataset, seed: int, count: int = FOLDS) -> Iterator[Flags]:
    """Only a noul's are stratified, which keeps a rare class in every fit.

    With few rows a class, a stratified fold leaves a held-out row's own class at strength while
    its rivals lose rows. That flatters the fit, and promises that are tested on it fall short.
    """
    return folds(rows.groups, seed, count, rows.labels if rows.type == "noul" else None)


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
    for held in labelled_folds(sample, seed):
        answers[held] = fitter(inputs[~held], sample.labels[~held]).apply(target[held])
    return answers
