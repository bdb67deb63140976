import json

import datasets
import httpx2
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from experiments.config import load_settings
from ots import OtsError
from ots.errors import worded_for
from ots.prompting.prompt import word_question
from ots.tables.source import MAX_FILE_BYTES
from tests.support import SHARED, needs_shared

CLEAN = 'text,label\n"Café, twice",yes\nNA,no\n"Two\nlines",yes\n'
ROWS = [("Café, twice", 1), ("NA", 0), ("Two\nlines", 1)]


@worded_for("key")
def load(path, *overrides, task="file", **options):
    asked = ["task.question=Really"] * (task in ("file", "hub"))
    settings = load_settings([f"task={task}", f"task.path={path}", *asked, *overrides])
    (loaded,) = settings.task.load(settings.resolved.seed, **options).values()
    return loaded


def bundled(name):
    return load_settings([f"task={name}"]).task.load(0, keep_unlabelled=True)["label"]


def rows(task):
    return [(example.document, example.label) for example in task.examples]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        'text;label\nCafé, twice;yes\nNA;no\n"Two\nlines";yes',
        'text\tlabel\nCafé, twice\tyes\nNA\tno\n"Two\nlines"\tyes\n',
        "Tickets, March\n\n" + CLEAN.replace("NA", "\n,\nNA") + "\n\n",
        ' Text , LABEL \n"Café, twice", TRUE \nNA,0.0\n"Two\nlines",1\n',
        CLEAN.replace("é", "e\u0301"),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(saved, text):
    assert rows(load(saved(text))) == ROWS


def test_every_format_gives_the_same_rows(saved, tmp_path):
    records = [{"text": text, "label": bool(label)} for text, label in ROWS]
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in [["Export"], [], ["Text", "Label"], *([text, float(label)] for text, label in ROWS)]:
        sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "data.parquet")
    saved("\n\n".join(map(json.dumps, records)), "data.jsonl")
    saved(json.dumps({"count": 3, "data": records}), "data.json")
    for suffix in ("xlsx", "parquet", "jsonl", "json"):
        assert rows(load(tmp_path / f"data.{suffix}")) == ROWS


def test_na_and_none_stay_labels_in_any_case(saved):
    task = load(saved("text,label\na,NA\nb,None\nc, none \nd,None\ne,null\n"), "task.type=choice")
    assert task.options[0] == ["NA", "None", "null"]
    assert task.labels.tolist() == [0, 1, 1, 1, 2]


def test_options_and_descriptions_come_from_the_config(saved):
    path = saved("text,label\na,HIGH\nb,low\n")
    task = load(path, "task.type=score", "task.options={low:can wait,mid:null,high:today}")
    assert task.only_question.criteria == ["low: can wait", "mid", "high: today"]
    assert task.labels.tolist() == [2, 0]
    with pytest.raises(OtsError, match="List them from low to high"):
        load(path, "task.type=score")


@pytest.mark.parametrize(("options", "label"), [("[1,2]", 0), ("[1,0]", 1), ("[0,1]", 1)])
def test_a_one_means_yes_only_beside_a_no(saved, options, label):
    assert rows(load(saved("text,label\na,1\n"), f"task.options={options}")) == [("a", label)]


def test_positions_are_counted_alike_over_rows_with_their_own_options(saved):
    lines = [{"text": str(n), "options": [f"{n}{x}" for x in "abc"], "label": n} for n in (1, 2, 3)]
    path = saved(json.dumps(lines), "data.json")
    assert load(path, "task.type=choice", "task.options_column=options").labels.tolist() == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("lowest", [0, 1])
def test_bare_levels_keep_their_own_numbers_in_the_prompt(saved, lowest):
    task = load(saved(f"text,label\na,{lowest}\nb,3\n"), "task.type=score")
    labels = word_question(task.examples[0].question).labels
    assert labels == tuple((str(level),) for level in range(lowest, 4))


def test_a_data_row_that_looks_like_a_header_does_not_displace_it(saved):
    task = load(saved(",text,label\n0,a,yes\n1,text,label\n"), "task.type=choice")
    assert [row.document for row in task.examples] == ["a", "text"]


def test_a_question_a_row_and_a_state_of_several_columns(saved):
    path = saved("subject,body,ask,label\ns,b,Hot?,y\ns,c,Cold?,n\n")
    task = load(path, "task.question=null", "task.question_column=ask", "task.state=[subject,body]")
    assert [row.question.instructions for row in task.examples] == ["Hot?", "Cold?"]
    assert task.examples[0].document == {"subject": "s", "body": "b"}


def test_duplicate_documents_share_a_group_even_across_named_groups(saved):
    path = saved("text,label,who\nHello  there,y,a\nhello there,n,b\nOther,y,b\nAlone,n,c\n")
    assert load(path, "task.group=who").groups.tolist() == [0, 0, 0, 1]


def test_no_row_is_dropped_without_being_counted(saved):
    task = load(saved("Title\ntext,label\na,y\n\nb,\n,n\nc,n\nd,y\n"), "task.limit=2")
    assert len(task.examples) == 2
    assert task.left_out == {
        "above the header": 1,
        "blank": 1,
        "without a label": 1,
        "without a document": 1,
        "beyond task.limit": 1,
    }


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("text,label\na,yes\nb,maybe\n", "a.csv", "row 3: the label 'maybe' .* Correct the label"),
        ("body,label\na,yes\n", "a.csv", "no column 'text'.*'body', 'label'. .* with task.state"),
        (CLEAN.encode("cp1252"), "a.csv", "line 2: .*not UTF-8. Save"),
        (CLEAN.encode("utf-16"), "a.csv", "not UTF-8"),
        ("text,label\na, b,yes\n", "a.csv", "row 2: .*Put quotes"),
        ('text,label\n"a,yes\nb,no\n', "a.csv", "row 2: a quotation mark"),
        ("text,label,Label\na,y,n\n", "a.csv", "two columns named"),
        ("", "a.csv", "no usable rows"),
        ('{"text": "a", "label": 1}\n{"text": \n', "a.jsonl", "line 2: not valid JSON"),
        ("[1]", "a.json", "row 1: '1' is not an object"),
        ("nonsense", "a.xlsx", "not a readable workbook"),
        ("nonsense", "a.parquet", "not readable Parquet"),
        ("nonsense", "a.doc", "Save it as"),
    ],
)
def test_a_bad_file_is_explained(saved, content, name, message):
    with pytest.raises(OtsError, match=message):
        load(saved(content, name))


def test_a_file_past_the_limit_is_refused_unread(saved):
    path = saved(b"\xff")
    with path.open("ab") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(OtsError, match="limit is 250 MB"):
        load(path)


def test_both_layouts_of_boolq_give_the_same_rows_and_an_unlabelled_split_is_refused(saved):
    def boolq(**label):
        row = {"question": "is it hot", "passage": "It is."} | label
        return load(saved(json.dumps(row), "boolq.jsonl"), task="boolq").examples

    assert boolq(answer=True) == boolq(label=1) != boolq(label=0)
    assert boolq(label=1)[0].question.instructions == "Is it hot?"
    with pytest.raises(OtsError, match="unlabelled split"):
        boolq(label=-1)


@pytest.mark.parametrize(
    ("names", "overrides", "options", "labels"),
    [
        (["x", "y"], ["task.type=choice"], ["x", "y"], [1, 0]),
        (["yes", "no"], [], ["no", "yes"], [0, 1]),
        (["spam", "ham"], ["task.options=[ham,spam]"], ["no", "yes"], [0, 1]),
        (["ham", "spam"], [], ["no", "yes"], [1, 0]),
    ],
)
def test_a_hub_dataset_gives_its_class_names(monkeypatch, names, overrides, options, labels):
    features = {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=names)}
    dataset = datasets.Dataset.from_dict(
        {"text": ["a", "b"], "label": [1, 0]}, datasets.Features(features)
    )
    calls = []
    monkeypatch.setattr("huggingface_hub.dataset_info", lambda *_, **__: None)
    monkeypatch.setattr("datasets.load_dataset", lambda *a, **k: calls.append((a, k)) or dataset)
    task = load("null", "task.repo=some/set", "task.split=test", *overrides, task="hub")
    assert calls == [(("some/set", None), {"split": "test", "revision": None})]
    assert (task.options[0], task.labels.tolist()) == (options, labels)


def test_a_dataset_folder_loads_through_datasets(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    saved("\n".join(json.dumps({"text": t, "label": y}) for t, y in ROWS), "set/test.jsonl")
    assert rows(load(tmp_path / "set", task="hub")) == ROWS


def test_an_unreachable_hub_names_the_remedy(monkeypatch):
    def refuse(*_, **__):
        raise httpx2.ConnectError("no route")

    monkeypatch.setattr("httpx2.Client.send", refuse)
    with pytest.raises(OtsError, match=r"Cannot reach the dataset some/set.*task\.path"):
        load("null", "task.repo=some/set", task="hub")


def test_a_larger_limit_keeps_the_rows_of_a_smaller_one(saved):
    path = saved("text,label\n" + "".join(f"row {n},{n % 2}\n" for n in range(100)))
    few, more, other = (
        set(rows(load(path, f"task.limit={limit}", f"seed={seed}")))
        for limit, seed in ((10, 0), (30, 0), (10, 1))
    )
    assert few < more
    assert few != other


def test_the_bundled_sets_are_large_and_balanced():
    synthetic, cases = bundled("synthetic"), bundled("order-cases")
    assert len(synthetic.examples) >= 192
    assert synthetic.group_count >= 48
    assert synthetic.labels.mean() == 0.5
    assert all(len(bundled(f"synthetic-{kind}").examples) >= 96 for kind in ("choice", "score"))
    assert len(cases.examples) >= 60
    assert {row.tag for row in cases.examples} == {"stated", "judgement"}


def test_no_wording_gives_a_synthetic_label_away():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GroupKFold, cross_val_score

    task = bundled("synthetic")
    words = CountVectorizer().fit_transform(row.question.instructions for row in task.examples)
    scores = cross_val_score(
        LogisticRegression(),
        words,
        task.labels,
        groups=task.groups,
        cv=GroupKFold(),
        scoring="roc_auc",
    )
    assert scores.mean() < 0.6


@needs_shared
@pytest.mark.parametrize(
    ("name", "path", "count", "options"),
    [
        ("boolq", "validation.jsonl", 3270, 2),
        ("banking77", "test.csv", 3080, 77),
        ("sst5", "validation.jsonl", 1101, 5),
    ],
)
def test_the_public_sets_load_whole(name, path, count, options):
    task = load(SHARED / "data" / name / path, task=name)
    assert (len(task.examples), len(set(task.labels))) == (count, options)


@pytest.mark.parametrize(
    ("overrides", "revision"),
    [
        ([], "0fd18e25b25c072e09e0d92ab615fda904d66300"),
        (["task.repo=other/set"], None),
        (["task.repo=other/set", "task.revision=v2"], "v2"),
    ],
)
def test_a_pinned_revision_belongs_to_its_own_dataset(overrides, revision):
    assert load_settings(["task=banking77", *overrides]).task.data().revision == revision


def test_a_cached_dataset_is_read_without_asking_a_silent_hub_again(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "test.json").write_text(
        json.dumps([{"text": t, "label": y} for t, y in ROWS])
    )
    datasets.load_dataset(str(tmp_path / "set"))
    (cached,) = (path for path in tmp_path.glob("set/default*"))
    (tmp_path / "some___set").mkdir()
    cached.rename(tmp_path / "some___set" / "default")
    requests = []

    def silent(_, request, **__):
        requests.append(request.url.path)
        raise httpx2.ConnectError("no route")

    monkeypatch.setattr("httpx2.Client.send", silent)
    task = load("null", "task.repo=some/set", "task.revision=v2", task="hub")
    assert rows(task) == ROWS
    assert [path for path in requests if "some/set" in path] == ["/api/datasets/some/set"]
    assert "may not be of the revision v2" in caplog.text
    assert not datasets.config.HF_HUB_OFFLINE
