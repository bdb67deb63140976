"""What a researcher gets: the answer, the tables by tag, the methods and a sweep's table."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss

from experiments.run import main
from ots import OtsError
from ots.cli.report import main as report
from ots.report.comparison import compare
from ots.report.pages import run_page
from ots.report.paper import outcome, tag_tables
from ots.report.words import interval
from ots.results.files import load_results
from tests.evaluation.made_up import evaluated, nouls
from tests.support import scripted_server

pytestmark = pytest.mark.usefixtures("cli", "without_reports")


def subjects(**sharpenings):
    """Each subject's labels follow true log-odds, which the model multiplies by its own factor."""
    random, frames = np.random.default_rng(0), []
    for name, (rows, factor) in sharpenings.items():
        gaps = random.normal(0, 1.5, rows)
        labels = np.where(random.random(rows) < expit(gaps), "yes", "no")
        frames.append(
            pd.DataFrame({"refund": labels, "p_refund": expit(factor * gaps), "on": name})
        )
    return pd.concat(frames, ignore_index=True)


def ece(labels, yes, bins):
    observed, predicted = calibration_curve(labels, yes, n_bins=bins)
    counts = np.histogram(yes, bins, (0, 1))[0]
    return np.average(np.abs(observed - predicted), weights=counts[counts > 0])


@pytest.fixture(scope="module")
def tagged():
    frame = subjects(a=(1500, 3), calibrated=(400, 1), far=(300, 9), tiny=(3, 3))
    return evaluated(frame, tag="on", ece_bins=15)


def test_each_tag_and_the_macro_mean_equal_scikit_learn_in_the_bins_that_were_set(tagged):
    results, rows = tagged.results["refund"], tagged.predictions
    assert results.estimate("raw", "ece").value == pytest.approx(
        ece(rows.label, np.stack(rows.p_raw)[:, 1], 15)
    )
    assert len(results.reliability["raw"].bins) == 15
    for stage, column in (("raw", "p_raw"), ("corrected", "p_platt")):
        expected = []
        for tag, own in rows.groupby("tag"):
            yes, ours = np.stack(own[column])[:, 1], getattr(results.by_tag[tag], stage)
            loss = log_loss(own.label, yes, labels=[0, 1])
            expected.append([np.mean(own.label == (yes > 0.5)), ece(own.label, yes, 15), loss])
            assert [each.value for _, each in ours] == pytest.approx(expected[-1], abs=1e-6)
        macro = getattr(results.macro, stage)
        assert [each.value for _, each in macro] == pytest.approx(np.mean(expected, 0), abs=1e-6)
        assert all(each.low < each.high for _, each in macro)
    assert results.by_tag["tiny"].accuracy.low is None
    with pytest.raises(OtsError, match="ece_bins is 1"):
        evaluated(nouls(20), ece_bins=1)


def test_a_correction_carries_over_only_to_subjects_with_the_same_fault(tagged):
    def answers(result):
        return {row[0]: row[-1] for row in tag_tables(result.results["refund"])[1].rows}

    alike = evaluated(subjects(a=(400, 3), b=(400, 3)), tag="on")
    assert answers(alike) == {"a": "Yes", "b": "Yes", "Macro mean": "Yes"}
    unlike = [answers(tagged)[tag] for tag in ("calibrated", "far", "tiny")]
    assert unlike == ["No, it harms", "Partly", "Too few rows to tell"]


def test_a_group_that_spans_tags_never_fits_its_own_correction():
    frame = subjects(a=(100, 3), b=(100, 3)).assign(who=[*range(100)] * 2)
    results = evaluated(frame, tag="on", group="who").results["refund"]
    assert [each.from_other_tags for each in results.by_tag.values()] == [None, None]


def test_selective_risk_has_paired_intervals_but_none_from_a_handful_of_errors(tagged):
    platt = tagged.results["refund"].methods["platt"]
    for name in ("aurc", "augrc", "error_auc"):
        own, paired = platt.metrics[name], platt.minus_raw[name]
        assert 0 < paired.high - paired.low < own.high - own.low
    perfect = evaluated(nouls(60, signal=20)).results["refund"].methods["raw"].metrics
    assert (perfect["aurc"].value, perfect["aurc"].high, perfect["error_auc"].value) == (
        0,
        None,
        None,
    )


def exam(name, seed):
    """Each row has its own question and options, and two models' probabilities."""
    random, letters = np.random.default_rng(seed), list("abcd")
    logits = random.normal(0, 1.5, (200, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    frame = pd.DataFrame({"label": labels, "subject": ["x_1", "5% & more"] * 100})
    frame["question"] = [f"Question {random.bytes(8).hex()}?" for _ in labels]
    frame["options"] = [[f"{letter} {row}" for letter in letters] for row in range(200)]
    frame["text"] = frame.question
    frame.to_json(f"{name}.jsonl", orient="records", lines=True)
    return dict(zip(frame.question, logits, strict=True))


@pytest.fixture
def sweep(cli, capsys):
    logits = exam("history", 0) | exam("law", 1)

    def model(factor):
        return lambda state, question: softmax(
            [factor * logits[state]["abcd".index(name[0])] for name in question["criteria"]]
        )

    task = ["task=file", "task.type=choice", "task.question_column=question", "task.tag=subject"]
    task += ["task.options_column=options", "task.labels_are=indices", "transfer.tasks=[]"]
    task += ["readout.orders=written", "encoder=null"]
    with scripted_server(model(2.5)) as bold, scripted_server(model(0.4)) as shy:
        for name, server in (("bold", bold), ("shy", shy)):
            for path in ("history", "law"):
                own = [f"model.url={server.url}", f"model.name={name}", f"task.path={path}.jsonl"]
                cli(main, "model=http", *own, *task, f"hydra.run.dir=all/{name}-{path}")
    return capsys.readouterr().out


def test_a_researcher_s_reports_from_the_answer_to_the_table_of_models(sweep, cli, capsys):
    for name, fault in (("bold", "overconfident"), ("shy", "underconfident")):
        folder = Path("all", f"{name}-law")
        results = load_results(folder)
        page, text = run_page(results, folder), (folder / "report.md").read_text()
        accuracy = results.estimate("raw", "accuracy").value
        headline = f"The accuracy of {name} is {accuracy:.1%}, and its probabilities are {fault}."
        assert page.blocks[0].headline == headline and headline in " ".join(sweep.split())
        assert "Temperature scaling changes the log loss by -" in page.blocks[0].detail
        assert page.blocks[0].tone != "bad" and "label more" not in text.lower()
        assert not re.search(
            r"confusion|class|\| AUC",
            text.partition("\n## What the terms")[0].replace("classifier", ""),
        )
        assert page.blocks[-1] + "\n" == (folder / "methods.txt").read_text()
        assert "10 bins" in page.blocks[-1] and "temperature scaling" in page.blocks[-1]
        assert r"5\% \& more" in (folder / "by_tag.tex").read_text()

    cli(report, "all")
    text, printed = Path("all/report.md").read_text(), capsys.readouterr().out
    header, _, *rows = text[text.index("| ") :].partition("\n\n")[0].splitlines()
    assert "history: ECE" in header and "law: Log loss" in header and "Automated" not in text
    assert [row.split(" | ")[:2] for row in rows] == [
        [f"| {name}", stage] for name in ("bold", "shy") for stage in ("raw", "corrected")
    ]
    assert rows[-1].endswith(f"| {interval(results.estimate('temperature', 'log_loss'))} |")
    assert len(printed.splitlines()) <= 15 and "corrected" in printed
    latex = Path("all/table.tex").read_text()
    assert r"\multicolumn{3}{c}{law}" in latex and latex.count("}^{") == 4 * 6


def test_the_answer_names_another_correction_where_the_standard_one_leaves_a_fault():
    frame = subjects(a=(3000, 1))
    gaps = logit(frame.p_refund)
    results = evaluated(frame.assign(p_refund=expit(np.sign(gaps) * np.minimum(gaps**4, 20))))
    own = results.results["refund"]
    asked = own.model_copy(update={"task": own.task.model_copy(update={"question": None})})
    assert "Isotonic regression changes the log loss by -" in outcome(asked).detail


def test_a_sweep_that_measures_a_model_says_so_whichever_of_its_tasks_comes_last(tagged, tmp_path):
    (results,) = tagged.results.values()
    own_questions = results.task.model_copy(update={"question": None, "data_sha256": "other"})
    measured = results.model_copy(update={"task": own_questions})
    for name, each in {"column": results, "measured": measured}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "results.json").write_text(each.model_dump_json())
    runs = [tmp_path / "column", tmp_path / "measured"]
    for order in (runs, runs[::-1]):
        assert compare(order, [], tmp_path / "both").title.startswith("Calibration on ")


def test_a_limit_is_in_the_caption_and_names_a_task_only_where_nothing_else_does(tagged, tmp_path):
    (results,) = tagged.results.values()

    def title(*tasks):
        for at, (name, limit) in enumerate(tasks):
            own = {"name": name, "question": None, "data_sha256": str(at), "rows": limit}
            origin = results.provenance.model_copy(update={"overrides": [f"task.limit={limit}"]})
            changed = {"task": results.task.model_copy(update=own), "provenance": origin}
            (folder := tmp_path / str(at)).mkdir(exist_ok=True)
            (folder / "results.json").write_text(
                results.model_copy(update=changed).model_dump_json()
            )
        return compare([tmp_path / "0", tmp_path / "1"], [], tmp_path / "both").title

    assert title(("law", 30), ("law", 40)) == "Calibration on task.limit=30, task.limit=40"
    assert title(("law", 30), ("art", 40)) == "Calibration on law, art"
    assert "The rows are 30 of law; 40 of art." in (tmp_path / "both/table.tex").read_text()
