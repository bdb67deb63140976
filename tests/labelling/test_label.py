"""`label`, as a caller uses it."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pytest

from ots import Choice, Multi, Noul, OtsError, Score
from ots.evaluation import Server, label, predict
from tests.labelling.conftest import TEAM, Teacher, messages
from tests.support import FIXTURES, scripted_server


@pytest.fixture
def finish(tiny_encoder, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(label, encoder=tiny_encoder, cache_dir=store, journal="work.sqlite")


@pytest.fixture
def quickly(finish, monkeypatch):
    """Without the rule for later rows, which takes most of a small run's time."""
    monkeypatch.setattr("ots.jobs.label.api.fit_rule", lambda *_: None)
    return finish


def test_a_column_is_finished_with_few_labels_and_gives_a_rule(finish, store):
    data, truth = messages(600)
    done = finish(data, TEAM, ask=(teacher := Teacher(truth)))
    assert done.promised and "at most 5% of its rows differ" in done.verdict
    assert len(teacher.asked) == len(set(teacher.asked)) < 200
    assert list(done.table) == ["text", "team_final", "team_by"] and list(data) == ["text"]
    assert set(done.table.index[done.table.team_by == "person"]) == set(teacher.asked)
    assert set(done.table.team_by) == {"person", "model"}
    assert (done.table.team_final != truth).mean() <= 0.05
    later, theirs = messages(50, seed=1)
    answers = predict(later, done.calibration, cache_dir=store)
    assert (answers.team_answer == theirs).mean() > 0.9


@pytest.mark.parametrize("rounds", [2, 7])  # While teaching, and while checking.
def test_after_an_error_and_a_shuffle_it_asks_what_it_would_have_asked(quickly, rounds):
    data, truth = messages(600)
    whole = quickly(data, TEAM, ask=(unbroken := Teacher(truth)), journal="other.sqlite")
    teacher, calls = Teacher(truth), iter(range(rounds))

    def failing(rows):
        if next(calls, None) is None:
            raise TimeoutError
        return teacher(rows)

    with pytest.raises(TimeoutError):
        quickly(data, TEAM, ask=failing)
    done = quickly(data.sample(frac=1, random_state=1), TEAM, ask=teacher)
    assert teacher.asked == unbroken.asked
    assert done.table.loc[data.index].equals(whole.table)
    assert quickly(data, TEAM, ask=pytest.fail).promised


def test_only_rows_that_the_file_marks_as_random_certify_the_rule(finish):
    data, truth = messages(300)
    data = data.assign(team=truth[:150])
    for mark, journal in (None, "one.sqlite"), ("random", "two.sqlite"):
        done = finish(data.assign(ots_sample=mark), TEAM, ask=Teacher(truth), journal=journal)
        assert bool(done.calibration.corrections[0].threshold) == bool(mark)


@pytest.mark.parametrize("texts", [["pay"], ["pay"] * 50, ["pay", "box"] * 3])
def test_a_file_of_very_few_documents_is_simply_labelled(finish, tmp_path, texts):
    pd.DataFrame({"text": texts}).to_csv(path := tmp_path / "few.csv", index=False)
    done = finish(path, TEAM, ask=lambda rows: ["billing"] * len(rows), journal=None)
    assert done.promised and set(done.table.team_by) == {"person"} and done.calibration is None
    assert (tmp_path / "few-team.labels.sqlite").is_file()


def test_a_generator_keeps_what_it_gave_and_the_journal_has_a_default(quickly, tmp_path):
    data, truth = messages(200)

    def three(rows):
        yield from truth[rows.index[:3]]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quickly(data, TEAM, ask=three, journal=None)
    done = quickly(data, TEAM, ask=pytest.fail, journal=None, max_labels=3)
    assert (done.table.team_by == "person").sum() == 3
    assert len(list(tmp_path.glob("*-team.labels.sqlite"))) == 1


def test_stopping_early_gives_the_column_and_an_estimate_but_no_promise(quickly):
    data, truth = messages(600)
    truth[::4] = np.random.default_rng(0).permutation(truth[::4])
    done = quickly(data, TEAM, ask=(teacher := Teacher(truth)), max_labels=45)
    assert len(teacher.asked) == 45 and not done.promised and "no promise" in done.verdict
    assert f"{done.estimated_error:.1%}" in done.verdict
    assert 0.5 < done.estimated_error / (done.table.team_final != truth).mean() < 2


def test_the_files_labels_are_kept_and_copies_are_asked_once(quickly):
    data, truth = messages(300)
    data = pd.concat(
        [data, data.iloc[[0] * 200 + [1, 2, 2]].assign(text=lambda d: d.text.str.upper())]
    )
    truth = truth[data.index].reset_index(drop=True)
    data = data.reset_index(drop=True).assign(team=None)
    data.loc[[1, 2, 501], "team"] = "technical", "billing", "Shipping"
    data.loc[3, "text"] = " "
    done = quickly(data, TEAM, ask=(teacher := Teacher(truth)))
    table = done.table
    assert table.team.equals(data.team)
    assert list(table.team_final[[1, 500, 2, 501]]) == ["technical"] * 2 + ["billing", "Shipping"]
    assert not {1, 500, 2, 501, 3} & set(teacher.asked)
    assert data.text[teacher.asked].str.lower().is_unique
    assert set(table.team_by[300:500]) == {"person"} and table.loc[3].iloc[-2:].isna().all()
    assert done.promised and "of 502 rows" in done.verdict


def test_a_changed_file_is_noticed_and_checked_anew(quickly, caplog):
    data, truth = messages(400)
    quickly(data, TEAM, ask=(first := Teacher(truth)))
    data.loc[first.asked[0], "text"] += " edited"
    stopped = quickly(data, TEAM, ask=pytest.fail, max_labels=0)
    assert not stopped.promised and "have changed" in caplog.text
    assert stopped.table.team_by[first.asked[0]] == "model"
    assert quickly(data, TEAM, ask=(second := Teacher(truth))).promised
    assert len(second.asked) >= 40 and not set(second.asked) & set(first.asked[1:])


def test_a_journal_of_other_work_is_refused(quickly, tmp_path):
    data, truth = messages(100)
    quickly(data, TEAM, ask=Teacher(truth), max_labels=5)
    for rows, question in (data + "!", TEAM), (data, {"team": Noul(instructions="Urgent?")}):
        with pytest.raises(OtsError, match="is of other work"):
            quickly(rows, question, ask=pytest.fail)
    with pytest.raises(OtsError, match="is in use"):
        quickly(data, TEAM, ask=lambda _: quickly(data, TEAM, ask=pytest.fail))
    (tmp_path / "notes.txt").write_text(notes := "My notes. " * 100)
    with pytest.raises(OtsError, match=r"Cannot use notes\.txt"):
        quickly(data, TEAM, ask=pytest.fail, journal="notes.txt")
    assert (tmp_path / "notes.txt").read_text() == notes
    with closing(sqlite3.connect("work.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(OtsError, match="Upgrade ots"):
        quickly(data, TEAM, ask=pytest.fail)


def test_a_class_is_added_and_a_row_is_skipped(finish, caplog):
    data, truth = messages(400, (0.4, 0.3, 0.1, 0.2))
    teacher = Teacher(truth)
    done = finish(
        data,
        TEAM,
        ask=lambda rows: [None, *teacher(rows)[1:]] if not teacher.asked else teacher(rows),
    )
    assert done.promised and "new classes: 'legal'" in caplog.text
    assert (done.table.team_final[truth == "legal"] == "legal").mean() > 0.9
    assert done.table.team_by[teacher.asked[0]] == "model" and "as wrong: 1." in done.verdict
    assert "legal" in done.calibration.corrections[0].question.criteria


def test_skipping_too_many_ends_the_work_without_a_promise(finish):
    done = finish(messages(200)[0], {"urgent": Noul()}, ask=lambda rows: [np.nan] * len(rows))
    assert (
        not done.promised and "Allow more risk" in done.verdict and "as wrong: 20" in done.verdict
    )
    assert done.table.urgent_final.isna().all() and done.calibration is None


@pytest.mark.parametrize("shares", [(1, 0, 0, 0), (0.97, 0.03, 0, 0)])
def test_no_everywhere_does_not_pass(quickly, shares):
    data = messages(400)[0]
    rare = messages(400, shares, seed=3)[1] == "shipping"  # Nothing in the text shows it.
    done = quickly(data, {"rare": Noul()}, ask=Teacher(rare))
    assert done.promised and (done.table.rare_by == "person").mean() > 0.7
    assert done.table.rare_final.dtype == bool
    assert done.table.rare_final[rare].sum() >= 0.75 * rare.sum()
    waived = quickly(data, {"rare": Noul()}, ask=Teacher(rare), miss=1.0, journal="other.sqlite")
    assert waived.promised and (waived.table.rare_by == "person").mean() < 0.7


def test_a_small_class_that_another_swallows_gets_a_limit(quickly):
    data, truth = messages(1000, (0.5, 0.5, 0, 0))
    truth[::25] = "technical"
    done = quickly(data, TEAM, ask=Teacher(truth))
    assert "25% of any of 'technical'" in done.verdict
    assert (done.table.team_final[::25] == "technical").mean() >= 0.75


@pytest.mark.parametrize("levels", [["low", "mid", "high"], [0, 1, 2]])
def test_a_score_is_written_as_it_was_given(finish, levels):
    data, truth = messages(200)
    truth = truth.map(dict(zip(TEAM["team"].criteria, levels, strict=True)))
    done = finish(data, {"level": Score(criteria=["low", "mid", "high"])}, ask=Teacher(truth))
    assert done.promised and (done.table.level_final == truth).mean() >= 0.95


@pytest.mark.parametrize(
    "returned", [lambda s: s.sort_values(), dict, np.array, iter, lambda s: pd.Series(list(s))]
)
def test_labels_reach_their_own_rows(quickly, returned):
    data, truth = messages(40)
    done = quickly(data, TEAM, ask=lambda rows: returned(truth[rows.index]), max_labels=10)
    asked = done.table.team_by == "person"
    assert asked.sum() == 10 and done.table.team_final[asked].tolist() == truth[asked].tolist()


@pytest.mark.parametrize(
    ("answers", "message", "saved"),
    [
        (["yes"] * 9, "9 labels for 10 rows", 0),
        (None, "returned a NoneType", 0),
        ("yes", "returned a str", 0),
        ({"elsewhere": "yes"}, "another index", 0),
        ([["yes"]] * 10, "as one row's label", 0),
        (["yes"] * 4 + ["perhaps"] + ["no"] * 5, "'perhaps' is not one of", 9),
    ],
)
def test_bad_answers_are_refused_and_good_ones_kept(quickly, answers, message, saved):
    data, question = messages(40)[0], {"urgent": Noul()}
    with pytest.raises(OtsError, match=message):
        quickly(data, question, ask=lambda _: answers)
    table = quickly(data, question, ask=pytest.fail, max_labels=0).table
    assert (table.urgent_by == "person").sum() == saved


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"questions": TEAM | {"urgent": Noul()}}, "One column"),
        ({"questions": {"tags": Multi(criteria=["a", "b"])}}, "One column"),
        ({"ask": ["billing"]}, "Pass a function"),
        ({"max_labels": -1}, "max_labels"),
        ({"risk": 5}, "risk is 5"),
        ({"limit": 5}, "Leave out"),
        ({"state": None}, "learn from the documents"),
        ({"data": pd.DataFrame({"text": ["a"], "team_by": [""]})}, "already has a column"),
        ({"data": pd.DataFrame({"text": ["a"], "team": ["biling"]})}, "is not one of"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_asked(quickly, changes, message):
    with pytest.raises(OtsError, match=message):
        quickly(**{"data": messages(9)[0], "questions": TEAM, "ask": pytest.fail} | changes)


def test_a_language_model_answers_if_one_is_named(finish, tiny_model):
    data, truth = messages(60, (0.4, 0.3, 0.1, 0.2))
    own = {"model": tiny_model, "backend": "torch", "encoder": None, "max_labels": 30}
    done = finish(data, TEAM, ask=Teacher(truth), **own)
    assert done.calibration.corrections[0].head.states
    assert (done.table.team_final == truth).mean() > 0.9


def test_a_servers_answers_are_learnt_from(finish):
    data = messages(200)[0]
    truth = data.text.map(lambda text: int(text.split()[-1]) % 3 == 0)  # The encoder cannot tell.

    def shares(state, _):
        return (0.1, 0.9) if state in set(data.text[truth]) else (0.9, 0.1)

    with scripted_server(shares) as server:
        model = Server(server.url, protocol="http")
        done = finish(
            data, {"third": Noul(instructions="?")}, ask=Teacher(truth), model=model, max_labels=40
        )
    assert done.table.third_final.equals(truth)


def test_the_frozen_journal_of_version_1_opens(quickly):
    shutil.copy(FIXTURES / "journal" / "v1.sqlite", "work.sqlite")
    then = json.loads((FIXTURES / "journal" / "v1.json").read_text())
    question = {"team": Choice(**then["question"])}
    done = quickly(pd.DataFrame({"text": then["text"]}), question, ask=pytest.fail)
    assert done.promised
    assert done.table[["team_final", "team_by"]].to_numpy().tolist() == then["filled"]
