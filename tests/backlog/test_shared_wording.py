"""A footer, a quoted request or an auto-reply must not get a wrong answer automated."""

import numpy as np
import pandas as pd
import pytest

from ots import Calibration, Choice
from ots.evaluation import evaluate, predict
from ots.rules.predictor import UNFAMILIAR
from tests.evaluation.made_up import REFUND, evaluated, nouls
from tests.evaluation.test_encoder_alone import ASKED, weather
from tests.support import SHARED, needs_shared

FOOTER = " ".join(f"This message is confidential under clause {n}." for n in range(12))
ELSEWHERE = [f"parcel {n} zebra quartz violin puzzle" for n in range(40)]


def test_a_footer_on_every_row_drowns_neither_the_head_nor_the_gate(tiny_encoder, tmp_path):
    def outcome(footer):
        def signed(texts):
            return pd.DataFrame({"text": [text + footer for text in texts]})

        rows, new = weather(300, 0), weather(100, 1)
        result = evaluate(signed(rows.text).assign(label=rows.label), ASKED, encoder=tiny_encoder)
        result.calibration.save(tmp_path / "c.json")
        found = predict(signed([*new.text, *ELSEWHERE]), Calibration.load(tmp_path / "c.json"))
        automated = ~found.label_needs_person
        right = (found.label_answer[:100] == new.label).mean()
        return right, automated[:100].mean(), automated[100:].mean()

    clean = outcome("")
    assert clean[0] > 0.9 and clean[1] > 0.8 and clean[2] < 0.2
    assert outcome(f"\n\n{FOOTER}") == pytest.approx(clean, abs=0.03)
    assert "confidential" not in (tmp_path / "c.json").read_text()


@needs_shared
@pytest.mark.download
def test_nor_do_footers_on_real_messages(real_default_encoder):
    rows = pd.read_csv(SHARED / "data/clinc150/intents.csv").sample(frac=1, random_state=0)
    own, other = rows[rows.domain == "banking"][:500], rows[rows.domain == "oos"].sort_index()[:100]
    asked = {"intent": Choice(instructions="Why?", criteria=dict.fromkeys(sorted({*own.intent})))}
    notices = [" ".join([FOOTER] * 3), "Sent from my phone, so please excuse any typing errors."]

    def outcome(footers):
        signed = pd.concat([own, other])
        signed["text"] += np.resize(footers, len(signed))
        found = predict(signed[300:], evaluate(signed[:300], asked).calibration)
        automated, right = ~found.intent_needs_person, found.intent_answer == found.intent
        return right[:200].mean(), automated[:200].mean(), automated[200:].mean()

    clean = outcome([""])
    assert clean[0] > 0.9 and clean[1] > 0.8 and clean[2] < 0.15
    for footers in (notices[:1], notices):
        assert outcome([f"\n\n{each}" for each in footers]) == pytest.approx(clean, abs=0.03)


@pytest.mark.parametrize(
    "quoting", ["{}\n> {}", "{}\nOn Monday, Kim wrote:\n{}", "{}\n--Original Message--\n{}"]
)
def test_a_reply_that_quotes_goes_to_a_person_unless_labelled_rows_quoted(tiny_encoder, quoting):
    def with_quotes(rows):
        older = rows.text.sample(frac=1, random_state=0).str[:12]
        return rows.assign(text=list(map(quoting.format, rows.text, older)))

    def stopped(labelled):
        calibration = evaluate(labelled, ASKED, encoder=tiny_encoder, risk=0.3).calibration
        (rule,) = calibration.corrections
        blind = rule.gate.model_copy(update={"min_familiarity": 0, "max_characters": 999})
        rules = [rule.model_copy(update={"gate": blind})]
        found = predict(
            with_quotes(weather(30, 1)), calibration.model_copy(update={"corrections": rules})
        )
        return (found.label_reason == UNFAMILIAR).mean()

    assert stopped(weather(150, 0)) == 1
    assert stopped(with_quotes(weather(150, 0))) == 0


def test_a_random_row_is_drawn_from_every_row_and_needs_no_answers(monkeypatch):
    def with_auto_replies(rows, seed):
        frame = nouls(rows, seed=seed).assign(text=[f"{seed} note {n}" for n in range(rows)])
        frame.loc[::10, ["text", "refund", "p_refund"]] = "I am out of the office", "no", 0.99
        return frame

    calibration = evaluated(with_auto_replies(200, 0)).calibration
    backlog = with_auto_replies(3000, 1).drop(columns=[*REFUND])
    monkeypatch.setattr("ots.rules.predictor.Predictor.decide", None)
    drawn = predict(backlog, calibration, pick=1000)
    assert set(drawn.ots_sample) == {"random"}
    assert np.mean(drawn.text == "I am out of the office") == pytest.approx(0.1, abs=0.03)


def test_a_row_that_has_a_label_needs_no_person(cli, capsys):
    from ots.cli.predict import main

    (calibration := evaluated(nouls(400)).calibration).save("c.json")
    rows = nouls(300, seed=1)
    rows.loc[100:, "refund"] = None
    rows.to_csv("in.csv", index=False)
    waiting = predict(rows, calibration).refund_final.isna().sum()
    cli(main, "in.csv", "--calibration", "c.json", "--output", "out.csv")
    assert waiting and f"labelled already, {waiting} for a person" in capsys.readouterr().out
