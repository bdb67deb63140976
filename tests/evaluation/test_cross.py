"""Fitting on every label, the default encoder, near-duplicates, and promises about classes."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

from ots import Calibration
from ots.evaluation import evaluate, predict
from ots.report.pages import decide
from tests.evaluation.made_up import TEAMS, choices, evaluated, nouls
from tests.evaluation.test_encoder_alone import ASKED, weather

pytestmark = pytest.mark.usefixtures("cli", "without_reports")


def test_every_label_fits_and_certifies_and_the_table_is_the_shipped_rules():
    result = evaluated(choices(300))
    results, rows = result.results["team"], result.predictions
    assert (results.fitted_rows, set(rows.role)) == (300, {"certify"})
    assert np.stack(rows.p_shipped) == pytest.approx(np.stack(rows[f"p_{results.chosen}"]))
    assert results.shipped.accuracy.value == results.estimate(results.chosen, "accuracy").value
    (rule,) = result.calibration.corrections
    assert rows.automated.mean() == rule.threshold.coverage == results.threshold.coverage > 0.5
    page = result.save("out").read_text()
    assert "is not an exact guarantee" in page

    picks = rows.answer.map(TEAMS.index)
    scores = np.transpose(precision_recall_fscore_support(rows.label, picks)[:3])
    table = result.save("out").with_suffix(".md").read_text()
    assert "| Precision | Recall | F1 |" in table
    for team, own in zip(TEAMS, scores, strict=True):
        assert re.search(rf"\| {team} \|.* \| {' [|] '.join(f'{x:.3f}' for x in own)} \|", table)


@pytest.mark.parametrize("certify", ["cross", "split"])
def test_an_offer_of_a_higher_risk_comes_true(certify):
    offers = 0
    for seed in range(4):
        frame = nouls(300, signal=1.6, seed=seed)
        offer = evaluated(frame, risk=0.02, certify=certify).results["refund"].threshold
        if offer.attainable_risk:
            again = evaluated(frame, risk=offer.attainable_risk, certify=certify)
            assert again.results["refund"].threshold.coverage == offer.attainable_coverage > 0
            offers += 1
    assert offers


def test_the_rows_to_label_again_hide_the_answer_among_other_rows(tmp_path):
    frame = nouls(300, signal=2).assign(text=lambda rows: "ticket" + rows.index.astype(str))
    result = evaluated(frame)
    listed = result.results["refund"].to_relabel
    rows = result.predictions.loc[[int(row.text.removeprefix("ticket")) for row in listed]]
    assert (len(rows), (rows.answer != frame.refund[rows.index]).sum()) == (30, 15)
    assert rows.index.is_monotonic_increasing
    section = result.save("out").with_suffix(".md").read_text().partition("Rows to label again")[2]
    assert "| Where | Text |" in section and not re.search(r"\| (yes|no) \|", section)
    assert json.loads((tmp_path / "out/results.json").read_text())["confident_errors"] == []


def test_rows_to_label_again_that_have_no_text_are_named_in_a_sentence():
    result = evaluated(nouls(300, signal=2))
    places = [row.place for row in result.results["refund"].to_relabel]
    assert len(places) == 30
    assert f"They are {', '.join(places)}." in result.save("out").with_suffix(".md").read_text()


@pytest.mark.parametrize("key", ["OFFENSE", "yes", True])
def test_a_recall_target_keeps_its_class_and_sends_few_rows_to_people(key):
    def rows(count, seed):
        frame = nouls(count, yes=0.15, signal=2, seed=seed)
        return frame.assign(refund=frame.refund.map({"yes": "OFFENSE", "no": "OTHER"}))

    names = {"refund": ["OTHER", "OFFENSE"]}
    result = evaluated(rows(800, 0), miss={key: 0.1}, risk=1, options=names)
    assert "at least 90% of 'OFFENSE' rows are kept" in result.verdict
    assert "are wrong" not in result.verdict
    result.save("out")
    assert Calibration.load("out/calibration.json").format_version == 3
    new = predict(rows(5000, 1), "out/calibration.json")
    automated = new[~new.refund_needs_person]
    lost = ((automated.refund == "OFFENSE") & (automated.refund_answer == "OTHER")).sum()
    assert 0.02 < lost / (new.refund == "OFFENSE").sum() <= 0.1
    assert not new.refund_needs_person[new.refund_answer == "OFFENSE"].any()


def test_the_command_takes_a_recall_target(run):
    nouls(600, yes=0.2).replace({"yes": "offensive", "no": "fine"}).to_csv("rows.csv", index=False)
    task = "task=file", "task.path=rows.csv", "task.label=refund", "task.question=Rude"
    columns = "model=columns", "task.probability=p_refund", "task.options=[fine,offensive]"
    threshold = run(*task, *columns, "miss={offensive:0.1}", "risk=1")["threshold"]
    assert (threshold["miss"], threshold["coverage"] > 0.5) == ({"yes": 0.1}, True)


def test_the_one_answer_that_swallows_a_class_is_held_back():
    frame = choices(1000, signal=5)
    hidden = frame.index[frame.team == "billing"][:20]
    frame = frame[frame.team != "account"].assign(
        team=lambda rows: rows.team.mask(rows.index.isin(hidden), "account")
    )
    result = evaluated(frame)
    assert "The answer 'billing' is often given to rows of another class" in result.verdict
    result.save("out")
    decided = Calibration.load("out/calibration.json").apply(frame)
    shares = pd.Series(decided.automatable, frame.index).groupby(frame.team).mean()
    assert shares["account"] <= 0.25 and min(shares["shipping"], shares["technical"]) > 0.95


def test_an_option_with_no_labels_is_named_as_unprotected():
    frame = choices(500, signal=5)
    result = evaluated(frame[frame.team != "shipping"])
    assert "label 'shipping', so such rows are unprotected" in result.verdict
    assert decide(result.results["team"]).tone == "warn"


def test_copies_with_a_prefix_or_a_signature_are_one_group_and_are_counted():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in random.integers(900, size=12)) for _ in range(120)]
    forms = ["{}", "RE: {}", "FW: RE: {}", "{}\n\nSent from my phone", "Hi team, {} Thanks"]
    frame = nouls(120).iloc[np.arange(120).repeat(5)]
    frame = frame.assign(text=[form.format(text) for text in texts for form in forms])
    (results,) = evaluated(frame).results.values()
    assert (results.task.groups, results.task.near_duplicates) == (120, 480)
    assert "Near-duplicates: 480" in results.notes[0]


def test_the_encoder_joins_a_local_model_and_the_run_goes_on_without_it(
    engine, monkeypatch, caplog, tmp_path
):
    def methods(**keywords):
        (results,) = evaluate(weather(80, 0), ASKED, model=engine, **keywords).results.values()
        return {"states", "encoder", "head"} & set(results.methods), results.notes

    assert methods()[0] == {"states", "encoder", "head"}
    assert methods(encoder=None)[0] == {"states", "head"}
    assert methods(head="never")[0] == set()
    (tmp_path / "empty").mkdir()
    monkeypatch.setattr("ots.jobs.evaluate.evidence.AUTO_ENCODER", str(tmp_path / "empty"))
    found, notes = methods()
    assert found == {"states", "head"}
    assert any("went on without it" in note for note in notes) and "encoder=None" in caplog.text


def test_the_gate_costs_about_its_share_and_the_file_holds_no_rows_vector(tiny_encoder):
    def stopped(**keywords):
        result = evaluate(weather(300, 0), ASKED, encoder=tiny_encoder, **keywords)
        reasons = predict(weather(600, 1), result.calibration).label_reason
        return (reasons == "unlike the labelled rows").mean(), result

    share, result = stopped(unfamiliar=0.1)
    assert 0.05 < share < 0.15
    (rule,) = result.calibration.corrections
    assert rule.gate.probe.weights.shape[1] <= 300 / 4
    assert 0.85 < rule.threshold.coverage < 0.92  # The gate is certified with the rest.
    share, result = stopped(unfamiliar=0)
    assert share == 0 and "They may be automated wrongly" in result.save("out").read_text()
