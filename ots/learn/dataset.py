"""Labelled rows as a learner sees them, their folds, and what it makes of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ots.arrays import FeatureName, Features, Flags, Floats, Indices, numbered
from ots.questions import Question, QuestionType, canonical_order
from ots.rules.head import EncoderUsed, StatesUsed, VectorName
from ots.rules.scorer import Scorer, names_of_options
from ots.stats.metrics import Sample


@dataclass(frozen=True)
class Dataset:
    type: QuestionType
    question: Question | None  # None where each row asks its own.
    features: Features
    labels: Indices
    groups: Indices
    offered: Flags  # Rows x options. A row with fewer options than the widest is padded.
    # The vectors of each option's own name, which count as one more example of it.
    option_features: Features = field(default_factory=dict)
    content_free: Floats | None = None  # The model's logits for an empty document.
    states: StatesUsed | None = None
    encoder: EncoderUsed | None = None
    # Whether the user named groups, such as customers. Otherwise they only link repeated text.
    named_groups: bool = False
    cutoff: float | None = None  # The probability from which a multi's label is given.

    @property
    def options(self) -> list[str]:
        return names_of_options(self.type, self.question, self.offered.shape[1])

    @property
    def vectors(self) -> list[VectorName]:
        return [name for name in self.features if name == "states" or name == "encoder"]

    @property
    def clusters(self) -> Indices:
        """What was sampled. A text that comes again is a row of its own, and a customer is not."""
        return self.groups if self.named_groups else np.arange(len(self.groups))

    def answered(self, logprobs: Floats) -> Sample:
        precedence = canonical_order(self.question) if self.question else None
        return Sample(logprobs, self.labels, self.groups, self.type, precedence, self.cutoff)

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(
            self,
            features=_Rows(self.features, np.arange(len(self.labels))[rows]),
            labels=self.labels[rows],
            groups=self.groups[rows],
            offered=self.offered[rows],
        )


class _Rows(Mapping[FeatureName, np.ndarray]):
    """Some rows of features. Hidden states are large, so they are copied only when read."""

    def __init__(self, whole: Features, rows: Indices) -> None:
        self._whole: Features = whole._whole if isinstance(whole, _Rows) else whole
        self._rows: Indices = whole._rows[rows] if isinstance(whole, _Rows) else rows

    def __getitem__(self, name: FeatureName) -> np.ndarray:
        return np.asarray(self._whole[name][self._rows])

    def __contains__(self, name: object) -> bool:
        return name in self._whole

    def __iter__(self) -> Iterator[FeatureName]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)


@dataclass(frozen=True)
class Fitted:
    rows: Dataset
    scorer: Scorer
    held_out: Floats  # Each row's answer, from a like fit that did not see its group.
    alone: Mapping[str, Floats] = field(default_factory=dict)  # The same, from each source alone.


Learner = Callable[[Dataset, int], Fitted]  # From the rows and a seed.
FOLDS = 5


def folds(
    groups: Indices, seed: int, count: int = FOLDS, strata: Indices | None = None
) -> Iterator[Flags]:
    """Each fold's rows. Whole groups are dealt out at random, or by their mean in `strata`."""
    group_of = numbered(groups)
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
    rows: Sample | Dataset,
    seed: int,
    apply_to: Floats | None = None,
) -> Floats:
    """Answer each row with `fitter(inputs, labels).apply`, fitted without the row's group.

    `apply_to` swaps in other inputs to answer.
    """
    target = inputs if apply_to is None else apply_to
    answers = np.empty_like(rows.offered, float)
    for held in labelled_folds(rows, seed):
        answers[held] = fitter(inputs[~held], rows.labels[~held]).apply(target[held])
    return answers
