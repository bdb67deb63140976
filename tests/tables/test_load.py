"""The library's way in: frames, ready questions, several questions and given probabilities."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from experiments.config import load_settings
from ots import Choice, Noul, OtsError, Score
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.probabilities import ProbabilityColumns
from ots.tables.spec import QuestionSpec

NOUL = Noul(instructions="Urgent?")
TEAM = Choice(instructions="Who?", criteria={"sales": "orders", "help": None})
LEVEL = Score(instructions="How bad?", criteria=["low", "mid", "high"])


def one(columns, question=NOUL, probability=None, state="text", id=None, **options):
    data = pd.DataFrame(columns) if isinstance(columns, dict) else columns
    return load_tasks(
        data,
        {"y": QuestionSpec.of(question, "y", probability)},
        Fields(state=state, id=id),
        **options,
    )["y"]


@pytest.mark.parametrize(
    ("question", "labels", "indices", "written"),
    [
        (NOUL, ["Y", "N", "Y"], [1, 0, 1], ["N", "Y"]),
        (TEAM, ["help", "Sales ", "help"], [1, 0, 1], ["Sales", "help"]),
        (LEVEL, ["high", "low", "low"], [2, 0, 0], ["low", "mid", "high"]),
        (LEVEL, [3, 1, 1], [2, 0, 0], ["1", "2", "3"]),
    ],
)
def test_a_ready_question_is_asked_as_it_is(question, labels, indices, written):
    task = one({"text": list("abc"), "y": labels}, question)
    assert task.only_question is question
    assert (task.labels.tolist(), task.label_names) == (indices, written)
    assert (task.name, task.spec.name, task.state_columns) == ("data", "y", ("text",))


@pytest.mark.parametrize(
    "labels",
    [
        pd.array([True, pd.NA, False], dtype="boolean"),
        pd.array([1, pd.NA, 0], dtype="Int64"),
        np.array([1, np.nan, 0], dtype="float32"),
        pd.Categorical(["yes", None, "no"]),
        np.array([np.True_, pd.NaT, np.int8(0)], dtype=object),
    ],
)
def test_a_frame_may_have_any_types_names_and_index(labels):
    frame = pd.DataFrame({0: list("abc"), "y": labels}, index=pd.Index([7, 7, 3], name="key"))
    task = one(frame, state=["0"], id="key")
    assert [(row.row, row.id, row.document, row.label) for row in task.examples] == [
        (0, "7", "a", 1),
        (2, "3", "c", 0),
    ]
    assert task.left_out == {"without a label": 1}


def test_a_dataset_and_a_file_count_rows_as_pandas_does(tmp_path):
    (tmp_path / "a.csv").write_text("text,y\na,1\n\n,\nb,\nc,0\n")
    frame = pd.read_csv(tmp_path / "a.csv")
    for data in (str(tmp_path / "a.csv"), frame, datasets.Dataset.from_pandas(frame)):
        assert [(row.row, row.document) for row in one(data).examples] == [(0, "a"), (3, "c")]


def test_a_blank_label_leaves_the_row_out_of_that_question_alone():
    frame = pd.DataFrame(
        {"text": list("abac"), "who": list("pqqr"), "x": [1, 0, None, 1], "y": [None, 1, 0, 0]}
    )
    tasks = load_tasks(
        frame, {key: QuestionSpec.of(NOUL, key) for key in "xy"}, Fields(group="who")
    )
    assert [[row.row for row in tasks[key].examples] for key in "xy"] == [[0, 1, 3], [1, 2, 3]]
    assert tasks["x"].groups.tolist() == [0, 0, 1]  # Linked by a row that only y has.
    assert tasks["x"].left_out == {"without a label": 1}


def test_a_limit_samples_the_same_rows_for_every_question():
    frame = pd.DataFrame({"text": range(60), "x": [0, 1] * 30, "y": [0, 1, None] * 20})
    tasks = load_tasks(frame, {key: QuestionSpec.of(NOUL, key) for key in "xy"}, Fields(), limit=20)
    x, y = ([row.row for row in tasks[key].examples] for key in "xy")
    assert len(x) == 20
    assert y == [row for row in x if row % 3 != 2]


def test_without_documents_rows_stand_alone_and_two_systems_pair():
    columns = {"y": [1, 0, 1], "p": [0.9, 0.2, 0.6], "q": [0.5, 0.5, 0.5], "key": list("abc")}
    first = one(columns, probability="p", state=())
    second = one(columns, probability="q", optional=Fields().document_at)
    assert (first.has_documents, second.has_documents, second.state_columns) == (False, False, ())
    assert first.groups.tolist() == second.groups.tolist() == [0, 1, 2]
    assert first.digest == second.digest != one(columns, state=(), id="key").digest


def test_a_blank_document_that_is_not_needed_is_kept_apart():
    task = one({"text": ["a", None, "", "A"], "y": [1, 0, 1, 0]}, optional=Fields().document_at)
    assert (task.has_documents, task.groups.tolist()) == (True, [0, 1, 2, 0])


def test_probabilities_may_be_percentages_or_have_a_decimal_comma():
    columns = {"y": [1, 0, 1, 1], "p": ["93%", "0,25", None, 1e-5]}
    task = one(columns, probability="p", state=())
    assert [row.given for row in task.examples] == [
        (0.07, 0.93),
        (0.75, 0.25),
        (0.99999, 1e-5),
    ]
    assert task.left_out == {"without a probability": 1}


@pytest.mark.parametrize("value", [93, -0.1, "high", "inf", "101%", True])
def test_what_is_no_probability_is_refused(value):
    with pytest.raises(OtsError, match=r"index 1: '.*' in the column 'p' is not a probability"):
        one({"y": [1, 0], "p": [0.5, value]}, probability="p", state=())


def test_probabilities_follow_the_options_and_add_up():
    columns = {"y": ["low"], "a": [0.66], "b": [0.22], "c": [0.11]}
    given = {"high": "c", "low": "a", "mid": "b"}
    (row,) = one(columns, LEVEL, given, state=()).examples
    assert row.given == pytest.approx((6 / 9, 2 / 9, 1 / 9))
    with pytest.raises(OtsError, match=r"index 0: .* add up to 0\.93"):
        one(columns | {"c": [0.05]}, LEVEL, given, state=())
    with pytest.raises(OtsError, match="one column for each option"):
        one(columns, LEVEL, {"low": "a", "mid": "b"}, state=())
    asked = {"y": QuestionSpec("choice", ("y",), "Which?", given=ProbabilityColumns(given))}
    assert load_tasks(pd.DataFrame(columns), asked, Fields(state=None))["y"].options == [
        list(given)
    ]


def test_the_settings_describe_several_questions(tmp_path):
    (tmp_path / "a.csv").write_text("hot,team,p\ny,b,0.5\nn,a,1\n")
    questions = "{hot:{question:Hot,probability:p},team:{type:choice,question:Who,options:[b,a]}}"
    overrides = [f"task.path={tmp_path}/a.csv", "task.state=null", f"++task.questions={questions}"]
    tasks = load_settings(["task=file", *overrides]).task.load(0)
    assert [task.labels.tolist() for task in tasks.values()] == [[1, 0], [0, 1]]
    assert tasks["hot"].examples[1].given == (0, 1)


@pytest.mark.parametrize("value", ["#DIV/0!", "#WERT!", "NaN", "n/a", "NA", "null", "-", np.nan])
def test_a_missing_probability_is_as_a_blank_one(value):
    task = one({"y": [1, 0], "p": [0.5, value]}, probability="p", state=None)
    assert task.left_out == {"without a probability": 1}


@pytest.mark.parametrize(
    "probability",
    [
        1,
        np.int64(1),
        {0: 0, 1: 1},
        {"no": 0, "yes": 1},
        np.array([0.75, 0.5, 0.25]),
        [[0.25, 0.75], [0.5, 0.5], [0.75, 0.25]],
        pd.DataFrame({"yes": [0.75, 0.5, 0.25], "no": [0.25, 0.5, 0.75]}),
    ],
)
def test_probabilities_may_be_an_array_or_numbered_columns(probability):
    columns = {0: [0.25, 0.5, 0.75], 1: [0.75, 0.5, 0.25], "y": [True, None, False], 2: [*"abc"]}
    task = one(columns, probability=probability, state=2)
    assert [row.given for row in task.examples] == [(0.25, 0.75), (0.75, 0.25)]
    assert task.state_columns == ("2",)


@pytest.mark.parametrize(
    ("probability", "message"),
    [
        ([0.5], "have 1 rows, and the data 2"),
        (np.ones((2, 3)), r"shape \(2, 3\), and it has 2 options"),
        (["p", "q"], "not an array of numbers"),
        (0.5, "a float in place of a column"),
    ],
)
def test_an_array_that_does_not_fit_is_explained(probability, message):
    with pytest.raises(OtsError, match=message):
        one({"y": [1, 0]}, probability=probability, state=None)


def test_an_array_in_scikit_learn_s_order_is_not_misread():
    columns, in_order = {"y": ["sales", "help"] * 10}, np.array([[0.9, 0.1], [0.2, 0.8]] * 10)
    task = one(columns, TEAM, in_order, state=None)
    assert task.spec.given.names == {"sales": "y_array_sales", "help": "y_array_help"}
    with pytest.raises(OtsError, match="far better in the order 'help', 'sales'"):
        one(columns, TEAM, in_order[:, ::-1], state=None)
    named = pd.DataFrame(in_order[:, ::-1], columns=["help", "sales"])
    assert one(columns, TEAM, named, state=None).examples == task.examples


def test_anything_with_arrow_s_stream_is_a_table():
    table = pa.table({"text": pa.array([*"abc"], pa.string_view()), "y": [True, None, False]})
    for data in (table, table.to_reader(), pl.from_arrow(table)):
        assert [(row.document, row.label) for row in one(data).examples] == [("a", 1), ("c", 0)]
    with pytest.raises(OtsError, match="Cannot read rows from a Series"):
        one(pl.Series([1, 2]))


@pytest.mark.parametrize(
    ("question", "labels", "kind"),
    [
        (NOUL, [True, False, None], "bool"),
        (NOUL, [1, 0, None], "int"),
        (LEVEL, [1, 3, 3], "int"),
        (NOUL, ["1", "0", "1"], None),
        (NOUL, [True, "false", True], None),
    ],
)
def test_a_task_knows_its_labels_type(question, labels, kind):
    assert one({"text": [*"abc"], "y": labels}, question).schema.label_type == kind


def test_a_noul_s_labels_can_be_named():
    frame = pd.DataFrame({"text": [*"ab"], "y": ["Ja", "nein"]})
    with pytest.raises(OtsError) as caught:
        one(frame)
    ways = {"key": "task.options", "evaluate": "options=", "flag": "--option", "apply": "options="}
    for front_end, way in ways.items():
        assert f"name the two labels with {way}," in caught.value.worded(front_end)
    task = load_tasks(frame, {"y": QuestionSpec.of(NOUL, "y", options=["nein", "ja"])}, Fields())[
        "y"
    ]
    assert (task.labels.tolist(), task.label_names) == ([1, 0], ["nein", "Ja"])
    for question, options in [(NOUL, "ja"), (NOUL, ["ja", "JA"]), (TEAM, ["a", "b"])]:
        with pytest.raises(OtsError, match="options="):
            QuestionSpec.of(question, "y", options=options)
