"""Predictions and audits that read a model."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ots import Calibration, Engine, Noul, OtsError
from ots.cli.predict import main
from ots.evaluation import Server, audit, evaluate, predict
from ots.jobs.backlog.models import _source
from ots.prompting.budget import Budget
from ots.sources.local import LocalSource
from tests.sources.servers import json_server
from tests.sources.test_openai import completion
from tests.support import FIXTURES, QUESTIONS, ROOT, save_encoder, save_model, scripted_server

TICKETS = pd.read_csv(ROOT / "data" / "tickets.csv").replace({"medium": "mid"})
TICKETS = TICKETS[TICKETS.team != "account"].reset_index(drop=True)
NEW = TICKETS[150:162]


@pytest.fixture(scope="module", params=["never", "always", "only"])
def fitted(request, engine, tmp_path_factory):
    """One label is marked in the text, so that even a random model's states give a head."""
    folder, head = tmp_path_factory.mktemp("fitted"), request.param
    frame = TICKETS[:150].copy()
    frame.loc[frame.refund == "yes", "message"] += " !!!!!!!! ????????"
    result = evaluate(
        frame,
        QUESTIONS,
        state="message",
        model=engine,
        risk=0.45,
        head=head,
        examples=2 * (head == "never"),
        encoder=save_encoder(folder) if head == "only" else None,
        cache_dir=folder,
    )
    heads = [each.head for each in result.calibration.corrections]
    assert any(heads) == (head != "never")
    return result.calibration


def test_predictions_are_the_engines(fitted, tiny_model, tmp_path):
    found = predict(NEW, fitted, model=tiny_model, cache_dir=tmp_path)
    with Engine(tiny_model, dtype="float32", calibration=fitted) as served:
        responses = [served.ask(text, QUESTIONS).answers for text in NEW.message]
    words = {"refund": {}, "team": {}, "urgency": {"0": "low", "1": "mid", "2": "high"}}
    for row, answers in zip(found.to_dict("records"), responses, strict=True):
        for name, answer in answers.items():
            yes = getattr(answer, "noul", 0)
            shares = getattr(answer, "probabilities", {"no": 1 - yes, "yes": yes})
            top = max(shares, key=shares.get)
            assert row[f"{name}_answer"] == words[name].get(top, top)
            assert row[f"{name}_probability"] == pytest.approx(shares[top], abs=2e-3)
            assert row[f"{name}_needs_person"] == (not answer.x_automatable)
            listed = [words[name].get(o, o) for o in getattr(answer, "x_shortlist", None) or []]
            assert row.get(f"{name}_shortlist", []) == listed


def test_blank_and_long_documents_stop_no_other_row(fitted, tiny_model, tmp_path, caplog):
    frame = NEW[:4].assign(message=["Hello", " ", "word " * 900, "Refund me"])
    keywords = {"model": tiny_model, "cache_dir": tmp_path, "budget": Budget(max_state_tokens=600)}
    found = predict(frame, fitted, **keywords)
    assert found.team_answer.notna().tolist() == [True, False, False, True]
    assert found.team_needs_person[1:3].all()
    assert found.team_reason.iloc[1] == "the document is blank"
    assert "too long" in (why := found.team_reason.iloc[2]) and "the limit is 600" in why
    assert "1 (the document is blank), 1 (the document is too long)" in caplog.text
    assert predict(frame[1:3], fitted, **keywords).team_answer.isna().all()
    team = audit(frame, fitted, **keywords).results.questions["team"]
    assert (team.rows, team.left_out) == (2, {"without a document": 1, "too long": 1})


@pytest.fixture(scope="module")
def plain(engine, tmp_path_factory):
    return evaluate(
        TICKETS[:60],
        QUESTIONS,
        state="message",
        model=engine,
        head="never",
        encoder=None,
        cache_dir=tmp_path_factory.mktemp("plain"),
    ).calibration


def test_a_stopped_job_leaves_no_output_and_goes_on(cli, plain, tiny_model, tmp_path, monkeypatch):
    plain.save("c.json")
    NEW.to_csv("in.csv", index=False)
    monkeypatch.setattr("ots.jobs.backlog.backlog._CHUNK_ROWS", 4)
    read, batches = LocalSource.read, []

    def watched(self, work, notes):
        if len(batches) == 2:
            batches.append([])
            raise KeyboardInterrupt
        batches.append([item.document for batch in work for item in batch])
        assert all(len(batch) == 3 * len({item.document for item in batch}) for batch in work)
        return read(self, work, notes)

    monkeypatch.setattr(LocalSource, "read", watched)
    flags = "in.csv", "--calibration", "c.json", "--output", "out.csv", "--model", tiny_model
    with pytest.raises(SystemExit, match="130"):
        cli(main, *flags)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".ots-outputs",
        ".ots_cache",
        "c.json",
        "in.csv",
    ]
    cli(main, *flags)
    assert sorted(text for batch in batches for text in batch) == sorted(3 * NEW.message.tolist())
    assert pd.read_csv("out.csv").team_answer.notna().all()


def test_another_model_is_refused_and_a_lost_folder_is_named(plain, tmp_path, monkeypatch):
    with pytest.raises(OtsError, match="was made for"):
        predict(NEW, plain, model=save_model(tmp_path, seed=1), cache_dir=tmp_path)
    lost = plain.model_copy(update={"model": plain.model.model_copy(update={"name": "./gone"})})
    with pytest.raises(OtsError, match="Say where that is now with model="):
        predict(NEW, lost, cache_dir=tmp_path)


@pytest.mark.parametrize(
    ("fitted_in", "fast_bfloat16", "asked", "runs_in"),
    [
        ("float32", True, None, "float32"),
        ("bfloat16", True, None, "bfloat16"),
        ("bfloat16", False, None, "float32"),
        ("float32", True, "bfloat16", "bfloat16"),
    ],
)
def test_what_was_certified_runs_where_it_can(
    plain, tiny_model, monkeypatch, fitted_in, fast_bfloat16, asked, runs_in
):
    monkeypatch.setattr("ots.backends.models._device", lambda _: "cpu")
    monkeypatch.setattr("ots.backends.models._cpu_has_bfloat16", lambda: fast_bfloat16)
    identity = plain.model.model_copy(update={"dtype": fitted_in, "device": "cpu"})
    found = _source(identity, {"model": tiny_model, "dtype": asked}).identity
    assert (found.backend, found.dtype) == ("torch", runs_in)


def test_a_first_release_file_works_through_its_server(cli, tmp_path):
    shutil.copy(FIXTURES / "v1/runs/noul/calibration.json", "c.json")
    (tmp_path / "in.csv").write_text("text\nsure\ndoubtful\n")
    flags = "in.csv", "--calibration", "c.json", "--output", "out.csv"
    with pytest.raises(SystemExit, match="--url"):
        cli(main, *flags)
    with scripted_server(lambda state, _: [0, 1] if state == "sure" else [0.6, 0.4]) as server:
        cli(main, *flags, "--url", server.url)
    assert {next(iter(r["questions"].values()))["instructions"] for r in server.requests} == {
        "Really"
    }
    found, expected = pd.read_csv("out.csv"), Calibration.load("c.json").apply([1, 0.4])
    assert found.label_answer.tolist() == expected.answers == ["yes", "no"]
    np.testing.assert_allclose(found.label_probability, expected.probabilities.max(axis=1))


def test_flags_give_the_question_that_a_file_lacks(cli, tmp_path):
    content = json.loads((FIXTURES / "v1/runs/choice/calibration.json").read_text())
    general = {"question": None, "threshold": None, "bias": {}, "knots": [], "scale": 2.0}
    content["corrections"][0] |= general | {"method": "temperature"}
    (tmp_path / "c.json").write_text(json.dumps(content))
    (tmp_path / "in.csv").write_text("body\nHello\n")
    flags = ["in.csv", "--calibration", "c.json", "--output", "out.csv", "--state", "body"]
    with scripted_server(lambda *_: [0.25, 0.75]) as server:
        flags += ["--url", server.url, "--label", "team"]
        with pytest.raises(SystemExit, match="does not say which choice"):
            cli(main, *flags)
        with pytest.raises(SystemExit, match=r"each option of a choice .* with --option"):
            cli(main, *flags, "--question", "Which?")
        cli(main, *flags, "--question", "Which?", "--option", "b", "--option", "a")
        with pytest.raises(OtsError, match="no correction for this noul"):
            predict("in.csv", "c.json", question=Noul(instructions="Really?"), url=server.url)
    (row,) = pd.read_csv("out.csv").to_dict("records")
    assert (row["team_answer"], row["team_probability"]) == ("a", pytest.approx(0.9))


def test_an_openai_server_predicts_and_audits(tmp_path, monkeypatch):
    def reply(request):
        text = request["messages"][0]["content"]
        return completion({"Yes": 0.8, "No": 0.1} if "hot" in text else {"No": 0.9, "The": 0.01})

    def rows(word):
        texts = [f"{word} {row} is {'hot' if row % 2 else 'cold'}" for row in range(70)]
        return pd.DataFrame({"text": texts, "warm": ["no", "yes"] * 35})

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with json_server(reply) as server:
        url, question = f"{server.url}/v1", {"warm": Noul(instructions="Warm?")}
        source = Server(url, protocol="openai", name="served")
        result = evaluate(rows("Tea"), question, model=source, risk=0.2, cache_dir=tmp_path)
        found = predict(rows("Soup"), result.calibration, url=url, cache_dir=tmp_path)
        audited = audit(rows("Soup"), result.calibration, url=url, cache_dir=tmp_path)
    assert {request["model"] for request in server.requests} == {"served"}
    assert found.warm_answer.tolist() == found.warm.tolist() and not found.warm_needs_person.any()
    assert audited.verdict == "holds"


@pytest.mark.slow
def test_ray_gives_the_same_file(cli, plain, tiny_model, monkeypatch):
    plain.save("c.json")
    NEW.to_csv("in.csv", index=False)
    monkeypatch.setattr("ots.jobs.backlog.backlog._CHUNK_ROWS", 5)
    flags = "in.csv", "--calibration", "c.json", "--model", tiny_model
    cli(main, *flags, "--output", "here.csv")
    monkeypatch.delattr(LocalSource, "read")  # From now on, only a worker can.
    cli(main, *flags, "--output", "ray.csv", "--cache-dir", "ray", "--ray-workers", 1)
    pd.testing.assert_frame_equal(pd.read_csv("ray.csv"), pd.read_csv("here.csv"), atol=1e-5)


def test_help_loads_no_heavy_library():
    code = (
        "import sys, ots.cli.predict, ots.cli.audit;"
        "sys.exit(bool({'pandas', 'scipy', 'pyarrow', 'torch', 'sklearn'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
