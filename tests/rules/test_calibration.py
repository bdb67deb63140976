import json

import numpy as np
import pytest
from scipy.special import expit, logit

from ots import Calibration, Choice, Engine, Noul, OtsError
from ots.arrays import log_odds
from ots.backends.models import find_model
from ots.prompting.prompt import PROMPT_VERSION, wording_digest
from tests.support import QUESTIONS, STATE, save_model

FITTED_ON = {
    "task": "t",
    "rows": 10,
    "groups": 10,
    "data_sha256": "0",
    "document_tokens": {"shortest": 20, "median": 30, "longest": 40},
}
PLATT = {"type": "noul", "method": "platt", "scale": 0.5, "bias": {"no": 0, "yes": 1}}


def calibration(folder, *corrections, **changes):
    content = {
        "model": find_model(str(folder), backend="torch", dtype="bfloat16").identity,
        "prompt_version": PROMPT_VERSION,
        "orders": "balanced",
        "corrections": [correction | {"fitted_on": FITTED_ON} for correction in corrections],
    }
    return Calibration.model_validate(content | changes)


def test_platt_is_applied_on_another_backend_and_float_type(engine, tiny_model, tmp_path):
    calibration(tiny_model, PLATT).save(tmp_path / "c.json")
    answers = (
        Engine(tiny_model, backend="mlx", dtype="float32", calibration=tmp_path / "c.json")
        .ask(STATE, QUESTIONS)
        .answers
    )
    raw = engine.ask(STATE, QUESTIONS).answers["refund"]
    assert answers["refund"].noul == pytest.approx(expit(0.5 * logit(raw.noul) + 1), abs=1e-4)
    assert answers["refund"].raw_mass == pytest.approx(raw.raw_mass, rel=1e-3)
    assert [answer.x_calibrated for answer in answers.values()] == [True, False, False]


def test_a_bias_is_bound_to_its_question_and_a_temperature_to_its_type(engine, tiny_model):
    team = QUESTIONS["team"]
    raw = engine.ask(STATE, {"q": team}).answers["q"].probabilities
    loser = min(raw, key=raw.get)
    bias = {
        "type": "choice",
        "method": "bias",
        "question": team,
        "bias": dict.fromkeys(raw, 0) | {loser: 30},
    }
    flat = {"type": "choice", "method": "temperature", "scale": 1e-6}
    questions = {
        "same": team | {"criteria": dict(reversed(team["criteria"].items()))},
        "other": team | {"instructions": "Which team now?"},
        "long": Choice(criteria=dict.fromkeys(map(str, range(30)))),
    }
    answers = (
        Engine(tiny_model, calibration=calibration(tiny_model, flat, bias))
        .ask(STATE, questions)
        .answers
    )
    assert answers["same"].choice == loser
    assert answers["same"].confidence == pytest.approx(1)
    assert answers["other"].confidence == pytest.approx(0, abs=1e-4)
    assert not answers["long"].x_calibrated


@pytest.mark.parametrize(("least", "automatable"), [(0.5, True), (1.0, False)])
def test_a_threshold_marks_only_its_own_question(tiny_model, least, automatable):
    threshold = {
        "question": QUESTIONS["refund"],
        "min_probability": least,
        "risk": 0.05,
        "confidence": 0.9,
        "coverage": 0.5,
        "certified_on_groups": 100,
    }
    engine = Engine(
        tiny_model, calibration=calibration(tiny_model, PLATT | {"threshold": threshold})
    )
    answers = engine.ask(STATE, {"own": QUESTIONS["refund"], "other": Noul()}).model_dump()[
        "answers"
    ]
    assert answers["own"]["x_automatable"] is automatable
    assert "x_automatable" not in answers["other"]


@pytest.mark.parametrize(("tokens", "warned"), [(2, True), (30, False), (80, False), (81, True)])
def test_a_document_far_from_the_fitted_lengths_is_a_warning(tiny_model, tokens, warned):
    response = Engine(tiny_model, calibration=calibration(tiny_model, PLATT)).ask(
        "~" * tokens, {"q": Noul()}
    )
    assert any("20 to 40" in warning for warning in response.x_warnings) == warned


def test_a_reworded_question_that_loses_its_correction_is_a_warning(tiny_model):
    bound = calibration(tiny_model, PLATT | {"question": QUESTIONS["refund"]})
    questions = QUESTIONS | {"reworded": Noul(instructions="Do they want their money back?")}
    response = Engine(tiny_model, calibration=bound).ask(STATE, questions)
    (warning,) = [warning for warning in response.x_warnings if "is raw" in warning]
    assert "'reworded'" in warning
    assert not response.answers["reworded"].x_calibrated


def test_another_model_or_prompt_is_refused(tiny_model, tmp_path):
    other = save_model(tmp_path, seed=1)
    with pytest.raises(OtsError, match=f"made for {tiny_model}.*not for {other}"):
        Engine(other, calibration=calibration(tiny_model, PLATT))
    with pytest.raises(OtsError, match="prompt version 99"):
        Engine(tiny_model, calibration=calibration(tiny_model, PLATT, prompt_version=99))
    with pytest.raises(OtsError, match="set orders to balanced"):
        Engine(
            tiny_model,
            orders="written",
            calibration=calibration(tiny_model, {"type": "choice", "method": "none"}),
        )
    fitted = calibration(other, PLATT)
    (other / "chat_template.jinja").write_text("{{ messages[0].content }}!")
    with pytest.raises(OtsError, match="chat template"):
        Engine(other, calibration=fitted)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Cannot read"),
        ("[]", "not a calibration"),
        (json.dumps({"format_version": 99}), "Upgrade ots"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(OtsError, match=message):
        Calibration.load(tmp_path / "c.json")


def test_log_odds_keep_what_probabilities_round_away():
    gaps = np.array([18.0, 19, 20, 21, 800, -800, 0])
    assert log_odds(np.column_stack([np.zeros(7), gaps]))[:, 1] == pytest.approx(gaps)


def test_two_files_are_merged_and_each_keeps_to_its_own_question(engine, tiny_model, tmp_path):
    threshold = {
        "min_probability": 0.5,
        "risk": 0.05,
        "confidence": 0.9,
        "coverage": 1,
        "certified_on_groups": 99,
    }
    questions = {"a": Noul(instructions="Hot?"), "b": Noul(instructions="Cold?")}
    for (name, question), scale in zip(questions.items(), (2, 3), strict=True):
        own = {
            "type": "noul",
            "method": "temperature",
            "scale": scale,
            "threshold": threshold | {"question": question},
        }
        calibration(tiny_model, own).save(tmp_path / name)
    asked = questions | {"neither": Noul()}
    paths = [tmp_path / "a", tmp_path / "b", tmp_path / "a"]
    answers = Engine(tiny_model, dtype="float32", calibration=paths).ask(STATE, asked).answers
    raw = engine.ask(STATE, asked).answers
    assert [logit(answers[name].noul) / logit(raw[name].noul) for name in asked] == pytest.approx(
        [2, 3, 1], rel=1e-3
    )


def test_files_that_conflict_are_refused(tiny_model, tmp_path):
    own = PLATT | {"question": QUESTIONS["refund"]}
    other = save_model(tmp_path, seed=1)
    for first, second, message in (
        (own, calibration(tiny_model, own | {"scale": 2}), "each hold a correction for 'Does the"),
        (
            PLATT,
            calibration(tiny_model, PLATT | {"scale": 2}),
            "each hold a correction for every noul",
        ),
        (own, calibration(other, PLATT), "differ in their model"),
    ):
        with pytest.raises(OtsError, match=message):
            Engine(tiny_model, calibration=[calibration(tiny_model, first), second])


def test_another_wording_is_refused_though_its_version_is_the_same(tiny_model):
    with pytest.raises(OtsError, match="another wording"):
        Engine(tiny_model, calibration=calibration(tiny_model, PLATT, wording="0123456789abcdef"))


@pytest.mark.parametrize(("wording", "warned"), [(None, True), (wording_digest(), False)])
def test_a_first_file_for_a_checkpoint_that_was_misread_gets_a_warning(
    tmp_path, caplog, wording, warned
):
    folder = save_model(tmp_path, rope_parameters={"rope_type": "default", "rope_theta": 500.0})
    Engine(folder, backend="mlx", calibration=calibration(folder, PLATT, wording=wording)).close()
    assert ("may have misread" in caplog.text) == warned


def test_an_engine_loads_the_calibrations_model_at_its_revision(tiny_model, monkeypatch):
    fitted, asked = calibration(tiny_model, PLATT), []
    on_hub = fitted.model.model_copy(update={"name": "owner/tiny", "revision": "abc123"})
    fitted = fitted.model_copy(update={"model": on_hub})

    def download(name, revision, **_):
        asked.append((name, revision))
        return tiny_model

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with Engine(calibration=fitted) as engine:
        assert engine.ask(STATE, QUESTIONS).answers["refund"].x_calibrated
    Engine("owner/tiny", calibration=fitted).close()
    Engine("owner/tiny", revision="main", calibration=fitted).close()
    Engine("owner/mirror", calibration=fitted).close()
    pinned = ("owner/tiny", "abc123")
    assert asked == [pinned, pinned, ("owner/tiny", "main"), ("owner/mirror", None)]


@pytest.mark.parametrize(
    ("native", "fitted_in", "asked", "runs_in"),
    [
        (True, "float32", "auto", "float32"),
        (True, "float32", "bfloat16", "bfloat16"),
        (True, "bfloat16", "auto", "bfloat16"),
        (False, "bfloat16", "auto", "float32"),
    ],
)
def test_an_engine_runs_in_the_calibrations_float_type_unless_that_is_emulated(
    native, fitted_in, asked, runs_in, tiny_model, monkeypatch
):
    monkeypatch.setattr("ots.backends.models._device", lambda _: "cpu")
    monkeypatch.setattr("ots.backends.models._cpu_has_bfloat16", lambda: native)
    fitted = calibration(tiny_model, PLATT)
    model = fitted.model.model_copy(update={"dtype": fitted_in})
    fitted = fitted.model_copy(update={"model": model})
    with Engine(tiny_model, backend="torch", dtype=asked, calibration=fitted) as engine:
        assert engine.as_source().identity.dtype == runs_in
