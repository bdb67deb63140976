from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.covariance import ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_info, threadpool_limits

from ots.certify.trials import split_rows
from ots.learn import heads, linear
from ots.learn.dataset import labelled_folds
from ots.learn.heads import fit_head
from ots.learn.learners import recommend, standard_correction
from ots.learn.learning import head_curve
from ots.learn.tfidf import cross_fit_tfidf
from ots.rules.head import EncoderUsed
from ots.rules.promises import Promise
from ots.stats.metrics import Sample
from tests.support import certify_on_split, dataset


def planted(rows=300, options=2, hidden=0.5, logits=1.0, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(options, size=rows)
    states = (
        random.normal(size=(rows, 3, 20)) + hidden * random.normal(size=(options, 3, 20))[labels]
    )
    logprobs = log_softmax(random.normal(logits * np.eye(options)[labels]), axis=1)
    return Sample(logprobs, labels, np.arange(rows)), (states * 30 + 100).astype(np.float16)


def answers_to(rows, seen, unseen):
    return fit_head(rows.take(seen), 0).scorer.logprobs(rows.take(unseen).features)


def test_the_linear_learners_equal_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=200)
    vectors = (random.normal(size=(200, 12)) + random.normal(size=(3, 12))[labels]) / 5
    vectors = (vectors - vectors.mean(axis=0)).astype(np.float32)

    weights, intercept = linear.ridge(vectors, labels, 3, penalty=3)
    theirs = Ridge(alpha=3).fit(vectors, np.eye(3)[labels])
    assert vectors @ weights + intercept == pytest.approx(theirs.predict(vectors), abs=1e-4)

    for kept in (labels < 3, labels > 0):  # With a class missing, too.
        weights, intercept = linear.logistic(vectors[kept], labels[kept], 3)
        theirs = LogisticRegression(C=30, class_weight="balanced", tol=1e-3).fit(
            vectors[kept], labels[kept]
        )
        ours = np.exp(log_softmax((vectors @ weights + intercept)[:, theirs.classes_], axis=1))
        assert ours == pytest.approx(theirs.predict_proba(vectors), abs=1e-3)

    # Adding a 384th of the trace is shrinking by this much towards its mean over 12 directions.
    shrunk = ShrunkCovariance(shrinkage=12 / (384 + 12))
    theirs = LinearDiscriminantAnalysis("lsqr", covariance_estimator=shrunk).fit(vectors, labels)
    weights, _ = linear.discriminant(vectors, labels, 3)
    assert normalize(weights.T) == pytest.approx(normalize(theirs.coef_), abs=1e-3)


def test_a_held_out_answer_does_not_know_its_own_label():
    sample, _ = planted(120, hidden=0, logits=0)
    wide = np.random.default_rng(1).normal(size=(120, 1, 500))
    held_out = fit_head(dataset(sample, states=wide), 0).held_out
    assert log_loss(sample.labels, np.exp(held_out)) > 0.66


def test_each_source_is_also_scored_alone():
    sample, states = planted(hidden=0.5)
    noise = np.random.default_rng(1).normal(size=(300, 1, 20))
    encoder = EncoderUsed(name="", revision=None, weights="")
    rows = replace(dataset(sample, states=states, encoder=noise), encoder=encoder)
    alone = fit_head(rows, 0).alone
    losses = {name: log_loss(sample.labels, np.exp(each)) for name, each in alone.items()}
    assert losses["states"] < 0.2 < 0.66 < losses["encoder"]


@pytest.mark.parametrize(("options", "ordered"), [(2, False), (5, True), (12, False)])
def test_a_head_finds_what_the_logits_lack_and_its_probabilities_hold(options, ordered):
    sample, states = planted(1500, options, hidden=0.35)
    rows = dataset(sample, "score" if ordered else None, states=states)
    shares, labels = np.exp(answers_to(rows, slice(500), slice(500, None))), sample.labels[500:]
    assert log_loss(labels, shares) < 0.5 * log_loss(labels, np.exp(sample.logprobs[500:]))
    assert shares.max(axis=1).mean() == pytest.approx(
        np.mean(shares.argmax(axis=1) == labels), abs=0.03
    )


@pytest.mark.parametrize(("hidden", "expected"), [(0, "platt"), (0.3, "head")])
@pytest.mark.parametrize("seed", range(3))
def test_a_head_is_recommended_only_when_it_is_better(hidden, expected, seed):
    sample, states = planted(hidden=hidden, seed=seed)
    rows = dataset(sample, states=states)
    learners = {"platt": standard_correction("noul").fit, "head": fit_head}
    held_out = {name: learner(rows, 0).held_out for name, learner in learners.items()}
    assert recommend(held_out, rows, 0) == expected


def test_copies_in_a_group_do_not_make_a_head_sure_of_noise():
    sample, states = planted(100, hidden=0, logits=0)
    rows = np.arange(100).repeat(4)
    sample, states = sample.take(rows), states[rows]
    assert (
        log_loss(sample.labels, np.exp(fit_head(dataset(sample, states=states), 0).held_out)) < 0.75
    )


def test_nothing_that_is_fitted_sees_the_rows_that_certify():
    sample, states = planted(500)
    split = split_rows(sample.groups, 200, 0)

    def certify(sample, states):
        return certify_on_split(
            {"head": fit_head}, dataset(sample, states=states), split, Promise(risk=0.05), 0
        )

    first, held = certify(sample, states), split.held_rows
    states[held], sample.labels[held], sample.logprobs[held] = 3 * states[held], 0, np.log(0.5)
    second = certify(sample, states)
    assert (first.rule.threshold is None, second.rule.threshold is None) == (False, True)
    assert (first.trial.unseen == second.trial.unseen)[split.fit_rows].all()
    assert first.trial.scorer == second.trial.scorer


def test_an_option_with_no_labelled_row_is_learnt_from_its_name():
    sample, states = planted(600, 12, hidden=1, logits=0)
    names = np.array([states[sample.labels == option].mean(axis=0) for option in range(12)])
    seen, unseen = np.flatnonzero(sample.labels > 0)[:30], np.flatnonzero(sample.labels == 0)
    found = [
        np.mean(
            answers_to(
                replace(dataset(sample, states=states), option_features=given), seen, unseen
            ).argmax(axis=1)
            == 0
        )
        for given in ({}, {"states": names})
    ]
    assert found[0] == 0 < 0.5 < found[1]


def test_past_the_most_rows_a_sample_is_fitted_and_the_rest_are_held_out(monkeypatch):
    monkeypatch.setattr(heads, "MAX_FIT_ROWS", 50)
    sample, states = planted()
    rows = dataset(sample, states=states)
    fitted = fit_head(rows, 0)
    own = fitted.scorer.logprobs(rows.features)
    assert np.isclose(fitted.held_out, own, rtol=1e-4, atol=0).all(axis=1).sum() == 250


def test_the_curve_shows_what_labels_buy():
    sample, states = planted(800, 8, hidden=0.2, logits=0)
    rows = dataset(sample, states=states)
    curve = head_curve(fit_head(rows, 0).held_out, rows, 0)
    assert [point.labels for point in curve.points] == [100, 200, 400, 800]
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


def test_a_head_is_fitted_on_one_blas_thread_and_the_callers_come_back(monkeypatch):
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    (sample, states), during = planted(60), set()

    def watching(vectors, labels, options):
        during.update(threads())
        return linear.ridge(vectors, labels, options, penalty=1)

    monkeypatch.setitem(linear.LINEAR, "ridge", watching)
    with threadpool_limits(2):
        before = threads()
        fit_head(dataset(sample, states=states), 0)
        assert (during, threads()) == ({1}, before) and 2 in before


def test_with_several_options_the_folds_know_nothing_of_the_labels():
    rows = dataset(planted(90, 9)[0])
    shuffled = replace(rows, labels=np.random.default_rng(0).permutation(rows.labels))
    assert np.array_equal(list(labelled_folds(rows, 0)), list(labelled_folds(shuffled, 0)))
