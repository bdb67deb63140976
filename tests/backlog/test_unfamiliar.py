"""Rows that are unlike the labelled ones go to a person, and are counted."""

import pandas as pd
import pytest
from starlette.testclient import TestClient

from ots import Engine
from ots.cli.predict import main
from ots.evaluation import audit, evaluate, predict
from ots.rules.predictor import UNFAMILIAR
from ots.server.app import create_app
from tests.backlog.test_predict import CASES
from tests.evaluation.test_encoder_alone import ASKED, weather
from tests.support import save_encoder

JUNK = [*pd.read_csv(CASES / "excel-lost-text.csv").message[:2], "n/a"]
TOO_LONG = "sun fire heat warm " * 30


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gated")
    result = evaluate(weather(300, 0), ASKED, encoder=save_encoder(folder), cache_dir=folder)
    return result.calibration


def with_gate(calibration, **changes):
    (rule,) = calibration.corrections
    rule = rule.model_copy(update={"gate": rule.gate.model_copy(update=changes)})
    return calibration.model_copy(update={"corrections": [rule]})


def test_junk_and_odd_lengths_go_to_a_person_from_every_front_end(gated):
    # However familiar their vectors look.
    calibration = with_gate(gated, min_familiarity=0)
    texts = [*JUNK, TOO_LONG, "sun", "sun fire heat warm sun 12"]
    stopped = [True] * 5 + [False]
    found = predict(pd.DataFrame({"text": texts}), calibration)
    assert found.label_needs_person.tolist() == stopped
    assert (found.label_reason == UNFAMILIAR).tolist() == stopped
    with Engine(None, calibration=calibration) as engine:
        web = TestClient(create_app(engine, None))
        for text, is_stopped in zip(texts, stopped, strict=True):
            assert engine.ask(text, ASKED).answers["label"].x_automatable != is_stopped
            body = {"model": "any", "state": text, "questions": {"q": ASKED["label"].model_dump()}}
            response = web.post("/v1/systemone", json=body)
            assert response.json()["answers"]["q"]["x_automatable"] != is_stopped
            assert (UNFAMILIAR in response.text) == is_stopped


@pytest.mark.parametrize(("unfamiliar", "are_many"), [(2, False), (60, True)])
def test_unfamiliar_rows_are_counted(cli, gated, caplog, capsys, unfamiliar, are_many):
    backlog = weather(200, 1)
    backlog.loc[: unfamiliar - 1, "text"] += f" {TOO_LONG}"
    count = (predict(backlog, gated).label_reason == UNFAMILIAR).sum()
    assert count >= unfamiliar and f"{count} of 200" in caplog.text
    assert ("class of their own" in caplog.text) == are_many and "no gate" not in caplog.text

    gated.save("c.json")
    backlog.to_csv("in.csv", index=False)
    cli(main, "in.csv", "--calibration", "c.json", "--output", "out.csv")
    printed = capsys.readouterr()
    assert f"{count} were {UNFAMILIAR}" in printed.out
    assert ("slipped through" in printed.err) == are_many


def test_an_audit_does_not_hold_stopped_rows_against_the_rule(gated, tmp_path):
    frame = weather(200, 2)
    frame.loc[:49, "text"] += f" {TOO_LONG}"
    frame.loc[:49, "label"] = "spam"
    found = audit(frame, gated)
    question = found.results.questions["label"]
    stopped = (predict(frame, gated).label_reason == UNFAMILIAR).sum()
    assert (found.verdict, question.new_classes) == ("holds", {"spam": 50})
    assert question.unfamiliar_rows == stopped and not question.lost_classes
    assert f"gate found {stopped} rows unlike" in found.save(tmp_path / "out").read_text()


def test_no_pick_is_wasted_on_junk(gated):
    backlog = pd.DataFrame({"text": [*weather(60, 1).text, *JUNK * 20]})
    found = predict(backlog, gated, pick=30, random_share=0.5)
    assert len(found) == 30
    # A random row is drawn from every row, or the sample would be no fair one.
    assert set(found.ots_sample[found.text.isin(JUNK)]) == {"random"}
