"""Picked rows never certify or are audited, whatever becomes of the column that marks them."""

import pandas as pd
import polars as pl
import pytest

from ots.cli.predict import main
from ots.evaluation import audit, evaluate, predict
from tests.backlog.test_predict import CASES, with_text
from tests.evaluation.made_up import REFUND, evaluated, nouls

LABELLED = with_text(nouls(300))
NEW = with_text(nouls(400, seed=1), "new")


@pytest.fixture(scope="module")
def refund():
    return evaluated(LABELLED).calibration


@pytest.fixture(scope="module")
def without_text():
    return evaluated(nouls(300)).calibration


def labelled_picks(backlog, calibration, count=60, **keywords):
    keywords = {"pick": count, "random_share": 0.5} | keywords
    chosen = predict(backlog.drop(columns="refund"), calibration, **keywords)
    return chosen.assign(refund=backlog.refund)


def left_out(frame, calibration, **keywords):
    return audit(frame, calibration, **keywords).results.questions["refund"].left_out


def groups(frame, **keywords):
    return evaluated(frame, **keywords).results["refund"].task.groups


@pytest.mark.parametrize(
    "lost", [["ots_sample"], ["ots_sample", "ots_row"], ["ots_sample", "text"]]
)
def test_the_store_remembers_what_the_table_has_lost(refund, without_text, lost, tmp_path):
    has_text = lost == ["ots_sample"]
    backlog = NEW.drop(columns="text") if "ots_row" in lost else NEW
    calibration = without_text if "ots_row" in lost else refund
    labelled_picks(backlog, calibration).to_csv("next.csv", index=False)
    chosen = pd.read_csv("next.csv")
    bare = chosen.drop(columns=lost)
    found = audit(bare, calibration).results
    assert found.questions["refund"].left_out == {"picked": 30}
    assert "remembers that 30 of the rows were picked" in found.warnings[0]
    assert not left_out(bare, calibration, cache_dir="another")

    earlier = LABELLED if has_text else nouls(300)
    result = evaluated(pd.concat([earlier, bare], ignore_index=True))
    assert (result.predictions.role[300:] == "fit").tolist() == (
        chosen.ots_sample == "picked"
    ).tolist()
    assert any("remembers that 30" in note for note in result.results["refund"].notes)
    (stored,) = (tmp_path / ".ots_cache").rglob("*.json")
    assert "new number" not in stored.read_text()


def test_a_random_draw_outranks_an_earlier_pick(refund):
    chosen = labelled_picks(NEW, refund)
    assert not left_out(chosen.assign(ots_sample="random"), refund)
    labelled_picks(
        NEW.loc[chosen.index[chosen.ots_sample == "picked"][:10]], refund, 10, random_share=1
    )
    assert left_out(chosen.drop(columns="ots_sample"), refund) == {"picked": 20}


def test_one_pick_does_not_hide_a_common_document(refund):
    common = labelled_picks(NEW, refund).query("ots_sample == 'picked'")[:1]
    assert not left_out(pd.concat([common] * 20).drop(columns="ots_sample"), refund)


def test_coarse_probabilities_name_no_row():
    calibration = evaluated(nouls(300).round(1)).calibration
    chosen = labelled_picks(nouls(400, seed=1).round(1), calibration)
    assert groups(pd.concat([nouls(300).round(1), chosen])) == 360
    assert left_out(chosen.drop(columns="ots_sample"), calibration) == {"picked": 30}
    assert not left_out(chosen[["refund", "p_refund"]].drop_duplicates("p_refund"), calibration)


@pytest.mark.parametrize("way", ["xlsx", "csv", "pandas", "polars"])
def test_a_column_without_its_heading_still_marks_its_rows(without_text, way):
    named, unnamed = CASES / "picked-named.xlsx", CASES / "picked-unnamed.xlsx"
    frame = pd.read_excel(unnamed, engine="openpyxl")
    frame.set_axis([*frame.columns[:3], ""], axis=1).to_csv("rows.csv")
    data = {"xlsx": unnamed, "csv": "rows.csv", "pandas": frame, "polars": pl.from_pandas(frame)}
    found, expected = (audit(each, without_text).results for each in (data[way], named))
    assert found.questions == expected.questions
    assert found.questions["refund"].left_out == {"picked": 20}
    found, expected = (
        evaluate(each, REFUND, probabilities={"refund": "p_refund"}).predictions.role.tolist()
        for each in (data[way], named)
    )
    assert found == expected and found.count("fit") == 20


def test_without_documents_each_round_has_new_rows(without_text):
    backlog = nouls(400, seed=1)
    first = labelled_picks(backlog, without_text)
    pd.testing.assert_frame_equal(labelled_picks(backlog, without_text), first)
    refitted = evaluated(pd.concat([nouls(300), first])).calibration
    second = labelled_picks(backlog.sort_values("p_refund"), refitted)
    assert len(second) == 60 and not set(first.index) & set(second.index)


def test_the_command_names_rows_that_have_no_document(cli, without_text):
    without_text.save("c.json")
    pd.DataFrame({"p_refund": [0.7] * 30}).to_csv("in.csv", index=False)
    cli(main, "in.csv", "--calibration", "c.json", "--output", "out.csv", "--pick", 20)
    found = pd.read_csv("out.csv")
    assert list(found.columns) == ["p_refund", "refund", "ots_row", "ots_sample"]
    assert found.ots_row.nunique() == 20


@pytest.mark.parametrize("lost", [[], ["ots_row"], ["ots_row", "ots_sample"]])
def test_copies_of_a_chosen_row_are_one_group(without_text, lost):
    chosen = labelled_picks(nouls(400, seed=1), without_text).drop(columns=lost)
    assert groups(pd.concat([nouls(300), chosen, chosen])) == 360


def test_rows_with_one_id_are_one_group():
    frame = nouls(200).round(1).assign(ticket=range(200))
    assert groups(pd.concat([frame, frame[:50]]), id="ticket") == 200


def test_examples_in_the_prompt_leave_picked_rows_picked(engine):
    frame = LABELLED[:100].assign(ots_sample=["picked", "random"] * 50)
    result = evaluate(frame, REFUND, model=engine, examples=2, head="never", encoder=None)
    roles = result.predictions.role
    marks = frame.ots_sample[roles.index]
    assert set(roles[marks == "picked"]) == {"fit"} and "certify" in set(roles[marks == "random"])
