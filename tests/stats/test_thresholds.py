from dataclasses import astuple, replace

import numpy as np
import pytest
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value
from scipy import stats

from ots.certify import counting, planning, thresholds
from ots.certify.trials import fitting_groups, split_rows
from ots.learn.learners import learners_for
from ots.rules.promises import Promise
from ots.stats.metrics import Sample
from tests.support import certify_on_split, dataset, from_gaps, noul_sample

FITTERS = learners_for(dataset(noul_sample(10, 0)))
RUNS = 300
FIVE_PERCENT = Promise(risk=0.05)


def certify(fitters, sample, seed):
    fit_groups = fitting_groups(len(set(sample.groups)), 0.05)
    split = split_rows(sample.groups, fit_groups, seed)
    return certify_on_split(fitters, dataset(sample), split, FIVE_PERCENT, seed)


def labels_needed(logprobs, labels, groups):
    sample = Sample(logprobs, labels, np.arange(len(labels)))
    return planning.labels_needed(sample, ["no", "yes"], groups, FIVE_PERCENT, lambda n: 3 * n // 4)


def test_p_values_equal_scipy_and_mapie():
    for errors, count in [(0, 45), (3, 150), (9, 150), (20, 1000)]:
        ours = counting.p_values(errors, count, 0.05)
        assert ours == pytest.approx(stats.binomtest(errors, count, 0.05, "less").pvalue)
        # Just under the rate, since MAPIE rounds the count of errors up.
        rate = np.array([max(errors - 1e-9, 0) / count])
        assert ours == pytest.approx(
            compute_hoeffding_bentkus_p_value(rate, count, 0.05, binary=True).item()
        )


def test_the_sequence_stops_at_its_first_failure():
    assert thresholds.walk(1, 5, [False, True, True, False, True].__getitem__) == 2
    assert thresholds.walk(0, 2, [False, True].__getitem__) is None


@pytest.mark.parametrize("wrong_rows", [slice(100), slice(400, 500), slice(None, None, 5)])
def test_ties_are_never_split(wrong_rows):
    labels = np.ones(500, dtype=int)
    labels[wrong_rows] = 0
    sample = Sample(from_gaps(np.full(500, 60.0)), labels, np.arange(500))
    certificate = certify(FITTERS, sample, 0)
    assert certificate.rule.threshold is None
    rows = dataset(sample)
    lenient = certify_on_split(FITTERS, rows, split_rows(rows.groups, 125, 0), Promise(risk=0.3), 0)
    assert lenient.rule.threshold.coverage == 1


def test_the_rows_that_certify_touch_neither_the_fit_nor_the_choice():
    sample = noul_sample(600, 0, scale=3, shift=2, copies=2)
    first = certify(FITTERS, sample, 0)
    tested = sample.groups[first.trial.test_rows]
    assert len(set(tested)) == len(tested) == 450
    assert not set(tested) & set(sample.groups[first.trial.fit_rows])
    flipped = np.where(np.isin(sample.groups, tested), 1 - sample.labels, sample.labels)
    second = certify(FITTERS, replace(sample, labels=flipped), 0)
    assert second.trial.scorer == first.trial.scorer
    assert (second.trial.unseen == first.trial.unseen).all()
    assert second.rule.threshold is None


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "shift", "copies"), [(3, 2, 1), (1, 0, 4)])
def test_the_exported_pair_keeps_its_promise(scale, shift, copies):
    future = noul_sample(200_000, RUNS, scale, shift)
    unspoilt = noul_sample(200_000, 0)
    assert unspoilt.right.mean() == pytest.approx(0.89, abs=0.005)
    logits = np.asfortranarray(future.logprobs)
    violations, coverages = 0, []
    for seed in range(RUNS):
        sample = noul_sample(500, seed, scale, shift, copies)
        certificate = certify(FITTERS, sample, seed)
        if certificate.rule.threshold is None:
            coverages.append(0.0)
            continue
        served = certificate.rule.scores({"logits": logits})
        automated = np.exp(np.maximum(*served.T)) >= certificate.rule.threshold.min_probability
        wrong = (served[:, 1] > served[:, 0]) != future.labels
        violations += (wrong & automated).sum() > 0.05 * automated.sum()
        coverages.append(automated.mean())
    usually = np.mean(np.array(coverages) >= 0.4)
    print(f"{violations} violations, median coverage {np.median(coverages):.0%}, {usually:.0%}")
    assert violations <= stats.binom.ppf(0.95, RUNS, 0.1)
    assert usually > 0.75


def test_the_labels_needed_would_certify_and_a_hopeless_model_gets_no_number():
    small = noul_sample(40, 0)
    assert certify(FITTERS, small, 0).rule.threshold is None
    needed = labels_needed(*astuple(noul_sample(5000, 0))[:2], 40)
    passes = [
        certify({"none": FITTERS["none"]}, noul_sample(needed, seed), seed) for seed in range(60)
    ]
    assert 0.5 < np.mean([c.rule.threshold is not None for c in passes]) < 1
    noise = noul_sample(500, 0).logprobs, noul_sample(500, 1).labels
    assert labels_needed(*noise, 500) is None


def test_a_few_rows_without_an_error_get_an_estimate():
    needed = labels_needed(from_gaps(np.arange(1.0, 11)), np.ones(10, int), 10)
    assert needed >= 45  # No test passes on fewer.


def test_the_lowest_threshold_survives_float32_rounding_of_the_least_sure_answer():
    top = np.array([0.95, 0.9, 0.83, 0.83])
    assert 0.8 < planning.candidate_thresholds(top)[-1] < top.min() - 1e-5


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.25])
def test_the_most_errors_that_pass_are_those_of_an_exact_test(rate):
    counts = np.arange(300)
    passing = [
        (stats.binom.cdf(np.arange(count + 1), count, rate) <= 0.1).sum() for count in counts
    ]
    assert (counting.most_errors(counts, rate) + 1).tolist() == passing
    assert counting.fewest_rows(rate) == np.argmax(np.array(passing) > 0)


@pytest.mark.parametrize(
    ("counts", "tolerance", "expected"),
    [
        ([97, 3], 0, 0.25),
        ([90, 10], 0, 0.25),
        ([89, 11], 0, None),
        ([49, 48, 3], 0, None),
        ([2, 30, 35, 30, 3], 1, 0.25),
    ],
)
def test_auto_guards_the_classes_where_one_answer_would_nearly_do(counts, tolerance, expected):
    labels = np.repeat(np.arange(len(counts)), counts)
    assert counting.auto_miss(tolerance, labels, np.arange(100)) == expected


@pytest.mark.parametrize(
    ("groups", "options", "fitted"),
    [
        (500, None, 125),
        (500, 2, 200),
        (200, 2, 50),
        (3000, 77, 2100),
        (2000, 2, 1000),
        (100_000, 2, 25_000),
    ],
)
def test_the_split_follows_from_the_sizes(groups, options, fitted):
    assert fitting_groups(groups, 0.05, options) == fitted
