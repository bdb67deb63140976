"""Heads from end to end, on a tiny random model whose states still tell two words apart."""

import json

import numpy as np
import pandas as pd
import pytest

from ots import Calibration, Choice, Engine, Noul, OtsError, Score
from ots.evaluation import evaluate
from ots.prompting.reader import Reader
from tests.support import save_encoder, save_model

pytestmark = pytest.mark.usefixtures("cli", "without_reports")

WORDS = ["garden", "kitchen", "railway"]
QUESTIONS = {
    "noul": Noul(instructions="Outdoors?"),
    "choice": Choice(instructions="Where?", criteria=dict.fromkeys(["c", "a", "b"])),
    "score": Score(instructions="How far?", criteria=["near", "mid", "far"]),
}


def rows(count=150):
    kinds = np.random.default_rng(0).integers(3, size=count)
    return pd.DataFrame(
        {
            "text": [f"{row} {' '.join([WORDS[kind]] * 4)}" for row, kind in enumerate(kinds)],
            "noul": kinds == 0,
            "choice": np.array(["c", "a", "b"])[kinds],
            "score": np.array(["near", "mid", "far"])[kinds],
            "p": 0.5,
        }
    )


def shares(answer):
    return (
        [1 - answer.noul, answer.noul]
        if answer.type == "noul"
        else list(answer.probabilities.values())
    )


@pytest.mark.parametrize("head", ["auto", "only"])
def test_a_head_is_certified_saved_and_served_to_its_own_question_alone(
    engine, tiny_model, tmp_path, head
):
    frame = rows()
    result = evaluate(frame, QUESTIONS, model=engine, head=head, certify="split")
    result.save("out")
    saved = (tmp_path / "out/calibration.json").read_text()
    assert json.loads(saved)["format_version"] == 4
    assert not any(word in saved for word in WORDS)
    with Engine(
        tiny_model, backend="mlx", dtype="float32", calibration="out/calibration.json"
    ) as served:
        for name, question in QUESTIONS.items():
            results, own = result.results[name], result.predictions.query("question == @name")
            assert (results.recommended, "raw" in results.methods) == ("head", head == "auto")
            assert results.threshold.coverage > 0.9
            for row in own[own.role == "certify"].head(4).itertuples():
                answer = served.ask(frame.text[row.Index], {"q": question}).answers["q"]
                assert shares(answer) == pytest.approx(row.p_shipped, abs=2e-3)
                assert answer.x_automatable == row.automated
                assert name == "noul" or answer.x_shortlist == [row.options[row.label]]
        reordered = QUESTIONS["choice"].model_copy(update={"criteria": dict.fromkeys("abc")})
        answers = served.ask(
            "kitchen kitchen kitchen kitchen", {"same": reordered, "other": Noul()}
        ).answers
    assert (answers["same"].choice, answers["other"].x_calibrated) == ("a", False)


def test_auto_never_reads_a_stored_row_again_and_relabelling_needs_no_model(engine, monkeypatch):
    frame, asked = rows(60), {"noul": QUESTIONS["noul"]}

    def run(head):
        result = evaluate(frame, asked, model=engine, head=head, encoder=None)
        (results,) = result.results.values()
        return "head" in results.methods, results.run.rows_computed, result

    assert run("never")[:2] == (False, 60)
    *without, result = run("auto")
    assert without == [False, 0]
    assert "head=always reads them again" in result.save("out").read_text()
    assert result.calibration.format_version == 1
    assert run("always")[:2] == (True, 60)
    monkeypatch.setattr(Reader, "read", None)
    frame["noul"] = frame.choice == "a"
    assert run("auto")[:2] == (True, 0)


def test_a_head_is_bound_to_its_weights_and_warns_of_another_float_type(
    engine, tiny_model, tmp_path
):
    asked = {"noul": QUESTIONS["noul"]}
    calibration = evaluate(rows(), asked, model=engine, encoder=None).calibration
    with pytest.raises(OtsError, match="not for"):
        Engine(save_model(tmp_path / "other", seed=1), calibration=calibration)
    for dtype, warned in (("float32", False), ("bfloat16", True)):
        warnings = (
            Engine(tiny_model, dtype=dtype, calibration=calibration)
            .ask("7 garden garden", QUESTIONS)
            .x_warnings
        )
        assert any("fitted with torch in float32" in each for each in warnings) == warned
    with pytest.raises(OtsError, match="Use ots-predict"):
        calibration.apply([0.5])
    calibration.save("c.json")
    content = json.loads((tmp_path / "c.json").read_text())
    weights = content["corrections"][0]["head"]["probes"]["states"]["weights"]
    weights["float32"] = weights["float32"][16:]
    (tmp_path / "c.json").write_text(json.dumps(content))
    with pytest.raises(OtsError, match="is not a calibration"):
        Calibration.load("c.json")


def test_shuffled_labels_give_no_gain_and_no_certificate(engine):
    frame = rows(200).assign(noul=np.random.default_rng(1).random(200) < 0.4)
    (results,) = evaluate(frame, {"noul": QUESTIONS["noul"]}, model=engine).results.values()
    assert results.head.gain.side() >= 0
    assert (results.threshold.cause, results.recommended == "head") == ("no_signal", False)


def test_an_encoder_feeds_a_head_beside_a_model_or_beside_columns(engine, tiny_model, tmp_path):
    frame, asked, encoder = rows(), {"noul": QUESTIONS["noul"]}, save_encoder(tmp_path / "encoder")
    result = evaluate(frame, asked, probabilities={"noul": "p"}, encoder=encoder, certify="split")
    assert (result.results["noul"].recommended, result.results["noul"].head.sources) == (
        "head",
        ["encoder"],
    )
    decided = result.calibration.apply(frame, documents=frame.text)
    assert decided.probabilities == pytest.approx(np.stack(result.predictions.p_shipped), abs=1e-3)
    with pytest.raises(OtsError, match="Pass documents="):
        result.calibration.apply(frame)

    result = evaluate(frame, asked, model=engine, encoder=encoder, certify="split", effort="full")
    assert set(result.calibration.corrections[0].head.probes) == {"states", "encoder"}
    answer = (
        Engine(tiny_model, dtype="float32", calibration=result.calibration)
        .ask(frame.text[0], asked)
        .answers["noul"]
    )
    assert shares(answer) == pytest.approx(result.predictions.p_shipped[0], abs=1e-3)


def test_with_a_question_a_row_a_head_is_measured_and_not_shipped(run, tiny_model, tmp_path):
    rows().assign(ask=lambda frame: "Is it " + frame.index.astype(str)).to_csv("rows.csv")
    task = [
        "task=file",
        "task.path=rows.csv",
        "task.label=noul",
        "task.question_column=ask",
        "transfer.tasks=[]",
    ]
    results = run("model=custom", f"model.repo={tiny_model}", *task)
    assert results["head"]["gain"]["high"] < 0
    assert "tfidf" not in results["methods"]
    assert Calibration.load("out/calibration.json").corrections[0].head is None


def test_auto_does_without_states_that_an_architecture_cannot_give(tmp_path, monkeypatch):
    monkeypatch.setattr("ots.backends.torch.EIGHTHS", ())
    folder, asked = save_model(tmp_path / "plain", "mamba", state_size=8), {"noul": Noul()}
    assert evaluate(rows(10), asked, model=folder).results["noul"].head.sources == ["encoder"]
    with pytest.raises(OtsError, match='Use head="never"'):
        evaluate(rows(10), asked, model=folder, head="always")
