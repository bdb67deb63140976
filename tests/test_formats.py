"""What a release stored must open for ever. Never regenerate these fixtures: add new ones."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import ots
from ots.backends.models import find_model
from ots.batch import Batch, Example
from ots.cli.predict import main as predict
from ots.cli.report import main as report
from ots.prompting.prompt import PROMPT_VERSION, states_digest, wording_digest
from ots.results.audit import AuditResults
from ots.results.files import load_results
from ots.rules.featurizer import Featurized
from ots.rules.predictor import UNFAMILIAR, predict_from
from ots.sources.source import item_keys
from ots.sources.store import Store
from tests.support import FIXTURES, STATE


@pytest.fixture
def frozen(tmp_path):
    return shutil.copytree(FIXTURES / "v1", tmp_path / "v1")


def frozen_store(folder):
    about = json.loads(pq.read_schema(next(folder.glob("store/**/*.parquet"))).metadata[b"ots"])
    return Store(folder / "store", about["model"])


def test_the_public_names():
    questions = {"Noul", "Choice", "Score"}
    answers = {"Response", "Usage", *(f"{name}Answer" for name in questions)}
    assert set(ots.__all__) == {"Engine", "Calibration", "OtsError", "Multi"} | questions | answers


def test_new_wording_needs_a_new_prompt_version():
    assert (PROMPT_VERSION, wording_digest()) == (1, "8062019256aff4de")
    assert states_digest() == "3252a03f6102ad18"  # Users' heads are tied to it.


def test_a_calibration_opens_whole_and_applies(frozen, tiny_model, engine):
    path = frozen / "runs/noul/calibration.json"
    stored, loaded = json.loads(path.read_text()), ots.Calibration.load(path)
    assert loaded.model_dump(mode="json") == stored
    (correction,) = stored["corrections"]
    asked = {"q": correction["threshold"]["question"]}
    adopted = loaded.model_copy(update={"model": find_model(str(tiny_model)).identity})
    answer = (
        ots.Engine(tiny_model, dtype="float32", calibration=adopted).ask(STATE, asked).answers["q"]
    )
    raw = engine.ask(STATE, asked).answers["q"].noul
    gap = correction["scale"] * np.log(raw / (1 - raw)) + correction["bias"]["yes"]
    assert answer.noul == pytest.approx(expit(gap))
    assert answer.x_automatable is not None
    alone = loaded.apply([raw]).probabilities[0]
    assert alone == pytest.approx([1 - answer.noul, answer.noul])


@pytest.mark.parametrize(
    ("name", "title"),
    [("choice", "Calibration"), ("order", "Option order"), ("length", "Document length")],
)
def test_results_rebuild_their_report(cli, frozen, name, title):
    cli(report, frozen / "runs" / name)
    assert (frozen / "runs" / name / "report.md").read_text().count(f"\n{title} report on ") == 1


def test_predictions_can_be_paired(cli, frozen):
    cli(report, frozen / "runs/noul", FIXTURES / "v1/runs/noul", "--output", frozen / "both")
    assert "Paired differences" in (frozen / "both/report.md").read_text()


@pytest.mark.usefixtures("without_reports")
def test_the_store_answers_with_no_server_running(run, frozen, tmp_path):
    results = run(
        "model=http",
        "model.url=http://127.0.0.1:8765",
        "task=file",
        "task.path=v1/rows.csv",
        "task.question=Really",
        "transfer.tasks=[]",
        "cache.dir=v1/store",
    )
    assert results["run"]["rows_cached"] == 120
    then, now = (
        pq.read_table(folder / "predictions.parquet")
        for folder in (frozen / "runs/noul", tmp_path / "out")
    )
    assert now["logprobs"] == then["logprobs"]
    assert set(then.column_names) <= set(now.column_names)


@pytest.mark.parametrize(
    "run",
    sorted(each.parent for each in FIXTURES.glob("v*/**/results.json")),
    ids=lambda run: run.name,
)
def test_results_open_whole(run):
    stored = json.loads((run / "results.json").read_text())
    loaded = load_results(run).model_dump(mode="json", exclude_unset=True)
    if "overrides" not in stored["provenance"]:
        stored["provenance"] |= {"overrides": [], "flags": ["..."]}
    if (threshold := stored.get("threshold")) and "certify" not in threshold:  # It is migrated.
        notes, task = " ".join(loaded.pop("notes")), stored["task"]
        assert notes.startswith(" ".join(stored.pop("notes", [])))
        is_certified = threshold["min_probability"] is not None
        assert ("each group of rows once" in notes) == (
            is_certified and task["rows"] > task["groups"]
        )
        if risk := threshold.get("attainable_risk"):  # That release never tried it.
            assert f"risk={risk:g}" in notes
            threshold["attainable_risk"] = None
        if task["type"] == "score":
            names = [each["name"] for each in loaded["task"].pop("labels").values()]
            assert names == stored["classes"]["names"]
        if not is_certified and "cause" not in threshold:
            assert loaded["threshold"].pop("cause") and loaded["threshold"].pop("reason")
    assert loaded == stored


def test_version_2_opens_whole_and_its_head_decides_as_it_did_on_its_stored_states():
    folder = FIXTURES / "v2"
    calibration = ots.Calibration.load(folder / "run/calibration.json")
    assert calibration.model_dump(mode="json") == json.loads(
        (folder / "run/calibration.json").read_text()
    )
    rule, then = (
        calibration.corrections[0],
        pd.read_parquet(folder / "run/predictions.parquet"),
    )
    texts = pd.read_csv(folder / "rows.csv").text[then.row]
    keys = item_keys([rule.recipe("balanced").item(Example(text)) for text in texts])
    store = frozen_store(folder)
    readouts, states = store.fetch(keys), dict(store.fetch_states(keys))
    logprobs, features = (
        np.array([readouts[key].logprobs for key in keys]),
        np.array([states[key] for key in keys]),
    )
    now = rule.decide(rule.scores({"logits": logprobs, "states": features}))
    assert now.probabilities == pytest.approx(np.stack(then.p_shipped), abs=1e-5)
    assert (now.automatable == then.automated).all()
    assert [each[0] for each in now.shortlists] == now.answers


@pytest.mark.usefixtures("without_reports")
def test_version_2_rebuilds_its_report_and_an_audit_opens_whole(cli, tmp_path):
    cli(report, FIXTURES / "v2/run", "--output", "out")
    assert "wrong by more than 1 level" in (tmp_path / "out/report.md").read_text()
    stored = json.loads((FIXTURES / "v2/audit.json").read_text())
    assert AuditResults.model_validate(stored).model_dump(mode="json") == stored


def test_version_3_opens_whole_and_decides_as_it_did():
    folder = FIXTURES / "v3"
    calibration, then = (
        ots.Calibration.load(folder / "calibration.json"),
        pd.read_csv(folder / "answers.csv"),
    )
    stored = json.loads((folder / "calibration.json").read_text())
    assert (calibration.model_dump(mode="json"), stored["format_version"]) == (stored, 3)
    (rule,), texts = calibration.corrections, then.message.tolist()
    assert rule.gate and rule.threshold.held_back and rule.threshold.miss == {"billing": 0.3}
    features = {"encoder": np.load(folder / "vectors.npy")}
    now = predict_from(rule, Batch(list(map(Example, texts))), Featurized(features, {}, None))
    assert now.decisions.answers == then.team_answer.tolist()
    assert now.decisions.probabilities.max(axis=1) == pytest.approx(then.team_probability, abs=1e-5)
    assert (now.automated != then.team_needs_person).all()
    assert now.withheld == then.team_reason[then.team_reason == UNFAMILIAR].to_dict() != {}


@pytest.mark.parametrize(
    "name",
    ["v3/systems", "v3/multi", "v3/document", "v4/systems", "v4/multi", "v4/written", "v4/bare"],
)
def test_each_kind_of_rule_opens_whole(name):
    path = FIXTURES / name / "calibration.json"
    stored = json.loads(path.read_text())
    assert stored["format_version"] == int(name[1])
    assert ots.Calibration.load(path).model_dump(mode="json") == stored


def test_version_4_cuts_out_its_footers_and_decides_by_its_cutoffs_as_it_did():
    folder = FIXTURES / "v4/multi"
    then, vectors = (
        pd.read_json(folder / "answers.jsonl", lines=True),
        np.load(folder / "vectors.npy"),
    )
    for rule in ots.Calibration.load(folder / "calibration.json").corrections:
        label, batch = rule.origin.multi.label, Batch(list(map(Example, then.text)))
        assert rule.cutoff and rule.encoder.prefix == "query: "
        own, shared = rule.encoder.parts_of(then.text[2])
        assert own.endswith("7503") and shared.startswith("This message is confidential")
        now = predict_from(rule, batch, Featurized({"encoder": vectors}, {}, None))
        assert (now.decisions.predicted == [label in each for each in then.tags_answer]).all()
        assert (now.automated != [label in each for each in then.tags_unsure]).all()
        assert now.withheld == {0: UNFAMILIAR}


@pytest.mark.parametrize("name", ["v3/systems", "v3/multi", "v4/systems"])
def test_other_systems_answers_are_decided_as_they_were(cli, name):
    folder = FIXTURES / name
    calibration = folder / "calibration.json"
    cli(predict, folder / "backlog.csv", "--calibration", calibration, "--output", "now.csv")
    then = pd.read_csv(folder / "answers.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then)


def test_a_cheaper_reading_finds_its_stored_states_and_decides_as_it_did():
    folder = FIXTURES / "v3/document"
    (rule,) = ots.Calibration.load(folder / "calibration.json").corrections
    assert rule.extent.reading == "document"
    then = pd.read_csv(folder / "answers.csv")
    texts = then.message.tolist()
    keys = item_keys([rule.recipe("balanced").item(Example(text)) for text in texts])
    states = dict(frozen_store(folder).fetch_states(keys))
    features = {"states": np.array([states[key] for key in keys])}
    now = predict_from(rule, Batch(list(map(Example, texts))), Featurized(features, {}, None))
    assert now.decisions.answers == then.refund_answer.tolist()
    assert now.decisions.probabilities.max(axis=1) == pytest.approx(
        then.refund_probability, abs=1e-5
    )
    assert (now.automated != then.refund_needs_person).all()
