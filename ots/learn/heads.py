"""Fit a head: ridge regression on each source's vectors, stacked with the model's own logits."""

from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, Singles
from ots.learn.dataset import Dataset
from ots.learn.folds import cross_fit
from ots.learn.learner import Fitted, Learner
from ots.learn.ridge import Ridge, Solution
from ots.learn.stacking import MOST_BIASES, fit_stack
from ots.rules.head import Head, Probe, VectorName, standardise
from ots.rules.scorer import Scorer
from ots.rules.stored import Array

MAX_FIT_ROWS = 4000  # Time grows with the cube. Past this, a seeded sample is fitted.
_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_SIZE_POWER = 0.75
# Of a block's typical spread. Without it, the rounding noise of a flat feature would be magnified.
_SPREAD_FLOOR = 0.1


class HeadLearner(Learner):
    def fit(self, rows: Dataset) -> Scorer:
        return _fit(rows.take(_kept(rows)))[0]

    def fit_to_ship(self, rows: Dataset, seed: int) -> Fitted:
        """Its regressions leave each group out as they go, which spares five more fits."""
        kept = _kept(rows)
        scorer, scores = _fit(own := rows.take(kept))
        answers = scorer.logprobs(rows.features)
        answers[kept] = cross_fit(fit_stack, scores, own.answered(answers[kept]), 0)
        return Fitted(scorer, answers)


def _kept(rows: Dataset) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(len(rows.labels))[:MAX_FIT_ROWS])


def _fit(rows: Dataset) -> tuple[Scorer, Floats]:
    ridges, views = {name: _regress(rows, name) for name in rows.vectors}, _views(rows)
    parts = [ridge.held_out @ view for ridge in ridges.values() for view in views]
    has_logits = "logits" in rows.features
    scores = np.stack([*parts, rows.features["logits"]] if has_logits else parts, axis=1)
    stack = fit_stack(scores, rows.labels)
    probes, bias = {}, stack.bias
    for name, own in zip(ridges, stack.scales[: len(parts)].reshape(len(ridges), -1), strict=True):
        ridge, mix = ridges[name], np.tensordot(own, views, 1)
        probes[name] = Probe(
            centre=Array.of(ridge.centre),
            spread=Array.of(ridge.spread),
            weights=Array.of(ridge.weights @ mix),
        )
        bias = bias + ridge.intercept @ mix
    scorer = Scorer(
        type=rows.type,
        question=rows.question,
        method="head",
        scale=float(stack.scales[-1]) if has_logits else 0.0,
        bias=dict(zip(rows.options, bias.tolist(), strict=True)),
        head=Head(states=rows.states, encoder=rows.encoder, probes=probes),
    )
    return scorer, scores


def _views(rows: Dataset) -> Floats:
    """Ways to read a regression's outputs, for the stack to weigh."""
    width = len(rows.options)
    views = [np.eye(width)]
    if rows.type == "score" and width > 2:  # Levels also have a trend from low to high.
        trend = np.arange(width) - (width - 1) / 2
        views.append(np.outer(trend, trend) / (trend @ trend))
    if width > MOST_BIASES:  # A ridge shrinks small classes most, and no bias makes up for it.
        views.append(np.diag((np.bincount(rows.labels, minlength=width) + 2.0) ** -_SIZE_POWER))
    return np.array(views)


class _Regression(NamedTuple):
    centre: Singles
    spread: Singles
    weights: Singles
    intercept: Floats
    held_out: Floats


def _regress(rows: Dataset, name: VectorName) -> _Regression:
    features, groups, width = rows.features[name], rows.groups, len(rows.options)
    count = len(groups)
    centre = features.mean(axis=0, dtype=np.float32)
    spread = np.sqrt(np.square(features - centre).mean(axis=0))
    spread += _SPREAD_FLOOR * np.median(spread, axis=1, keepdims=True) + 1e-6
    targets = np.eye(width)[rows.labels]
    if name in rows.option_features:
        features = np.concatenate([features, rows.option_features[name]])
        targets = np.concatenate([targets, np.eye(width)])
        groups = np.concatenate([groups, -1 - np.arange(width)])
    inputs, blocks = standardise(features, centre, spread), len(centre)
    # The constant is an intercept. Centring the targets instead would leak each row's own.
    ridge = Ridge(inputs @ inputs.T / blocks + 1, targets, groups)

    def error(solution: Solution) -> float:
        return float(np.square(solution.held_out - targets)[:count].sum())

    best = min(map(ridge.solve, _PENALTIES), key=error)
    weights = inputs.T @ (best.dual / blocks).astype(np.float32)
    return _Regression(centre, spread, weights, best.dual.sum(axis=0), best.held_out[:count])
