"""What a user might fit instead. Each learns from all the labelled rows, and answers the test's."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.labels.tuning import Tuning, tuned_vectors
from benchmarks.simulation.draws import Pool, evidence_of
from ots.arrays import Floats, Indices, normalise
from ots.learn.calibrators import fit_platt, fit_temperature
from ots.learn.dataset import cross_fit
from ots.learn.linear import one_blas_thread
from ots.learn.tfidf import Grams
from ots.questions import option_names
from ots.stats.metrics import log_losses

_INVERSE_PENALTIES = (1, 10, 100, 1000)
_UNSEEN_CLASS = 1e-9


class Answers(NamedTuple):
    predicted: Indices
    seconds: float  # For all the test rows, without the encoder's.
    needs_encoder: bool


Rival = Callable[[Pool, Pool], Answers]


def _best(
    fitters: list[Callable[[Indices, Indices], Any]], labelled: Pool, test: Pool
) -> tuple[Indices, float]:
    """The answers of the fitter with the lowest held-out log loss, and the seconds they took.

    They are corrected as logits are. A fitter takes row numbers, which count the labelled rows and
    then the test's.
    """
    dataset = evidence_of(labelled).dataset
    sample, labels = dataset.answered(np.zeros(dataset.offered.shape)), labelled.labels
    seen, unseen = np.split(np.arange(len(labels) + len(test.labels)), [len(labels)])
    held_out = [cross_fit(fitter, seen, sample, 0) for fitter in fitters]
    correct = fit_platt if len(dataset.options) == 2 else fit_temperature
    corrections = [correct(each, labels) for each in held_out]
    losses = [
        log_losses(correction.apply(each), labels).mean()
        for correction, each in zip(corrections, held_out, strict=True)
    ]
    best = int(np.argmin(losses))
    fitted, started = fitters[best](seen, labels), time.perf_counter()
    predicted = corrections[best].apply(fitted.apply(unseen)).argmax(axis=1)
    return predicted, time.perf_counter() - started


def tfidf(labelled: Pool, test: Pool) -> Answers:
    texts, started = labelled.texts + test.texts, time.perf_counter()
    grams = Grams(texts, len(option_names(labelled.question)), 0)
    counting = (time.perf_counter() - started) * len(test.texts) / len(texts)
    predicted, seconds = _best([grams.fit], labelled, test)
    return Answers(predicted, counting + seconds, needs_encoder=False)


class _Regression:
    def __init__(
        self, vectors: Floats, width: int, inverse_penalty: float, rows: Indices, labels: Indices
    ) -> None:
        self._vectors, self._width = vectors, width
        self._model = LogisticRegression(C=inverse_penalty, max_iter=1000)
        with one_blas_thread():
            self._model.fit(vectors[rows], labels)

    def apply(self, rows: Indices) -> Floats:
        probabilities = np.full((len(rows), self._width), _UNSEEN_CLASS)
        probabilities[:, self._model.classes_] += self._model.predict_proba(self._vectors[rows])
        return normalise(np.log(probabilities))


def _regression_on(vectors: Floats, labelled: Pool, test: Pool) -> Answers:
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    fitter = partial(_Regression, unit, len(option_names(labelled.question)))
    predicted, seconds = _best(
        [partial(fitter, each) for each in _INVERSE_PENALTIES], labelled, test
    )
    return Answers(predicted, seconds, needs_encoder=True)


def regression(labelled: Pool, test: Pool) -> Answers:
    blocks = np.concatenate([labelled.features["encoder"], test.features["encoder"]])
    return _regression_on(blocks.reshape(len(blocks), -1).astype(float), labelled, test)


def setfit(tuning: Tuning, cache_dir: str, labelled: Pool, test: Pool) -> Answers:
    """Its own head has a fixed penalty, which is far too strong for many options."""
    vectors = tuned_vectors(tuning, labelled.texts, labelled.labels.tolist(), test.texts, cache_dir)
    return _regression_on(vectors.astype(float), labelled, test)
