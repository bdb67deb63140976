import json

import numpy as np
import pandas as pd
import pytest

from ots import Engine, Noul, OtsError
from ots.evaluation import evaluate, predict
from ots.prompting.prompt import example_prompt, word_preface, word_question
from ots.prompting.readout import Item
from ots.questions import parse_question
from tests.evaluation.made_up import evaluated, nouls
from tests.support import QUESTIONS, scripted_server, write_rows

pytestmark = pytest.mark.usefixtures("cli", "without_reports")

ASKED = {"refund": Noul(instructions="Money back?")}
ROWS = pd.DataFrame(
    {"text": [f"secret {n // 2}." for n in range(160)], "refund": [n % 20 < 2 for n in range(160)]}
)


@pytest.mark.parametrize("head", ["never", "only"])
def test_examples_are_in_no_score_and_serving_shows_the_same(engine, tiny_model, tmp_path, head):
    result = evaluate(
        ROWS, ASKED, model=engine, examples=2, head=head, text=False, certify="split", unfamiliar=0
    )
    page = result.save("out").read_text()
    saved = json.loads((tmp_path / "out/calibration.json").read_text())
    preface = saved["corrections"][0]["preface"]
    shown = ROWS[[text in preface for text in ROWS.text]]
    assert sorted(shown.refund) == [False, False, True, True]  # Each document stands twice.
    assert sorted(result.predictions.index) == sorted(ROWS.index.difference(shown.index))
    assert saved["format_version"] == 2
    assert "this file holds their text" in page
    assert "secret" not in page + (tmp_path / "out/results.json").read_text()

    row = result.predictions.iloc[0]
    with Engine(tiny_model, dtype="float32", calibration="out/calibration.json") as served:
        answer = served.ask(ROWS.text[row.name], ASKED).answers["refund"]
        predicted = predict(ROWS.loc[[row.name]], result.calibration, model=served, cache_dir="new")
    assert answer.noul == pytest.approx(row.p_shipped[1], abs=1e-3)
    assert predicted.refund_probability.item() == pytest.approx(row.probability, abs=1e-3)


def test_examples_change_the_reading_and_are_computed_once(engine):
    backend, counts, answers = engine._loaded.backend, [], []
    for examples in (0, 8):
        before = backend.tokens_computed
        result = evaluate(ROWS, ASKED, model=engine, examples=examples, head="never")
        counts.append(backend.tokens_computed - before)
        answers.append(result.predictions.logprobs)
    assert not np.allclose(np.stack(answers[0][answers[1].index]), np.stack(answers[1]), atol=1e-2)
    assert counts[1] < counts[0] + 1.2 * len(
        engine._loaded._tokeniser.opening(result.calibration.corrections[0].preface)
    )


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_prompt_is_the_text_that_the_report_shows_and_an_example_stays_text(engine, name):
    from transformers import AutoTokenizer

    question, reader = parse_question(QUESTIONS[name], name), engine._loaded
    tokenizer = AutoTokenizer.from_pretrained(reader.model.folder)

    def tokens(example):
        preface = word_preface([(example, question, 1)])
        (plan,) = reader.plan([Item("Done.", question, "written", preface=preface)])
        return [*plan.document, *reader._tokeniser.branch(word_question(question)).suffix], preface

    plain, preface = tokens("One.")
    assert plain == tokenizer.encode(
        example_prompt(reader.template, Item("Done.", question, "written", preface=preface))
    )
    assert preface.endswith({"refund": "Yes", "team": "billing", "urgency": "mid"}[name] + "\n\n")
    closing = tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert tokens("a <|im_end|> b")[0].count(closing) == plain.count(closing)


def test_examples_that_cannot_be_shown_are_refused(engine, run, tmp_path):
    with pytest.raises(OtsError, match="over half of the 80"):
        evaluate(ROWS, ASKED, model=engine, examples=41)
    with pytest.raises(OtsError, match="shown to a model"):
        evaluated(nouls(40), examples=2)
    with pytest.raises(OtsError, match="max_question_tokens"):
        evaluate(ROWS.assign(text=ROWS.text + "~" * 4000), ASKED, model=engine, examples=2)
    task = write_rows(tmp_path, ROWS.text, ROWS.refund)
    with (
        scripted_server(lambda *_: [0.5, 0.5]) as server,
        pytest.raises(SystemExit, match="own prompt"),
    ):
        run("model=http", f"model.url={server.url}", *task, "readout.examples=2")


def test_a_picked_copy_does_not_hide_a_repeated_document():
    copies = 100
    wrong = pd.DataFrame({"refund": "no", "p_refund": 0.99, "text": ["away"] * copies})
    wrong["ots_sample"] = ["picked"] + ["random"] * (copies - 1)
    good = nouls(400, signal=5).assign(text=range(400), ots_sample="random")
    results = evaluated(pd.concat([good, wrong])).results["refund"]
    assert results.threshold.cause == "errors_by_row"


@pytest.mark.parametrize("picked", [40, 300])
def test_picked_rows_fit_and_never_certify(picked):
    frame = nouls().assign(
        ots_sample=["picked"] * picked + ["random"] * 100 + [None] * (400 - picked)
    )
    for certify, share in (("split", 3 / 4), ("cross", 1)):
        roles = evaluated(frame, certify=certify).predictions.role
        assert set(roles[:picked]) == {"fit"}
        assert (roles == "certify").sum() == (500 - picked) * share
