"""Fit a head: linear learners on each source's vectors, stacked with the model's own logits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats
from ots.learn.dataset import Dataset, Fitted, cross_fit, labelled_folds
from ots.learn.judges import fit_panel
from ots.learn.linear import LINEAR, Scaling, fit_stack, one_blas_thread
from ots.rules.head import Head, VectorName
from ots.rules.scorer import Scorer

MAX_FIT_ROWS = 50_000  # Past this, a seeded sample is fitted.
_MOST_COMPONENTS = 768
# More folds make the held-out answers more like those of the whole fit. Many rows do so too.
_FOLDS, _FOLDS_OF_MANY_ROWS, _MANY_ROWS = 10, 5, 2000


class _Parts(NamedTuple):
    """One source's linear fits, along the first axis."""

    scaling: Scaling
    directions: np.ndarray  # coordinates x components
    weights: Floats  # parts x components x options
    intercepts: Floats  # parts x options
    held_out: Floats  # parts x rows x options


_Shared = dict[VectorName, _Parts]  # What one reading has fitted for the next.


def fit_head(rows: Dataset, seed: int) -> Fitted:
    return _fit_capped(rows, seed, {}, each_alone=True)


def fit_heads(readings: Sequence[Dataset], seed: int) -> list[Fitted]:
    """The same rows with different states. The encoder's part is fitted once for them all."""
    shared: _Shared = {}
    return [_fit_capped(rows, seed, shared) for rows in readings]


def _fit_capped(rows: Dataset, seed: int, shared: _Shared, *, each_alone: bool = False) -> Fitted:
    if len(rows.labels) <= MAX_FIT_ROWS:
        return _fit(rows, seed, shared, each_alone=each_alone)
    return fit_some(rows, _whole_groups(rows, MAX_FIT_ROWS), seed)


def fit_some(rows: Dataset, chosen: Flags, seed: int) -> Fitted:
    """Fit on some whole groups. The others' held-out answers are then the scorer's own."""
    fitted = _fit(rows.take(chosen), seed, {})
    held_out = np.empty(rows.offered.shape)
    held_out[chosen] = fitted.held_out
    if not chosen.all():
        held_out[~chosen] = fitted.scorer.logprobs(rows.take(~chosen).features)
    return Fitted(rows, fitted.scorer, held_out)


def _whole_groups(rows: Dataset, most: int) -> Flags:
    _, group_of, sizes = np.unique(rows.groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(0).permutation(len(sizes))
    count = max(int((sizes[order].cumsum() <= most).sum()), _FOLDS)
    return np.isin(group_of, order[:count])


def _fit(rows: Dataset, seed: int, shared: _Shared, *, each_alone: bool = False) -> Fitted:
    count = _FOLDS if len(rows.labels) <= _MANY_ROWS else _FOLDS_OF_MANY_ROWS
    held = list(labelled_folds(rows, seed, count))
    sources = {name: shared.get(name) or _fit_source(rows, name, held) for name in rows.vectors}
    if "encoder" in sources:
        shared["encoder"] = sources["encoder"]
    scores = {str(name): each.held_out for name, each in sources.items()}
    if "logits" in rows.features:
        scores["logits"] = rows.features["logits"][None]
    panel = None
    if "judgements" in rows.features:  # What is learnt from them serves as logits.
        trusted = fit_panel(rows, seed)
        scores["logits"], panel = trusted.held_out[None], trusted.scorer.panel

    def stacked(names: list[str]) -> Floats:
        parts = np.concatenate([scores[name] for name in names]).swapaxes(0, 1)
        return np.where(rows.offered[:, None], parts, -np.inf)

    def held_out(names: list[str]) -> Floats:
        return cross_fit(fit_stack, stacked(names), rows, seed)

    stack = fit_stack(stacked(list(scores)), rows.labels)
    scales = np.split(stack.scales, np.cumsum([len(each.weights) for each in sources.values()]))
    probes, bias = {}, stack.bias
    for (name, source), own in zip(sources.items(), scales, strict=False):
        weights = source.directions @ np.tensordot(own, source.weights, 1)
        probes[name] = source.scaling.probe(weights)
        bias = bias + own @ source.intercepts
    scorer = Scorer(
        type=rows.type,
        question=rows.question,
        method="head",
        panel=panel,
        scale=float(scales[-1].sum()),  # The logits', if there are any.
        bias=dict(zip(rows.options, bias.tolist(), strict=True)),
        head=Head(states=rows.states, encoder=rows.encoder, probes=probes),
    )
    together = held_out(list(scores))
    if not each_alone:
        return Fitted(rows, scorer, together)
    alone = {str(name): held_out([name]) if len(scores) > 1 else together for name in sources}
    return Fitted(rows, scorer, together, alone)


def _fit_source(rows: Dataset, name: VectorName, held: list[Flags]) -> _Parts:
    vectors, labels, options = rows.features[name], rows.labels, len(rows.options)
    scaling = Scaling.of(vectors)
    if name in rows.option_features:  # Each option's name is one more example, in every fold.
        vectors = np.concatenate([vectors, rows.option_features[name]])
        labels = np.concatenate([labels, np.arange(options)])
    # The directions come from every row, and from no label.
    directions, _ = scaling.directions(vectors, _MOST_COMPONENTS)
    inputs = scaling.probe(directions).logits(vectors)

    held_out = np.empty((len(LINEAR), len(rows.labels), options))
    with one_blas_thread():
        for fold in held:
            unseen = np.flatnonzero(fold)
            seen = np.delete(inputs, unseen, axis=0), np.delete(labels, unseen)
            for at, learner in enumerate(LINEAR.values()):
                weights, intercept = learner(*seen, options)
                held_out[at, unseen] = inputs[unseen] @ weights + intercept
        whole = [learner(inputs, labels, options) for learner in LINEAR.values()]
    parts = [np.array(each, dtype=float) for each in zip(*whole, strict=True)] + [held_out]
    if rows.type == "noul" and name in rows.option_features:
        # A multi's label may have few rows, and then a text's likeness to its name says much.
        names = inputs[len(rows.labels) :].T
        likeness = names, np.zeros(options), inputs[: len(rows.labels)] @ names
        parts = [np.concatenate([each, [own]]) for each, own in zip(parts, likeness, strict=True)]
    if rows.type == "score" and options > 2:
        # Levels also have a trend from low to high, which the stack may weigh apart.
        trend = np.arange(options) - (options - 1) / 2
        along = np.outer(trend, trend) / (trend @ trend)
        parts = [np.concatenate([each, each @ along]) for each in parts]
    return _Parts(scaling, directions, *parts)
