"""Several labels a row, from fitting to predicting, picking and auditing."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, precision_recall_fscore_support

from ots import Calibration, Engine, Multi, Noul, OtsError
from ots.cli.predict import main as ots_predict
from ots.cli.report import main as ots_report
from ots.evaluation import audit, evaluate, predict
from ots.jobs.evaluate.multi import choose_cutoffs

SHARES = {"tax": 0.4, "legal": 0.25, "fraud": 0.004, "never": 0}
COMMON = ["tax", "legal"]


def tagged(labels, rows=500, seed=0):
    random = np.random.default_rng(seed)
    applies = {name: random.permutation(rows) < SHARES[name] * rows for name in labels}
    frame = pd.DataFrame(
        {f"p_{name}": expit(random.normal(2.8 * (own - 0.5))) for name, own in applies.items()}
    )
    return frame.assign(tags=[[name for name in labels if applies[name][at]] for at in range(rows)])


def fit(labels, **keywords):
    columns = {"tags": {name: f"p_{name}" for name in labels}}
    asked = {"tags": Multi(instructions="Which topics?", criteria=labels)}
    return evaluate(tagged(labels), asked, probabilities=columns, **keywords)


@pytest.fixture(scope="module")
def common():
    return fit(COMMON)


@pytest.fixture(scope="module")
def with_rare():
    return fit(list(SHARES))


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_label_is_certified_as_its_own_noul_would_be(common):
    frame = tagged(COMMON)
    frame["legal"] = ["legal" in own for own in frame.tags]
    alone = evaluate(frame, {"legal": Noul()}, probabilities="p_legal")
    own, expected = common.results["tags"].labels["legal"], alone.results["legal"].threshold
    assert 0 < own.threshold.coverage == expected.coverage < 1
    assert own.threshold.min_probability == expected.min_probability
    assert own.automated.value == pytest.approx(alone.predictions.automated.mean())


def test_the_summary_agrees_with_scikit_learn(common):
    rows, table = common.predictions, common.table.fillna({"label": "all"})
    value = table.set_index(["label", "metric"]).value
    by_label = [rows[rows.multi_label == name] for name in COMMON]
    truth = np.column_stack([each.label for each in by_label])
    found = np.column_stack([each.answer == "yes" for each in by_label])
    scores = precision_recall_fscore_support(truth, found)
    for metric, expected in zip(("precision", "recall", "f1"), scores, strict=False):
        assert [value[name, metric] for name in COMMON] == pytest.approx(expected)
    assert value["all", "f1"] == pytest.approx(f1_score(truth, found, average="micro"))
    assert value["all", "macro_f1"] == pytest.approx(f1_score(truth, found, average="macro"))
    whole = np.all([each.automated for each in by_label], axis=0)
    assert value["all", "automated"] == pytest.approx(whole.mean())
    assert value["all", "automated_wrong"] == pytest.approx((truth != found)[whole].any(1).mean())
    assert "Each label has its own promise" in common.verdict


def test_the_cutoffs_come_near_the_best_f1_and_far_above_that_of_one_half():
    random = np.random.default_rng(0)
    shares = expit(random.normal([-1.5, -3, -4, -5], 1.2, (20_000, 4)))
    truth = random.random(shares.shape) < shares

    def merit(cutoffs):
        return sum(
            weight * f1_score(truth, shares >= cutoffs, average=average)
            for weight, average in ((1, "micro"), (0.4, "macro"))
        )

    chosen = np.array(choose_cutoffs(list(shares.T)))
    rivals = [chosen * np.exp(random.normal(0, 0.3, 4)) for _ in range(12)]
    assert merit(chosen) > max(merit(0.5) + 0.15, max(map(merit, rivals)) - 0.01)
    assert choose_cutoffs([np.array([0.0, 1.0]), np.full(2, 1e-4)]) > [0.49, 1e-2]


def test_a_label_under_one_half_is_given_and_is_never_automated(common):
    (rule, _), cutoff = common.calibration.corrections, common.results["tags"].labels["tax"].cutoff
    assert rule.cutoff == cutoff < 0.49 and common.calibration.format_version == 4
    lax = rule.threshold.model_copy(update={"min_probability": 0, "held_back": None})
    yes = np.array([cutoff - 0.01, cutoff + 0.005, 0.51])
    decided = rule.model_copy(update={"threshold": lax}).decide(np.log([1 - yes, yes]).T)
    assert decided.answers == ["no", "yes", "yes"]
    assert decided.automatable.tolist() == [True, False, True]


def test_under_a_split_the_cutoffs_owe_nothing_to_the_rows_that_test():
    frame, columns = tagged(COMMON), {"tags": {name: f"p_{name}" for name in COMMON}}
    asked = {"tags": Multi(instructions="Which topics?", criteria=COMMON)}

    def fitted(rows):
        return evaluate(rows, asked, probabilities=columns, certify="split", risk=0.2)

    first = fitted(frame)
    tested = np.unique(first.predictions.query("role == 'certify'").row)[:60]
    frame.loc[tested, "tags"] = pd.Series([["tax"]] * 60, tested)
    before, after = ([r.cutoff for r in e.calibration.corrections] for e in (first, fitted(frame)))
    assert len(tested) == 60 and before == after


def test_the_verdict_leads_with_the_rows_that_need_no_person(common, with_rare):
    whole = common.predictions.groupby("row").automated.all().mean()
    assert common.verdict.startswith(f"{whole:.0%} of rows need no person.")
    assert with_rare.verdict.startswith("No work is saved")
    assert "answer your unlabelled rows" not in with_rare.verdict


def test_the_answer_is_the_list_and_any_doubt_needs_a_person(common):
    frame = pd.DataFrame(
        {
            "p_tax": [0.999, 0.001, 0.999, 0.999, None],
            "p_legal": [0.999, 0.001, 0.62, 0.62, 0.5],
            "tags": [None, "", "?", "Legal; patents", "none"],
        }
    )
    found = predict(frame, common.calibration)
    assert found.tags_answer.tolist()[:2] == [["tax", "legal"], []]
    assert found.tags_needs_person.tolist() == [False, False, True, True, True]
    assert found.tags_unsure.tolist() == [[], [], ["legal"], ["legal"], None]
    assert found.tags_reason.tolist()[3:] == ["below the threshold", "a probability is blank"]
    assert found.tags_final.tolist() == [["tax", "legal"], [], None, ["legal", "patents"], []]
    renamed = predict(frame.rename(columns={"tags": "topics"}), common.calibration, label="topics")
    assert renamed.topics_final.tolist() == found.tags_final.tolist()


def test_a_rare_label_neither_stops_the_run_nor_vanishes(with_rare, caplog):
    results = with_rare.results["tags"]
    assert {name: each.rows for name, each in results.labels.items()} == {
        name: 500 * share for name, share in SHARES.items()
    }
    assert results.labels["fraud"].recall.high > 0.5  # Two rows say little, whatever their answers.
    assert results.uncertified == ["fraud", "never"]
    assert "a person must still check 'fraud' and 'never'" in with_rare.verdict
    sure = pd.DataFrame({f"p_{name}": [0.001] for name in SHARES})
    (row,) = predict(sure, with_rare.calibration).itertuples()
    assert (row.tags_unsure, row.tags_reason) == (["fraud", "never"], "no threshold was certified")
    assert caplog.text.count("has no threshold") == 1


def test_miss_names_a_label_that_may_be_lost_or_must_be_kept():
    result = fit(["tax", "fraud", "never"], miss={"fraud": 1, "never": 1, "Tax": 0.02})
    labels = result.results["tags"].labels
    assert [each.threshold.miss for each in labels.values()] == [{"yes": 0.02}, None, None]
    assert not result.results["tags"].uncertified
    assert "miss most of the rows that have 'fraud' or 'never'" in result.verdict


def test_picking_skips_labelled_rows_and_adds_one_column(common):
    backlog = tagged(COMMON, 8, seed=1)
    assert list(predict(backlog.drop(columns="tags"), common.calibration, pick=3))[2] == "tags"
    partly = backlog.assign(tags=["none", "tax", [], *[None] * 5])
    assert sorted(predict(partly, common.calibration, pick=5).index) == [3, 4, 5, 6, 7]


def test_an_audit_tests_each_label_and_names_a_new_one(common):
    later = tagged(COMMON, seed=1)
    later["p_legal"] = 1 - later.p_legal
    later["tags"] = [";".join(own) or "patents" for own in later.tags]
    found = audit(later, common.calibration).results
    assert found.questions["tags: legal"].verdict == found.verdict == "broken"
    assert found.questions["tags: tax"].verdict != "broken"
    assert any("'patents'" in each for each in found.warnings)
    with pytest.raises(OtsError, match="'legall' is no option, and looks like 'legal'"):
        audit(later.replace({"patents": "legall"}), common.calibration)


def test_a_label_that_no_row_has_does_not_make_new_rows_look_like_the_fitted_ones(with_rare):
    found = audit(tagged(list(SHARES), seed=1), with_rare.calibration).results
    assert [each.seen_rows for each in found.questions.values()] == [None] * len(SHARES)


def test_the_commands_beside_another_question(cli, capsys, tmp_path):
    from experiments.run import main as ots_run

    frame = tagged(COMMON, 200)
    frame.assign(tax=["tax" in own for own in frame.tags]).to_csv("rows.csv", index=False)
    questions = (
        "{tags:{type:multi,question:Topics,probability:{tax:p_tax,legal:p_legal}},"
        "tax:{question:Tax,probability:p_tax}}"
    )
    task = ["task=file", "task.path=rows.csv", f"+task.questions={questions}"]
    cli(ots_run, "hydra.run.dir=out", "model=columns", *task)
    assert "Each label has its own promise" in (tmp_path / "out/report.md").read_text()
    own = tmp_path / "out/questions/tags"
    assert json.loads((own / "calibration.json").read_text())["format_version"] == 4
    cli(ots_report, own, "--output", "again")
    assert "| legal | 50 |" in (tmp_path / "again/report.md").read_text()

    cli(ots_predict, "rows.csv", "--calibration", "out/calibration.json", "--output", "a.parquet")
    assert capsys.readouterr().out.count("rows automated (") == 2
    assert list(map(list, pd.read_parquet("a.parquet").tags_final)) == frame.tags.tolist()


def test_a_model_answers_each_label_as_the_engine_does(engine, tiny_model):
    frame = pd.DataFrame(
        {"text": [f"note {at}" for at in range(12)], "tags": ["a", "a;b", "none"] * 4}
    )
    topics = Multi(instructions="Which?", criteria={"a": "the first", "b": None})
    result = evaluate(frame, {"tags": topics}, model=engine, head="never")
    result.calibration.save("c.json")
    served = Engine(tiny_model, backend="torch", calibration=Calibration.load("c.json"))
    answers = served.ask("note 99", topics.nouls()).answers
    (row,) = predict(pd.DataFrame({"text": ["note 99"]}), "c.json", model=engine).itertuples()
    assert row.tags_answer == [name for name, each in answers.items() if each.noul > 0.5]
    least = min(max(each.noul, 1 - each.noul) for each in answers.values())
    assert row.tags_probability == pytest.approx(least, abs=1e-3)
    with pytest.raises(OtsError, match=r"nouls\(\)"):
        engine.ask("note", {"tags": topics})
