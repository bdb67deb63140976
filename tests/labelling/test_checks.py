"""The promise about a column: exactly where that can be computed, and else by simulation."""

import sqlite3
from itertools import permutations

import numpy as np
import pytest

from benchmarks.simulation.columns import WORLDS, JustOverTheLimit, World, run
from ots.certify.columns import Check, Standing, log_wealth
from ots.jobs.label.journal import Journal
from ots.jobs.label.labels import Documents
from ots.jobs.label.loop import Loop
from ots.rules.promises import Promise
from ots.settings import Settings
from ots.stats.picking import pick_rows, word_vectors
from ots.tables.schema import LabelSchema, Options

LOG_ALPHA = np.log(0.1)


def check_of(answers, draws, rows=None, **promise):
    return Check(
        promise=Promise(**{"risk": 0.05} | promise),
        classes=["no", "yes"],
        given=[0, 0],
        documents=list(map(str, range(len(answers)))),
        rows=[1] * len(answers) if rows is None else list(rows),
        answers=list(answers),
        draws=list(draws),
        expected=0,
    )


def test_the_wealth_is_a_martingale_at_the_true_sum_and_rises_with_the_sum():
    losses = [1, 1 / 3, 0, 0, 0, 1]
    orders = [np.array(order[:3]) for order in permutations(losses)]
    true, higher = (
        np.exp([log_wealth(order, sum(losses) + more, 6) for order in orders]) for more in (0, 0.5)
    )
    assert true.mean(axis=0) == pytest.approx(1)
    assert (higher >= true).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_limit_is_broken_exactly_when_the_column_is(seed):
    """Whatever has been labelled or skipped, before the check or since."""
    random = np.random.default_rng(seed)
    truth, rows = random.choice(3, 40, p=[0.6, 0.3, 0.1]), random.integers(1, 4, 40)  # 2 is a skip.
    answers = np.where(random.random(40) < 0.7, truth % 2, 0)
    is_open, is_known = np.arange(40) >= 10, np.arange(40) < random.integers(10, 30)
    check = check_of(
        answers, np.repeat(np.arange(40), rows * is_open), rows, risk=0.2, miss={"yes": 0.25}
    )
    labels = {str(at): ["no", "yes", None][truth[at]] for at in np.flatnonzero(is_known)}
    wrong = np.where(is_known & (truth < 2), truth, answers) != truth
    excesses = []
    for losses, credits, breaks_at in Standing(check, labels, None).limits:
        total = (losses - credits * is_known[:, None, None])[np.arange(40), answers, truth] @ (
            rows * is_open
        )
        excesses.append(total - breaks_at)
    assert excesses[0] == wrong @ rows - int(0.2 * rows.sum()) - 1
    assert 0.75 * excesses[1] == pytest.approx((wrong - 0.25) @ (rows * (truth == 1)))


def false_passes(carries):
    """Eight checks in a row of a column with one error too many, 100 draws each."""
    random, passes = np.random.default_rng(0), 0
    losses = np.arange(20_000) < 1001
    for _ in range(400):
        log_alpha = LOG_ALPHA
        for _ in range(8):
            wealths = log_wealth(losses[random.choice(20_000, 100, replace=False)], 1001, 20_000)
            if wealths.max() >= -log_alpha:
                passes += 1
                break
            log_alpha += min(wealths[-1], 0) if carries else 0
    return passes / 400


def test_losses_must_be_carried_from_check_to_check():
    assert false_passes(carries=True) <= 0.1 < 0.15 < false_passes(carries=False)


def test_the_simulation_keeps_the_promise_and_sees_a_loosened_test(monkeypatch):
    def broken():
        return np.mean(
            [run(World((0.5, 0.5), rows=400, over=3), seed).broken for seed in range(30)]
        )

    assert broken() <= 0.1
    monkeypatch.setattr("ots.jobs.label.loop.CONFIDENCE", 0.3)
    assert broken() > 0.2


@pytest.mark.parametrize("name", WORLDS)
def test_every_world_ends_in_a_promise(name):
    assert run(WORLDS[name], 0).promised


@pytest.fixture
def checking():
    """A loop that has just begun to check a faultless model, which answers `at % 2`."""
    schema = LabelSchema("choice", Options.of(["a", "b"]))
    documents = Documents(list(map(str, range(1000))), np.full(1000, -1), schema)
    learner = JustOverTheLimit(
        np.random.default_rng(0).random((1000, 1, 4)), np.arange(1000) % 2, 0
    )
    loop = Loop(documents, Journal(sqlite3.connect(":memory:"), ""), Settings(), lambda: learner)
    while not loop.known.standing:
        answer(loop, 10)
        loop.advance()
    return loop


def answer(loop, count, wrongly=0):
    asked = loop.upcoming(count)
    loop.add({at: "ab"[(at + wrongly) % 2] for at in asked}, "")
    return asked


def test_a_corrected_or_undone_label_changes_the_test(checking):
    first, *_ = answer(checking, 70)
    assert checking.promised
    checking.add({first: "ba"[first % 2]}, "")
    assert not checking.promised
    checking.undo(first)
    assert checking.promised
    checking.undo(first)
    assert not checking.promised and checking.upcoming(1) == [first]


def test_undoing_goes_back_row_by_row(checking):
    asked = answer(checking, 6)
    for at in reversed(asked):
        checking.undo(at)
        assert checking.upcoming(1) == [at]


def test_a_failed_check_is_paid_for_until_its_labels_are_corrected(checking):
    slips = answer(checking, 4, wrongly=1)
    checking.advance()
    assert not checking.known.standing and checking._log_alpha < LOG_ALPHA - 2
    again = Loop(checking.documents, checking.journal, Settings(risk=0.1), pytest.fail)
    assert again._log_alpha == checking._log_alpha
    checking.add({at: "ab"[at % 2] for at in slips}, "")
    assert checking._log_alpha == pytest.approx(LOG_ALPHA)


@pytest.mark.parametrize("label", [None, "a new class"])
def test_a_skip_and_a_new_class_count_as_errors(checking, label):
    checking.add({checking.upcoming(1)[0]: label}, "")
    answer(checking, 69)
    assert not checking.promised


def test_picks_cover_every_cluster_and_prefer_doubt():
    random = np.random.default_rng(0)
    cluster = random.choice(8, 400, p=[0.65, *[0.05] * 7])
    vectors = np.eye(8)[cluster] + random.normal(0, 0.02, (400, 8))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    known = [int(np.argmax(cluster == 0))]
    assert set(cluster[pick_rows(np.arange(400), None, vectors, 7, known)]) == set(range(1, 8))
    doubts = random.random(400)
    assert (doubts[pick_rows(np.arange(400), doubts, vectors, 5)] >= np.sort(doubts)[-15]).all()
    assert len(set(pick_rows(np.arange(400), doubts, vectors, 300))) == 300
    texts = ["my card is lost"] * 3 + ["where is the parcel"] * 3
    picks = pick_rows(np.arange(6), np.linspace(1, 0.9, 6), word_vectors(texts), 2)
    assert len({texts[at] for at in picks}) == 2
