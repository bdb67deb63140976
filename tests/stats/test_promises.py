"""Every promise, on many simulated label sets, against the population that they were drawn from."""

from typing import NamedTuple

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from scipy import stats
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from ots.certify.promises import choose_promise, most_errors
from ots.certify.shortlists import shortlist_cut, with_shortlist
from ots.certify.split import fitting_groups, split_rows
from ots.learn.dataset import Sample
from ots.learn.learners import learners_for
from ots.rules.promises import Promise
from ots.rules.rule import Rule
from tests.support import certify_on_split, dataset

RUNS = 300
MOST_BROKEN = stats.binom.ppf(0.95, RUNS, 0.1)


class World(NamedTuple):
    """A miscalibrated model, and hidden states that may know more than its logits."""

    shares: tuple
    signal: float
    groups: int = 500
    miss: object = "auto"
    tolerance: int = 0
    largest_group: int = 1
    hidden: float | None = None

    def draw(self, groups, seed, largest_group=1):
        random, width = np.random.default_rng(seed), len(self.shares)
        labels = random.choice(width, groups, p=self.shares)
        # Levels lie on a line, so neighbours are confused. Options are all equally far apart.
        centres = np.arange(width)[:, None] if self.tolerance else np.eye(width) / 2**0.5
        rows = np.arange(groups).repeat(random.integers(1, largest_group + 1, groups))
        # A group's rows share most of their noise.
        noise = random.normal(size=(groups, centres.shape[1]))[rows] * 0.8
        seen = self.signal * centres[labels[rows]] + noise + 0.6 * random.normal(size=noise.shape)
        truth = -np.square(seen[:, None] - self.signal * centres).sum(axis=2) / 2
        logits = 2.5 * truth + np.linspace(0, 1, width) if self.signal else seen
        states = random.normal(size=(len(rows), 1, 12))
        states[np.arange(len(rows)), 0, labels[rows]] += self.hidden or 0
        return Sample(log_softmax(logits, axis=1), labels[rows], rows), states

    def certify(self, seed, *, shuffled=False):
        sample, states = self.draw(self.groups, seed, self.largest_group)
        if shuffled:
            sample = sample._replace(labels=np.random.default_rng(seed).permutation(sample.labels))
        width = len(self.shares)
        vectors = {"states": states} if self.hidden else {}
        rows = dataset(sample, "score" if self.tolerance else None, **vectors)
        wanted = ("platt", "bias", "head")
        learners = {name: each for name, each in learners_for(rows).items() if name in wanted}
        promise = choose_promise(0.05, self.miss, self.tolerance, sample.labels, sample.groups)
        fit_groups = fitting_groups(self.groups, 0.05, width if self.hidden else None)
        split = split_rows(sample.groups, fit_groups, seed)
        return certify_on_split(learners, rows, split, promise, seed).rule, promise


RARE, LEVELS = (0.97, 0.03), (0.1, 0.25, 0.3, 0.25, 0.1)
WORLDS = {
    "noul, a 3% class": World(RARE, 3.0, 1500),
    "noul, a 3% class, groups": World(RARE, 3.0, 1500, largest_group=3),
    "noul, a 10% class": World((0.9, 0.1), 2.5, 1000),
    "choice, groups": World((0.4, 0.3, 0.2, 0.1), 3.0, largest_group=4),
    "choice, a 3% class": World((0.5, 0.47, 0.03), 3.5, 1500, miss=0.25),
    "score within one level, groups": World(LEVELS, 1.1, tolerance=1, largest_group=3),
    "score, a 3% class": World((0.03, *LEVELS[1:4], 0.17), 1.1, 1500, miss=0.25, tolerance=1),
    "noul head, groups": World((0.6, 0.4), 0.5, hidden=2.2, largest_group=2),
    "noul head, a 3% class": World(RARE, 0.5, 800, hidden=3.0),
    "choice head": World((0.4, 0.3, 0.2, 0.1), 0.5, hidden=2.7),
    "score head": World(LEVELS, 0.5, tolerance=1, hidden=2.0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WORLDS)
def test_each_promise_is_broken_in_at_most_a_tenth_of_runs(name):
    world = WORLDS[name]
    future, states = world.draw(30_000, RUNS)
    of_class, rows = np.bincount(future.labels), np.arange(len(states))
    broken = short = certified = heads = 0
    for seed in range(RUNS):
        rule, promise = world.certify(seed)
        heads += rule.method == "head"
        decided = rule.decide(rule.scores({"logits": future.logprobs, "states": states}))
        if len(of_class) > 2:
            short += decided.listed[rows, future.labels].mean() < 0.95
        if rule.threshold:
            automated = decided.automatable
            lost = automated & (np.abs(decided.picks - future.labels) > world.tolerance)
            misses = np.bincount(future.labels, lost) / of_class
            broken += lost.sum() > 0.05 * automated.sum() or misses.max() > (promise.miss or 1)
            certified += 1
    print(f"\n{name}: {certified} certified, {broken} broken, {short} shortlists too short")
    assert max(broken, short) <= MOST_BROKEN
    assert certified >= 0.7 * RUNS  # Or the promise would be kept by never making it.
    assert heads >= 0.7 * RUNS * bool(world.hidden)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [500, 4000])
def test_a_model_with_no_signal_is_never_certified_on_a_rare_class(groups):
    guarded, unguarded = (
        sum(
            World(RARE, 0, groups, miss).certify(seed)[0].threshold is not None
            for seed in range(runs)
        )
        for miss, runs in (("auto", 100), (1, 20))
    )
    assert guarded == 0 < unguarded


@pytest.mark.parametrize("name", ["noul head, a 3% class", "choice head"])
def test_shuffled_labels_get_no_certificate_and_seldom_a_head(name):
    certificates = [WORLDS[name].certify(seed, shuffled=True)[0] for seed in range(40)]
    assert all(each.threshold is None for each in certificates)
    assert sum(each.method == "head" for each in certificates) <= 8


class Given(ClassifierMixin, BaseEstimator):
    """Its inputs are its probabilities."""

    def fit(self, shares, labels):
        self.classes_, self.n_features_in_ = np.unique(labels), shares.shape[1]
        return self

    def predict_proba(self, shares):
        return shares

    def predict(self, shares):
        return shares.argmax(axis=1)


@pytest.mark.parametrize(("count", "risk"), [(200, 0.05), (375, 0.05), (1000, 0.1)])
def test_the_shortlist_is_mapies_at_the_level_that_holds_with_confidence(count, risk):
    world = World(LEVELS, 1.0, tolerance=1)
    (held, labels, _), future = world.draw(count, 0)[0], np.exp(world.draw(2000, 1)[0].logprobs)
    sample = Sample(held, labels, labels)
    rule = with_shortlist(Rule.raw(dataset(sample).question), sample, sample, Promise(risk=risk))
    ours = rule.decide(np.log(future)).listed

    def mapies(level):
        model = Given().fit(np.exp(held), labels)
        conformal = SplitConformalClassifier(model, level, "lac").conformalize(np.exp(held), labels)
        return (
            conformal.predict_set(future)[1][..., 0] | np.eye(5, dtype=bool)[future.argmax(axis=1)]
        )

    rank = count - most_errors(np.array([count]), risk)[0]
    # MAPIE takes the score at or above the quantile (n + 1) * level / n.
    assert (ours == mapies((rank - 1.5) / (count - 1) * count / (count + 1))).all()
    assert (ours >= mapies(1 - risk)).all()
    assert shortlist_cut(held[:20], labels[:20], risk) is None
