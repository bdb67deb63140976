"""Other tools' exports, encodings, and values or cells far from the rest."""

import json
import subprocess
import sys

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from ots import Noul, OtsError
from ots.tables.columns import Column, Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec
from tests.tables.test_cases import CASES, answers, labelled, load, pairs
from tests.tables.test_rows import copy

ASKED = {"label": QuestionSpec.of(Noul(instructions="Refund?"), "label")}


def documents(path, document="text", **fields):
    task = load_tasks(
        path,
        ASKED,
        Fields(state=document, **fields),
        keep_unlabelled=True,
        optional=[Column("label", ("label",))],
    )["label"]
    return [row.document for row in task.examples]


@pytest.mark.parametrize(
    ("name", "encoding"), [("excel-1252.csv", "cp1252"), ("excel-unicode-text.txt", "utf-16")]
)
def test_an_encoding_is_offered_and_then_read(name, encoding):
    with pytest.raises(OtsError, match=r"line \d: the bytes .* are not UTF-8") as caught:
        documents(CASES / name, "message")
    assert f"--encoding {encoding}" in caught.value.worded("flag")
    assert documents(CASES / name, "message", encoding=encoding)[0] == "I\u2019d like my £20 back"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "shift_jis"])
def test_json_takes_an_encoding_too(tmp_path, encoding):
    bom = "\ufeff" if encoding.startswith("utf") else ""
    (tmp_path / "a.jsonl").write_text(bom + '{"text": "返金"}\n', encoding=encoding)
    assert documents(tmp_path / "a.jsonl", encoding=encoding) == ["返金"]


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("klingon", "no text encoding 'klingon'"),
        ("hex", "no text encoding 'hex'"),
        ("utf-16", "is not utf-16"),
        ("ascii", "line 2: the bytes .* are not ascii"),
    ],
)
def test_a_wrong_encoding_is_explained(encoding, message):
    with pytest.raises(OtsError, match=message):
        documents(CASES / "excel-1252.csv", "message", encoding=encoding)


def with_stray_cell(path, cell, sheet="data", value="x"):
    with xlsxwriter.Workbook(path) as book:
        sheets = {name: book.add_worksheet(name) for name in ("data", "notes")}
        sheets["data"].write_column(0, 0, ["text", "a", "b"])
        sheets[sheet].write("A1", "text" if sheet == "data" else "Notes")
        sheets[sheet].write(cell, value, book.add_format({"bold": True}))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_a_stray_cell_is_named_without_taking_the_memory(tmp_path):
    paths = [
        with_stray_cell(tmp_path / "a.xlsx", "CQ1048576"),
        with_stray_cell(tmp_path / "b.xlsx", "XFD1048576", "notes"),
    ]
    program = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
from ots import OtsError
from ots.tables.columns import Fields
from ots.tables.spec import QuestionSpec
from ots.tables.load import load_tasks
for path in sys.argv[1:]:
    try:
        load_tasks(path, {"y": QuestionSpec("noul", ("text",), "Is it?")}, Fields())
    except OtsError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, check=True)
    first, second = run.stdout.decode().splitlines()
    assert "the sheet 'data' reaches as far as CQ1048576" in first
    assert "'notes' reaches as far as XFD1048576" in second and "sheet=" in second
    assert documents(paths[1], sheet="data") == ["a", "b"]


@pytest.mark.parametrize(("cell", "value"), [("CQ1048576", None), ("XFD2", "x"), ("C9000", "x")])
def test_a_far_format_or_a_nearer_stray_cell_is_harmless(tmp_path, cell, value):
    assert documents(with_stray_cell(tmp_path / "a.xlsx", cell, value=value)) == ["a", "b"]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([0, 0, 2**31 - 1], pa.date32()),
        pa.array([0, 0, -800_000], pa.date32()),
        pa.array([0, 0, 2**63 - 1], pa.timestamp("us")),
        pa.array([0, 0, 2**50], pa.timestamp("ms", "UTC")),
        pa.array([0, 0, 2**62], pa.duration("s")),
        pa.array([[0], [], [2**31 - 1]], pa.list_(pa.date32())),
    ],
)
def test_a_time_beyond_python_s_is_named(tmp_path, values):
    pq.write_table(pa.table({"text": [*"abc"], "when": values}), path := tmp_path / "a.parquet")
    assert documents(path) == [*"abc"]
    message = r"a\.parquet, row 3: .* column 'when' cannot be read"
    with pytest.raises(OtsError, match=message):
        documents(path, group="when")
    with pytest.raises(OtsError, match=message):
        copy(path, tmp_path / "b.csv")


def test_a_frame_or_a_sheet_may_hold_such_a_time(tmp_path):
    far = pd.Series(["20000-01-01"], dtype=object).to_numpy().astype("datetime64[s]")
    assert documents(pd.DataFrame({"text": ["a"], "when": far}), group="when") == ["a"]
    backed = pa.table({"text": ["a"], "when": pa.array([2**31 - 1], pa.date32())})
    with pytest.raises(OtsError, match="column 'when' cannot be read"):
        documents(backed.to_pandas(types_mapper=pd.ArrowDtype), group="when")
    book = openpyxl.Workbook()
    for row in (["text", "when"], ["a", 1e9]):
        book.active.append(row)
    book.active["B2"].number_format = "yyyy-mm-dd"
    book.save(tmp_path / "a.xlsx")
    assert documents(tmp_path / "a.xlsx", group="when") == ["a"]
    for days in (1e15, -1e15):
        book.active["B2"], book.active["B2"].number_format = days, "[h]:mm:ss"
        book.save(tmp_path / "a.xlsx")
        with pytest.raises(OtsError, match=r"a\.xlsx, row 2: a date or duration .* cannot be read"):
            documents(tmp_path / "a.xlsx")


def test_a_rejected_suggestion_is_the_other_of_two_labels():
    records = list(map(json.loads, (CASES / "prodigy-rejected.jsonl").read_text().splitlines()))
    accepted = [each for each in records if each["answer"] == "accept"]
    other = {"billing": "shipping", "shipping": "billing"}
    assert pairs(load("prodigy-rejected.jsonl")) == [
        (each["text"], each["label"] if each in accepted else other[each["label"]])
        for each in records
    ]
    verdicts = load("prodigy-rejected.jsonl", "noul", "answer", options=["reject", "accept"])
    assert (len(verdicts.examples), verdicts.labels.sum()) == (12, len(accepted))


def test_another_column_of_answers_is_no_verdict():
    frame = labelled([*"xy"]).assign(answer=["reject", "We will call you"], Answer="")
    assert answers(load(frame)) == [*"xy"]


@pytest.mark.parametrize("name", ["doccano-two-labels.csv", "label-studio-two-choices.csv"])
def test_two_labels_in_a_cell_make_no_option(name):
    with pytest.raises(OtsError, match=r"row 14: .*several labels \('billing', 'shipping'\)"):
        load(name)


def test_label_studio_s_full_export_is_named(tmp_path):
    frame = pd.read_json(CASES / "label-studio-full.json").map(json.dumps)
    frame.to_csv(tmp_path / "a.csv")
    with pytest.raises(OtsError, match=r"no column 'text'.*JSON-MIN"):
        load("label-studio-full.json")
    for data in ("label-studio-full.json", tmp_path / "a.csv"):
        with pytest.raises(OtsError, match=r"is a whole record.*JSON-MIN"):
            load(data, label="annotations", state="data")


def test_a_disagreement_may_be_several_people_s_labels():
    with pytest.raises(OtsError, match=r"line 4: .*several people's labels: then name .*raters"):
        load("argilla-disagreement.jsonl", label="label.responses")
