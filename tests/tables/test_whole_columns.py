"""Files in which a cell means something only beside the rest of its column, or of its row."""

import json

import numpy as np
import pandas as pd
import pytest

from ots import Choice, Multi, Noul, OtsError
from ots.evaluation import estimate, evaluate, predict
from ots.prompting.rotations import reading_orders
from ots.rules.featurizer import Recipe
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec, column_source
from tests.tables.test_cases import CASES, answers

pytestmark = pytest.mark.usefixtures("cli")

YES_OR_NO = Noul(instructions="So?")
TEAM = Choice(instructions="Which?", criteria=dict.fromkeys(["account", "billing", "shipping"]))
VERDICT = Choice(instructions="Which is better?", criteria=dict.fromkeys(["A", "B", "tie"]))


def tasks_of(data, label, question, state=None, **given):
    data = CASES / data if isinstance(data, str) else data
    spec = QuestionSpec.of(question, label, **given)
    return load_tasks(data, {label: spec}, Fields(state=state))


def judgements(data, label, question, answer, confidence=None):
    task = tasks_of(data, label, question, answers=answer, confidence=confidence)[label]
    return task.given["judgements"][:, 0], task.labels


def records(name):
    return pd.read_json(CASES / name, lines=name.endswith("l"))


def test_prodigys_rejections_are_the_errors_and_are_kept():
    rows = records("prodigy-yes-no.jsonl")
    kept = rows[rows.answer != "ignore"]
    truth = (kept.label == "yes") ^ (kept.answer == "reject")
    result = evaluate(CASES / "prodigy-yes-no.jsonl", {"label": YES_OR_NO}, probabilities="p")
    found = result.predictions
    assert found.label.tolist() == truth.astype(int).tolist()
    assert ((found.answer == "yes") != found.label)[found.automated].sum() <= (
        0.05 * found.automated.sum()
    )


def test_a_rejection_among_three_options_is_refused():
    rows = pd.DataFrame({"label": [*TEAM.criteria], "answer": ["accept", "reject", "ignore"]})
    with pytest.raises(OtsError, match=r"index 1.*does not say which is right"):
        tasks_of(rows, "label", TEAM)


def test_an_unrelated_column_named_answer_costs_no_row(tmp_path):
    rows = pd.DataFrame({"label": ["yes", "no", "no"] * 40, "answer": ["accept", "reject"] * 60})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert answers(tasks_of(tmp_path / "rows.csv", "label", YES_OR_NO)["label"]) == [*rows.label]


def test_only_argillas_submitted_responses_are_labels():
    rows, column = records("argilla-drafts.jsonl"), "label.responses"
    submitted = rows[rows[f"{column}.status"].str[0] == "submitted"]
    task = tasks_of("argilla-drafts.jsonl", column, YES_OR_NO, probabilities="p")[column]
    assert len(task) == 100 and answers(task) == submitted[column].str[0].tolist()


def test_a_row_submitted_with_nothing_ticked_has_no_labels():
    name = "label-studio-nothing-ticked.json"
    labels = np.array([task.labels for task in tasks_of(name, "topics", Multi(), "text").values()])
    assert labels.shape[1] == len(json.loads((CASES / name).read_text()))
    assert (~labels.any(axis=0)).sum() == 253


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("multi-hashtags.csv", "y", ["#blm", "#metoo", "#tax"]),
        ("multi-numpy2-repr.csv", "topics", ["billing", "fraud", "shipping"]),
    ],
)
def test_a_list_of_labels_is_read_however_it_was_printed(name, label, expected):
    assert [task.spec.part.label for task in tasks_of(name, label, Multi()).values()] == expected


def test_a_share_just_past_one_is_one():
    rows = pd.read_csv(CASES / "judge-confidence-1.00001.csv")
    said, _ = judgements("judge-confidence-1.00001.csv", "team", TEAM, "guess", "score")
    assert rows.score.max() > 1 and said["confidence"].tolist() == rows.score.clip(0, 1).tolist()
    rows = pd.read_csv(CASES / "probability-1.00001.csv")
    task = tasks_of("probability-1.00001.csv", "spam", YES_OR_NO, probabilities="p_spam")["spam"]
    assert rows.p_spam.max() > 1
    assert [row.given[1] for row in task.examples] == pytest.approx(rows.p_spam.clip(0, 1))


def test_a_column_of_confidences_has_one_scale_in_fitting_and_predicting():
    rows = pd.read_csv(CASES / "judge-confidence-0-to-10.csv")
    asked = {"y": Choice(instructions="Which?", criteria=dict.fromkeys(sorted(set(rows.y))))}
    ours, tenfold = (
        evaluate(each, asked, answers="a", confidence="c")
        for each in (rows, rows.assign(c=rows.c * 10))
    )
    assert ours.predictions.automated.equals(tenfold.predictions.automated)
    assert ours.predictions.automated.mean() > 0.4
    # Alone, these cells would look like fractions.
    doubtful = predict(pd.DataFrame({"a": ["A", "B"], "c": [0.5, 1.0]}), ours.calibration)
    assert doubtful.y_needs_person.all()


def test_confidences_may_be_logarithms_words_or_marks_out_of_ten():
    rows = pd.read_csv(CASES / "judge-confidence-logprob.csv")
    said, _ = judgements("judge-confidence-logprob.csv", "team", TEAM, "guess", "score")
    assert said["confidence"] == pytest.approx(np.exp(rows.score).clip(0, 1))
    rows = pd.read_csv(CASES / "judge-confidence-words.csv")
    said, _ = judgements(rows, "verdict", VERDICT, "judge", "sure")
    low, medium, high = (
        set(said["confidence"][rows.sure == word]) for word in ("low", "medium", "high")
    )
    assert max(low) < min(medium) == max(medium) < min(high)
    said, _ = judgements(rows.assign(sure="8/10"), "verdict", VERDICT, "judge", "sure")
    assert set(said["confidence"]) == {0.8}


@pytest.mark.parametrize("name", ["judge-double-brackets.csv", "judge-some-brackets.csv"])
def test_brackets_round_a_verdict_change_nothing(name):
    said, labels = judgements(name, "verdict", VERDICT, "judge")
    bare = pd.read_csv(CASES / name).judge.str.strip("[]()")
    assert said["pick"].tolist() == [["A", "B", "tie"].index(each) for each in bare]
    assert (said["pick"] == labels).mean() == pytest.approx(0.833, abs=1e-3)


def own_options(name, options_column, **more):
    spec = QuestionSpec(
        "choice", ("answer",), question_column="question", options_column=options_column, **more
    )
    return load_tasks(CASES / name, {"answer": spec}, Fields(state=None))["answer"]


def test_letters_name_a_rows_own_options():
    given = column_source("answer", None, "model", None)
    task = own_options("mmlu-letter-answers.jsonl", "choices", given=given)
    assert task.given["judgements"]["pick"][:, 0].tolist() == task.labels.tolist()


def test_options_that_refer_to_each_other_keep_their_order():
    rows = records("choices-that-refer.jsonl")
    task = own_options("choices-that-refer.jsonl", "choices", labels_are="indices")
    assert answers(task) == [own[at] for own, at in zip(rows.choices, rows.answer, strict=True)]
    assert task.notes == ("Rows that list an option twice: 1. It is offered once.",)
    items = list(map(Recipe().item, task.examples))
    orders = [reading_orders(item.question, item.orders) for item in items]
    assert [list(map(list, each)) for each in orders[:3]] == [[[0, 1, 2, 3]]] * 3
    assert len(orders[-1]) == 4
    in_columns = own_options("choices-in-columns.csv", ["A", "B", "C", "D"])
    assert (in_columns.options, answers(in_columns)) == (task.options, answers(task))


def test_rs_na_is_no_class_in_a_share():
    path = CASES / "shares-r-na.csv"
    ours, blank = (
        estimate(data, {"team": TEAM}, answers="guess").table for data in (path, pd.read_csv(path))
    )
    pd.testing.assert_frame_equal(ours, blank)
    undeclared = QuestionSpec("choice", ("team",), "Which?")
    with pytest.raises(OtsError, match=r"NA may be a class, or .* writes a blank"):
        load_tasks(path, {"team": undeclared}, Fields(state=None))


@pytest.mark.parametrize(
    ("name", "questions", "keywords", "cause"),
    [
        ("shares-only-yes.csv", {"refund": YES_OR_NO}, {}, "only such rows were marked"),
        ("shares-first-rows.csv", {"y": YES_OR_NO}, {"answers": "a"}, "not a random sample"),
        ("shares-multi-blank.csv", {"y": Multi()}, {}, "mean that no label applies, or"),
    ],
)
def test_labels_that_are_no_fair_sample_give_no_share(name, questions, keywords, cause):
    with pytest.raises(OtsError, match=cause):
        estimate(CASES / name, questions, **keywords)


def test_counting_the_answers_counts_the_judges_own():
    rows = pd.read_csv(CASES / "shares-first-rows.csv").sample(frac=1, random_state=0)
    rows["y"] = np.where(np.arange(len(rows)) % 10, None, "no")
    rows.loc[(rows.y == "no") & (rows.a == "yes") & (rows.index % 2 == 0), "y"] = "yes"
    table = estimate(rows, {"y": YES_OR_NO}, answers="a").table.query("option == 'yes'")
    shares = table.set_index("method").value
    assert shares["answers"] == pytest.approx((rows.a == "yes").mean())
    assert shares["answers"] - shares["corrected"] > 0.15


def test_labels_and_tags_come_back_as_they_were_written(tmp_path):
    versions = ["1.0", "2.0", "2.1"]
    rows = pd.DataFrame({"y": versions * 40, "a": versions * 40, "shop": ["North", "EU"] * 60})
    rows.to_csv("rows.csv", index=False)
    asked = {"y": Choice(instructions="Version?", criteria=dict.fromkeys(versions))}
    result = evaluate("rows.csv", asked, answers="a", tag="shop")
    assert set(result.results["y"].by_tag) == set(result.predictions.tag) == {"North", "EU"}
    rows.assign(y=rows.y.where(rows.index < 3)).to_csv("new.csv", index=False)
    found = predict("new.csv", result.calibration)
    assert found.y_answer.tolist() == found.y_final.tolist() == versions * 40
