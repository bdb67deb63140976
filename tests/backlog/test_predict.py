import csv
import doctest
import json

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from ots import OtsError
from ots.cli.predict import main
from ots.evaluation import audit, evaluate, predict
from ots.tables.formats import delimited
from tests.evaluation.made_up import (
    COLUMNS,
    LEVELS,
    STARS,
    TEAMS,
    choices,
    evaluated,
    nouls,
    scores,
)
from tests.support import FIXTURES, memory_peaks

CASES = FIXTURES / "cases"
ADDED = ["refund_answer", "refund_probability", "refund_needs_person", "refund_reason"]


def with_text(frame, word="ticket"):
    return frame.assign(text=[f"{word} number {row}" for row in range(len(frame))])


@pytest.fixture(scope="module")
def refund():
    return evaluated(with_text(nouls(800)).replace({"yes": "Y", "no": "N"}))


@pytest.fixture
def saved(refund, tmp_path):
    refund.calibration.save(tmp_path / "c.json")
    return "--calibration", "c.json"


@pytest.mark.parametrize("make", [nouls, choices, scores])
def test_predictions_are_those_that_were_certified(make):
    frame = make(800)
    result = evaluated(frame, risk=0.3 if make is scores else 0.05, certify="split")
    (name,) = result.results
    found, expected = predict(frame, result.calibration), result.predictions
    assert 0 < expected.automated.sum() < len(frame)
    assert found[f"{name}_answer"].tolist() == expected.answer.tolist()
    assert found[f"{name}_needs_person"].tolist() == (~expected.automated).tolist()
    np.testing.assert_allclose(found[f"{name}_probability"], expected.probability)
    if name != "refund":
        held = expected.role == "certify"
        lists = found[f"{name}_shortlist"][held]
        covered = np.mean(
            [label in own for label, own in zip(frame[name][held], lists, strict=True)]
        )
        assert covered == pytest.approx(result.results[name].shortlist.coverage.value)


def test_a_frame_keeps_its_index_and_is_not_changed(refund):
    frame = pd.DataFrame({"p_refund": [0.99, None, 0.0], 7: ["a", "b", "c"]}, index=[5, 5, 2])
    before = frame.copy()
    found = predict(frame, refund.calibration)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(found.iloc[:, :2], before, check_column_type=False)
    assert list(found.columns[2:]) == ADDED
    assert found.refund_answer.dropna().tolist() == ["Y", "N"]
    assert found.refund_needs_person.tolist() == [False, True, False]
    assert found.refund_reason.iloc[1] == "a probability is blank"
    assert list(predict(frame[:0], refund.calibration).columns) == list(found.columns)


def test_columns_follow_their_options_however_the_labels_are_written():
    frame = scores(600)
    numbered = frame.assign(stars=[LEVELS.index(level) + 1 for level in frame.stars])
    backwards = {"stars": dict(reversed(COLUMNS["stars"].items()))}
    result = evaluate(numbered, STARS, probabilities=backwards)
    sure = pd.DataFrame(0.01 + 0.95 * np.eye(5), columns=list(COLUMNS["stars"].values()))
    assert predict(sure, result.calibration).stars_answer.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_every_row_and_cell_is_written_unchanged(cli, saved, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("ots.jobs.backlog.backlog._CHUNK_ROWS", 2)
    rows = [["007", "=1+1", "0.990"], ["1e3", "", "0.01"], ["x", "é\nb", ""], ["Total", "", "12"]]
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=";").writerows([["id", "text", "p_refund"], *rows])
    cli(main, "in.csv", *saved, "--output", out := f"out.{suffix}")
    if suffix == "xlsx":
        assert openpyxl.load_workbook(out).active["B2"].data_type == "s"
    found = {
        "csv": lambda: pd.read_csv(out, dtype=str),
        "xlsx": lambda: pd.read_excel(out, dtype=str, engine="openpyxl"),
        "jsonl": lambda: pd.read_json(out, lines=True, dtype=False),
        "parquet": lambda: pd.read_parquet(out),
    }[suffix]()
    found = found.astype(object).fillna("")
    assert list(found.columns) == ["id", "text", "p_refund", *ADDED]
    if suffix == "csv":
        rows[0][1] = "'=1+1"
    assert found.iloc[:, :3].to_numpy().tolist() == rows
    assert found.refund_answer.tolist() == ["Y", "N", "", ""]
    assert found.refund_reason.tolist() == ["", "", "a probability is blank", "a row of totals"]


def test_without_a_threshold_every_row_needs_a_person(caplog):
    result = evaluated(nouls(200, signal=0.5))
    found = predict(nouls(20), result.calibration)
    assert found.refund_needs_person.all() and found.refund_answer.notna().all()
    assert set(found.refund_reason) == {"no threshold was certified"}
    assert "no threshold for 'refund'" in caplog.text


def test_merged_questions_are_all_answered_or_chosen_by_label(refund):
    team = evaluated(choices(600)).calibration
    frame = pd.concat([nouls(30), choices(30)], axis=1)
    both = predict(frame, [refund.calibration, team])
    assert set(both.team_answer) <= set(TEAMS) and set(both.refund_answer) == {"Y", "N"}
    one = predict(frame, [refund.calibration, team], label="Team")
    assert "team_answer" in one and "refund_answer" not in one
    assert "money_answer" in predict(frame, refund.calibration, label="money")
    with pytest.raises(OtsError, match="choose among those"):
        predict(frame, [refund.calibration, team], label="money")


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("p\n0.5\n", [], "no column 'p_refund'.*Add or rename the column"),
        ("p_refund\n0.5\n", ["--state", "body"], "no column 'body'.*one of those with --state"),
        ("p_refund\n0.5\n93\n", [], "row 3: '93' in the column 'p_refund' is not a probability"),
        ("p_refund\n0.5\n", ["--model", "some/model"], "holds for no model"),
        ("p_refund\n0.5\n", ["--output", "in.csv"], "is the input"),
        ("p_refund\n0.5\n", ["--pick", "0"], "1 or more"),
        ("p_refund,refund_answer\n0.5,no\n", [], "already has a column"),
    ],
)
def test_a_refusal_leaves_the_files_alone(cli, saved, tmp_path, content, flags, message):
    (tmp_path / "in.csv").write_text(content)
    (tmp_path / "out.csv").write_text("earlier")
    before = sorted(tmp_path.iterdir())
    with pytest.raises(SystemExit, match=message):
        cli(main, "in.csv", *saved, "--output", "out.csv", "--force", *flags)
    assert sorted(tmp_path.iterdir()) == before
    assert (tmp_path / "in.csv").read_text() == content
    assert (tmp_path / "out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("yes", "signal", "word", "message"),
    [
        (0.5, 2.5, "ticket", None),
        (0.2, 2.5, "ticket", "mix of answers has moved, with 'no'"),
        (0.5, 0.5, "ticket", "of its answers are automated"),
        (0.5, 2.5, "a very much longer ticket, with", "median length is 43 characters"),
    ],
)
def test_it_warns_only_of_a_backlog_unlike_the_labelled_rows(caplog, yes, signal, word, message):
    calibration = evaluated(with_text(nouls(1500, signal=2.5)), risk=0.03).calibration
    predict(with_text(nouls(3000, yes, signal, seed=1), word), calibration)
    no_gate, *others = caplog.messages
    assert "has no gate" in no_gate
    assert message in others[0] if message else not others


def test_memory_does_not_grow_with_the_rows(cli, saved, monkeypatch):
    monkeypatch.setattr("ots.jobs.backlog.backlog._CHUNK_ROWS", 100)
    peaks = []
    for rows in (10, 300, 1200):
        with_text(nouls(rows), "words " * 700).to_csv("in.csv", index=False)
        with memory_peaks(peaks):
            cli(main, "in.csv", *saved, "--output", "out.csv")
    assert peaks[2] - peaks[1] < 1_000_000  # The added documents alone take 3.8 MB.


def test_picks_are_uncertain_distinct_and_new(refund):
    new = with_text(nouls(600, seed=1), "fresh").drop(columns="refund")
    seen = with_text(nouls(200)).assign(p_refund=0.73).drop(columns="refund")
    copies = pd.DataFrame({"text": ["The same words"] * 30, "p_refund": 0.73})
    backlog = pd.concat([new, seen, copies], ignore_index=True)
    found = predict(backlog, refund.calibration, pick=41, random_share=0.5)
    assert list(found.columns) == [*backlog.columns, "refund", "ots_sample"]
    assert found.ots_sample.value_counts().to_dict() == {"random": 21, "picked": 20}
    assert found.index.is_unique and found.refund.isna().all()
    picked = found[found.ots_sample == "picked"]
    assert not picked.text.str.startswith("ticket").any()
    assert (picked.text == "The same words").sum() <= 1
    sure = predict(backlog, refund.calibration).refund_probability
    assert sure[picked.index].max() < sure[: len(new)].quantile(0.15)


@pytest.mark.parametrize(("share", "drawn"), [(0, 0), (0.7, 7), (1, 10)])
def test_the_random_share_can_be_set(refund, share, drawn):
    found = predict(
        with_text(nouls(90), "new").iloc[:, 1:], refund.calibration, pick=10, random_share=share
    )
    assert len(found) == 10 and (found.ots_sample == "random").sum() == drawn


def test_by_default_every_row_is_drawn_at_random(cli, saved, refund):
    with_text(nouls(90), "new").iloc[:, 1:].to_csv("in.csv", index=False)
    cli(main, "in.csv", *saved, "--output", "out.csv", "--pick", 10)
    for found in (pd.read_csv("out.csv"), predict("in.csv", refund.calibration, pick=10)):
        assert found.ots_sample.tolist() == ["random"] * 10


def test_picked_rows_go_on_to_fit_and_never_to_certify_or_audit(refund, caplog):
    new = with_text(nouls(900, seed=1), "new")
    chosen = predict(
        new.drop(columns="refund"), refund.calibration, pick=200, random_share=0.5
    ).assign(refund=new.refund)
    roles = evaluated(
        pd.concat([with_text(nouls(800)), chosen], ignore_index=True)
    ).predictions.role
    marks = chosen.ots_sample.to_numpy()
    assert set(roles[800:][marks == "picked"]) == {"fit"}
    assert "certify" in set(roles[800:][marks == "random"])
    audited = audit(chosen, refund.calibration).results.questions["refund"]
    assert (audited.rows, audited.left_out) == (100, {"picked": 100})
    assert "100 of the rows were picked" in caplog.text


def test_the_random_share_knows_nothing_of_the_answers(refund, monkeypatch):
    monkeypatch.setattr("ots.jobs.backlog.backlog._CHUNK_ROWS", 16)

    def drawn(frame, seed):
        found = predict(
            frame[["p_refund"]], refund.calibration, pick=20, random_share=0.5, seed=seed
        )
        return sorted(found.index[found.ots_sample == "random"])

    assert drawn(nouls(50, seed=1), 0) == drawn(nouls(50, seed=2), 0)
    counts = np.bincount([row for seed in range(100) for row in drawn(nouls(50), seed)])
    assert counts.min() >= 8 and counts.max() <= 34  # Each is 20, give or take 4.


def test_picking_fills_a_label_column_that_is_there(cli, saved, tmp_path, capsys):
    frame = with_text(nouls(40, seed=1), "fresh").assign(ots_sample="old")
    frame.loc[10:, "refund"] = None
    frame.to_csv("in.csv", index=False)
    cli(main, "in.csv", *saved, "--output", "out.jsonl", "--pick", 100)
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert sorted(row["text"] for row in rows) == sorted(frame.text[10:])
    assert {(tuple(row), row["ots_sample"]) for row in rows} == {(tuple(frame.columns), "random")}
    assert "Only 30 rows are unlabelled" in capsys.readouterr().err


def test_an_unknown_keyword_is_refused(refund):
    with pytest.raises(OtsError, match="no keyword 'modle'"):
        predict(nouls(5), refund.calibration, modle="x")


@pytest.mark.parametrize("job", [predict, audit])
def test_the_docstrings_examples_run(job):
    (example,) = doctest.DocTestFinder().find(job)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted > 5 and not result.failed


@pytest.mark.parametrize("kind", [bool, int])
def test_answers_have_the_labels_own_type(cli, tmp_path, kind):
    frame = nouls(400, signal=4)
    frame["refund"] = (frame.refund == "yes").astype(kind)
    calibration = evaluated(frame).calibration
    found = predict(frame[["p_refund"]], calibration)
    assert found.refund_answer.dtype == frame.refund.dtype
    assert (found.refund_answer == frame.refund).mean() > 0.9
    calibration.save("c.json")
    for suffix in ("jsonl", "parquet", "xlsx"):
        missing = CASES / "missing-probability.csv"
        cli(main, missing, "--calibration", "c.json", "--output", f"out.{suffix}")
    with (tmp_path / "out.jsonl").open() as file:
        written = [[json.loads(line)["refund_answer"] for line in file]]
    written.append(pq.read_table("out.parquet")["refund_answer"].to_pylist())
    written.append([cell.value for cell in openpyxl.load_workbook("out.xlsx").active["C"][1:]])
    assert list(map(repr, written)) == [repr([kind(1), None, None])] * 3


def test_a_frame_gives_the_type_that_a_csv_file_could_not(tmp_path):
    frame = scores(600)
    frame["stars"] = [LEVELS.index(level) + 1 for level in frame.stars]
    frame.to_csv(tmp_path / "a.csv")
    calibration = evaluate(tmp_path / "a.csv", STARS, probabilities={"stars": COLUMNS["stars"]})
    found = predict(frame, calibration.calibration)
    assert (found.stars_answer == found.stars).mean() > 0.5
    assert [listed[0] for listed in found.stars_shortlist] == found.stars_answer.tolist()
    as_text = predict(tmp_path / "a.csv", calibration.calibration)
    assert (as_text.stars_answer == as_text.stars).tolist() == (
        found.stars_answer == found.stars
    ).tolist()


def test_a_missing_probability_sends_only_its_row_to_a_person(refund):
    found = predict(CASES / "missing-probability.csv", refund.calibration)
    assert found.refund_needs_person.tolist() == [False, True, True]
    assert found.refund_reason.tolist()[1:] == ["a probability is blank"] * 2


def test_empty_rows_are_kept_and_not_counted(cli, saved, refund, tmp_path, capsys):
    cli(main, CASES / "empty-rows.csv", *saved, "--output", "out.csv")
    printed = capsys.readouterr()
    assert "1 of 1 rows automated (100%), 0 for a person" in printed.out
    assert "no answer" not in printed.err
    assert (tmp_path / "out.csv").read_text().splitlines()[2:] == [",,,,,"] * 2
    needs_person = predict(CASES / "empty-rows.csv", refund.calibration).refund_needs_person
    assert (len(needs_person), needs_person.sum(), (~needs_person).sum()) == (3, 0, 1)


def test_an_encoding_can_be_named(cli, saved, refund, tmp_path):
    with pytest.raises(SystemExit, match="--encoding cp1252"):
        cli(main, CASES / "excel-1252.csv", *saved, "--output", "out.csv")
    cli(main, CASES / "excel-1252.csv", *saved, "--output", "out.csv", "--encoding", "cp1252")
    assert "£20" in (tmp_path / "out.csv").read_text(encoding="utf-8-sig")
    found = predict(CASES / "excel-unicode-text.txt", refund.calibration, encoding="utf-16")
    assert "£20" in found.message[0]


@pytest.mark.parametrize("pick", [None, 10])
def test_a_polars_frame_is_answered_as_pandas_is(refund, pick):
    frame = with_text(nouls(40, seed=1), "fresh").drop(columns="refund")
    found = predict(pl.from_pandas(frame), refund.calibration, pick=pick)
    pd.testing.assert_frame_equal(found, predict(frame, refund.calibration, pick=pick))


def test_a_csv_file_is_parsed_twice(cli, saved, refund, monkeypatch):
    with_text(nouls(3000)).to_csv("in.csv", index=False)
    lines, lines_of = [], delimited.lines_of

    def counted(path, encoding):
        for line in lines_of(path, encoding):
            lines.append(line)
            yield line

    monkeypatch.setattr(delimited, "lines_of", counted)
    cli(main, "in.csv", *saved, "--output", "out.csv")
    predict("in.csv", refund.calibration)
    audit("in.csv", refund.calibration)
    assert lines.count(lines[-1]) == 2 + 2 + 1
