"""`model=none`, and a server as the model, from every front end."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from ots import Engine, Noul, OtsError
from ots.cli.predict import main as ots_predict
from ots.evaluation import Server, audit, evaluate, predict
from ots.server.app import create_app
from tests.support import ROOT, scripted_server

ASKED = {"label": Noul(instructions="Hot?")}

pytestmark = pytest.mark.usefixtures("without_reports")


def weather(rows, seed):
    random = np.random.default_rng(seed)
    hot = random.random(rows) < 0.5
    words = [["snow", "ice", "frost", "cold"], ["sun", "fire", "heat", "warm"]]
    texts = [
        f"{' '.join(random.choice(words[int(each)], 5))} {random.integers(10**4)}" for each in hot
    ]
    return pd.DataFrame({"text": texts, "label": np.where(hot, "yes", "no")})


@pytest.fixture(scope="module")
def encoder(tiny_encoder):
    return tiny_encoder


@pytest.fixture(scope="module")
def fitted(encoder, tmp_path_factory):
    return evaluate(weather(300, 0), ASKED, encoder=encoder, cache_dir=tmp_path_factory.mktemp("s"))


def test_a_run_has_no_logits_to_correct_and_no_prompt(run, encoder, fitted, tmp_path):
    weather(300, 0).to_csv("rows.csv", index=False)
    task = "task=file", "task.path=rows.csv", "task.question='Hot?'"
    results = run("model=none", f"encoder={encoder}", *task)
    assert {"majority", "head"} <= set(results["methods"]) and "raw" not in results["methods"]
    assert (results["recommended"], results["prompt"], results["raw_mass"]) == ("head", None, None)
    assert results["threshold"]["coverage"] == fitted.results["label"].threshold.coverage > 0.5
    report = (tmp_path / "out/report.md").read_text().casefold()
    assert "prompt" not in report and "raw " not in report

    weather(40, 1).to_csv("new.csv", index=False)
    calibration = "--calibration", "out/calibration.json"
    sys.argv = ["ots-predict", "new.csv", *calibration, "--output", "answers.csv"]
    ots_predict()
    answers = pd.read_csv("answers.csv")
    assert (answers.label_answer == answers.label).mean() > 0.9


@pytest.mark.parametrize("model", [None, "none"])
def test_the_engine_and_the_server_need_no_language_model(fitted, model, tmp_path, monkeypatch):
    monkeypatch.setattr("ots.engine.find_model", None)
    new = weather(20, 1)
    predicted = predict(new, fitted.calibration, model=model, cache_dir=tmp_path)
    with Engine(model, calibration=fitted.calibration) as engine:
        web = TestClient(create_app(engine, None))
        for text, label, sure, person in predicted[
            ["text", "label_answer", "label_probability", "label_needs_person"]
        ].to_numpy():
            body = {"model": "any", "state": text, "questions": {"q": ASKED["label"].model_dump()}}
            answer = web.post("/v1/systemone", json=body).json()["answers"]["q"]
            assert answer["noul"] == pytest.approx(sure if label == "yes" else 1 - sure, abs=1e-3)
            assert (answer["x_automatable"], answer["raw_mass"]) == (not person, None)
        refused = web.post("/v1/systemone", json=body | {"questions": {"q": {"type": "noul"}}})
        assert refused.status_code == 422 and "no rule" in refused.text
        with pytest.raises(OtsError, match="max_state_tokens"):
            engine.ask("word " * 9000, ASKED)
    assert audit(weather(200, 2), fitted.calibration, cache_dir=tmp_path).verdict == "holds"


def test_many_documents_get_the_answers_of_one_at_a_time_to_the_rule_s_own_question(fitted):
    texts = [*weather(5, 1).text, "", {"body": "sun"}]
    with Engine(calibration=fitted.calibration) as engine:
        together = engine.ask_many(iter(texts))
        for text, response in zip(texts, together, strict=True):
            alone = engine.ask(text, ASKED)
            assert alone == engine.ask(text)
            assert response.answers["label"].noul == pytest.approx(
                alone.answers["label"].noul, abs=1e-3
            )
            assert response.x_warnings == alone.x_warnings
        assert "blank" in together[5].x_warnings[0] and not together[0].x_warnings
        assert engine.ask(texts[0], {"label": Noul(instructions=" hot")}) == engine.ask(texts[0])
        assert engine.ask_many([]) == []
        for states, message in [
            ("one text", "For one, use ask"),
            (weather(3, 0), "a list or a column"),
            (["sun", float("nan")], r"states\[1\]: The state is of type float"),
            (["sun", "sun", "word " * 9000], r"states\[2\]: .*max_state_tokens"),
        ]:
            with pytest.raises(OtsError, match=message):
                engine.ask_many(states)
    with pytest.raises(OtsError, match="closed"):
        engine.ask("sun")


@pytest.mark.download
@pytest.mark.slow
@pytest.mark.usefixtures("real_default_encoder")
def test_the_usual_rule_is_served_without_the_heavy_libraries(tmp_path):
    evaluate(weather(40, 0), ASKED, cache_dir=tmp_path).calibration.save(tmp_path / "c.json")
    program = (
        "import sys, ots.server.main; from ots import Engine\n"
        "print(Engine(calibration=sys.argv[1]).ask('warm sun').answers['label'].noul > 0.5)\n"
        "print({'transformers', 'sklearn', 'pandas', 'pyarrow'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, tmp_path / "c.json"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == ["True", "set()"]


def test_what_cannot_work_without_a_model_is_refused(fitted, encoder, tiny_model):
    with pytest.raises(OtsError, match="Give one that was fitted with model=none"):
        Engine("none")
    with pytest.raises(OtsError, match="reads no language model"):
        Engine(tiny_model, calibration=fitted.calibration)
    with pytest.raises(OtsError, match="Nothing answers"):
        evaluate(weather(20, 0), ASKED, encoder=None)
    with pytest.raises(OtsError, match="head is never"):
        evaluate(weather(20, 0), ASKED, encoder=encoder, head="never")


@pytest.mark.slow
def test_the_server_imports_no_encoder_that_it_does_not_need(tiny_model):
    program = (
        f"import sys, ots.server.app; from ots import Engine; Engine({str(tiny_model)!r}).close();"
        "assert 'sentence_transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_a_server_is_a_model_in_python(tmp_path):
    def shares(document, question):
        return (
            [0.2, 0.8]
            if any(word in document for word in ("sun", "fire", "heat", "warm"))
            else [0.8, 0.2]
        )

    with scripted_server(shares) as running:
        server = Server(running.url, protocol="http")
        result = evaluate(weather(120, 0), ASKED, model=server, cache_dir=tmp_path)
        new = predict(weather(10, 1), result.calibration, model=server, cache_dir=tmp_path)
    assert (new.label_answer == new.label).all() and not new.label_needs_person.any()


def test_the_addresses_that_the_last_manual_gave_still_work():
    from ots import evaluation
    from ots.prompting.budget import Budget
    from ots.sources.cluster import Cluster

    assert (evaluation.Budget, evaluation.Cluster) == (Budget, Cluster)
