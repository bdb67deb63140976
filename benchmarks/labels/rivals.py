"""What a user might fit instead. Each learns from some rows, and answers all of them."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from ots.arrays import Floats, Indices, normalise
from ots.learn.calibrators import fit_platt, fit_temperature
from ots.learn.dataset import Sample
from ots.learn.folds import cross_fit
from ots.learn.tfidf import Grams
from ots.stats.metrics import log_losses

_INVERSE_PENALTIES = (1, 10, 100, 1000)
_UNSEEN_CLASS = 1e-9
_PAIRS_A_STEP = 16


class Answers(NamedTuple):
    logprobs: Floats
    fit_seconds: float
    row_seconds: float  # To answer one more row.


def _with_all_options(probabilities: Floats, seen: Indices, width: int) -> Floats:
    filled = np.full((len(probabilities), width), _UNSEEN_CLASS)
    filled[:, seen] += probabilities
    return normalise(np.log(filled))


def _best_corrected(
    fitters: list[Callable[[Indices, Indices], Any]], sample: Sample, rows: Indices
) -> Floats:
    """The fitter with the lowest held-out log loss on `rows`, corrected as a model's logits are."""
    part = sample.take(rows)
    held_out = [cross_fit(fitter, rows, part, 0) for fitter in fitters]
    correct = fit_platt if part.logprobs.shape[1] == 2 else fit_temperature
    corrections = [correct(each, part.labels) for each in held_out]
    losses = [
        log_losses(correction.apply(each), part.labels).mean()
        for correction, each in zip(corrections, held_out, strict=True)
    ]
    best = int(np.argmin(losses))
    scores = fitters[best](rows, part.labels).apply(np.arange(len(sample.labels)))
    return corrections[best].apply(scores)


def tfidf(texts: list[str], sample: Sample, rows: Indices) -> Answers:
    started = time.perf_counter()
    grams = Grams(texts, sample.logprobs.shape[1], 0)
    counted = time.perf_counter()
    logprobs = _best_corrected([grams.fit], sample, rows)
    return Answers(logprobs, time.perf_counter() - counted, (counted - started) / len(texts))


class _Regression:
    def __init__(
        self, vectors: Floats, width: int, inverse_penalty: float, rows: Indices, labels: Indices
    ) -> None:
        self._vectors, self._width = vectors, width
        self._model = LogisticRegression(C=inverse_penalty, max_iter=1000)
        self._model.fit(vectors[rows], labels)

    def apply(self, rows: Indices) -> Floats:
        probabilities = self._model.predict_proba(self._vectors[rows])
        return _with_all_options(probabilities, self._model.classes_, self._width)


def regression(
    embeddings: np.ndarray, row_seconds: float, sample: Sample, rows: Indices
) -> Answers:
    started = time.perf_counter()
    vectors = embeddings.reshape(len(embeddings), -1).astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    width = sample.logprobs.shape[1]
    logprobs = _best_corrected(
        [partial(_Regression, vectors, width, each) for each in _INVERSE_PENALTIES], sample, rows
    )
    return Answers(logprobs, time.perf_counter() - started, row_seconds)


def setfit(encoder: str, steps: int, texts: list[str], sample: Sample, rows: Indices) -> Answers:
    """Its defaults, but for the number of steps: a whole epoch of pairs takes hours on a CPU."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(encoder)
    shown = {"text": [texts[row] for row in rows], "label": sample.labels[rows].tolist()}
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            output_dir=folder,
            batch_size=_PAIRS_A_STEP,
            max_steps=steps,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        Trainer(model=model, args=arguments, train_dataset=Dataset.from_dict(shown)).train()
    fitted = time.perf_counter()
    probabilities = model.predict_proba(texts, as_numpy=True)
    return Answers(
        _with_all_options(probabilities, model.model_head.classes_, sample.logprobs.shape[1]),
        fitted - started,
        (time.perf_counter() - fitted) / len(texts),
    )
