"""Rows to label when there is no calibration yet, and the drop-down lists in label cells."""

import openpyxl
import pandas as pd
import pytest

from ots import OtsError
from ots.cli.predict import main
from ots.evaluation import evaluate, predict
from ots.tables.columns import Fields
from ots.tables.rows import Rows
from tests.evaluation.made_up import REFUND, TEAMS, choices, evaluated

ROWS = pd.DataFrame({"text": [f"message {at}" for at in range(400)]}, index=range(1000, 1400))


def drop_downs(path):
    """The options that are offered, by the range of cells."""
    book, found = openpyxl.load_workbook(path), {}
    for rule in book.worksheets[0].data_validations.dataValidation:
        sheet, _, cells = rule.formula1.partition("!")
        options = [row[0].value for row in book[sheet][cells]] if cells else None
        found[str(rule.sqref)] = options or rule.formula1.strip('"').split(",")
    return found


def test_the_sample_is_random_and_ready_to_fill_in(caplog):
    sample = predict(ROWS, pick=100, label="refund")
    assert list(sample) == ["text", "refund", "ots_sample"]
    assert sample.text.equals(ROWS.text[sample.index]) and sample.index.is_unique
    assert sample.refund.isna().all() and set(sample.ots_sample) == {"random"}
    assert 35 < (sample.index < 1200).sum() < 65 and not sample.index.is_monotonic_increasing
    assert "about 300 labels" in caplog.text and "±10 percentage points" in caplog.text
    assert predict(ROWS, pick=150, label="refund").head(100).equals(sample)
    assert not predict(ROWS, pick=100, label="refund", seed=1).equals(sample)


def test_labelled_and_blank_rows_are_not_drawn(caplog):
    rows = pd.DataFrame({"text": ["a", " ", "c", "d"], "Refund": ["yes", None, None, ""]})
    sample = predict(rows, pick=3, label="refund")
    assert sorted(sample.text) == ["c", "d"] and list(sample) == ["text", "Refund", "ots_sample"]
    assert "Only 2 rows" in caplog.text


def test_the_blank_that_r_writes_is_no_label_unless_it_is_an_option():
    rows = pd.DataFrame({"text": ["a", "b", "c"], "region": ["EU", "NA", None]})
    assert sorted(predict(rows, pick=3, label="region").text) == ["b", "c"]
    assert list(predict(rows, pick=3, label="region", options=["EU", "NA"]).text) == ["c"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "takes a calibration.*pick=300"),
        ({"pick": 5}, 'label="NAME"'),
        ({"pick": 0, "label": "refund"}, "1 or more"),
        ({"pick": 5, "label": "refund", "random_share": 0.5}, "Leave out random_share="),
        ({"pick": 5, "label": "text"}, "no row to draw"),
        ({"pick": 5, "label": "refund", "state": "body"}, "no column 'body'"),
        ({"pick": 5, "label": "refund", "options": {"team": ["a"]}}, "list of options"),
    ],
)
def test_a_mistake_is_named(keywords, message):
    with pytest.raises(OtsError, match=message):
        predict(ROWS, **keywords)


@pytest.mark.parametrize(
    "options",
    [
        ["no", "yes"],
        ["text", "late, or lost", '=say "hi"', "1-2"],
        [f"intent {n}" for n in range(77)],
    ],
)
def test_a_workbook_offers_the_options_and_reads_back(options, cli, capsys):
    ROWS.to_csv("rows.csv", index=False)
    flags = [f"--option={each}" for each in options]
    cli(main, "rows.csv", "--pick", 20, "--label", "refund", *flags)
    assert drop_downs("to-label.xlsx") == {"B2:B21": options}
    assert f"about {max(300, 10 * len(options))} labels" in capsys.readouterr().out
    assert Rows("to-label.xlsx", Fields(state="text"), whole=True).count == 20


def test_a_calibration_supplies_the_options(cli):
    evaluated(choices(200)).calibration.save("team.json")
    choices(30, seed=1).assign(team=None).to_csv("rows.csv", index=False)
    cli(main, "rows.csv", "--calibration", "team.json", "--output", "all.xlsx")
    cli(main, "rows.csv", "--calibration", "team.json", "--output", "some.xlsx", "--pick", 10)
    assert drop_downs("all.xlsx") == {"E2:E31": TEAMS}
    assert drop_downs("some.xlsx") == {"E2:E11": TEAMS}


@pytest.mark.parametrize("rows", [ROWS, ROWS.assign(refund=None)], ids=["no column", "blank"])
def test_a_run_with_no_labels_points_to_the_first_sample(rows):
    with pytest.raises(OtsError, match=r"predict\(data, pick=300"):
        evaluate(rows.assign(p=0.5), REFUND, probabilities="p")
