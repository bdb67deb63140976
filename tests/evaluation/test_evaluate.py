import json

import datasets
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss

from ots import Calibration, Engine, Noul, OtsError
from ots.evaluation import evaluate
from ots.prompting.reader import Reader
from tests.evaluation.made_up import COLUMNS, REFUND, choices, evaluated, nouls, scores
from tests.support import QUESTIONS

pytestmark = pytest.mark.usefixtures("cli", "without_reports")


def figure(result, method, metric, question="refund"):
    return result.table.set_index(["question", "method", "metric"]).loc[question, method, metric]


def test_a_frame_a_file_and_a_dataset_give_the_same_table_and_nothing_is_written(tmp_path):
    frame = nouls(120)
    result = evaluated(frame)
    assert list(result.table.columns) == ["question", "method", "metric", "value", "low", "high"]
    assert figure(result, "raw", "log_loss").value == pytest.approx(
        log_loss(frame.refund, frame.p_refund)
    )
    assert not list(tmp_path.iterdir())
    frame.to_csv("rows.csv", index=False)
    for data in ("rows.csv", tmp_path / "rows.csv", datasets.Dataset.from_pandas(frame)):
        again = evaluate(data, REFUND, probabilities={"refund": "p_refund"})
        pd.testing.assert_frame_equal(again.table, result.table)


def test_the_command_gives_what_python_gives(run):
    frame = choices(200)
    frame.to_csv("rows.csv", index=False)
    columns = ",".join(f"{name}:{column}" for name, column in COLUMNS["team"].items())
    results = run(
        "model=columns",
        "task=file",
        "task.path=rows.csv",
        "task.label=team",
        "task.type=choice",
        "task.question=Which",
        f"task.probability={{{columns}}}",
    )
    ours = evaluated(frame).results["team"].model_dump(mode="json", exclude_unset=True)
    for key in ("methods", "threshold", "shipped", "shortlist"):
        assert results[key] == ours[key]


def test_predictions_join_the_users_own_rows_and_a_blank_label_costs_one_question():
    frame = nouls(200).join(choices(200)).set_axis([f"T{n}" for n in range(200, 0, -1)])
    frame.loc[frame.index[::10], "refund"] = None
    result = evaluated(frame)
    assert {name: each.task.rows for name, each in result.results.items()} == {
        "refund": 180,
        "team": 200,
    }
    joined = frame.join(result.predictions.query("question == 'refund'"), how="inner")
    assert [shares[1] for shares in joined.p_raw] == pytest.approx(joined.p_refund.tolist())
    assert (np.where(joined.label, "yes", "no") == joined.refund).all()


def test_a_tag_slices_the_recommended_method():
    frame = pd.concat(
        [nouls(200).assign(shop="Good"), nouls(100, signal=0, seed=1).assign(shop="bad")]
    )
    result = evaluated(frame, tag="shop")
    (results,), rows = result.results.values(), result.predictions
    bad = rows[rows.tag == "bad"]
    assert results.by_tag["bad"].rows == 100
    assert results.by_tag["bad"].log_loss.value == pytest.approx(
        log_loss(bad.label, np.stack(bad[f"p_{results.chosen}"]))
    )
    assert results.by_tag["bad"].accuracy.high < results.by_tag["Good"].accuracy.low


def test_a_users_calibrator_and_metric_are_in_the_table_and_the_report(tmp_path):
    def logistic(probabilities, labels):
        model = LogisticRegression().fit(logit(probabilities), labels)
        return lambda new: model.predict_proba(logit(new))

    def f1(probabilities, labels):
        return f1_score(labels, probabilities.argmax(axis=1))

    frame = nouls(150)
    result = evaluated(frame, calibrators={"my_<logit>": logistic}, metrics={"f1": f1})
    raw, mine = figure(result, "raw", "f1"), figure(result, "my_<logit>", "f1")
    assert raw.value == pytest.approx(f1_score(frame.refund == "yes", frame.p_refund > 0.5))
    assert raw.low < raw.value < raw.high < mine.low
    page = result.save("out").read_text()
    assert "my_&lt;logit&gt;" in page
    assert ">f1<" in page
    assert "f1_minus_raw_low" in (tmp_path / "out/table.csv").read_text()


def test_paired_differences_are_the_method_minus_raw():
    (results,) = evaluated(nouls(300)).results.values()
    platt, raw = results.methods["platt"], results.methods["raw"]
    for metric, each in platt.minus_raw.items():
        assert each.value == pytest.approx(platt.metrics[metric].value - raw.metrics[metric].value)
    assert platt.minus_raw["log_loss"].high < 0 < platt.minus_raw["accuracy"].low


@pytest.mark.parametrize(
    "frame", [nouls().round(1), choices(), scores()], ids=["noul", "choice", "score"]
)
def test_the_saved_rule_gives_the_figures_that_the_report_shows(frame):
    result = evaluated(frame, certify="split")
    result.save("out")
    ((name, results),), rows = result.results.items(), result.predictions
    decided = Calibration.load("out/calibration.json").apply(frame)
    assert decided.probabilities == pytest.approx(np.stack(rows.p_shipped))
    held = rows[rows.role == "certify"]
    assert len(held) == results.shipped.rows == 375
    assert results.shipped.log_loss.value == pytest.approx(
        log_loss(held.label, np.stack(held.p_shipped))
    )
    if name != "stars":
        assert (decided.automatable == rows.automated).all()
        assert held.automated.mean() == results.threshold.coverage > 0.5
    for at, (option, count) in enumerate(results.threshold.by_class.items()):
        own = held[held.label == at]
        missed = own.automated & (np.stack(own.p_shipped).argmax(axis=1) != at)
        assert (option, count.rows, count.automated, count.missed) == (
            decided.options[at],
            len(own),
            own.automated.sum(),
            missed.sum(),
        )
    if name != "refund":
        lists = [decided.shortlists[row] for row in held.row]
        kept = [
            decided.options[label] in each for label, each in zip(held.label, lists, strict=True)
        ]
        assert results.shortlist.coverage.value == pytest.approx(np.mean(kept))
        assert results.shortlist.size.value == pytest.approx(np.mean(list(map(len, lists))))
        assert np.mean(kept) > 0.95


def test_new_probabilities_may_be_a_list_and_bad_ones_are_explained():
    frame = nouls(200).join(choices(200))
    calibration = evaluated(frame).calibration
    assert calibration.apply([0.01, 0, 1], "refund").answers == ["no", "no", "yes"]
    assert calibration.apply([[0.9, 0.1, 0, 0]], "team").answers == ["account"]
    for given, name, message in (
        ([0.5], None, "one of"),
        ([0.5, 1.5], "refund", "Row 1"),
        ([float("nan")], "refund", "Row 0"),
        ([[0.5, 0.5]], "team", "needs 4"),
        (frame[["p_refund"]], "team", "no column 'p_account'"),
    ):
        with pytest.raises(OtsError, match=message):
            calibration.apply(given, name)


def test_no_engine_takes_a_calibration_of_columns(tiny_model):
    with pytest.raises(OtsError, match="made for the answers of column p_refund"):
        Engine(tiny_model, calibration=evaluated(nouls(60)).calibration)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"risk": 5}, "risk is 5. It should be less than or equal to 1"),
        ({"miss": "on"}, "miss is 'on'"),
        ({"miss": {"maybe": 0.1}}, "miss names 'maybe', and the labels are 'no', 'yes'"),
        ({"miss": {"yes": 10}}, "miss is"),
        ({"risk": 1}, "nothing else is promised"),
        ({"certify": "both"}, "'cross' or 'split'"),
        ({"unfamiliar": -1}, "unfamiliar is -1"),
        ({"head": "yes"}, "'auto', 'always', 'only' or 'never'"),
        ({"head": "only"}, "needs hidden states"),
        ({"tolerance": 1}, "only a score"),
        ({"encoder": "some/one"}, "no column 'text'"),
        ({"model": "some/one"}, "both a model and probabilities"),
        ({"group": "who"}, "no column 'who'"),
        ({"metrics": {"auc": len}}, "named 'auc' already"),
        ({"metrics": {"mine": len}}, "The metric 'mine' failed"),
        (
            {"calibrators": {"mine": lambda *_: lambda shares: shares[:1]}},
            "The calibrator 'mine' failed",
        ),
    ],
)
def test_a_mistake_is_an_ots_error(keywords, message):
    with pytest.raises(OtsError, match=message):
        evaluated(nouls(40), **keywords)


def test_with_nothing_to_answer_the_remedies_are_named():
    with pytest.raises(OtsError, match=r"Give model=, or .*probabilities="):
        evaluate(nouls(40), REFUND, encoder=None)


def test_a_notebook_shows_the_report():
    shown = evaluated(nouls(200))._repr_html_()
    assert shown.startswith("<iframe")
    assert "of answers can be automated" in shown


def test_several_questions_share_each_document_and_one_calibration(
    engine, tiny_model, tmp_path, monkeypatch
):
    frame = pd.DataFrame({"text": [f"Ticket {n}" for n in range(60)], "refund": ["yes", "no"] * 30})
    frame = frame.assign(
        team=list(QUESTIONS["team"]["criteria"]) * 20, **{"../spam": [0, 0, 1] * 20}
    )
    questions = {name: QUESTIONS[name] for name in ("refund", "team")} | {"../spam": Noul()}
    documents, read = [], Reader.read

    def recording(reader, plans, *rest):
        documents.extend({plan.item.document for plan in plans if "Ticket" in plan.item.document})
        return read(reader, plans, *rest)

    monkeypatch.setattr(Reader, "read", recording)
    result = evaluate(frame, questions, model=engine, head="never", certify="split")
    assert sorted(documents) == sorted(frame.text)
    assert [path.name for path in tmp_path.iterdir()] == [".ots_cache"]
    result.save("out")
    saved = {
        path.parent.name: json.loads(path.read_text()) for path in tmp_path.rglob("results.json")
    }
    assert {name: each["task"]["label"] for name, each in saved.items()} == {
        "refund": "refund",
        "team": "team",
        "_._spam": "../spam",
    }
    served = (
        Engine(tiny_model, dtype="float32", calibration="out/calibration.json")
        .ask("Ticket 0", questions)
        .answers
    )
    first = result.predictions.loc[0].set_index("question").p_shipped
    assert [served[name].noul for name in ("refund", "../spam")] == pytest.approx(
        [first[name][1] for name in ("refund", "../spam")], abs=1e-4
    )
    assert list(served["team"].probabilities.values()) == pytest.approx(first["team"], abs=1e-4)
    assert engine.ask("Still open?", questions).answers


def test_a_calibration_applies_to_its_own_frame_however_the_labels_are_spelt():
    stars = scores(100)
    stars["stars"] = stars.stars.map({level: at + 1 for at, level in enumerate(COLUMNS["stars"])})
    sides = nouls(100).assign(
        refund=lambda frame: frame.refund == "yes", p_no=lambda frame: 1 - frame.p_refund
    )
    for frame, result in (
        (stars, evaluated(stars, certify="split")),
        (
            sides,
            evaluate(
                sides,
                REFUND,
                certify="split",
                probabilities={"refund": {"yes": "p_refund", "no": "p_no"}},
            ),
        ),
    ):
        assert result.calibration.apply(frame).probabilities == pytest.approx(
            np.stack(result.predictions.p_shipped)
        )
