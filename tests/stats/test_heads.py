import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from ots.certify import thresholds
from ots.certify.promises import Promise
from ots.learn import heads
from ots.learn.calibrators import fit_platt
from ots.learn.heads import HeadFitter
from ots.learn.learning import head_curve
from ots.learn.ridge import Ridge
from ots.learn.selection import Method, Sample, cross_fit, recommend
from ots.learn.tfidf import cross_fit_tfidf


def planted(rows=300, options=2, hidden=0.5, logits=1.0, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(options, size=rows)
    states = (
        random.normal(size=(rows, 3, 20)) + hidden * random.normal(size=(options, 3, 20))[labels]
    )
    logprobs = log_softmax(random.normal(logits * np.eye(options)[labels]), axis=1)
    return Sample(logprobs, labels, np.arange(rows)), (states * 30 + 100).astype(np.float16)


def head_of(sample, states, **more):
    return Method(
        HeadFitter({"states": states}, sample.logprobs, sample.groups, **more),
        np.arange(len(states)),
    )


@pytest.mark.parametrize("penalty", [0.03, 3])
def test_held_out_scores_equal_scikit_learn_refitted_without_each_group(penalty):
    random = np.random.default_rng(0)
    inputs, targets = random.normal(size=(40, 60)), random.normal(size=(40, 3))
    groups = random.integers(22, size=40)
    ours = Ridge(inputs @ inputs.T, targets, groups).solve(penalty)
    theirs = KernelRidge(alpha=penalty)
    assert ours.dual == pytest.approx(theirs.fit(inputs, targets).dual_coef_)
    assert ours.held_out == pytest.approx(
        cross_val_predict(theirs, inputs, targets, groups=groups, cv=LeaveOneGroupOut())
    )


@pytest.mark.parametrize(("options", "ordered"), [(2, False), (5, True), (12, False)])
def test_a_head_finds_what_the_logits_lack_and_its_probabilities_hold(options, ordered):
    sample, states = planted(1500, options, hidden=0.35)
    fit = head_of(sample, states, ordered=ordered).fitter(np.arange(500), sample.labels[:500])
    shares, labels = np.exp(fit.apply(np.arange(500, 1500))), sample.labels[500:]
    assert log_loss(labels, shares) < 0.5 * log_loss(labels, np.exp(sample.logprobs[500:]))
    assert shares.max(axis=1).mean() == pytest.approx(
        np.mean(shares.argmax(axis=1) == labels), abs=0.03
    )


@pytest.mark.parametrize(("hidden", "expected"), [(0, "platt"), (0.3, "head")])
@pytest.mark.parametrize("seed", range(3))
def test_a_head_is_recommended_only_when_it_is_clearly_better(hidden, expected, seed):
    sample, states = planted(hidden=hidden, seed=seed)
    methods = {"platt": Method(fit_platt, sample.logprobs), "head": head_of(sample, states)}
    held_out = {name: cross_fit(method, sample, 0) for name, method in methods.items()}
    assert recommend(held_out, sample, 0) == expected


def test_copies_in_a_group_do_not_make_a_head_sure_of_noise():
    sample, states = planted(100, hidden=0, logits=0)
    rows = np.arange(100).repeat(4)
    sample, states = sample.take(rows), states[rows]
    assert log_loss(sample.labels, np.exp(cross_fit(head_of(sample, states), sample, 0))) < 0.75


def test_nothing_that_is_fitted_sees_the_rows_that_certify():
    sample, states = planted(500)
    split = thresholds.split_rows(sample.groups, 200, 0)

    def certify(sample, states):
        return thresholds.certify(
            {"head": head_of(sample, states)}, sample, split, Promise(0.05), 0
        )

    first, held = certify(sample, states), split.held_rows
    states[held], sample.labels[held], sample.logprobs[held] = 3 * states[held], 0, np.log(0.5)
    second = certify(sample, states)
    assert (first.min_probability is None, second.min_probability is None) == (False, True)
    assert first.first_threshold == second.first_threshold
    for before, after in zip(first.fit.probes["states"], second.fit.probes["states"], strict=True):
        assert (before == after).all()


def test_an_option_with_no_labelled_row_is_learnt_from_its_name():
    sample, states = planted(600, 12, hidden=1, logits=0)
    names = np.array([states[sample.labels == option].mean(axis=0) for option in range(12)])
    seen, unseen = np.flatnonzero(sample.labels > 0)[:30], np.flatnonzero(sample.labels == 0)
    found = [
        np.mean(
            head_of(sample, states, names=given)
            .fitter(seen, sample.labels[seen])
            .apply(unseen)
            .argmax(axis=1)
            == 0
        )
        for given in ({}, {"states": names})
    ]
    assert found[0] == 0 < 0.5 < found[1]


def test_past_the_most_rows_a_sample_is_fitted_and_the_rest_are_held_out(monkeypatch):
    monkeypatch.setattr(heads, "MAX_FIT_ROWS", 50)
    sample, states = planted()
    fit = head_of(sample, states).fitter(np.arange(300), sample.labels)
    others = np.setdiff1d(np.arange(300), fit.rows)
    assert len(others) == 250
    assert fit.held_out(np.arange(300))[others] == pytest.approx(fit.apply(others))


def test_the_curve_shows_what_labels_buy():
    sample, states = planted(800, 8, hidden=0.2, logits=0)
    head = head_of(sample, states)
    curve = head_curve(head, cross_fit(head, sample, 0), sample, 0)
    assert [point.labels for point in curve.points] == [80, 160, 320, 640]
    accuracies = [point.accuracy.value for point in curve.points]
    assert accuracies == sorted(accuracies)
    assert curve.last_doubling.accuracy.value == pytest.approx(accuracies[-1] - accuracies[-2])


@pytest.mark.parametrize("options", [2, 4])
def test_tfidf_learns_words_and_their_misspellings_and_nothing_from_noise(options):
    sample, _ = planted(200, options)
    words = ["refund", "shipment", "password", "crashing"]
    texts = [f"about the {words[label]}{row}x please" for row, label in enumerate(sample.labels)]
    assert (cross_fit_tfidf(texts, sample, 0).argmax(axis=1) == sample.labels).all()
    for noise in (texts[::-1], ["", "?"] * 100, [""] * 200):
        losses = log_loss(sample.labels, np.exp(cross_fit_tfidf(noise, sample, 0)))
        assert losses == pytest.approx(np.log(options), abs=0.06)
