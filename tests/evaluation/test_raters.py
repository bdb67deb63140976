"""Several people's labels: their majority, their agreement, and the model beside them."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

from ots import Noul, OtsError
from ots.cli.audit import main as ots_audit
from ots.evaluation import audit, evaluate, predict
from ots.stats.agreement import alpha, estimate_alpha
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec
from ots.tables.task import TIED
from tests.support import ROOT

ASKED = {"spam": Noul(instructions="Spam?")}
# From Krippendorff's "Computing Krippendorff's Alpha-Reliability": a line for each of four raters.
TEXTBOOK = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]

pytestmark = pytest.mark.usefixtures("cli", "without_reports")


def rated(rows, seed):
    random = np.random.default_rng(seed)
    truth = random.random(rows) < 0.5
    people = {name: truth ^ (random.random(rows) < 0.1) for name in ("ann", "bo")}
    return pd.DataFrame({**people, "p": np.where(truth, 0.9, 0.1)})


@pytest.fixture(scope="module")
def fitted():
    return evaluate(rated(400, 0), ASKED, probabilities="p", raters={"spam": ["ann", "bo"]})


def task_of(data, kind, *raters):
    asked = {"y": QuestionSpec(kind, ("y",), question="Which?", raters=raters)}
    return load_tasks(data, asked, Fields(state=None), optional=Fields().document_at)["y"]


def test_alpha_has_the_textbook_values():
    ratings = [[int(cell) for cell in row if cell != "."] for row in zip(*TEXTBOOK, strict=True)]
    assert alpha(ratings, ordinal=False) == pytest.approx(0.743, abs=5e-4)
    assert alpha(ratings, ordinal=True) == pytest.approx(0.815, abs=5e-4)
    assert alpha([[1, 1], [1], [2]], ordinal=False) is None


def test_copies_in_one_group_do_not_narrow_alpha():
    ratings = rated(60, 0)[["ann", "bo"]].to_numpy(int).tolist()
    once, thrice = (
        estimate_alpha(ratings * copies, np.tile(np.arange(60), copies), 0, ordinal=False)
        for copies in (1, 3)
    )
    assert once.high - once.low == pytest.approx(thrice.high - thrice.low, rel=0.05)


def test_the_label_is_the_majority_however_each_person_spells_it():
    rows = [["Yes", "y", "no"], ["yes", "no", None], [None, "?", "0"], [None] * 3, ["n", 1, True]]
    frame = pd.DataFrame(rows, columns=["a", "b", "c"]).assign(other=1)
    task = task_of(frame, "noul", "a", "b", "c")
    assert [(row.row, row.label) for row in task.examples] == [(0, 1), (2, 0), (4, 1)]
    assert task.left_out == {TIED: 1, "without a label": 1}
    with pytest.raises(OtsError, match="index 0: the label 'maybe'"):
        task_of(frame.replace("no", "maybe"), "noul", "a", "b", "c")


def test_a_cell_may_hold_a_list_of_labels():
    path = ROOT / "tests/fixtures/cases/argilla-disagreement.jsonl"
    lists = [json.loads(line)["label.responses"] for line in path.read_text().splitlines()]
    task = task_of(path, "choice", "label.responses")
    assert len(task.ties) == sum(len(set(each)) > 1 for each in lists) > 0
    assert set(task.examples[0].votes) == {"u1", "u2"}
    as_text = pd.DataFrame({"all": ["[1, 0, 1]", "['0', '0', '1']", "[0 1]", "[true, null]"]})
    assert task_of(as_text, "noul", "all").labels.tolist() == [1, 0, 1]


def test_the_ceiling_and_the_model_count_the_tied_rows_too(fitted):
    frame, results = rated(400, 0), fitted.results["spam"]
    ties, ann = int((frame.ann != frame.bo).sum()), results.raters.by_rater["ann"]
    assert (results.task.left_out, results.raters.ties, ann.rows) == ({TIED: ties}, ties, 400)
    assert ann.rater.value == pytest.approx(1 - ties / 400)
    assert ann.model.value == pytest.approx(((frame.p > 0.5) == frame.bo).mean())
    assert results.raters.alpha.low < 0.64 < results.raters.alpha.high


def test_a_language_model_answers_the_tied_rows(engine):
    frame = rated(24, 1).assign(text=[f"note {at * 7919 % 1009}" for at in range(24)])
    result = evaluate(frame, ASKED, model=engine, raters=["ann", "bo"], head="never")
    raters = result.results["spam"].raters
    assert raters.ties and raters.overall.rows == 48


def test_an_audit_takes_the_raters_that_are_named_remembered_or_absent(fitted, cli, tmp_path):
    later = rated(300, 1)
    agreed = later[later.ann == later.bo]
    remembered = audit(later, fitted.calibration).results.questions["spam"]
    assert (remembered.rows, remembered.left_out) == (len(agreed), {TIED: 300 - len(agreed)})
    alone = agreed.assign(spam=agreed.ann, ann=None).drop(columns="bo")
    assert audit(alone, fitted.calibration).results.questions["spam"].checks == remembered.checks

    later.rename(columns={"ann": "cy", "bo": "di"}).to_csv("later.csv")
    fitted.calibration.save("calibration.json")
    cli(ots_audit, "later.csv", "--calibration", "calibration.json", "--raters", "cy", "di")
    named = json.loads((tmp_path / "outputs/audit/audit.json").read_text())["questions"]["spam"]
    assert named["left_out"] == remembered.left_out


def test_an_answer_that_is_no_option_is_counted_once_a_row(caplog):
    frame = rated(40, 0).assign(said=["maybe", "yes", "no", "no"] * 10)
    result = evaluate(frame, ASKED, answers="said", raters=["ann", "bo"])
    assert "that are no option: 10 " in caplog.text
    expected = (frame.said == frame.bo.map({True: "yes", False: "no"})).mean()
    assert result.results["spam"].raters.by_rater["ann"].systems["said"].value == expected


def test_picked_rows_have_a_column_for_each_rater(fitted):
    chosen = predict(rated(50, 2)[["p"]], fitted.calibration, pick=5)
    assert {"ann", "bo"} <= set(chosen) and "spam" not in chosen


def test_a_list_of_label_columns_says_which_was_used(run, tmp_path, caplog):
    rated(60, 0).to_csv("rows.csv")
    task = "task=file", "task.path=rows.csv", "task.question=Spam", "task.probability=p"
    with caplog.at_level(logging.WARNING):
        results = run("model=columns", *task, "task.label=[gone,bo,ann]")
    assert results["task"]["label"] == "bo"
    assert any("'bo'" in note and "task.raters" in note for note in results["notes"])


def test_a_column_that_only_numbers_the_labels_is_not_taken_for_a_second_rater(run):
    rows = rated(60, 0)
    rows.assign(number=pd.factorize(rows["bo"])[0]).to_csv("rows.csv")
    task = "task=file", "task.path=rows.csv", "task.question=Spam", "task.probability=p"
    results = run("model=columns", *task, "task.label=[bo,number]")
    assert not any("task.raters" in note for note in results["notes"])
