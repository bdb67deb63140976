"""Fit a head: ridge regression on each source's features, stacked with the model's own logits."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.learn.ridge import Ridge, Solution
from ots.learn.selection import Method, Sample, cross_fit
from ots.learn.stacking import MOST_BIASES, fit_stack
from ots.rules.heads import Features, Probe, SourceName, answer_with_head, standardise

MAX_FIT_ROWS = 4000  # Time grows with the cube. Past this, a seeded sample is fitted.
_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_SIZE_POWER = 0.75
_ROWS_AT_ONCE = 1024
# Of a block's typical spread. Without it, the rounding noise of a flat feature would be magnified.
_SPREAD_FLOOR = 0.1


@dataclass(frozen=True)
class HeadFitter:
    """All that a head may read of every row. A fit touches only the rows that it is given."""

    features: Features
    logprobs: Floats
    groups: Indices
    ordered: bool = False  # Whether the options are levels.
    # The features of each option's own name, which count as one more example of it.
    names: Features = field(default_factory=dict)

    def __call__(self, rows: Indices, labels: Indices) -> "HeadFit":
        kept = np.sort(np.random.default_rng(0).permutation(len(rows))[:MAX_FIT_ROWS])
        rows, labels = rows[kept], labels[kept]
        ridges = {name: self._regress(name, rows, labels) for name in self.features}
        logprobs, views = self.logprobs[rows], self._views(labels)
        parts = [ridge.held_out @ view for ridge in ridges.values() for view in views]
        scores = np.stack([*parts, logprobs], axis=1)
        stack = fit_stack(scores, labels)
        probes, bias = {}, stack.bias
        for name, own in zip(ridges, stack.scales[:-1].reshape(len(ridges), -1), strict=True):
            probe, mix = ridges[name].probe, np.tensordot(own, views, 1)
            probes[name] = probe._replace(weights=(probe.weights @ mix).astype(np.float32))
            bias = bias + ridges[name].intercept @ mix
        return HeadFit(self, probes, float(stack.scales[-1]), bias, rows, labels, scores)

    def _views(self, labels: Indices) -> Floats:
        """Ways to read a regression's outputs, for the stack to weigh."""
        width = self.logprobs.shape[1]
        views = [np.eye(width)]
        if self.ordered and width > 2:  # Levels also have a trend from low to high.
            trend = np.arange(width) - (width - 1) / 2
            views.append(np.outer(trend, trend) / (trend @ trend))
        if width > MOST_BIASES:  # A ridge shrinks small classes most, and no bias makes up for it.
            views.append(np.diag((np.bincount(labels, minlength=width) + 2.0) ** -_SIZE_POWER))
        return np.array(views)

    def _regress(self, name: SourceName, rows: Indices, labels: Indices) -> "_Regression":
        features, groups, width = (
            self.features[name][rows],
            self.groups[rows],
            self.logprobs.shape[1],
        )
        centre = features.mean(axis=0, dtype=np.float32)
        spread = np.sqrt(np.square(features - centre).mean(axis=0))
        spread += _SPREAD_FLOOR * np.median(spread, axis=1, keepdims=True) + 1e-6
        targets = np.eye(width)[labels]
        if name in self.names:
            features = np.concatenate([features, self.names[name]])
            targets = np.concatenate([targets, np.eye(width)])
            groups = np.concatenate([groups, -1 - np.arange(width)])
        inputs, blocks = standardise(features, centre, spread), len(centre)
        # The constant is an intercept. Centring the targets instead would leak each row's own.
        ridge = Ridge(inputs @ inputs.T / blocks + 1, targets, groups)

        def error(solution: Solution) -> float:
            return float(np.square(solution.held_out - targets)[: len(rows)].sum())

        best = min(map(ridge.solve, _PENALTIES), key=error)
        weights = inputs.T @ (best.dual / blocks).astype(np.float32)
        return _Regression(
            Probe(centre, spread, weights), best.dual.sum(axis=0), best.held_out[: len(rows)]
        )


class _Regression(NamedTuple):
    probe: Probe
    intercept: Floats
    held_out: Floats


@dataclass(frozen=True)
class HeadFit:
    fitter: HeadFitter
    probes: dict[SourceName, Probe]
    scale: float
    bias: Floats
    rows: Indices
    labels: Indices
    scores: Floats  # What the stack saw of `rows`, from regressions without their groups.

    def apply(self, rows: Indices) -> Floats:
        features, logprobs = self.fitter.features, self.fitter.logprobs
        return np.concatenate(
            [
                answer_with_head(
                    self.probes,
                    {name: features[name][some] for name in features},
                    logprobs[some],
                    self.scale,
                    self.bias,
                )
                for some in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
            ]
        )

    def held_out(self, rows: Indices) -> Floats:
        """For the sorted rows that the fit was given: answers that did not see their own label."""
        answers = self.apply(rows)
        own = Sample(self.fitter.logprobs[self.rows], self.labels, self.fitter.groups[self.rows])
        answers[np.searchsorted(rows, self.rows)] = cross_fit(
            Method(fit_stack, self.scores), own, 0
        )
        return answers
