"""Columns that hold several labels a row, as people and programs write them."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ots import Multi, OtsError
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec
from tests.support import FIXTURES

LISTS = [["a"], ["a", "b"], [], None, ["b"]]
READ = {0: ["a"], 1: ["a", "b"], 2: [], 4: ["b"]}


def table(cells):
    return pd.DataFrame({"text": [f"row {at}" for at in range(len(cells))], "label": cells})


def tasks_of(data, criteria=None, **keywords):
    asked = QuestionSpec.of(Multi(instructions="Which?", criteria=criteria), "label", **keywords)
    return list(load_tasks(data, {"label": asked}, Fields()).values())


def read(data, criteria=None, **keywords):
    """Each labelled row's labels, by its position."""
    found = {}
    for task in tasks_of(data, criteria, **keywords):
        for row in task.examples:
            found.setdefault(row.row, []).extend([task.spec.part.label] if row.label else [])
    return found


@pytest.mark.parametrize(
    "both",
    [
        *["a;b", "b, a", " A | B.", "a#b", "a\nb", "a;b;", "a\uff0cb", "a;a;b"],
        *['["a", "b"]', "['a', 'b']", "['a' 'b']", "[a, b]", "('a', 'b')", "{a,b}", 'c("a", "b")'],
        *['{"choices": ["a", "b"]}', {"choices": ["a", "b"]}, ("a", "b"), {"a", "b"}],
    ],
)
@pytest.mark.parametrize("criteria", [None, ["a", "b"]])
def test_every_way_to_write_two_labels_reads_alike(both, criteria):
    assert read(table(["a", both, "None", "", "b"]), criteria) == READ


def test_real_lists_read_alike_in_every_format(tmp_path):
    frame = table(LISTS)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "arrays.csv")
    frame.to_excel(tmp_path / "a.xlsx")
    for data in (frame, pl.from_pandas(frame), *tmp_path.iterdir()):
        assert read(data) == READ, data


@pytest.mark.parametrize("name", ["doccano-two-labels.csv", "label-studio-two-choices.csv"])
def test_the_labelling_tools_exports(name):
    lists = list(read(FIXTURES / "cases" / name).values())
    assert lists == [["billing"]] * 6 + [["shipping"]] * 6 + [["billing", "shipping"]] * 2


def test_a_mark_is_no_label_and_a_blank_is_explained(caplog):
    assert read(table(["a", "?", "#N/A", " ", "-"])) == {0: ["a"]}
    assert "Where no label applies, write none" in caplog.text


def test_na_is_a_label_only_if_the_options_list_it():
    assert read(table(["a", "NA", "none"]), ["a", "b"]) == {0: ["a"], 2: []}
    assert read(table(["a", "NA"]), ["a", "NA"]) == {0: ["a"], 1: ["NA"]}


def test_a_lone_label_in_a_json_list_loses_its_escapes():
    data = table([json.dumps([name]) for name in ["caf\u00e9", 'a "b"']])
    asked = {"label": QuestionSpec("choice", ("label",), "Which?")}
    assert load_tasks(data, asked, Fields())["label"].label_names == ['a "b"', "caf\u00e9"]


def test_a_name_may_hold_a_joint():
    cells = ["Tax, legal", "Tax, legal; C#", "#urgent"]
    assert read(table(cells)) == {0: ["Tax, legal"], 1: ["C#", "Tax, legal"], 2: ["#urgent"]}
    given = read(table(["Tax, legal, Tax", "C##Tax"]), ["Tax", "Tax, legal", "C#"])
    assert given == {0: ["Tax", "Tax, legal"], 1: ["Tax", "C#"]}


def test_none_is_a_label_only_if_the_options_list_it():
    assert read(table(["none", "none;a"]), ["a", "none"]) == {0: ["none"], 1: ["a", "none"]}
    with pytest.raises(OtsError, match=r"index 1: .* both that no label applies"):
        read(table(["none", "none;a"]))


def test_numbers_keep_their_type_and_may_count_the_options():
    numbers = table([[0], [0, 10], [2]])
    assert tasks_of(numbers)[0].spec.part.written == {"0": 0, "2": 2, "10": 10}
    assert read(table(["1,0", "[0 1]"])) == {0: ["0", "1"], 1: ["0", "1"]}
    counted = read(table(["1", "1,2"]), ["a", "b"], labels_are="positions")
    assert counted == {0: ["a"], 1: ["a", "b"]}


def test_a_dataset_names_its_classes():
    features = {"label": {"feature": {"names": ["a", "b"], "_type": "ClassLabel"}}}
    data = pa.Table.from_pandas(table([[0], [0, 1], [], None, [1]])).replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    assert read(data) == READ


@pytest.mark.parametrize(
    ("cells", "criteria", "message"),
    [
        (["a", "a;bb"], ["a", "b"], "index 1: the label 'bb' is not one of 'a', 'b'"),
        ([[0, 1, 0], [1, 1, 0]], None, "a yes or no for each label"),
        ([[{"result": []}]], None, "whole records.*JSON-MIN"),
        (["none", "[]"], None, "holds 0"),
        (["", None], ["a", "b", "c"], "no usable rows"),
        ([f"word {at}" for at in range(300)], None, "1 to 255 labels.* holds 300"),
        (["a", "NA", "none"], None, "index 1: the label NA may be a class"),
        (["a"], ["a", "A"], "differ only in case"),
    ],
)
def test_what_cannot_be_read_is_named(cells, criteria, message):
    with pytest.raises(OtsError, match=message):
        read(table(cells), criteria)


def test_a_choice_with_too_many_combinations_points_to_multi():
    cells = [f"l{one};l{other}" for one in range(20) for other in range(20)] + ["l0", "l1"]
    with pytest.raises(OtsError, match="several labels") as raised:
        load_tasks(table(cells), {"label": QuestionSpec("choice", ("label",), "Which?")}, Fields())
    assert "task.type=multi" in raised.value.worded("key")
