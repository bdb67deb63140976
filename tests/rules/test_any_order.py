"""An option is known by its name: no order of options or of columns changes an answer."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from ots import Choice, Engine
from ots.cli.predict import main as ots_predict
from ots.evaluation import audit, evaluate, predict
from ots.server.app import create_app
from tests.evaluation.test_head import rows as worded_rows

pytestmark = pytest.mark.usefixtures("cli", "without_reports")

NAMES = ["c", "a", "b"]
ORDERS = list(map(list, permutations(NAMES)))
SOURCES = {
    "judge": {"answers": "judge", "confidence": "sure"},
    "probabilities": {"probabilities": {"y": {name: f"p_{name}" for name in NAMES}}},
}


def asking(order):
    return Choice(instructions="Where?", criteria=dict.fromkeys(order))


def made_up(seed, rows=300):
    """In eighths, so that some rows tie."""
    random = np.random.default_rng(seed)
    truth = random.choice(3, rows, p=[0.5, 0.3, 0.2])
    shares = random.multinomial(8, 0.7 * np.eye(3)[truth] + 0.1) / 8
    return pd.DataFrame(shares, columns=[f"p_{name}" for name in NAMES]).assign(
        y=np.array(NAMES)[truth], judge=np.array(NAMES)[shares.argmax(1)], sure=shares.max(1)
    )


def outcome(frame):
    return frame.y_answer.tolist(), frame.y_needs_person.tolist(), [*frame.y_probability.round(6)]


@pytest.mark.parametrize("source", SOURCES)
def test_given_columns_are_answered_and_audited_alike(cli, source):
    calibration = evaluate(made_up(0), {"y": asking(NAMES)}, **SOURCES[source]).calibration
    calibration.save("c.json")
    new = made_up(1)
    expected = predict(new, calibration)
    checks = audit(new, calibration).results.questions["y"].checks
    assert (expected.y_answer == new.y).mean() > 0.9 and not expected.y_needs_person.all()
    for seed, order in enumerate(ORDERS):
        moved = new.sample(frac=1, axis=1, random_state=seed)
        for asked in ({"question": "Where?", "options": order}, {"question": asking(order)}):
            assert outcome(predict(moved, calibration, **asked)) == outcome(expected)
            assert audit(moved, calibration, **asked).results.questions["y"].checks == checks
        moved.to_csv("in.csv", index=False)
        flags = ["--question", "Where?", *(each for name in order for each in ("--option", name))]
        cli(ots_predict, "in.csv", "--calibration", "c.json", "--output", "out.csv", *flags)
        assert outcome(pd.read_csv("out.csv"))[:2] == outcome(expected)[:2]
        if source == "probabilities":
            assert calibration.apply(moved).answers == expected.y_answer.tolist()


def test_a_model_and_its_head_answer_alike(engine, tiny_model):
    frame = worded_rows().rename(columns={"choice": "y"})
    fitted = evaluate(frame, {"y": asking(NAMES)}, model=engine, effort="full").calibration
    new = frame.head(3)[["text"]].add(" again")
    expected = predict(new, fitted, model=engine)
    assert expected.y_answer.tolist() == frame.y.head(3).tolist()
    with Engine(tiny_model, backend="torch", dtype="float32", calibration=fitted) as served:
        web = TestClient(create_app(served, None))
        first = served.ask(new.text[0], {"y": asking(NAMES)}).answers["y"]
        assert (first.choice, first.x_calibrated) == (expected.y_answer[0], True)
        for question in map(asking, ORDERS):
            assert outcome(predict(new, fitted, model=engine, question=question)) == outcome(
                expected
            )
            assert served.ask(new.text[0], {"y": question}).answers["y"] == first
            body = {"model": "any", "state": new.text[0], "questions": {"y": question.model_dump()}}
            answer = web.post("/v1/systemone", json=body).json()["answers"]["y"]
            assert answer["choice"] == first.choice
            assert answer["probabilities"] == pytest.approx(first.probabilities)
