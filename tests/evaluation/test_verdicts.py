"""What very different runs tell their user. Each verdict was read as that user would read it."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from experiments.run import main
from ots import Choice, Noul
from ots.evaluation import evaluate
from ots.report.decision import scope
from ots.report.next_step import rerun
from ots.report.pages import decide
from ots.report.verdict import calibration_findings
from ots.results.files import load_results
from tests.evaluation.made_up import COLUMNS, choices, evaluated, nouls, scores
from tests.support import FIXTURES, SHARED, needs_shared

pytestmark = pytest.mark.usefixtures("cli", "without_reports")

REFUSED = "Nothing can be automated at 5% error"


def thinned(frame, column, label, rows):
    return frame.drop(frame.index[frame[column] == label][rows:])


def with_lost_groups():
    lost = pd.DataFrame({"refund": "yes", "p_refund": 0.25, "who": list("abc") * 30})
    return pd.concat([nouls(3000, 0.03, 9), lost], ignore_index=True)


RUNS = {
    "one thin class among good ones": (
        thinned(choices(800, 1.6), "team", "account", 3),
        {},
        [REFUSED, "surest answers", "2.1 of the 4 options"],
    ),
    "a class lost in a few large groups": (
        with_lost_groups(),
        {"group": "who", "seed": 1},
        ["labelled 'yes', 0 were automated rightly, 0 wrongly"],
    ),
    "three large customers who get right answers": (
        nouls(600, signal=5).assign(who=[*range(300), *"abc" * 100]),
        {"group": "who", "certify": "cross"},
        [REFUSED, "a few large groups hold many of the rows"],
    ),
    "mostly picked rows": (
        nouls(640).assign(ots_sample=["picked"] * 600 + ["random"] * 40),
        {},
        [REFUSED, "40 random rows are too few"],
    ),
    "few random rows under the cross": (
        nouls(640).assign(ots_sample=["picked"] * 600 + ["random"] * 40),
        {"certify": "cross"},
        [REFUSED, "40 random rows are too few"],
    ),
    "only picked rows under the cross": (
        nouls().assign(ots_sample="picked"),
        {"certify": "cross"},
        [REFUSED, "0 random rows", "drawn at random"],
    ),
    "ten rows under the cross": (nouls(10), {"certify": "cross"}, [REFUSED, "however good"]),
    "a rare class left unguarded under the cross": (
        nouls(1000, 0.03, 0),
        {"miss": 1, "certify": "cross"},
        ["^100%", "0 were automated rightly, 30 wrongly", "miss=0.25"],
    ),
    "a document that is often repeated and wrong": (
        pd.concat(
            [
                nouls(400, signal=5).assign(text=lambda rows: rows.index),
                pd.DataFrame({"refund": "no", "p_refund": 0.99, "text": ["away"] * 100}),
            ]
        ),
        {"certify": "cross"},
        [REFUSED, "Counting every row, too many would be wrong"],
    ),
    "only picked rows": (
        nouls().assign(ots_sample="picked"),
        {},
        [REFUSED, "0 random rows", "drawn at random"],
    ),
    "a risk out of reach": (nouls(), {"risk": 0.0001}, ["23,025 answers in a row", "risk=0.01"]),
    "constant probabilities": (
        choices(200).assign(**dict.fromkeys(COLUMNS["team"].values(), 0.25)),
        {},
        [REFUSED, "than chance"],
    ),
    "a good model": (
        nouls(),
        {},
        ["^90% of answers can be", "labelled 'yes', 168 were", r"predict\("],
    ),
    "a rare class and rows enough": (
        nouls(1500, 0.03),
        {},
        ["at most 25% of any class", "31 rows labelled 'yes'.* 4 wrongly, and 21 went to a person"],
    ),
    "a rare class and too few rows": (
        nouls(300, 0.03),
        {},
        [REFUSED, "14 more labelled 'yes'", "750 rows in all"],
    ),
    "a rare class and no signal": (
        nouls(1000, 0.03, 0),
        {},
        [REFUSED, "no more about the labels than chance"],
    ),
    "a rare class left unguarded": (
        nouls(1000, 0.03, 0),
        {"miss": 1},
        ["^100%", "0 were automated rightly, 22 wrongly", "miss=0.25"],
    ),
    "a rare class and a weak model": (
        nouls(500, 0.06, 0.7),
        {},
        [REFUSED, "wrong too often|more than 25% of some class", "better model"],
    ),
    "one yes": (nouls(100, 0.01), {}, [REFUSED, "at least 20 more labelled 'yes'"]),
    "ten rows": (nouls(10), {}, [REFUSED, "10 independent rows are too few", "however good"]),
    "nearly enough rows": (
        nouls(120, signal=2.3),
        {},
        [REFUSED, "about 890 probably would", "label more rows"],
    ),
    "no signal": (nouls(signal=0), {}, [REFUSED, "no more about the labels than chance"]),
    "weak signal": (nouls(signal=0.7), {}, [REFUSED, "wrong too often", "better model"]),
    "reversed labels": (
        nouls().assign(p_refund=1 - nouls().p_refund),
        {},
        ["they are the reverse of the answers"],
    ),
    "a good choice": (choices(), {}, ["^99% of answers", "fares worst is 'technical'"]),
    "a weak choice": (choices(signal=1.2), {}, [REFUSED, "2.8 of the 4 options", r"predict\("]),
    "a noisy score": (scores(noise=0.95), {}, [REFUSED, "within one level", "tolerance=1"]),
    "that score within one level": (
        scores(noise=0.95),
        {"tolerance": 1},
        [REFUSED, "about 2,100 probably would", "2.8 of the 5 levels"],
    ),
    "a better score within one level": (
        scores(),
        {"tolerance": 1},
        ["^99% of answers", "wrong by more than 1 level"],
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_verdict_decides_in_a_few_sentences_and_names_one_step(name):
    frame, keywords, expected = RUNS[name]
    result = evaluated(frame, **{"certify": "split"} | keywords)
    (results,) = result.results.values()
    for pattern in expected:
        assert re.search(pattern, result.verdict), result.verdict
    assert len(re.findall(r"\.\s", result.verdict)) <= 4
    findings = [f for block in scope(results) for f in block.findings]
    findings += calibration_findings(results)
    everything = result.verdict + " ".join(f"{f.answer} {f.detail}" for f in findings)
    assert decide(results).command != rerun(results)
    assert "arrowly" not in everything and "will not change" not in everything
    assert (results.threshold.labels_needed or 0) <= 5000
    assert all(float(rate) <= 15 for rate in re.findall(r"At most ([\d.]+)% error", everything))
    if "no signal" in name:
        assert "label more" not in everything
    assert (results.threshold.reason is None) == (results.threshold.min_probability is not None)


def test_with_one_yes_auc_has_no_interval_and_the_report_says_why():
    (results,) = evaluated(nouls(100, 0.01)).results.values()
    assert all(row.metrics["auc"].low is None for row in results.methods.values())
    details = " ".join(each.detail for each in calibration_findings(results))
    assert "With 1 row labelled 'yes', AUC has no interval" in details


def test_the_terminal_says_what_the_page_says_and_its_command_works(cli, tmp_path, capsys):
    nouls(1000, 0.03, 0).to_csv("my rows.csv")
    task = [
        "task=file",
        f"task.path={tmp_path}/my rows.csv",
        "task.label=refund",
        "task.question='Money, or not?'",
    ]
    cli(main, "model=columns", *task, "task.probability=p_refund", "miss=1", "hydra.run.dir=out")
    printed, page = capsys.readouterr().out, (tmp_path / "out/report.md").read_text()
    opening, command = re.search(r"\*\*(100%.*)\n\n```text\n(.*)\n", page).groups()
    assert opening.replace("**", "").replace("\\", "") in " ".join(printed.split())
    assert f"    {command}\n" in printed
    assert str(tmp_path) not in page
    cli(main, *shlex.split(command)[1:])
    assert REFUSED in capsys.readouterr().out


def test_the_page_shows_the_slope_and_every_note_that_the_file_holds():
    result = evaluated(RUNS["reversed labels"][0])
    page, (correction,) = result.save("out").read_text(), result.calibration.corrections
    assert f"slope of {correction.scale:.3g}" in page
    assert correction.note.replace("'", "&#39;") in page
    assert "slope is negative" in correction.note


def test_a_class_that_is_lost_among_many_is_held_back_or_else_not_green():
    labels, names = (
        np.random.default_rng(0).choice(12, 2000, p=[0.03, *[0.97 / 11] * 11]),
        list("abcdefghijkl"),
    )
    frame = pd.DataFrame(0.01 + 0.88 * np.eye(12)[np.maximum(labels, 1)], columns=names).assign(
        kind=np.array(names)[labels]
    )
    asked = {"kind": Choice(criteria=dict.fromkeys(names))}
    columns = {"kind": {name: name for name in names}}
    guarded = evaluate(frame, asked, probabilities=columns)
    decided = guarded.calibration.apply(frame)
    assert (decided.automatable == (labels > 1)).all()

    result = evaluate(frame, asked, probabilities=columns, miss=1)
    decision = decide(result.results["kind"])
    assert (decision.tone, decision.command) == ("warn", "evaluate(..., miss=0.25)")
    assert "fares worst is 'a'" in decision.detail


@needs_shared
@pytest.mark.parametrize(
    ("name", "limit", "expected"),
    [
        ("wants_person", 500, "about 119 more labelled 'yes'"),
        ("wants_person", None, "^23% .* 0 were automated rightly, 8 wrongly, and 43 went"),
        ("fees", 500, "no more about the labels than chance"),
        ("fees", None, "^35% .* 0 were automated rightly, 13 wrongly, and 67 went to a person"),
    ],
)
def test_a_small_models_answers_on_real_rare_classes(name, limit, expected):
    """The fixture is granite-4.0-350m's raw P(yes) for each of NLU++'s banking messages."""
    frame = pd.read_csv(SHARED / "data/nlupp/banking.csv").join(
        pd.read_parquet(FIXTURES / "verdicts/nlupp.parquet")
    )
    result = evaluate(
        frame, {name: Noul()}, probabilities={name: f"p_{name}"}, limit=limit, certify="split"
    )
    assert re.search(expected, result.verdict), result.verdict


@pytest.mark.parametrize(
    ("run", "tone", "said", "command"),
    [
        (
            "wants_person",
            "good",
            "^94% .*10 rows labelled 'yes'.* 0 wrongly, and 3 went",
            "ots-predict",
        ),
        ("wants_person-no-head", "bad", "28 more labelled 'yes'.*train a head", "head=always"),
        ("sst5", "warn", "3.4 of the 5 levels.*92% of answers are within one level", "tolerance=1"),
    ],
)
def test_real_runs_of_that_model(run, tone, said, command):
    decision = decide(load_results(FIXTURES / "verdicts" / run), FIXTURES)
    assert re.search(said, f"{decision.headline} {decision.detail}")
    assert (decision.tone, command in decision.command) == (tone, True)
