from dataclasses import astuple, replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax
from sklearn.calibration import _sigmoid_calibration
from sklearn.isotonic import IsotonicRegression

from ots.learn import calibrators, learning
from ots.learn.dataset import cross_fit
from ots.learn.learners import recommend, standard_correction
from ots.stats.metrics import Sample
from tests.support import dataset, from_gaps, noul_sample

FITTERS = [calibrators.fit_temperature, calibrators.fit_bias, calibrators.fit_isotonic]


def choice_sample(rows, scale=1.0, bias=0.0, seed=0):
    random = np.random.default_rng(seed)
    truth = 1.5 * random.normal(size=(rows, 4))
    labels = (truth + random.gumbel(size=truth.shape)).argmax(axis=1)
    return log_softmax(scale * truth + bias, axis=1), labels


def test_platt_stays_finite_on_separable_gaps_at_any_scale():
    gaps, labels = np.array([-2.0, -1, 1, 2]), np.array([0, 0, 1, 1])
    fit = calibrators.fit_platt(from_gaps(gaps), labels)
    assert fit.scale == pytest.approx(0.674, abs=5e-4)
    large = from_gaps(gaps * 1e5)
    assert calibrators.fit_platt(large, labels).apply(large) == pytest.approx(
        fit.apply(from_gaps(gaps))
    )
    assert calibrators.fit_platt(from_gaps(gaps), 1 - labels).scale == pytest.approx(-fit.scale)


@pytest.mark.parametrize("seed", range(5))
def test_platt_equals_scikit_learn(seed):
    logprobs, labels, *_ = astuple(noul_sample(300, seed, scale=3, shift=2))
    slope, offset = _sigmoid_calibration(logprobs[:, 1] - logprobs[:, 0], labels)
    fit = calibrators.fit_platt(logprobs, labels)
    assert (fit.scale, fit.bias[1]) == pytest.approx((-slope, -offset), abs=1e-3)


def test_temperature_equals_a_direct_search():
    logprobs, labels = choice_sample(5000, scale=3)
    best = minimize_scalar(
        lambda scale: -log_softmax(scale * logprobs, axis=1)[np.arange(5000), labels].mean(),
        bounds=(0.01, 5),
    )
    assert calibrators.fit_temperature(logprobs, labels).scale == pytest.approx(best.x, rel=5e-3)


def test_a_bias_is_recovered_from_many_rows_and_shrunk_on_few():
    planted = np.array([3.0, -1, -1, -1])
    many, few = (calibrators.fit_bias(*choice_sample(rows, bias=planted)) for rows in (5000, 6))
    assert many.bias == pytest.approx(-planted, abs=0.2)
    assert np.abs(few.bias).max() < 1.5


def test_isotonic_follows_scikit_learn():
    logprobs, labels, *_ = astuple(noul_sample(20_000, 0, scale=3, shift=2))
    theirs = IsotonicRegression().fit_transform(logprobs[:, 1] - logprobs[:, 0], labels)
    ours = np.exp(calibrators.fit_isotonic(logprobs, labels, is_noul=True).apply(logprobs)[:, 1])
    assert np.abs(ours - theirs).mean() < 0.01


def test_isotonic_on_a_choice_of_two_ignores_their_order_and_any_padding():
    logprobs, labels, *_ = astuple(noul_sample(500, 0, scale=3, shift=2))
    fit = calibrators.fit_isotonic(logprobs, labels)
    assert fit.apply(logprobs[:, ::-1])[:, ::-1] == pytest.approx(fit.apply(logprobs))
    padded = np.column_stack([logprobs, np.full(500, -np.inf)])
    assert fit.apply(padded)[:, :2] == pytest.approx(fit.apply(logprobs))


def test_content_free_makes_the_empty_document_uniform():
    empty = np.log([0.7, 0.2, 0.05])
    fit = calibrators.content_free_fitter(empty)(np.zeros((1, 3)), np.zeros(1))
    assert np.exp(fit.apply(empty[None])[0]) == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize("fitter", FITTERS)
@pytest.mark.parametrize("scale", [0, 1, 1e4])
def test_every_fit_gives_a_distribution_over_the_offered_options(fitter, scale):
    logprobs, labels = choice_sample(60, scale)
    logprobs[labels < 2, 3] = -np.inf
    corrected = fitter(logprobs, labels).apply(logprobs)
    assert (np.isfinite(corrected) == np.isfinite(logprobs)).all()
    assert np.exp(corrected) == pytest.approx(softmax(corrected, axis=1))


def test_cross_fitting_never_shows_a_row_its_own_group():
    groups = np.repeat(np.arange(23), 3)
    sample = Sample(from_gaps(groups.astype(float)), groups % 2, groups)

    def remembering(logprobs, labels):
        class Fit:
            def apply(self, held):
                assert not set(held[:, 1]) & set(logprobs[:, 1])
                return held + 1

        return Fit()

    assert (cross_fit(remembering, sample.logprobs, sample, 0) == sample.logprobs + 1).all()


@pytest.mark.parametrize(
    ("scale", "shift", "expected"), [(1, 0, "none"), (4, 0, "temperature"), (4, 6, "platt")]
)
def test_the_simplest_correction_that_is_not_clearly_worse_wins(scale, shift, expected):
    sample = noul_sample(600, 1, scale, shift)
    fitters = {
        "none": calibrators.fit_nothing,
        "temperature": calibrators.fit_temperature,
        "platt": calibrators.fit_platt,
        "isotonic": calibrators.fit_isotonic,
    }
    held_out = {name: cross_fit(fit, sample.logprobs, sample, 0) for name, fit in fitters.items()}
    assert recommend(held_out, dataset(sample), 0) == expected


def test_more_labels_bring_the_learning_curve_down_to_the_truth():
    sample = noul_sample(2000, 0, scale=4)
    points = learning.learning_curve(calibrators.fit_platt, sample, 0)
    gaps = (sample.logprobs[:, 1] - sample.logprobs[:, 0]) * (2 * sample.labels - 1)
    best = np.mean(np.log(expit(gaps)) - np.log(expit(gaps / 4)))
    assert points[0].value > points[-1].value == pytest.approx(best, abs=0.05)


@pytest.mark.parametrize("seed", range(30))
def test_noise_never_ships_a_slope_that_reverses_the_ranking(seed):
    noise = replace(noul_sample(125, seed), labels=(np.arange(125) < seed % 6).astype(int))
    fit = standard_correction("noul").fit(dataset(noise), 0).scorer
    assert fit.scale > 0
    assert np.exp(fit.logprobs({"logits": noise.logprobs}))[:, 1].mean() < 0.08


def test_labels_that_are_clearly_reversed_do_ship_one():
    sample = noul_sample(125, 0)
    sample = replace(sample, labels=1 - sample.labels)
    assert standard_correction("noul").fit(dataset(sample), 0).scorer.scale < 0
