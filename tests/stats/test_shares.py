"""Prediction-powered means: against ppi-python, and their coverage in made-up worlds."""

import numpy as np
import pytest
from scipy.special import expit, ndtri

from ots.stats.shares import (
    Design,
    corrected_mean,
    difference,
    labels_to_halve,
    plain_mean,
    surprise,
    variance_with_every_label,
)


def draw(random, share=0.4, signal=2.0, labels=100, rows=1000, size=1, whole_groups=False):
    """The model is too sure and leans towards yes, and its errors and the labels go by group."""
    groups = np.arange(rows) // size

    def noise():
        return (random.normal(size=rows)[groups] + random.normal(size=rows)) / np.sqrt(2)

    truth = (noise() < ndtri(share)).astype(float)
    expected = expit(2 * (signal * (truth - 0.5) + noise()) + 1)
    labelled = np.arange(labels) if whole_groups else random.choice(rows, labels, replace=False)
    return Design(groups, labelled, rows), truth[labelled], expected


@pytest.mark.parametrize("signal", [0, 1, 2])
def test_it_agrees_with_ppi_python(signal):
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    design, labels, expected = draw(np.random.default_rng(0), 0.4, signal, 1000, 10_000)
    arrays = labels, expected[design.labelled], np.delete(expected, design.labelled)
    ours = corrected_mean(design, labels, expected)
    # Its weight is on the unlabelled rows' mean, and ours on that of all the rows.
    same_weight = ppi_mean_pointestimate(*arrays, lam=0.9 * ours.weight)
    assert ours.value == pytest.approx(same_weight.item(), abs=1e-12)
    (low,), (high,) = ppi_mean_ci(*arrays, alpha=0.05)
    assert (ours.low, ours.high) == pytest.approx((low, high), abs=0.001)


@pytest.mark.parametrize(
    ("world", "most_width"),
    [
        ({}, 0.85),
        ({"signal": 0}, 1.0),
        ({"signal": -2}, 1.0),
        ({"share": 0.03, "signal": 5}, 1.0),
        ({"size": 10}, 0.9),
        ({"size": 5, "whole_groups": True}, 0.9),
    ],
    ids=["biased", "useless", "reversed", "rare", "spanning groups", "whole groups"],
)
def test_intervals_cover_from_100_labels_and_are_never_much_wider(world, most_width):
    random, covered, widths = np.random.default_rng(0), [], []
    for _ in range(500):
        design, labels, expected = draw(random, **world)
        corrected = corrected_mean(design, labels, expected)
        covered.append(corrected.low <= world.get("share", 0.4) <= corrected.high)
        widths.append(corrected.width / plain_mean(design, labels).width)
    assert np.mean(covered) >= 0.93
    assert max(widths) <= 1.03 and np.mean(widths) <= most_width


def test_an_interval_does_not_collapse_where_nothing_varied():
    design = Design(np.arange(100_000), np.arange(100), 100_000)
    none = corrected_mean(design, np.zeros(100), np.zeros(100_000))
    assert (none.value, none.low) == (0, 0) and 0.03 < none.high < 0.05  # The rule of three.
    truth = np.arange(100_000) % 2.0
    faultless = corrected_mean(design, truth[:100], truth)
    assert faultless.low < 0.485 and faultless.high > 0.515


def test_copies_in_one_group_add_nothing():
    design, labels, expected = draw(np.random.default_rng(0), whole_groups=True)
    copied = Design(np.repeat(design.groups, 3), np.arange(300), 1000)
    thrice = corrected_mean(copied, np.repeat(labels, 3), np.repeat(expected, 3))
    assert thrice[:4] == pytest.approx(corrected_mean(design, labels, expected)[:4])


def test_groups_in_both_tags_narrow_their_difference():
    labels = np.arange(200) % 2.0
    changed = np.where(np.arange(200) < 20, 1.0, labels)
    first = plain_mean(Design(np.arange(200), np.arange(200), 400), changed)
    paired, apart = (
        difference(first, plain_mean(Design(np.arange(200) + at, np.arange(200), 400), labels))
        for at in (0, 200)
    )
    assert paired.value == apart.value == pytest.approx(0.05)
    assert paired.side() == 1 and apart.side() == 0


@pytest.mark.parametrize("size", [1, 4])
def test_the_labels_that_are_forecast_do_halve_the_interval(size):
    def variance(labels):
        design, known, expected = draw(random, 0.4, 2, labels, 20_000, size)
        errors = corrected_mean(design, known, expected).errors
        return errors @ errors, variance_with_every_label(design, known)

    # One sample holds few pairs from the same group, so a single forecast is rough.
    random = np.random.default_rng(0)
    now, least = np.mean([variance(1000) for _ in range(20)], axis=0)
    more = labels_to_halve(now, least, 1000, 20_000)
    assert variance(1000 + more)[0] == pytest.approx(now / 4, rel=0.1)
    assert labels_to_halve(now, now / 3, 1000, 20_000) is None


def test_a_rare_trait_is_seldom_a_surprise_and_a_missing_one_is():
    random, groups = np.random.default_rng(0), np.arange(2000)
    rare = (groups < 8).astype(float)
    designs = (Design(groups, random.choice(2000, 100, False), 2000) for _ in range(500))
    assert max(surprise(each, rare) for each in designs) < np.log(1000)
    assert surprise(Design(groups, np.arange(100), 2000), (groups >= 1700) * 1.0) > np.log(1e6)
