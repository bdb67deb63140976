"""What more labels buy."""

import numpy as np

from ots.arrays import Floats, normalise, shuffled
from ots.learn.calibrators import Fitter
from ots.learn.dataset import Dataset
from ots.learn.heads import MAX_FIT_ROWS, fit_some
from ots.records import Record
from ots.stats.bootstrap import Bootstrap, Estimate, estimate
from ots.stats.metrics import Sample, log_losses

_DRAWS = 20
_SIZES = (10, 20, 40, 80, 160, 320, 640, 1280)
_TEST_ROWS = 2000
_HALVINGS = (8, 4, 2)
_FEWEST_GROUPS = 15


class CurvePoint(Estimate):
    labels: int


class HeadPoint(Record):
    labels: int
    accuracy: Estimate
    log_loss: Estimate


class HeadCurve(Record):
    points: list[HeadPoint]
    last_doubling: HeadPoint  # The last point minus the one before, paired.


def learning_curve(fitter: Fitter, sample: Sample, seed: int) -> list[CurvePoint]:
    """A correction's held-out log loss, minus the raw one, after fitting on ever more labels."""
    random = np.random.default_rng(seed)
    raw = log_losses(normalise(sample.logprobs), sample.labels)
    changes: dict[int, list[float]] = {}
    for _ in range(_DRAWS):
        ranks = shuffled(sample.groups, random)
        order = np.argsort(ranks, kind="stable")
        is_test = ranks[order] >= int(0.75 * (ranks.max() + 1))
        pool, test = order[~is_test], order[is_test][:_TEST_ROWS]
        for size in (size for size in _SIZES if size <= len(pool)):
            fit = fitter(sample.logprobs[pool[:size]], sample.labels[pool[:size]])
            losses = log_losses(fit.apply(sample.logprobs[test]), sample.labels[test])
            changes.setdefault(size, []).append(float(np.mean(losses - raw[test])))
    return [
        CurvePoint(labels=size, value=median, low=low, high=high)
        for size, values in changes.items()
        if len(values) == _DRAWS
        for low, median, high in [np.percentile(values, [10, 50, 90]).tolist()]
    ]


def head_curve(held_out: Floats, rows: Dataset, seed: int) -> HeadCurve | None:
    """The head again, fitted on a half, a quarter and an eighth of the groups."""
    ranks = shuffled(rows.groups, np.random.default_rng([seed, 2]))
    fitted = min(len(ranks), MAX_FIT_ROWS)
    answers = {}
    for halving in _HALVINGS:
        groups = (ranks.max() + 1) * fitted / len(ranks) / halving
        if groups >= _FEWEST_GROUPS:
            answers[int((ranks < groups).sum())] = fit_some(rows, ranks < groups, seed).held_out
    answers[fitted] = held_out
    if len(answers) < 2:
        return None
    bootstrap = Bootstrap(rows.groups, seed)
    draws = {}
    for labels, each in zip(answers, map(rows.answered, answers.values()), strict=True):
        means = {"accuracy": bootstrap.mean(each.right), "log_loss": bootstrap.mean(each.losses)}
        draws[labels] = bootstrap.draw(means)

    def point(labels: int, values: dict[str, Floats]) -> HeadPoint:
        return HeadPoint(labels=labels, **{name: estimate(values[name]) for name in values})

    before, last = list(draws)[-2:]
    change = {name: draws[last][name] - draws[before][name] for name in draws[last]}
    return HeadCurve(
        points=[point(*entry) for entry in draws.items()], last_doubling=point(last, change)
    )
