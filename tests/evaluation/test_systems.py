"""Other systems' answers as a source: read, learnt from, certified, predicted and audited."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from ots import Calibration, Choice, Noul, OtsError, Score
from ots.batch import Said, as_judgements
from ots.evaluation import audit, evaluate, predict
from ots.learn.judges import fit_combination
from ots.report.judges import systems_section
from ots.rules.judges import BLANK, UNPARSEABLE
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec

TEAMS = ["billing", "shipping", "account"]
ASKED = {"team": Choice(instructions="Which team?", criteria=dict.fromkeys(TEAMS))}
SOURCES = {"answers": {"team": ["good", "poor"]}, "confidence": {"team": ["sure", None]}}

pytestmark = pytest.mark.usefixtures("cli", "without_reports")


def judged(rows, seed):
    """`good` errs where it is unsure, and `poor` anywhere. Only `poor` is ever silent."""
    random = np.random.default_rng(seed)
    truth, sure = random.integers(3, size=rows), random.choice([0.6, 0.9, 1.0], rows)

    def answers(chance):
        other = (truth + random.integers(1, 3, rows)) % 3
        return np.array(TEAMS, object)[np.where(random.random(rows) < chance, truth, other)]

    poor = answers(0.7)
    poor[:10], poor[10:15] = None, "I cannot tell"
    good = answers(np.where(sure > 0.7, 0.99, 0.5))
    return pd.DataFrame({"team": answers(1), "good": good, "sure": sure, "poor": poor})


@pytest.fixture(scope="module")
def fitted():
    return evaluate(judged(400, 0), ASKED, **SOURCES)


def said(answers, confidences=None, question=ASKED["team"], labels=TEAMS):
    frame = pd.DataFrame({"a": answers, "c": confidences, "y": np.resize(labels, len(answers))})
    asked = QuestionSpec.of(question, "y", answers="a", confidence="c" if confidences else None)
    task = load_tasks(frame, {"y": asked}, Fields(state=None), optional=Fields().document_at)["y"]
    return [row.given[0] for row in task.examples]


def test_answers_are_read_as_systems_write_them():
    cells = ["billing", " Shipping.", "**account**", '"Billing".', "", "n/a", "billing or account"]
    assert [each.pick for each in said(cells)] == [0, 1, 2, 0, BLANK, BLANK, UNPARSEABLE]
    yes_no = said([True, "No", 1, "y"], question=Noul(), labels=["no", "yes"])
    assert [each.pick for each in yes_no] == [1, 0, 1, 1]
    levels = said(["high", "0", "mid"], None, Score(criteria=["low", "mid", "high"]), [0, 1, 2])
    assert [each.pick for each in levels] == [2, 0, 1]


@pytest.mark.parametrize(
    "written",
    [
        [0.57, 0.01, 1, 0.9, None],
        ["57%", "1 %", "100%", "90%", "high"],
        [57, 1, 100, 90, -1],
        ["0,57", "0,01", "1,0", "90", "#DIV/0!"],
    ],
)
def test_confidences_are_read_as_people_write_them(written):
    found = [each.confidence for each in said(["billing"] * 5, written)]
    np.testing.assert_array_equal(found, [0.57, 0.01, 1, 0.9, np.nan])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"answers": "sure"}, "No answer in the column 'sure' is one of 'billing'"),
        ({"answers": "good", "confidence": "poor"}, "'poor' has no confidence"),
        ({"confidence": "sure"}, "no answer that it belongs to. .* answers="),
        ({"answers": ["good", "Good"]}, "name a column twice"),
        ({"answers": "good", "confidence": ["sure", "sure"]}, "1 columns of answers and 2"),
        ({"answers": {"teams": "good"}}, "answers maps the label columns"),
        ({"answers": "team"}, "'team' holds both the labels and a system's answers"),
        ({"answers": "good", "model": "any"}, "both a model and"),
        ({"answers": "good", "probabilities": "sure"}, "both probabilities and answers"),
        ({"answers": "gone"}, "no column 'gone'.* answers="),
    ],
)
def test_a_slip_is_named(changes, message):
    with pytest.raises(OtsError, match=message):
        evaluate(judged(30, 0), ASKED, **changes)


def test_the_learner_discounts_a_copy_and_turns_a_liar_round():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=2000)
    honest, liar = (labels ^ (random.random(2000) < wrong) for wrong in (0.2, 0.9))

    def chance_of_yes(columns, row):
        rows = [[Said(pick, np.nan) for pick in each] for each in [*np.transpose(columns), row]]
        panel = fit_combination(as_judgements(rows[:-1]), labels, options=2, ordered=False)
        return np.exp(panel.apply(as_judgements(rows[-1:]))[0, 1])

    assert chance_of_yes([honest] * 3, [1, 1, 1]) == pytest.approx(0.8, abs=0.03)
    assert chance_of_yes([honest, liar], [1, 0]) == pytest.approx(36 / 37, abs=0.015)


def test_the_results_count_each_system_as_it_is_and_drop_no_row(fitted):
    frame, results = judged(400, 0), fitted.results["team"]
    poor = results.systems.systems["poor"]
    assert (results.task.rows, results.task.left_out) == (400, {})
    assert (poor.blank, poor.unparseable) == (10, 5)
    assert poor.accuracy.value == pytest.approx((frame.poor == frame.team).mean())
    assert poor.accuracy_where_answered.value == pytest.approx(poor.accuracy.value * 400 / 385)
    patterns = {str(each.camps): each for each in results.systems.by_agreement}
    agree = frame[frame.good == frame.poor]
    assert patterns["[['good', 'poor']]"].rows == len(agree)
    assert patterns["[['good', 'poor']]"].alone["good"] == (agree.good == agree.team).mean()
    assert patterns["[['good']]"].rows == 15


@pytest.mark.parametrize(("risk", "when_sure"), [(0.01, "Too few rows to tell"), (0.1, "Yes")])
def test_a_pattern_is_trusted_only_if_its_whole_interval_is(fitted, risk, when_sure):
    results = fitted.results["team"]
    threshold = results.threshold.model_copy(update={"risk": risk})
    blocks = systems_section(results.model_copy(update={"threshold": threshold}))
    trusted = {row[0]: row[-1] for block in blocks for row in getattr(block, "rows", [])}
    assert (trusted["good: 0.6"], trusted["good: 1"]) == ("No", when_sure)


def test_the_saved_rule_keeps_its_promise_and_decides_equal_rows_alike(fitted, tmp_path):
    fitted.calibration.save(tmp_path / "calibration.json")
    assert json.loads((tmp_path / "calibration.json").read_text())["format_version"] == 3
    backlog = judged(2000, 1)
    answers = predict(backlog.drop(columns="team"), tmp_path / "calibration.json")
    automated = ~answers.team_needs_person
    assert automated.mean() > 0.6
    assert (answers.team_answer != backlog.team)[automated].mean() < 0.05
    assert answers.groupby(["good", "sure", "poor"]).team_needs_person.nunique().max() == 1
    in_percent = predict(backlog.assign(sure=backlog.sure * 100), fitted.calibration)
    assert in_percent.team_probability.equals(answers.team_probability)
    assert audit(backlog, fitted.calibration).verdict == "holds"
    assert audit(backlog.assign(good="billing"), fitted.calibration).verdict == "broken"


def test_a_gap_that_no_labelled_row_had_goes_to_a_person(fitted, caplog):
    backlog = pd.DataFrame(
        {"good": ["billing", "?!", "billing"], "sure": [1, 1, None], "poor": [None, *TEAMS[:1] * 2]}
    )
    with caplog.at_level(logging.WARNING):
        answers = predict(backlog, fitted.calibration)
    assert answers.team_needs_person.tolist() == [False, True, True]
    assert "no labelled row" in answers.team_reason[1]
    assert "1 in 'good', 1 in 'poor'" in caplog.text


def test_a_row_with_no_answer_is_not_guessed_unless_silence_tells():
    frame = judged(400, 3).assign(good=lambda rows: rows.team)
    backlog = pd.DataFrame({"good": ["billing", None]})
    at_random = frame.assign(good=frame.good.mask(frame.index < 6))
    fitted = evaluate(at_random, ASKED, answers="good")
    assert not fitted.predictions.automated[:6].any()
    assert predict(backlog, fitted.calibration).team_reason[1] == "no system gave an answer"
    telling = frame.assign(good=frame.good.mask(frame.team == "account"))
    answers = predict(backlog, evaluate(telling, ASKED, answers="good").calibration)
    assert answers.team_answer[~answers.team_needs_person].tolist() == ["billing", "account"]


def test_picked_rows_come_back_as_picked(fitted):
    backlog = judged(200, 2)
    chosen = predict(backlog.drop(columns="team"), fitted.calibration, pick=20, random_share=0.5)
    assert (chosen.sure[chosen.ots_sample == "picked"] == 0.6).all()
    labelled = chosen.assign(team=backlog.team).drop(columns="ots_sample")
    assert audit(labelled, fitted.calibration).results.questions["team"].left_out == {"picked": 10}


def test_an_encoder_joins_the_answers(tiny_encoder):
    frame = judged(300, 0)
    words = {"billing": "snow ice", "shipping": "sun fire", "account": "cat dog"}
    frame["text"] = [f"{words[team]} {at * 7919 % 10007}" for at, team in enumerate(frame.team)]
    result = evaluate(frame, ASKED, answers="poor", encoder=tiny_encoder)
    methods, rule = result.results["team"].methods, result.calibration.corrections[0]
    assert methods["head"].metrics["accuracy"].value > methods["answers"].metrics["accuracy"].value
    assert rule.needs == ["judgements", "encoder"]
    assert (predict(frame, result.calibration).team_answer == frame.team).mean() > 0.85


def test_the_command_takes_them_for_each_question(run, tmp_path):
    judged(120, 0).to_csv("rows.csv")
    team = "team:{type:choice,question:Which,answer:[good,poor],confidence:[sure,null]}"
    with pytest.raises(FileNotFoundError):  # Each question has a folder of its own.
        run("model=columns", "task=file", "task.path=rows.csv", f"task.questions={{{team}}}")
    page = (tmp_path / "out/questions/team/report.md").read_text()
    assert "Only 'good' answers" in page


@pytest.mark.parametrize(
    "edit",
    [
        lambda rule: rule["panel"]["weights"].pop(),
        lambda rule: rule["origin"]["systems"]["columns"].pop(),
        lambda rule: rule["origin"]["systems"]["spellings"].update(legal=3),
        lambda rule: rule.pop("panel"),
    ],
)
def test_an_edited_file_is_refused(fitted, edit, tmp_path):
    content = json.loads(fitted.calibration.model_dump_json())
    edit(content["corrections"][0])
    (tmp_path / "edited.json").write_text(json.dumps(content))
    with pytest.raises(OtsError, match="is not a calibration"):
        Calibration.load(tmp_path / "edited.json")


def test_apply_points_to_predict(fitted):
    with pytest.raises(OtsError, match="predict"):
        fitted.calibration.apply([[0.2, 0.3, 0.5]])
