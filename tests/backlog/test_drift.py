"""Drift warnings: how often chance raises one, and what they find along a file."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ots.batch import Batch, Example
from ots.evaluation import evaluate, predict
from ots.jobs.backlog.drift import ColumnTally
from ots.jobs.backlog.questions import saved_specs
from ots.rules.predictor import Prediction
from ots.rules.rule import Decisions
from ots.stats.changes import differ, raised_stretch
from tests.evaluation.made_up import REFUND, evaluated, nouls


@pytest.mark.parametrize("rows", [60, 50_000])
@pytest.mark.parametrize(("options", "skew"), [(2, 0), (77, 0), (77, 1), (255, 0)])
def test_chance_alone_seldom_moves_the_mix(options, skew, rows):
    random, shares = np.random.default_rng(0), np.arange(1.0, options + 1) ** -skew
    samples = (random.multinomial(n, shares / shares.sum(), 100) for n in (230, rows))
    assert sum(differ(*pair, 0.05) for pair in zip(*samples, strict=True)) <= 10


@pytest.mark.filterwarnings("error")
def test_a_few_large_groups_leave_each_option_less_than_one():
    assert not differ(np.full(77, 20 / 77), np.full(77, 50), 0.002)


def test_a_backlog_of_half_the_options_is_noticed():
    random = np.random.default_rng(0)
    before = random.multinomial(300, np.full(77, 1 / 77))
    assert differ(before, np.bincount(random.integers(38, size=300), minlength=77), 0.002)


@pytest.mark.parametrize(("rows", "share"), [(50, 0.5), (5000, 0.5), (5000, 0.02), (5000, 0.9)])
def test_chance_alone_seldom_makes_a_stretch(rows, share):
    series = np.random.default_rng(0).random((200, rows)) < share
    assert sum(bool(raised_stretch(each, 0.05)) for each in series) <= 10


@pytest.fixture(scope="module")
def spec():
    return saved_specs(evaluated(nouls(300)).calibration, None, None, None)[0]


def warnings_of(spec, labels, random, rise=0.0, **changes):
    """Each label was certified on 100 rows, and answers 100 more from the same world."""
    specs, answered = [], []
    for yes, sure in random.uniform(0.1, 0.6, (labels, 2)):
        seen_yes, seen_sure = random.binomial(100, [yes, sure]) / 100
        rule, evidence = spec.rule, {"coverage": seen_sure, "certified_on_groups": 100}
        own = {
            "threshold": rule.threshold.model_copy(update=evidence),
            "origin": rule.origin.model_copy(update={"answer_shares": [1 - seen_yes, seen_yes]}),
        }
        specs.append(replace(spec, rule=rule.model_copy(update=own | changes)))
        predicted, automated = random.random((2, 100)) < [[yes], [sure + rise]]
        decided = Decisions(["no", "yes"], None, predicted.astype(int), automated, None, [0, 1])
        answered.append((ROWS, Prediction(decided, {}, frozenset(), {})))
    tally = ColumnTally(SimpleNamespace(name="tags", specs=specs, label_of=None))
    tally.add([], answered)
    return list(tally.warnings(SimpleNamespace(name="the backlog")))


ROWS = Batch([Example()] * 100)


@pytest.mark.parametrize("labels", [1, 60])
def test_false_alarms_do_not_grow_with_the_labels(spec, labels):
    random = np.random.default_rng(0)
    assert sum(bool(warnings_of(spec, labels, random)) for _ in range(50)) <= 1


def test_a_head_may_be_surer_than_its_folds_but_not_less_sure(spec):
    def warnings(rise, head):
        return warnings_of(spec, 1, np.random.default_rng(0), rise, head=head)

    assert warnings(0.4, None) and warnings(-0.4, "a head") and not warnings(0.4, "a head")


def judged(rows, seed):
    random = np.random.default_rng(seed)
    labels = random.random(rows) < 0.5
    said = {name: labels ^ (random.random(rows) < 0.01) for name in ("first", "second")}
    return pd.DataFrame({"refund": labels, **said}).map({True: "yes", False: "no"}.get)


@pytest.fixture(scope="module", params=[["first"], ["second", "first"]])
def of_judges(request):
    return evaluate(judged(400, 0), REFUND, answers={"refund": request.param}).calibration


@pytest.mark.parametrize(("stuck_on", "said"), [("no", "'no'"), ("Error 429", "blank, or no op")])
def test_the_rows_where_a_judge_stuck_are_named(of_judges, caplog, monkeypatch, stuck_on, said):
    monkeypatch.setattr("ots.jobs.backlog.backlog._CHUNK_ROWS", 128)
    backlog = judged(1000, 1).drop(columns="refund").assign(id=range(1000))
    backlog.loc[900:, "first"] = stuck_on
    backlog.to_csv("backlog.csv", index=False)
    predict("backlog.csv", of_judges)
    found = re.search(
        rf"backlog.csv, row (\d+) to row 1001: the column 'first' is {said}", caplog.text
    )
    assert 892 <= int(found[1]) <= 902


@pytest.mark.parametrize("order", ["id", "first", "refund"])
def test_a_shuffled_or_a_sorted_file_has_no_such_rows(of_judges, caplog, order):
    predict(judged(1000, 1).assign(id=range(1000)).sort_values(order), of_judges)
    assert "along" not in caplog.text and "unlike" not in caplog.text
