"""What a user might fit instead. Each learns from all the labelled rows, and answers the test's."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.simulation.draws import Pool, evidence_of
from ots.arrays import Floats, Indices, normalise
from ots.learn.calibrators import fit_platt, fit_temperature
from ots.learn.folds import cross_fit
from ots.learn.tfidf import Grams
from ots.questions import option_names
from ots.stats.metrics import log_losses

Rival = Callable[[Pool, Pool], Indices]

_INVERSE_PENALTIES = (1, 10, 100, 1000)
_UNSEEN_CLASS = 1e-9
_PAIRS_A_STEP = 16


def _best(fitters: list[Callable[[Indices, Indices], Any]], labelled: Pool, test: Pool) -> Indices:
    """The answers of the fitter with the lowest held-out log loss, corrected as logits are.

    A fitter takes row numbers, which count the labelled rows and then the test's.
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
    scores = fitters[best](seen, labels).apply(unseen)
    return np.asarray(corrections[best].apply(scores).argmax(axis=1))


def tfidf(labelled: Pool, test: Pool) -> Indices:
    grams = Grams(labelled.texts + test.texts, len(option_names(labelled.question)), 0)
    return _best([grams.fit], labelled, test)


class _Regression:
    def __init__(
        self, vectors: Floats, width: int, inverse_penalty: float, rows: Indices, labels: Indices
    ) -> None:
        self._vectors, self._width = vectors, width
        self._model = LogisticRegression(C=inverse_penalty, max_iter=1000)
        self._model.fit(vectors[rows], labels)

    def apply(self, rows: Indices) -> Floats:
        probabilities = np.full((len(rows), self._width), _UNSEEN_CLASS)
        probabilities[:, self._model.classes_] += self._model.predict_proba(self._vectors[rows])
        return normalise(np.log(probabilities))


def regression(labelled: Pool, test: Pool) -> Indices:
    blocks = np.concatenate([labelled.features["encoder"], test.features["encoder"]])
    vectors = blocks.reshape(len(blocks), -1).astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    fitter = partial(_Regression, vectors, len(option_names(labelled.question)))
    return _best([partial(fitter, each) for each in _INVERSE_PENALTIES], labelled, test)


def setfit(encoder: str, steps: int, labelled: Pool, test: Pool) -> Indices:
    """Its defaults, but for the number of steps: a whole epoch of pairs takes hours on a CPU."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(encoder)
    shown = Dataset.from_dict({"text": labelled.texts, "label": labelled.labels.tolist()})
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            batch_size=_PAIRS_A_STEP,
            max_steps=steps,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        Trainer(model=model, args=arguments, train_dataset=shown).train()
    probabilities = model.predict_proba(test.texts, as_numpy=True)
    return np.asarray(model.model_head.classes_[probabilities.argmax(axis=1)])
