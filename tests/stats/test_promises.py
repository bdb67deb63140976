"""Promises on simulated labels. `python -m benchmarks.simulation` has more worlds and draws."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks.simulation.draws import Outcome, evidence_of, fit, run_draw, settings_of
from benchmarks.simulation.made_up import LEVELS, RARE, WORLDS, Rows, world
from ots.certify import counting
from ots.certify.counting import most_errors, shortlist_cut
from ots.jobs.evaluate.certifying import Certifier
from ots.rules import gate
from ots.rules.promises import Shortlist
from ots.rules.rule import Rule


@pytest.fixture(scope="module", autouse=True)
def texts_searched_once():
    """Every draw's gate reads the same backlog."""
    with pytest.MonkeyPatch.context() as patch:
        for search in (gate.is_junk, gate.is_quoting):
            patch.setattr(gate, search.__name__, cache(search))
        yield


def totals(name, draws, **settings):
    return Outcome(*np.sum([run_draw(WORLDS[name], seed, **settings) for seed in range(draws)], 0))


def keeps_its_promises(found, draws):
    """No allowance for luck: with 20 draws, a rule that fails in 30% passes one time in 28."""
    return max(found.broken, found.short) <= 0.1 * draws


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "certify", "draws", "attainable"),
    [
        ("noul, 5.2% of labels wrong", "cross", 80, 0.1),
        ("noul, 5.2% of labels wrong", "split", 60, 0.1),
        ("noul, a 3% class", "cross", 20, None),
        ("noul, a 3% class", "split", 20, None),
        ("noul, a recall target", "cross", 20, None),
        ("choice, groups", "cross", 20, None),
        ("score within one level", "split", 20, 0.15),
        ("noul head, 150 rows", "cross", 20, None),
        ("noul head, 1,000 features", "cross", 20, None),
        ("readings of like merit, near the limit", "cross", 20, None),
        ("near-duplicates", "cross", 20, None),
        ("boilerplate, answered wrongly", "cross", 20, None),
        ("boilerplate, answered rightly", "cross", 20, None),
        ("three large customers", "cross", 20, 0.4),
    ],
)
def test_each_promise_is_broken_in_at_most_a_tenth_of_draws(name, certify, draws, attainable):
    """A promise is also kept by never making it, so it must be made: at 5%, or at `attainable`."""
    found = totals(name, draws, certify=certify)
    assert keeps_its_promises(found, draws)
    if attainable:
        found, draws = totals(name, 3, certify=certify, risk=attainable), 3
    assert found.certified >= 0.6 * draws


@pytest.mark.slow
@pytest.mark.parametrize("certify", ["cross", "split"])
def test_that_test_fails_once_a_threshold_passes_on_weaker_evidence(certify, monkeypatch):
    monkeypatch.setitem(counting.LEVELS, certify, 0.35)
    assert not keeps_its_promises(totals("noul, 5.2% of labels wrong", 40, certify=certify), 40)


@pytest.mark.slow
def test_a_swallowed_class_is_kept_and_the_other_answers_are_automated():
    name = "a 2% class that another swallows"
    guarded = totals(name, 10)
    assert guarded.worst_loss / 10 < 0.3 and guarded.automated / 10 > 0.8
    unguarded = [run_draw(WORLDS[name], seed, miss=1.0).worst_loss for seed in range(10)]
    assert min(unguarded) > 0.5 and np.median(unguarded) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("certify", ["cross", "split"])
@pytest.mark.parametrize("groups", [500, 4000])
def test_a_model_with_no_signal_is_never_certified_on_a_rare_class(groups, certify):
    random = np.random.default_rng(0)

    def certified(draws, miss):
        pools = (Rows(RARE, 1.0).draw(groups, random) for _ in range(draws))
        shuffled = (replace(pool, labels=random.permutation(pool.labels)) for pool in pools)
        settings = settings_of(0, miss=miss, certify=certify)
        return sum(fit(pool, settings).threshold is not None for pool in shuffled)

    assert certified(20, "auto") == 0 < certified(5, 1.0)


def test_shuffled_labels_get_no_certificate_and_seldom_a_head():
    random, rules = np.random.default_rng(0), []
    for seed in range(12):
        pool = WORLDS["noul head, 150 rows"].draw(seed)[0]
        rules.append(fit(replace(pool, labels=random.permutation(pool.labels)), settings_of(seed)))
    assert all(rule.threshold is None for rule in rules)
    assert sum(rule.method == "head" for rule in rules) <= 2


@pytest.mark.parametrize(
    "rows",
    [Rows((0.7, 0.3), 1.5), Rows((0.85, 0.15), 2.0), Rows((0.5, 0.3, 0.2), 2.0, largest_group=3)],
)
@pytest.mark.parametrize("seed", range(2))
def test_allowing_more_error_never_automates_less(rows, seed):
    pool = world(rows, 250).draw(seed)[0]
    shares = []
    for risk in (0.02, 0.05, 0.053, 0.08, 0.104, 0.12, 0.15, 0.25, 0.3, 0.5):
        threshold = fit(pool, settings_of(0, risk=risk)).threshold
        shares.append(threshold.coverage if threshold else 0)
    assert shares == sorted(shares) and shares[0] < shares[-1]


def test_a_head_on_very_few_rows_is_certified_on_a_split():
    pool = Rows((0.5, 0.5), 0.1, hidden=8.0, width=10).draw(50, np.random.default_rng(0))
    certifier = Certifier(evidence_of(pool), settings_of(0, risk=0.2))
    assert "only 50 independent rows" in certifier.fits.why_split
    assert certifier.saved.rules[0].threshold.certify == "split"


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
    rows, random = Rows(LEVELS, 1.0, ordered=True), np.random.default_rng(0)
    pool, future = rows.draw(count, random), np.exp(rows.draw(2000, random).features["logits"])
    held, labels = pool.features["logits"], pool.labels
    cut = shortlist_cut(held, labels, np.arange(count), risk)
    shortlist = Shortlist.model_construct(min_probability=cut)
    rule = Rule.raw(rows.question).model_copy(update={"shortlist": shortlist})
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
    assert shortlist_cut(held[:20], labels[:20], np.arange(20), risk) is None
