"""`NAME_final`: the person's label, or else the automated answer, or else nothing."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

from ots.cli.predict import main
from ots.evaluation import predict
from tests.evaluation.made_up import COLUMNS, TEAMS, choices, evaluated

SURE_YES, UNSURE = 0.9999, 0.5


def labelled():
    shares = [SURE_YES, 1 - SURE_YES, UNSURE, UNSURE] * 100
    return pd.DataFrame({"refund": ["yes", "no"] * 200, "p_refund": shares})


@pytest.fixture(scope="module")
def refund():
    return evaluated(labelled()).calibration


def test_a_label_as_people_type_it_wins_over_the_answer(refund):
    typed = [" NO ", "n", "False", "['no']", "Maybe later", "yes;no", "", "?", "#N/A", None]
    frame = pd.DataFrame({"Refund ": typed, "p_refund": SURE_YES})
    assert predict(frame, refund).refund_final.tolist() == [
        *["no"] * 4,
        *["Maybe later", "yes;no"],
        *["yes"] * 4,
    ]


def test_a_blank_as_r_or_sql_writes_it_is_no_label(refund):
    frame = pd.DataFrame({"refund": ["NA", "NULL", "no"], "p_refund": SURE_YES})
    assert predict(frame, refund).refund_final.tolist() == ["yes", "yes", "no"]


def test_a_row_that_needs_a_person_is_blank_until_it_has_a_label(refund):
    frame = pd.DataFrame({"refund": [None, "Y", None, "Y"], "p_refund": [UNSURE] * 2 + [None] * 2})
    assert predict(frame, refund).refund_final.fillna("").tolist() == ["", "yes", "", "yes"]


def test_a_choice_keeps_a_label_that_is_no_option():
    calibration = evaluated(frame := choices(300)).calibration
    backlog = frame[list(COLUMNS["team"].values())][:2].assign(
        team=[f"{TEAMS[0].upper()}.", "Legal"]
    )
    assert predict(backlog, calibration).team_final.tolist() == [TEAMS[0], "Legal"]


@pytest.mark.parametrize(
    ("labels", "final"),
    [
        ([False, None, None], [False, True, None]),
        ([0.0, None, 7.0], [0, 1, 7]),
        (["no", None, "?"], ["no", "yes", None]),
    ],
)
def test_it_has_the_type_of_the_labels(labels, final, cli):
    fitted = labelled()
    fitted["refund"] = fitted.refund.map({"no": final[0], "yes": final[1]})
    evaluated(fitted).calibration.save("c.json")
    pd.DataFrame({"refund": labels, "p_refund": [SURE_YES, SURE_YES, UNSURE]}).to_parquet(
        "in.parquet"
    )
    cli(main, "in.parquet", "--calibration", "c.json", "--output", "out.parquet")
    assert repr(pq.read_table("out.parquet")["refund_final"].to_pylist()) == repr(final)


def test_a_word_among_booleans_makes_the_column_text():
    fitted = labelled()
    calibration = evaluated(fitted.assign(refund=fitted.refund == "yes")).calibration
    frame = pd.DataFrame({"refund": [False, "ask Legal", None], "p_refund": SURE_YES})
    assert predict(frame, calibration).refund_final.tolist() == ["false", "ask Legal", "true"]


def test_it_needs_the_label_column_and_replaces_no_column(refund, caplog):
    frame = pd.DataFrame({"p_refund": [SURE_YES]})
    assert "refund_final" not in predict(frame, refund)
    own = predict(frame.assign(refund="no", refund_final="mine"), refund)
    assert own.refund_final.tolist() == ["mine"]
    assert "already has a column 'refund_final'" in caplog.text


def test_the_command_warns_against_counting(refund, cli, capsys):
    refund.save("c.json")
    pd.DataFrame({"p_refund": [SURE_YES]}).to_csv("in.csv", index=False)
    cli(main, "in.csv", "--calibration", "c.json", "--output", "out.csv")
    (line,) = [each for each in capsys.readouterr().out.splitlines() if "biased" in each]
    assert "study=shares" in line
