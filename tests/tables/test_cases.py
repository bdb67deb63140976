"""Files as people bring them: each is read rightly or explained, and its lookalikes still load."""

import csv
import json
import random
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from ots import OtsError, Score
from ots.errors import worded_for
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
TEAMS = ["account", "billing", "shipping"]
PER_ROW = {"question": None, "question_column": "question", "options_column": "options"}


@worded_for("key")
def load(data, type="choice", label="label", state=("text",), group=None, options=None, **asked):
    options = dict.fromkeys(options) if isinstance(options, list) else options
    one = QuestionSpec(type, (label,), options=options, **{"question": "Which?"} | asked)
    data = CASES / data if isinstance(data, str) else data
    return load_tasks(data, {label: one}, Fields(state=state, group=group))[label]


def answers(task):
    return [names[row.label] for row, names in zip(task.examples, task.options, strict=True)]


def pairs(task):
    return list(zip((row.document for row in task.examples), answers(task), strict=True))


def labelled(labels):
    return pd.DataFrame({"text": [f"row {n}" for n in range(len(labels))], "label": labels})


@pytest.fixture
def clean():
    with (CASES / "clean.csv").open() as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        if isinstance(content, list):
            content, name = "\n".join(map(json.dumps, content)), "data.jsonl"
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return save


def own_options(*rows):
    return [
        {"text": f"row {n}", "question": "Which?", "options": options, "label": label}
        for n, (options, label) in enumerate(rows)
    ]


def test_a_repeated_option_does_not_shift_the_label():
    assert answers(load("repeated-option.jsonl", **PER_ROW)) == ["green"] * 30


def test_number_options_are_asked_about_when_both_readings_fit():
    with pytest.raises(OtsError, match=r"line 1: .*'1' or count to '2'. Set task.labels_are"):
        load("number-options.jsonl", **PER_ROW)
    assert answers(load("number-options.jsonl", **PER_ROW, labels_are="indices")) == [*"234"] * 10
    for reading in ("names", "positions"):
        task = load("number-options.jsonl", **PER_ROW, labels_are=reading)
        assert answers(task) == [*"123"] * 10


@pytest.mark.parametrize(
    ("rows", "right"),
    [
        ([([*"ab"], 0), ([*"123"], 0), ([*"123"], 1)], [*"a12"]),  # The words' rows count from 0.
        ([([*"123"], 3), ([*"123"], 1)], [*"31"]),
        ([([*"123"], "2"), ([*"123"], "1")], [*"21"]),  # JSON's text is a name.
        ([(["10", "20"], 20), ([*"ab"], "a")], ["20", "a"]),
        ([(["-1", "1"], "-1"), (["-", "+"], "-"), (["[]", "()"], "[]")], ["-1", "-", "[]"]),
    ],
)
def test_number_options_are_read_when_one_reading_fits(saved, rows, right):
    assert answers(load(saved(own_options(*rows)), **PER_ROW)) == right


def test_declared_numbers_are_names_unless_a_key_says_otherwise():
    levels = [*"12345"]
    assert load(labelled([1, 4]), "score", options=levels).labels.tolist() == [0, 3]
    with pytest.raises(OtsError, match="labels_are=indices"):
        load(labelled([0, 4]), "score", options=levels)
    task = load(labelled([0, 4]), "score", options=levels, labels_are="indices")
    assert (task.labels.tolist(), task.label_names) == ([0, 4], [*"01234"])


@pytest.mark.parametrize("column", ["choices", "choices.text"])
def test_lettered_choices_need_no_document(column):
    asked = PER_ROW | {"options_column": column}
    task = load("lettered-choices.jsonl", label="answerKey", state=(), **asked)
    assert answers(task) == ["a kettle"] * 30
    assert (task.group_count, task.examples[0].document) == (30, "")


def test_a_choice_s_own_label_outranks_a_text_that_looks_like_it(saved):
    options = [{"label": "1", "text": "2"}, {"label": "2", "text": "1"}]
    task = load(saved(own_options((options, "1"), (options, "2"))), state=(), **PER_ROW)
    assert (answers(task), task.group_count) == (["2", "1"], 1)


@pytest.mark.parametrize("separator", "\t,;")
def test_stray_quotes_are_named_by_both_lines(saved, separator):
    text = (CASES / "stray-quotes.tsv").read_text().replace("\t", separator)
    with pytest.raises(OtsError, match="opens on line 5 and closes on line 11"):
        load(saved(text))


@pytest.mark.parametrize("layout", ["{text},{label}", "{label},{text}", "{id},{text},{label},"])
@pytest.mark.parametrize("apart", [1, 2, 9])
def test_stray_quotes_are_found_in_any_column(saved, clean, layout, apart):
    rows = [{"id": f"T-{n}", "text": text, "label": y} for n, (text, y) in enumerate(clean)]
    rows[12]["text"], rows[12 + apart]["text"] = '"Charged twice', 'The screen is 27"'
    lines = [layout.format(**row) for row in [{key: key for key in rows[0]}, *rows]]
    with pytest.raises(OtsError, match=f"line 14 and closes on line {14 + apart}"):
        load(saved("\n".join(lines)))


@pytest.mark.parametrize("order", [["text", "label"], ["label", "text"], ["id", "text", "label"]])
@pytest.mark.parametrize("names", [TEAMS, [*"012"]])
def test_quoted_emails_of_many_lines_load_whole(tmp_path, order, names):
    lines = [
        "Hi,",
        "Hello, billing",
        "",
        "I paid",
        "1,200 dollars",
        "It cost 2,1",
        'a 27"',
        "a,b,c",
    ]
    draw = random.Random(0)
    texts = ["\n".join(draw.choices(lines, k=draw.randint(2, 5))) + "." for _ in range(400)]
    frame = pd.DataFrame({"id": range(400), "text": texts, "label": draw.choices(names, k=400)})
    frame[order].to_csv(tmp_path / "a.csv", index=False)
    assert pairs(load(tmp_path / "a.csv")) == list(
        zip(map(str.strip, texts), frame.label, strict=True)
    )


@pytest.mark.parametrize(
    "change", [str, lambda text: text.replace(",\n", "\n"), lambda text: text.replace("\n", ",\n")]
)
def test_an_unquoted_comma_never_shortens_a_document(saved, change):
    with pytest.raises(OtsError, match=r"line 8: .*the rest of 'Hello'"):
        load(saved(change((CASES / "unquoted-comma.csv").read_text())))


@pytest.mark.parametrize(
    "text",
    [
        "label,text,note\nx,a\ny,b,call back\nx,c\n",
        "label, text, note\nx, a\ny, b, call back\nx, c\n",
        "text,label\na,x\nb,y,\nc,x\nd,y\n",
        "label,text\nx,a\ny,b,\nx,c\n",
    ],
)
def test_an_optional_note_or_a_spare_comma_is_harmless(saved, text):
    assert pairs(load(saved(text)))[:3] == [("a", "x"), ("b", "y"), ("c", "x")]


@pytest.mark.parametrize("options", [None, TEAMS])
def test_stray_labels_make_no_options(clean, options, caplog):
    task = load("stray-labels.csv", options=options)
    assert task.options[0] == task.label_names == TEAMS
    assert pairs(task) == [row for n, row in enumerate(clean) if n not in (4, 16, 19)]
    assert task.left_out == {"repeating the header": 1, "of totals": 1, "without a label": 3}
    assert "'#N/A', '-', '?' are taken as unlabelled" in caplog.text
    assert "list every option" in caplog.text


@pytest.mark.parametrize(
    "labels",
    [
        ["+", "-", "0"],
        ["-", "x"],
        ["A", "A+", "A-"],
        ["C", "C#", "C++"],
        ["N/A", "NA", "None"],
        ["[0, 5]", "[5, 9]"],
        ["-1", "0", "1"],
        ["-1", "-2", "0", "1", "2"],
        ["food", "food, drink"],
    ],
)
def test_odd_labels_that_are_classes_stay_so(labels):
    task = load(labelled(labels * 3))
    assert (answers(task), task.left_out) == (labels * 3, {})


def test_a_label_is_the_same_from_any_keyboard():
    wide = "\uff42\uff55\uff47"
    task = load(labelled(["bug", "bug", wide, "don't know", "don't know", "don\u2019t know"]))
    assert answers(task) == ["bug"] * 3 + ["don't know"] * 3


def test_a_mark_that_is_listed_is_an_option():
    assert answers(load(labelled([*"ab-"]), options=[*"ab-"])) == [*"ab-"]


def test_a_class_of_one_row_is_kept_and_named(caplog):
    assert load(labelled(["legal", *TEAMS * 6])).options[0] == sorted(["legal", *TEAMS])
    assert "Only one row has the label 'legal' (data, index 0)" in caplog.text


def test_a_slip_of_the_pen_in_one_row_makes_no_option():
    with pytest.raises(OtsError, match=r"index 0: the label 'biling' .* looks like 'billing'"):
        load(labelled(["biling", *TEAMS * 6]))


def test_totals_are_left_out_anywhere_but_a_document_may_be_that_word(saved):
    task = load(saved('text,label\na,1\nSubtotal:,12\ntotal,0\nGrand Total,"1,024"\n'), "noul")
    assert (pairs(task), task.left_out) == ([("a", "yes"), ("total", "no")], {"of totals": 2})


def test_a_survey_s_further_headers_are_no_rows(saved, clean):
    task = load("survey-export.csv")
    assert (pairs(task), task.left_out) == (clean, {"continuing the header": 2})
    lines = (CASES / "survey-export.csv").read_text().splitlines(keepends=True)
    with pytest.raises(OtsError, match=r"row 2: .* 'Which team\?' looks like a second header"):
        load(saved("".join(lines[:2] + lines[3:])))


def test_a_list_of_one_label_is_that_label(clean, tmp_path):
    pd.read_json(CASES / "list-labels.jsonl", lines=True).to_csv(tmp_path / "a.csv")
    for task in (load("list-labels.jsonl"), load(tmp_path / "a.csv")):
        assert pairs(task) == [row for n, row in enumerate(clean) if n not in (5, 17)]
        assert task.left_out == {"without a label": 2}


@pytest.mark.parametrize("both", [["a", "b"], "['a', 'b']", "['a' 'b']", "a; b", "a|b"])
def test_several_labels_point_to_multi(both):
    with pytest.raises(OtsError, match=r"index 2: .*several labels \('a', 'b'\)") as inferred:
        load(labelled(["a", "b", both]))
    with pytest.raises(OtsError, match="index 2: ") as given:
        load(labelled(["a", "b", both]), options=["a", "b"])
    assert all("task.type=multi" in each.value.worded("key") for each in (inferred, given))


@pytest.mark.parametrize(("options", "names"), [(None, [*"012"]), (TEAMS, TEAMS)])
def test_minus_one_marks_an_unlabelled_row(options, names):
    task = load("minus-one.jsonl", options=options)
    assert (len(task.examples), task.options[0]) == (27, names)
    assert (task.labels[:3].tolist(), task.left_out) == ([1, 2, 1], {"without a label": 3})


def test_a_scale_from_minus_one_is_not_matched_to_the_wrong_names():
    with pytest.raises(OtsError, match="what each number means"):
        load(labelled([-1, 0, 1]), "score", options=["bad", "fair", "good"])


def test_a_noul_may_be_labelled_plus_and_minus_one():
    task = load("plus-minus-one.csv", "noul")
    assert (task.labels.tolist(), task.label_names) == ([1, 0, 0] * 10, ["-1", "1"])
    assert load(labelled([1, -1, 0]), "noul").labels.tolist() == [1, 0]


def test_codes_keep_their_zeros_or_the_quoting_is_shown():
    assert load("octal-codes.csv").options[0] == ["010", "020", "030"]
    with pytest.raises(OtsError, match=r"put quotes .*\['010', '020'\]"):
        load("octal-codes.csv", options=["8", "16", "24"])


def test_class_names_are_read_from_parquet():
    task = load("class-names.parquet", "noul")
    numbers = pd.read_parquet(CASES / "class-names.parquet").label
    assert (task.labels.tolist(), task.labels.sum()) == ((1 - numbers).tolist(), 10)


def test_class_names_reach_into_lists_and_skip_minus_one():
    label = datasets.List(datasets.ClassLabel(names=["y", "x"]))
    features = datasets.Features({"text": datasets.Value("string"), "label": label})
    columns = {"text": [*"abcd"], "label": [[1], [], [0], [-1]]}
    assert pairs(load(datasets.Dataset.from_dict(columns, features))) == [("a", "x"), ("c", "y")]


def test_merged_cells_fill_their_rows(clean):
    task = load("merged-cells.xlsx", group="customer")
    assert pairs(task) == clean
    assert task.groups.tolist() == [n // 3 for n in range(30)]


def test_merged_documents_and_labels_fill_but_titles_do_not(tmp_path):
    book = openpyxl.Workbook()
    rows = [[], ["Text"], ["text", "label"], [*"ax"], [None, "y"], [*"bz"], ["c"], [*"dx"], [], "e"]
    for row in rows:
        book.active.append([None, *row])
    for cells in ("B2:C2", "B4:B5", "C6:C7", "B8:B9", "C8:C9"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    task = load(tmp_path / "a.xlsx")
    assert ["".join(pair) for pair in pairs(task)] == ["ax", "ay", "bz", "cz", "dx"]
    assert task.examples[0].place == "a.xlsx, row 4"


def test_blank_groups_are_pointed_out(caplog):
    load(labelled([*"xyx"]).assign(who=["a", None, None]), group="who")
    assert "'who' is blank in 2 of the rows" in caplog.text


@pytest.mark.parametrize(
    ("labels", "stray"),
    [
        ([1, 2, 3, 4, 5] * 4 + [99], 99),
        ([1, 2, 3, 4, 5] * 4 + [9], 9),
        ([1, 2, 3, 4, 5] * 2 + [98, 99] * 3, 98),
        ([*range(1, 11), -99], -99),
        ([10, 20, 30] * 4 + [999], 999),
    ],
)
def test_a_level_far_from_the_scale_is_refused(labels, stray):
    with pytest.raises(OtsError, match=f"index {labels.index(stray)}: the label {stray} is far"):
        load(labelled(labels), "score")


@pytest.mark.parametrize("levels", [[0, 50, 100], [1, 2, 3, 5, 8, 13], [1, 10, 100], [0, 100]])
def test_a_wide_scale_is_not(levels):
    assert load(labelled(levels * 4), "score").only_question.criteria == list(map(str, levels))


def test_two_equal_levels_are_refused(saved):
    with pytest.raises(OtsError, match="line 1: Two levels"):
        load(saved(own_options((["low", "low", "high"], 0))), "score", **PER_ROW)
    with pytest.raises(OtsError, match="Two levels"):
        load(labelled([1, 2]), "score", options={"1": "bad", "2": "bad"})
    with pytest.raises(OtsError, match="Two levels"):
        QuestionSpec.of(Score(criteria=["bad", "bad "]), "label")


def test_a_formula_without_a_value_is_named(tmp_path):
    book = openpyxl.Workbook()
    for row in [[None, "text", "label", "note"], [None, "a", "x", "=1"], [None, "b", "y"]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert answers(load(tmp_path / "a.xlsx")) == [*"xy"]
    book.active["C3"] = '="y"'
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(OtsError, match=r"cell C3: the formula has no saved value\. Open"):
        load(tmp_path / "a.xlsx")


def test_a_formula_s_saved_value_is_read_and_a_stand_in_zero_is_not(tmp_path):
    def workbook(*values):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 0, ["text", "a", "b"])
            sheet.write(0, 1, "label")
            for row, value in enumerate(values, 1):
                sheet.write_formula(row, 1, f'=IF(A{row + 1}="a",1,0)', None, *value)
        return tmp_path / "a.xlsx"

    assert load(workbook([1], [0]), "noul").labels.tolist() == [1, 0]
    with pytest.raises(OtsError, match="cell B2: the formula has no saved value"):
        load(workbook([], []), "noul")


def test_a_nested_document_is_cleaned_as_the_server_cleans_it(saved):
    rows = [{"text": {"body": [" e\u0301\r\nx "]}, "label": label} for label in "xy"]
    assert load(saved(rows)).examples[0].document == {"body": ["é\nx"]}


def test_an_empty_object_or_array_is_a_blank_document(saved):
    texts = [{}, [], {"body": " "}, "{}", {"body": "a"}, [0]]
    task = load(saved([{"text": text, "label": "xy"[n % 2]} for n, text in enumerate(texts)]))
    assert [row.document for row in task.examples] == texts[3:]
    assert task.left_out == {"without a document": 3}
