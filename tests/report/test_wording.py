"""A report as its reader meets it: the title, the first screen, and the names that it uses."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from ots import Noul, Score
from ots.cli.predict import main as ots_predict
from ots.cli.report import main as ots_report
from ots.evaluation import audit, evaluate, predict
from ots.report.document import Decision, Heading, Plots, Table, Verdict
from ots.report.next_step import rerun
from ots.report.pages import decide, overview_page, run_page
from ots.report.words import difference
from ots.report.writing import print_report
from ots.results.files import load_results
from ots.stats.bootstrap import Estimate
from tests.evaluation.made_up import COLUMNS, LEVELS, choices, evaluated, nouls, scores
from tests.support import FIXTURES

pytestmark = pytest.mark.usefixtures("cli", "without_reports")

STORED = sorted(each.parent for each in FIXTURES.glob("**/results.json"))


@pytest.fixture(scope="module")
def both():
    return evaluated(nouls(300).join(choices(300)))


def markdown(result, folder="out"):
    return result.save(folder).with_suffix(".md").read_text().replace("\\_", "_")


def first_cells(page, heading):
    """Of the first table whose header has `heading`."""
    lines = page[page.index(heading) :].partition("\n\n")[0].splitlines()[2:]
    return [line.split(" | ")[0].removeprefix("| ") for line in lines]


def test_the_question_is_the_title_and_the_decision_comes_before_any_statistics(both):
    page = run_page(both.results["team"], None)
    assert page.title == "Which team?"
    first_screen = page.blocks[: page.blocks.index(Heading("The evidence"))]
    decision, scope, costs = first_screen[:3]
    assert re.match(r"\d+% of answers can be automated: .* at most 5%", decision.headline)
    assert scope.findings[0].answer == "New rows like the 300 labelled ones"
    assert costs.header[2:] == ["Automated rightly", "Automated wrongly", "Sent to a person"]
    assert not re.search("AUC|ECE|log loss|Platt", repr(first_screen))


def test_every_card_is_headed_in_words_and_no_table_comes_twice(both):
    for results in both.results.values():
        blocks = run_page(results, None).blocks
        answers = [f.answer for each in blocks if isinstance(each, Verdict) for f in each.findings]
        assert len(answers) > 5
        assert not [each for each in answers if re.search(r"^Both|\d\.\d{3}", each)]
        headers = [tuple(each.header) for each in blocks if isinstance(each, Table)]
        assert len(headers) == len(set(headers))


def test_a_terminal_shows_the_table_of_methods_whatever_comes_before_it(both, monkeypatch, capsys):
    costs = Table(["Reading"], [["The whole model"]] * 20)
    monkeypatch.setattr("ots.report.calibration.readings_section", lambda _: [costs])
    print_report(page := run_page(both.results["team"], None), Path("out"))
    assert costs in page.blocks and re.search(r"Method +Accuracy", capsys.readouterr().out)


def test_a_terminal_cuts_a_long_table_short_and_gives_each_question_its_lines(both, capsys):
    page = overview_page({Path(name): each for name, each in both.results.items()}, Path("out"))
    page.summary.append(Table(["Label"], [[f"label {number}"] for number in range(77)]))
    print_report(page, Path("out"))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 30 and sum("ots-predict" in line for line in lines) == 1
    assert lines[-2] == f"  The report has {77 - sum('  label ' in it for it in lines)} more lines."


def test_an_overview_gives_a_step_that_its_questions_share_once(both):
    page = overview_page({Path(name): each for name, each in both.results.items()}, Path("out"))
    assert [row[0] for row in page.blocks[0].rows] == ["Is money asked back?", "Which team?"]
    assert repr(page.blocks).count("ots-predict backlog.csv") == 1


@pytest.mark.parametrize("labels", [("OTHER", "OFFENSE"), (0, 1), (False, True)])
def test_a_noul_s_labels_keep_the_user_s_names_everywhere(labels):
    def rows(seed):
        frame = nouls(200, signal=4, seed=seed)
        return frame.assign(refund=frame.refund.map(dict(zip(["no", "yes"], labels, strict=True))))

    options = {"refund": labels} if labels[0] == "OTHER" else None
    result, names = evaluated(rows(0), options=options), [str(each).lower() for each in labels]
    page = markdown(result)
    audited = markdown(audit(rows(1), result.calibration), "audit")
    for text in (page, audited):
        assert [each.lower() for each in first_cells(text, "Automated rightly")] == names
        assert not re.search(r"'(yes|no)'|^\| (yes|no) \|", text, re.MULTILINE)
    assert first_cells(page, "| Precision |") == first_cells(audited, "Automated rightly")
    assert set(result.predictions.answer) == set(first_cells(page, "| Precision |"))
    assert set(predict(rows(1), result.calibration).refund_answer) == set(labels)
    plots = [
        plot
        for block in run_page(result.results["refund"], None).blocks
        if isinstance(block, Plots)
        for plot in block.plots
    ]
    assert plots[0].figure.axes[1].get_xlabel().lower() == f"probability of {names[1]!r}"


@pytest.mark.parametrize("numbered", [False, True])
def test_a_score_s_levels_keep_the_user_s_names_everywhere(numbered):
    names = list("12345") if numbered else LEVELS

    def rows(seed):
        frame = scores(200, noise=0.2, seed=seed)
        return frame.assign(stars=frame.stars.map(dict(zip(LEVELS, names, strict=True))))

    asked = {"stars": Score(instructions="How good?", criteria=LEVELS)}
    result = evaluate(rows(0), asked, probabilities={"stars": COLUMNS["stars"]})
    shown = first_cells(markdown(result), "Automated rightly")
    explained = [f"{name} ({level})" for name, level in zip(names, LEVELS, strict=True)]
    assert shown == (explained if numbered else names)
    assert result.results["stars"].classes.names == names
    assert set(predict(rows(1), result.calibration).stars_answer) == set(names)
    audited = markdown(audit(rows(1), result.calibration), "audit")
    assert first_cells(audited, "Automated rightly") == names


def test_the_report_names_the_columns_that_predict_writes_and_no_prompt(both):
    overview, backlog = markdown(both), nouls(5).join(choices(5))
    added = set(predict(backlog, both.calibration).columns) - set(backlog)
    pages = "".join(Path("out/questions", name, "report.md").read_text() for name in both.results)
    column = r"\b(?:refund|team|x)_[a-z_]+"
    assert set(re.findall(column, pages)) == added
    assert set(re.findall(column, overview)) == added
    assert "prompt" not in (overview + pages).lower()


def test_too_few_rows_lead_to_a_command_that_draws_the_missing_ones(cli):
    result = evaluate(nouls(40, signal=6), {"refund": Noul()}, probabilities="p_refund")
    page, results = markdown(result), result.results["refund"]
    assert page.startswith("# The column 'refund' of data\n")
    nouls(300, seed=1).drop(columns="refund").to_csv("backlog.csv", index=False)
    program, *words = shlex.split(decide(results, Path("out")).command)
    assert program == "ots-predict"
    cli(ots_predict, *words)
    assert len(pd.read_csv("to-label.csv")) == results.threshold.labels_needed - 40


def test_a_head_is_not_suggested_to_the_run_that_asked_for_one():
    results = load_results(FIXTURES / "verdicts/wants_person-no-head")
    assert "head=always" in decide(results).command
    asked = results.model_copy(
        update={"head": results.head.model_copy(update={"setting": "always"})}
    )
    assert "head=always" not in decide(asked).command


@pytest.mark.parametrize("run", STORED, ids=lambda run: str(run.relative_to(FIXTURES)))
def test_stored_results_draw_and_print_briefly_and_their_next_step_is_no_rerun(run, capsys):
    results = load_results(run)
    print_report(page := run_page(results, run), Path("out"))
    printed = capsys.readouterr().out
    assert 5 <= len(printed.splitlines()) <= 15 and printed.endswith("Report: out/report.html\n")
    first = page.blocks[0]
    answer = (
        f"{first.headline} {first.detail}" if isinstance(first, Decision) else first.findings[0]
    )
    assert str(answer) in " ".join(printed.split()) and re.search(r"(?m)^  \S.*\d \[|% \[", printed)
    if results.study == "calibration":
        measured = f"Calibration of {results.model.name} on {results.task.name}"
        assert page.title == (results.task.question or measured)
        assert isinstance(page.blocks[0], Decision) and page.blocks[0].command != rerun(results)
    else:
        assert page.title.endswith("?")


def test_a_comparison_of_runs_on_one_question_has_it_for_a_title(cli):
    for name in "ab":
        shutil.copytree(FIXTURES / "v2/run", f"runs/{name}", copy_function=shutil.copyfile)
    cli(ots_report, "runs/a", "runs/b", "--output", "both")
    question = load_results(FIXTURES / "v2/run").task.question
    page = Path("both/report.md").read_text()
    assert page.startswith(f"# {question}\n")
    assert page.index("| Automated |") < page.index("Log loss")


@pytest.mark.parametrize(
    ("low", "high", "ending"),
    [
        (-0.0011, -0.0002, "[-0.001, +0.000] barely worse"),
        (-0.0011, 0.0002, "[-0.001, +0.000] tied"),
        (0.0002, 0.0031, "[+0.000, +0.003] barely better"),
        (0.0008, 0.0031, "[+0.001, +0.003] better"),
    ],
)
def test_a_difference_says_when_rounding_hides_that_it_excludes_zero(low, high, ending):
    estimate = Estimate(value=(low + high) / 2, low=low, high=high)
    assert difference(estimate, "auc").endswith(ending)
