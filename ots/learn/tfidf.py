"""The baseline with no language model: word and character n-grams, and logistic regression."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import hstack

from ots.arrays import Floats, Indices, normalise
from ots.learn.calibrators import fit_platt, fit_temperature
from ots.learn.dataset import Dataset, cross_fit
from ots.stats.metrics import Sample

_MOST_ROWS = 4000  # Past this, a seeded sample is fitted.
_INVERSE_PENALTY = 30
_CHARACTERS = 10_000  # Of a document.
_ROWS_AT_ONCE = 2000
_BUCKETS = 2**18
_UNSEEN_CLASS = -20.0


def cross_fit_tfidf(texts: Sequence[str], rows: Sample | Dataset, seed: int) -> Floats:
    """Held-out log-probabilities. They are corrected as a model's are, to make a fair rival."""
    grams = Grams([text[:_CHARACTERS] for text in texts], rows.offered.shape[1], seed)
    scores = cross_fit(grams.fit, np.arange(len(texts)), rows, seed)
    correction = fit_platt if scores.shape[1] == 2 else fit_temperature
    return cross_fit(correction, scores, rows, seed)


class Grams:
    """Counts need no fitting, so each document is split once for all the folds."""

    def __init__(self, texts: list[str], width: int, seed: int) -> None:
        from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

        self.width, self._seed = width, seed
        counting = {
            "n_features": _BUCKETS,
            "alternate_sign": False,
            "norm": None,
            "dtype": np.float32,
        }
        self._words = HashingVectorizer(ngram_range=(1, 2), **counting).transform(texts)
        # Character n-grams stay inside words, so each distinct word's are counted only once.
        splitter = CountVectorizer(token_pattern=r"\S+|^$", dtype=np.float32)
        self._tokens = splitter.fit_transform(texts)
        characters = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 5), **counting)
        self._grams_of_token = characters.transform(splitter.get_feature_names_out())

    def counts(self, rows: Indices) -> list[Any]:
        return [self._words[rows], self._tokens[rows] @ self._grams_of_token]

    def fit(self, rows: Indices, labels: Indices) -> "_Fit":
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.linear_model import LogisticRegression

        kept = np.random.default_rng(self._seed).permutation(len(rows))[:_MOST_ROWS]
        counts, labels = self.counts(rows[kept]), labels[kept]
        columns = [np.union1d(part.indices, [0]) for part in counts]
        weighers = [
            TfidfTransformer(sublinear_tf=True).fit(part[:, seen])
            for part, seen in zip(counts, columns, strict=True)
        ]
        fit = _Fit(self, columns, weighers, {})
        features = fit.features(counts).astype(float)
        present = np.unique(labels).tolist() if len(set(labels)) > 1 else []
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for option in present[1:] if self.width == 2 else present:
                # One against the rest in the dual, which is many times quicker with many options.
                fit.models[option] = LogisticRegression(
                    C=_INVERSE_PENALTY, solver="liblinear", dual=True, tol=0.1, random_state=0
                ).fit(features, labels == option)
        return fit


class _Fit(NamedTuple):
    grams: Grams
    columns: list[Indices]
    weighers: list[Any]
    models: dict[int, Any]

    def features(self, counts: list[Any]) -> Any:
        parts = zip(self.weighers, counts, self.columns, strict=True)
        return hstack([weigh.transform(part[:, seen]) for weigh, part, seen in parts], "csr")

    def apply(self, rows: Indices) -> Floats:
        width = self.grams.width
        logits = np.full((len(rows), width), 0.0 if width == 2 else _UNSEEN_CLASS)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            features = self.features(self.grams.counts(rows[some]))
            for option, model in self.models.items():
                logits[some, option] = model.decision_function(features)
        return normalise(logits)
