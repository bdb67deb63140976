"""Every row and column goes from any format to any other, as other libraries read them back."""

import csv
import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ots import OtsError
from ots.tables import write as writing
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.rows import Rows
from ots.tables.spec import QuestionSpec
from tests.support import memory_peaks

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
SUFFIXES = ["csv", "tsv", "xlsx", "jsonl", "parquet"]
TEXTS = ["007", " a, b ", "=1+1", "{=A1}", 'a "b"\r\nc\rd', "NA", "é\t😀", "<r>x</r>", "1e5"]
TEXTS += ["http://a.b", "_x000D_", "a\x0bb", ' "q"', "\u2028x"]
TEXTS += ["'=1", "''-a", "'tis", "'-1", "'", "-", "-1", "\t@a", "\r+a", " =1"]
TYPED = {
    "text": ["a", "b"],
    "whole": [7, None],
    "real": [0.25, 2.0],
    "flag": [True, False],
    "day": [dt.date(2024, 2, 29), None],
    "time": [dt.datetime(2024, 1, 2, 3, 4, 5), dt.datetime(2024, 1, 2, 6)],
    "nested": [{"a": [1, 2]}, {"a": []}],
    "long": [2**60 + 1, 1],
    "money": [Decimal("1.10"), None],
}


def open_rows(data, document):
    return Rows(data, Fields(state=document), whole=True)


def write_rows(path, *arguments, **keywords):
    return writing.write_rows(writing.Destination(path, **keywords), *arguments)


def copy(data, path, state="text"):
    rows = open_rows(data, [state])
    with write_rows(path, rows, {"n": int}) as write:
        for row in rows:
            write([*row.cells, row.position])
    return path


def columns(path):
    rows = open_rows(path, ["text"])
    return dict(
        zip(rows.header, map(list, zip(*(r.cells for r in rows), strict=True)), strict=True)
    )


@pytest.mark.parametrize("second", SUFFIXES)
@pytest.mark.parametrize("first", SUFFIXES)
def test_text_is_unchanged_between_any_two_formats(tmp_path, first, second):
    frame = pd.DataFrame({"code": TEXTS[::-1], "text": TEXTS})
    with write_rows(tmp_path / f"a.{first}", rows := open_rows(frame, ["text"]), {}) as write:
        for row in rows:
            write(row.cells)
    found = columns(copy(tmp_path / f"a.{first}", tmp_path / f"b.{second}"))
    assert list(map(int, found.pop("n"))) == list(range(len(TEXTS)))
    assert list(found.items()) == [("code", TEXTS[::-1]), ("text", TEXTS)]
    assert {path.name for path in tmp_path.iterdir()} == {
        f"a.{first}",
        f"b.{second}",
        ".ots-outputs",
    }


def test_types_are_kept_as_far_as_each_format_has_them(tmp_path):
    table = pa.table(TYPED).append_column("small", pa.array([1, None], pa.int8()))
    pq.write_table(table, source := tmp_path / "in.parquet")
    assert pq.read_table(copy(source, tmp_path / "a.parquet")).drop_columns("n").equals(table)

    first = json.loads(copy(source, tmp_path / "a.jsonl").read_text().splitlines()[0])
    times, last = ["2024-02-29", "2024-01-02T03:04:05"], [2**60 + 1, "1.10", 1, 0]
    assert list(first.values()) == ["a", 7, 0.25, True, *times, {"a": [1, 2]}, *last]

    _, row, _ = openpyxl.load_workbook(copy(source, tmp_path / "a.xlsx")).active.values
    days = dt.datetime(2024, 2, 29), TYPED["time"][0]
    assert row == ("a", 7, 0.25, True, *days, '{"a": [1, 2]}', str(2**60 + 1), 1.1, 1, 0)

    _, row, _ = csv.reader(copy(source, tmp_path / "a.csv").read_text().splitlines())
    assert row == ["a", "7", "0.25", "true", *times, '{"a": [1, 2]}', *map(str, last)]


def test_a_frame_and_a_sheet_keep_their_types(tmp_path):
    times = pd.to_datetime(["2024-01-02 00:00", "2024-01-02 06:00", None])
    frame = pd.DataFrame({"text": [*"abc"], "count": pd.array([1, None, 3]), "time": times})
    for data in (frame, copy(frame, tmp_path / "a.xlsx")):
        with write_rows(tmp_path / "b.parquet", rows := open_rows(data, ["text"]), {}) as write:
            for row in rows:
                write(row.cells)
        table = pq.read_table(tmp_path / "b.parquet")
        assert (table["count"].type, table["count"].to_pylist()) == (pa.int64(), [1, None, 3])
        assert table["time"].to_pylist() == [*times[:2], None]


@pytest.mark.parametrize(
    ("early", "late", "saved"),
    [
        (None, 3, [None, 3]),
        (1, 2.5, [1.0, 2.5]),
        (1, "007", ["1", "007"]),
        (1, True, ["1", "true"]),
        (2**60 + 1, 0.5, [str(2**60 + 1), "0.5"]),
        (1, 2**70, ["1", str(2**70)]),
        ([], ["a"], [[], ["a"]]),
        ([1], ["a"], ["[1]", '["a"]']),
        ({}, {}, ["{}", "{}"]),
        ("a", "\ud83d", ["a", "\\ud83d"]),
    ],
)
def test_a_type_that_shows_late_loses_nothing_in_parquet(tmp_path, monkeypatch, early, late, saved):
    monkeypatch.setattr("ots.tables.formats.parquet.BATCH_ROWS", 1)
    records = [{"text": "a", "x": early}] * 9 + [{"text": "a", "x": late, "last": 1}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    table = pq.read_table(copy(tmp_path / "a.jsonl", tmp_path / "a.parquet"))
    assert table["x"].to_pylist() == saved[:1] * 9 + saved[1:]
    assert table["last"].to_pylist() == [None] * 9 + [1]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_repeated_and_blank_names_keep_their_columns(tmp_path, suffix):
    (tmp_path / "a.csv").write_text(",text,x,x,x.1\n1,2,3,4,5\n")
    rows = open_rows(copy(tmp_path / "a.csv", tmp_path / f"b.{suffix}"), ["text"])
    second = "x.2" if suffix in ("jsonl", "parquet") else "x"
    assert [name or "" for name in rows.header] == ["", "text", "x", second, "x.1", "n"]
    assert [row.cells[:5] for row in rows] == [[*"12345"]]


def test_a_formula_stays_text_in_a_sheet(tmp_path):
    frame = pd.DataFrame({"text": ["=1+1"], "=A1": ["{=A1}"]})
    sheet = openpyxl.load_workbook(copy(frame, tmp_path / "a.xlsx")).active
    assert [sheet[cell].data_type for cell in ("A2", "B1", "B2")] == ["s"] * 3


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("tsv", "\t")])
def test_a_formula_stays_text_in_csv_and_a_number_stays_a_number(tmp_path, suffix, separator):
    risky = ["=1+1", "- charged twice", "+1 on that", "@sum(A1)", "\t=1", "\r-a", "-1+2", "'=1"]
    plain = ["-1", "+1", "-0.5", "-0,5", "-1e-05", "-5%", "a=b", "'tis", "'-1"]
    path = copy(
        pd.DataFrame({"@text": risky + plain, "x": -2.5}), tmp_path / f"a.{suffix}", "@text"
    )
    with path.open(newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["'@text", "x", "n"]
    assert [row[:2] for row in rows] == [[t, "-2.5"] for t in [f"'{t}" for t in risky] + plain]
    assert [row.cells[0] for row in open_rows(path, ["@text"])] == risky + plain


def test_verbatim_text_gets_nothing_added(tmp_path):
    rows = open_rows(pd.DataFrame({"text": ["=é"]}), ["text"])
    with write_rows(tmp_path / "a.csv", rows, {}, verbatim=True) as write:
        write(["=é"])
    assert (tmp_path / "a.csv").read_bytes() == "text\r\n=é\r\n".encode()


@pytest.mark.parametrize("at", [3, 150, 299])
def test_a_slip_is_found_in_any_block(tmp_path, monkeypatch, at):
    monkeypatch.setattr("ots.tables.formats.delimited._BLOCK_CHARACTERS", 2000)
    lines = [f"Ticket {n},{'xy'[n % 2]}" for n in range(302)]
    lines[at], lines[at + 2] = '"Charged twice,x', 'The screen is 27",y'
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *lines]))
    with pytest.raises(OtsError, match=f"opens on line {at + 2} "):
        open_rows(tmp_path / "a.csv", ["text"])


def test_ordinary_apostrophes_are_read_as_they_are(tmp_path):
    texts = ["'Tis broken", "'quoted'", "'007", "'-5", "''"]
    (tmp_path / "a.csv").write_text("\n".join(["text", *texts]))
    assert columns(tmp_path / "a.csv") == {"text": texts}


def test_a_csv_has_a_bom_where_excel_needs_one(tmp_path):
    written = copy(CASES / "accents.xlsx", tmp_path / "a.csv", "message").read_bytes()
    assert written.startswith(b"\xef\xbb\xbfmessage,") and "Größe".encode() in written
    ascii_only = copy(pd.DataFrame({"text": ["a"]}), tmp_path / "b.csv")
    assert ascii_only.read_bytes() == b"text,n\r\na,0\r\n"


@pytest.mark.parametrize("name", ["stray-labels.csv", "survey-export.csv", "merged-cells.xlsx"])
def test_rows_agree_with_a_task_s_examples(name):
    task = load_tasks(CASES / name, {"y": QuestionSpec("choice", ("label",), "Which?")}, Fields())[
        "y"
    ]
    rows = list(open_rows(CASES / name, ["text"]))
    assert [(rows[one.row].place, rows[one.row].document) for one in task.examples] == [
        (one.place, one.document) for one in task.examples
    ]


def test_a_row_without_a_document_is_kept_with_its_reason(tmp_path):
    (tmp_path / "a.csv").write_text("\ufeffTitle\nid;Text\n1; a \n\n2;\n;\nid;Text\n3\nTotal;30\n")
    rows = open_rows(tmp_path / "a.csv", ["text"])
    assert (rows.header, rows.count, rows.find("ID"), rows.find("x")) == (
        ["id", "Text"],
        6,
        0,
        None,
    )
    assert [(row.cells, row.document, row.aside) for row in rows] == [
        (["1", " a "], "a", None),
        (["2", ""], "", None),
        (["", ""], "", "blank"),
        (["id", "Text"], "", "repeating the header"),
        (["3", None], "", None),
        (["Total", "30"], "", "of totals"),
    ]
    assert copy(tmp_path / "a.csv", tmp_path / "b.csv").read_text().startswith("\ufeffid,Text,n\n")


@pytest.mark.parametrize("name", ["stray-quotes.tsv", "unquoted-comma.csv"])
def test_a_fault_is_found_on_opening(name):
    with pytest.raises(OtsError, match="line"):
        open_rows(CASES / name, ["text"])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_interrupted_write_leaves_the_earlier_file(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_text("earlier")
    rows = open_rows(CASES / "clean.csv", ["text"])
    with pytest.raises(KeyboardInterrupt), write_rows(path, rows, {}, force=True) as write:
        write(["a", "b"])
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_no_rows_still_make_a_header(tmp_path, suffix):
    rows = open_rows(copy(pd.DataFrame({"text": []}), tmp_path / f"a.{suffix}"), ["text"])
    assert (rows.header, rows.count) == (["text", "n"], 0)


def test_an_output_that_cannot_be_is_refused_before_any_row(tmp_path):
    (source := tmp_path / "a.csv").write_text(f"text\nshort\n{'😀' * 16_384}\n", encoding="utf-8")
    (tmp_path / "link.csv").symlink_to(source)
    rows = open_rows(source, ["text"])
    for name, added, count, message in [
        ("link.csv", {}, None, "is the input"),
        ("b.doc", {}, None, "End its name with one of .csv"),
        ("a.csv/b.csv", {}, None, "Cannot write"),
        ("b.csv", {"Text": str}, None, "already has a column 'Text'"),
        ("b.xlsx", {}, None, r"32,768 characters in a cell \(a.csv, row 3\)"),
        ("b.xlsx", {}, 1_048_576, "1,048,577 rows"),
    ]:
        with pytest.raises(OtsError, match=message):
            write_rows(tmp_path / name, rows, added, count).__enter__()
    with (
        pytest.raises(OtsError, match="32,768"),
        write_rows(tmp_path / "b.xlsx", rows, {}, 1) as add,
    ):
        add(["x" * 32_768])
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "link.csv"}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_rows_are_not_held(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("ots.tables.formats.parquet.BATCH_ROWS", 16)
    frame = pd.DataFrame({"text": [f"{n}{'x' * 20_000}" for n in range(600)]})
    source = copy(frame, tmp_path / f"a.{suffix}").rename(tmp_path / f"in.{suffix}")
    rows = open_rows(source, ["text"])
    with memory_peaks(peaks := []), write_rows(tmp_path / f"b.{suffix}", rows, {}) as write:
        for row in rows:
            write(row.cells)
    assert peaks[0] < 6_000_000  # Half of the text.
