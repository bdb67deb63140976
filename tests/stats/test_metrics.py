from dataclasses import astuple
from itertools import permutations

import numpy as np
import pytest
from mapie.metrics.uncertainty import auarc, auroc
from model_diagnostics.scoring import SquaredError, decompose
from scipy import stats
from scipy.special import log_softmax
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from ots.certify import curves
from ots.stats import metrics
from ots.stats.bootstrap import Bootstrap, wilson
from tests.support import from_gaps, noul_sample


def table(logprobs, labels, kind, weights=None):
    bootstrap = Bootstrap(np.arange(len(labels)), 0)
    weights = np.ones(len(labels)) if weights is None else weights
    statistics = metrics.table_statistics(
        bootstrap, metrics.Sample(logprobs, np.array(labels), bootstrap.groups, kind)
    )
    return {name: statistic(weights[:, None])[0] for name, statistic in statistics.items()}


@pytest.mark.parametrize("seed", range(5))
def test_a_resample_of_nouls_equals_scikit_learn(seed):
    logprobs, labels, *_ = astuple(noul_sample(400, seed))
    logprobs = from_gaps(np.round(logprobs[:, 1] - logprobs[:, 0]) + 0.25)  # Many ties.
    weights = np.random.default_rng(seed).integers(3, size=400)
    ours = table(logprobs, labels, "noul", weights.astype(float))
    yes, labels = np.exp(logprobs[:, 1]).repeat(weights), labels.repeat(weights)
    observed, predicted = calibration_curve(labels, yes, n_bins=10)
    counts = np.histogram(yes, 10, (0, 1))[0]
    assert ours == pytest.approx(
        {
            **{name: ours[name] for name in ("aurc", "augrc")},  # Held to MAPIE below.
            "error_auc": reference.roc_auc_score(labels == (yes > 0.5), np.abs(yes - 0.5).round(9)),
            "accuracy": reference.accuracy_score(labels, yes > 0.5),
            "auc": reference.roc_auc_score(labels, yes),
            "ece": np.average(np.abs(observed - predicted), weights=counts[counts > 0]),
            "log_loss": reference.log_loss(labels, yes),
            "brier": reference.brier_score_loss(labels, yes),
        }
    )


def test_scores_equal_scikit_learn():
    random = np.random.default_rng(0)
    labels = random.integers(5, size=300)
    logprobs = log_softmax(random.normal(size=(300, 5)) + np.eye(5)[labels], axis=1)
    shares, ours = np.exp(logprobs), table(logprobs, labels, "score")
    assert ours["auc"] == pytest.approx(reference.roc_auc_score(labels, shares, multi_class="ovr"))
    assert ours["brier"] == pytest.approx(reference.brier_score_loss(labels, shares))
    assert ours["mae"] == pytest.approx(reference.mean_absolute_error(labels, shares @ range(5)))
    steps = [reference.brier_score_loss(labels < k, shares[:, :k].sum(1)) for k in range(1, 5)]
    assert ours["rps"] == pytest.approx(np.mean(steps))


def selective(right, top):
    """AUGRC is the area under the share of all rows that are kept and wrong, from none kept."""
    wrong = np.append(0, np.cumsum(~right[np.argsort(-top, kind="stable")])) / len(right)
    augrc = reference.auc(np.linspace(0, 1, len(wrong)), wrong)
    return {"aurc": 1 - auarc(right, top), "augrc": augrc, "error_auc": auroc(right, top)}


@pytest.mark.parametrize("seed", range(5))
def test_a_resample_s_selective_risk_equals_mapie(seed):
    random = np.random.default_rng(seed)
    labels, weights = random.integers(4, size=300), random.integers(3, size=300)
    logprobs = log_softmax(random.normal(size=(300, 4)) + np.eye(4)[labels], axis=1)
    ours = table(logprobs, labels, "choice", weights.astype(float))
    right = (logprobs.argmax(axis=1) == labels).repeat(weights)
    theirs = selective(right, logprobs.max(axis=1).repeat(weights))
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)


def test_tied_rows_count_as_the_mean_over_their_orders():
    yes, labels = np.array([0.9, 0.1, 0.9, 0.3, 0.7, 0.6]), np.array([1, 1, 1, 0, 0, 1])
    right, top = labels == (yes > 0.5), np.maximum(yes, 1 - yes).round(9)
    every = [selective(right[list(order)], top[list(order)]) for order in permutations(range(6))]
    for order in (slice(None), slice(None, None, -1)):
        ours = table(np.log(np.column_stack([1 - yes, yes]))[order], labels[order], "noul")
        for name in every[0]:
            assert ours[name] == pytest.approx(np.mean([each[name] for each in every]))


def test_gaps_are_ranked_where_their_probabilities_tie():
    for gaps in ([18.0, 19, 20, 21], [800.0, 801, 802, 803]):
        ours = table(from_gaps(np.array(gaps)), [0, 0, 1, 1], "noul")
        assert ours["auc"] == ours["error_auc"] == 1


def test_a_probability_of_one_belongs_to_the_last_bin():
    statistic = metrics.ece(Bootstrap(np.arange(2), 0), np.array([0.95, 1]), np.array([1.0, 0]))
    assert statistic(np.ones((2, 1))) == pytest.approx([0.475])


def test_a_perfect_model_sits_at_the_noise_floor_and_debiasing_removes_it():
    random = np.random.default_rng(0)
    shares = random.random(1635)
    outcomes = [(random.random(1635) < shares).astype(float) for _ in range(100)]
    bootstrap, ones = Bootstrap(np.arange(1635), 0), np.ones((1635, 1))
    rows = np.arange(1635)
    observed = np.mean([metrics.ece(bootstrap, shares, drawn)(ones) for drawn in outcomes])
    assert metrics.ece_noise_floor(shares, outcomes[0], rows, 1).mean == pytest.approx(
        observed, rel=0.1
    )
    assert np.mean([metrics.debiased_ece(shares, drawn, rows) for drawn in outcomes]) < observed / 2
    assert metrics.debiased_ece(shares + 0.2, outcomes[0], rows) == pytest.approx(0.2, abs=0.03)


def test_the_brier_split_equals_model_diagnostics():
    sample = noul_sample(500, 0, scale=3, shift=1)
    theirs = decompose(
        sample.labels, np.exp(sample.logprobs[:, 1]), scoring_function=SquaredError()
    )
    ours = metrics.brier_parts(sample)
    assert ours == pytest.approx({name: theirs[name][0] for name in ours})


def test_the_bootstrap_equals_scipy_and_copies_in_a_group_do_not_narrow_it():
    values = np.random.default_rng(0).exponential(size=200)
    theirs = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    for copies in (1, 10):
        bootstrap = Bootstrap(np.arange(200).repeat(copies), 0)
        ours = bootstrap.estimates({"mean": bootstrap.mean(values.repeat(copies))})["mean"]
        assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=0.02)


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_bands_equal_scipy(hits):
    theirs = stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert wilson(np.array(hits / 20), np.array(20)) == pytest.approx(tuple(theirs))


def test_the_drawn_roc_encloses_the_auc():
    sample = noul_sample(2000, 0)
    curve = curves.separation(sample)
    area = reference.auc(curve.false_positive_rate, curve.true_positive_rate)
    assert area == pytest.approx(table(sample.logprobs, sample.labels, "noul")["auc"], abs=2e-3)


def test_copies_of_a_row_leave_the_noise_floor_alone_and_independent_rows_lower_it():
    random = np.random.default_rng(0)
    shares, groups = random.random(60), np.arange(60)
    outcomes = (random.random(60) < shares).astype(float)
    once = metrics.ece_noise_floor(shares, outcomes, groups, 0).mean
    copies = shares.repeat(20), outcomes.repeat(20), groups.repeat(20)
    assert metrics.ece_noise_floor(*copies, 0).mean == pytest.approx(once, rel=0.07)
    assert metrics.debiased_ece(*copies) == pytest.approx(
        metrics.debiased_ece(shares, outcomes, groups)
    )
    apart = (random.random(1200) < copies[0]).astype(float)
    assert metrics.ece_noise_floor(copies[0], apart, copies[2], 0).mean < once / 3


def test_the_signal_score_is_mann_whitneys():
    sample = noul_sample(80, 0)
    gaps = sample.logprobs[:, 1] - sample.logprobs[:, 0]
    sides = gaps[sample.labels == 1], gaps[sample.labels == 0]
    theirs = stats.mannwhitneyu(
        *sides, use_continuity=False, alternative="greater", method="asymptotic"
    )
    assert metrics.signal_scores(sample)[1] == pytest.approx(stats.norm.isf(theirs.pvalue))
    assert metrics.signal_scores(noul_sample(80, 0, copies=9)) == pytest.approx(
        metrics.signal_scores(sample)
    )
