"""`estimate` and `study=shares`, from a partly labelled table to the files for a paper."""

import inspect
import shutil

import numpy as np
import pandas as pd
import pytest

from ots import Multi, Noul, OtsError
from ots.cli.report import main as report
from ots.evaluation import estimate, evaluate
from ots.results.files import load_results
from tests.evaluation.made_up import COLUMNS, LEVELS, REFUND, STARS, TEAM, choices, nouls, scores
from tests.support import FIXTURES

ROWS = nouls(2000, yes=0.3).assign(shop=np.tile(["North", "South"], 1000))


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labelled(rows, kept=None, label="refund"):
    kept = rows.sample(200, random_state=0).index if kept is None else kept
    return rows.assign(**{label: rows[label].where(rows.index.isin(kept))})


def estimated(rows, **keywords):
    questions = {name: each for name, each in (REFUND | TEAM | STARS).items() if name in rows}
    columns = {name: COLUMNS[name] for name in questions}
    return estimate(rows, questions, probabilities=columns, **keywords)


def figures(result, option="yes", tag=None):
    table = result.table
    own = table.tag.isna() if tag is None else table.tag == tag
    return table[own & (table.option == option)].set_index("method")


def test_it_takes_the_keywords_of_evaluate():
    assert inspect.signature(estimate).parameters == inspect.signature(evaluate).parameters


def test_the_three_methods_overall_and_by_tag():
    rows = labelled(ROWS)
    result = estimated(rows, tag="shop")
    assert list(result.table) == ["question", "tag", "option", "method", "value", "low", "high"]
    assert len(result.table) == 3 * 2 * 3
    yes = figures(result)
    assert yes.value["labels"] == pytest.approx((rows.refund.dropna() == "yes").mean())
    assert yes.low["corrected"] < 0.3 < yes.high["corrected"]
    widths = yes.high - yes.low
    assert widths["corrected"] < 0.7 * widths["labels"]
    worth = 200 * (widths["labels"] / widths["corrected"]) ** 2
    assert result.results.questions["refund"].worth == round(worth)
    assert f"About {round(worth) - 200} labels" in result.verdict

    north, south = (figures(result, tag=tag).value["corrected"] for tag in ("North", "South"))
    gap = result.differences.query("option == 'yes' and method == 'corrected'").squeeze()
    assert (gap.tag, gap.minus) == ("North", "South") and gap.low < 0 < gap.high
    assert gap.value == pytest.approx(north - south)


def test_shares_add_up_and_a_score_has_a_mean_level():
    rows = scores(1000)
    result = estimated(labelled(rows, label="stars"))
    corrected = result.table.query("method == 'corrected'").set_index("option")
    assert corrected.value[LEVELS].sum() == pytest.approx(1)
    mean = corrected.loc["mean level"]
    assert mean.low < rows.stars.map(LEVELS.index).mean() < mean.high < mean.low + 0.3


def test_picked_rows_never_correct():
    picked = ROWS[ROWS.refund == "yes"].index[:150]
    drawn = ROWS.sample(200, random_state=0).index.difference(picked)
    rows = labelled(ROWS, drawn.union(picked))
    result = estimated(rows.assign(ots_sample=np.where(rows.index.isin(picked), "picked", "")))
    shares = result.results.questions["refund"]
    assert (shares.rows, shares.labelled, shares.fit_only) == (2000, len(drawn), 150)
    assert figures(result).value["labels"] == pytest.approx((ROWS.refund[drawn] == "yes").mean())


def test_rows_with_no_answer_keep_their_labels():
    fails = (ROWS.refund == "yes") & (ROWS.shop == "North")
    result = estimated(labelled(ROWS.assign(p_refund=ROWS.p_refund.mask(fails))))
    shares, yes = result.results.questions["refund"], figures(result)
    assert (shares.labelled, shares.unanswered) == (200, fails.sum())
    assert yes.value["answers"] == pytest.approx((ROWS.p_refund[~fails] > 0.5).mean())
    assert yes.low["corrected"] < 0.3 < yes.high["corrected"]


def test_a_class_and_a_tag_that_the_sample_lacks():
    rows = nouls(2000, yes=0.005).assign(shop=["tiny"] * 3 + ["main"] * 1997)
    kept = rows[3:].query("refund == 'no'").sample(100, random_state=0).index
    result = estimated(labelled(rows, kept), tag="shop")
    yes = figures(result).loc["corrected"]
    assert yes.value == yes.low == 0 and 0.03 < yes.high < 0.05
    assert figures(result, tag="tiny").value.isna().tolist() == [True, False, True]
    result.save("out")


def test_a_common_text_is_no_group_but_a_named_one_is():
    rows = labelled(ROWS.assign(text=[f"row {at}" if at % 3 else "none" for at in ROWS.index]))
    assert estimated(rows).results.questions["refund"].labelled_groups == 200
    named = estimated(rows, group="text")
    assert named.results.questions["refund"].labelled_groups < 150
    assert "One group of related rows" in named.results.notes[0]


SURE = (ROWS.p_refund - ROWS.p_refund.median()).abs().nlargest(600).index


@pytest.mark.parametrize(
    ("rows", "kept", "cause"),
    [
        (ROWS.sort_values("p_refund", ignore_index=True), range(900, 1800), "given probability"),
        (ROWS.sort_values("refund", ignore_index=True), range(1500), "order of their labels"),
        (ROWS.sort_values("refund", ignore_index=True), range(200), "order of their labels"),
        (ROWS, ROWS.index[::2][:100], "the tag 'North' is 100% among them, and 50% among all"),
        (ROWS, SURE[::3], "probability|confidence"),
    ],
    ids=["sorted by score", "sorted by label", "one class", "one tag", "confident"],
)
def test_labels_that_are_no_random_sample_are_refused(rows, kept, cause):
    with pytest.raises(OtsError, match=f"not a random sample.*({cause})"):
        estimated(labelled(rows, kept), tag="shop")


def test_the_top_of_a_shuffled_file_and_marked_rows_are_taken():
    assert "stand together" in estimated(labelled(ROWS, range(200))).results.notes[0]
    rows = labelled(ROWS).sort_values("refund")
    assert not estimated(
        rows.assign(ots_sample=rows.refund.map(lambda _: "random", "ignore"))
    ).results.notes


@pytest.mark.parametrize(
    ("rows", "message"),
    [(labelled(ROWS, []), "pick=300"), (labelled(ROWS, range(3)), "Shares need 5")],
)
def test_too_few_labels_point_to_a_first_sample(rows, message):
    with pytest.raises(OtsError, match=message):
        estimated(rows)


def test_other_systems_answers_and_raters():
    rows = choices(800)
    judge = rows.filter(like="p_").idxmax(axis=1).str[2:].mask(rows.index % 10 == 0)
    team = labelled(rows, label="team").team
    frame = pd.DataFrame({"judge": judge, "a": team, "b": team})
    result = estimate(frame, TEAM, answers={"team": "judge"}, raters={"team": ["a", "b"]})
    shares = result.results.questions["team"]
    assert (shares.rows, shares.labelled, shares.unanswered) == (800, 200, 0) and shares.worth > 300


def test_each_label_of_a_multi_has_its_share():
    one, other = nouls(600, yes=0.3), nouls(600, yes=0.6, seed=1)
    pairs = zip(one.refund, other.refund, strict=True)
    topics = [{"yn": "a", "ny": "b", "yy": "a;b", "nn": "none"}[a[0] + b[0]] for a, b in pairs]
    rows = labelled(pd.DataFrame({"t": topics, "a": one.p_refund, "b": other.p_refund}), label="t")
    asked = {"t": Multi(instructions="Which topics?", criteria={"a": None, "b": None})}
    result = estimate(rows, asked, probabilities={"t": {"a": "a", "b": "b"}})
    yes = result.table.query("option == 'yes' and method == 'corrected'")
    assert yes.value.tolist() == pytest.approx([0.3, 0.6], abs=0.05)


@pytest.mark.parametrize("source", ["model", "encoder"])
def test_models_answer_the_unlabelled_rows(source, tiny_model, tiny_encoder):
    texts = [f"{label} {label} number {at}" for at, label in enumerate(ROWS.refund[:90])]
    rows = labelled(ROWS[:90].assign(text=texts), range(0, 90, 2))
    sources = (
        {"model": tiny_model, "encoder": None} if source == "model" else {source: tiny_encoder}
    )
    result = estimate(rows, {"refund": Noul(instructions="Refund?")}, **sources)
    shares = result.results.questions["refund"]
    assert (shares.rows, shares.labelled, shares.unanswered) == (90, 45, 0)


def test_the_command_writes_the_files_for_a_paper(run, tmp_path):
    labelled(ROWS).replace({"North": "R&D_1", "South": "=<b>"}).to_csv("rows.csv", index=False)
    task = ["task=file", "task.path=rows.csv", "task.label=refund", "task.question=Refund"]
    results = run(
        "study=shares", "model=columns", "task.probability=p_refund", "task.tag=shop", *task
    )
    out, yes = tmp_path / "out", results["questions"]["refund"]["options"]["yes"]["corrected"]
    table = pd.read_csv(out / "table.csv")
    assert table.value[5] == pytest.approx(yes["value"]) and "'=<b>" in set(table.tag)
    assert f"{100 * yes['value']:.1f}\\%" in (out / "table.tex").read_text()
    assert r"R\&D\_1" in (out / "differences.tex").read_text()
    assert "2,000 items, of which a random sample of 200" in (out / "methods.txt").read_text()
    assert "=<b>" not in (out / "report.html").read_text()
    assert (out / "plots/shares_by_tag.svg").is_file()


def test_stored_results_open_whole_and_can_be_compared(cli, tmp_path):
    frozen = shutil.copytree(FIXTURES / "shares", tmp_path / "frozen")
    stars = load_results(frozen).questions["stars"]
    cli(report, frozen, FIXTURES / "shares", "--output", "both")
    cli(report, frozen)
    mean = stars.options["mean level"].corrected
    for page in (frozen / "report.md", tmp_path / "both/report.md"):
        assert f"{mean.value:.2f} [{mean.low:.2f}, {mean.high:.2f}]" in page.read_text()
