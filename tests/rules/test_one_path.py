"""Certifying, `Engine`, the server, `predict`, `audit` and `apply` decide alike."""

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from ots import Calibration, Choice, Engine, Noul, OtsError, Score
from ots.evaluation import audit, evaluate, predict
from ots.prompting.reader import Reader
from ots.prompting.readout import Readout
from ots.questions import option_names
from ots.server.app import create_app

# Not in alphabetical order, so that a tie shows whose order is used.
TEAMS = ["shipping", "account", "technical", "billing"]
QUESTIONS = {
    "noul": Noul(instructions="So?"),
    "choice": Choice(instructions="Which?", criteria=dict.fromkeys(TEAMS)),
    "score": Score(instructions="How much?", criteria=["0", "1", "2", "3"]),
}
ROWS, RISK = 400, 0.25


def rounded_rows(question, seed):
    """Probabilities in eighths, so that ties and zeros are common and every sum is exact."""
    random, names = np.random.default_rng(seed), option_names(question)
    truth = random.dirichlet(np.full(len(names), 0.3), ROWS)
    shares = np.array([random.multinomial(8, row) for row in truth]) / 8
    labels = [names[random.choice(len(names), p=row)] for row in shares * 0.96 + 0.04 / len(names)]
    texts = [f"{seed}-{row}" for row in range(ROWS)]
    return pd.DataFrame(shares, columns=names).assign(label=labels, text=texts), shares


def script(monkeypatch, shares_of):
    """The local model answers each document with its own probabilities."""

    def read(self, plans, cancelled=None):
        readouts = []
        for plan in plans:
            names = option_names(plan.item.question)
            shares = [shares_of.get(plan.item.document, {}).get(name, 0.25) for name in names]
            readouts.append(Readout(np.log(shares).tolist(), 1.0, None, 3))
        return readouts, 0.0

    monkeypatch.setattr(Reader, "read", read)
    monkeypatch.setattr(Reader, "read_request", read)


def moved_onto_a_row(calibration, shares):
    """The threshold, put exactly where some rows are."""
    (rule,) = calibration.corrections
    decided = calibration.apply(shares)
    selection_scores = rule.threshold.selection_scores(
        decided.probabilities, decided.predicted, decided.options
    )
    least = float(np.sort(selection_scores)[ROWS // 3])
    threshold = rule.threshold.model_copy(update={"min_probability": least, "held_back": None})
    rules = [rule.model_copy(update={"threshold": threshold})]
    return calibration.model_copy(update={"corrections": rules}), selection_scores >= least


def assert_jobs_agree(frame, shares, calibration, **keywords):
    applied = calibration.apply(shares)
    predicted = predict(frame, calibration, **keywords)
    assert predicted.label_answer.tolist() == applied.answers
    assert (predicted.label_needs_person != applied.automatable).all()
    if applied.shortlists:
        assert predicted.label_shortlist.tolist() == applied.shortlists
    # The audit leaves out the rows that it knows, so it gets a copy that knows none.
    (rule,) = calibration.corrections
    forgetful = {
        "origin": rule.origin.model_copy(update={"row_marks": None}),
        "fitted_on": rule.fitted_on.model_copy(update={"data_sha256": ""}),
    }
    copy = calibration.model_copy(update={"corrections": [rule.model_copy(update=forgetful)]})
    check = audit(frame, copy, **keywords).results.questions["label"].checks[0]
    places = {name: at for at, name in enumerate(applied.options)}
    wrong = rule.threshold.wrong(applied.predicted, frame.label.map(places).to_numpy())
    assert (check.rows, check.errors) == (
        applied.automatable.sum(),
        wrong[applied.automatable].sum(),
    )
    return applied


def assert_certified_alike(result, applied):
    assert result.predictions.answer.tolist() == applied.answers
    assert (result.predictions.automated == applied.automatable).all()
    tested = (result.predictions.role == "certify").to_numpy()
    assert result.results["label"].threshold.automated == applied.automatable[tested].sum()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", QUESTIONS)
def test_given_probabilities_are_decided_alike(kind, seed, tmp_path):
    frame, shares = rounded_rows(QUESTIONS[kind], seed)
    columns = {name: name for name in option_names(QUESTIONS[kind])}
    result = evaluate(
        frame,
        {"label": QUESTIONS[kind]},
        probabilities={"label": columns},
        risk=RISK,
        certify="split",  # Under the cross, the certifying rows have their held-out answers.
        tolerance=int(kind == "score" and seed == 0),
    )
    result.calibration.save(tmp_path / "c.json")
    saved = Calibration.load(tmp_path / "c.json")
    assert saved == result.calibration
    assert (shares == 0).any() and (np.diff(np.sort(shares)[:, -2:]) == 0).any()
    assert_certified_alike(result, assert_jobs_agree(frame, shares, saved))
    moved, expected = moved_onto_a_row(saved, shares)
    assert (assert_jobs_agree(frame, shares, moved).automatable == expected).all()


@pytest.mark.parametrize("kind", QUESTIONS)
def test_a_models_answers_are_decided_alike(kind, tiny_model, tmp_path, monkeypatch):
    question, names = QUESTIONS[kind], option_names(QUESTIONS[kind])
    frame, shares = rounded_rows(question, 3)
    shares = (shares + 1 / 64 / len(names)) * 64 / 65  # A local model never gives a 0.
    shares = np.round(shares * 2**20) / 2**20
    shares[np.arange(ROWS), shares.argmin(axis=1)] += 1 - shares.sum(axis=1)
    script(
        monkeypatch,
        {
            text: dict(zip(names, row, strict=True))
            for text, row in zip(frame.text, shares, strict=True)
        },
    )
    keywords = {"model": tiny_model, "cache_dir": tmp_path}
    result = evaluate(
        frame, {"label": question}, risk=RISK, head="never", certify="split", **keywords
    )
    assert_certified_alike(result, assert_jobs_agree(frame, shares, result.calibration, **keywords))

    moved, expected = moved_onto_a_row(result.calibration, shares)
    applied = assert_jobs_agree(frame, shares, moved, **keywords)
    assert (applied.automatable == expected).all()
    asked = question.model_dump()
    if kind == "choice":
        asked["criteria"] = dict.fromkeys(reversed(TEAMS))
    with (
        Engine(tiny_model, calibration=moved) as engine,
        TestClient(create_app(engine, None)) as web,
    ):
        for row in range(0, ROWS, 2):
            body = {"model": "any", "state": frame.text[row], "questions": {"q": asked}}
            answer = web.post("/v1/systemone", json=body).json()["answers"]["q"]
            assert answer == engine.ask(frame.text[row], {"q": asked}).model_dump()["answers"]["q"]
            assert answer["x_automatable"] == applied.automatable[row]
            assert answer.get("choice", applied.answers[row]) == applied.answers[row]
            assert answer.get("x_shortlist") == (applied.shortlists and applied.shortlists[row])


@pytest.mark.parametrize("blank", ["", " \n", {}, [], {"subject": "", "body": [" "]}])
def test_a_blank_document_is_never_automated(blank, tiny_model, tmp_path, monkeypatch):
    frame, _ = rounded_rows(QUESTIONS["noul"], 0)
    sure = {"yes": {"no": 0.01, "yes": 0.99}, "no": {"no": 0.99, "yes": 0.01}}
    script(monkeypatch, dict(zip(frame.text, frame.label.map(sure), strict=True)))
    asked = {"label": QUESTIONS["noul"]}
    result = evaluate(frame, asked, model=tiny_model, head="never", cache_dir=tmp_path)
    certain = Readout([-9.0, 0.0], 1.0, None, 3)
    monkeypatch.setattr(Reader, "read_request", lambda *_: ([certain], 0.0))
    with Engine(tiny_model, calibration=result.calibration) as engine:
        assert engine.ask("0-1", asked).answers["label"].x_automatable is True
        response = engine.ask(blank, asked)
    assert response.answers["label"].x_automatable is False
    assert "the document is blank" in response.x_warnings[-1]


def test_probabilities_that_do_not_add_up_are_refused_by_both():
    frame, _ = rounded_rows(QUESTIONS["choice"], 0)
    columns = {"label": {name: name for name in TEAMS}}
    fitted = evaluate(frame, {"label": QUESTIONS["choice"]}, probabilities=columns).calibration
    short = pd.DataFrame([[0.82, 0.01, 0.01, 0.01]], columns=TEAMS)
    for decide in (fitted.apply, lambda rows: predict(rows, fitted)):
        with pytest.raises(OtsError, match="add up"):
            decide(short)
