"""No command replaces the user's work, and each may replace its own."""

import os
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from experiments.calibrate import main as calibrate
from experiments.run import main as run
from ots import Calibration, OtsError
from ots.cli.audit import main as audit_command
from ots.cli.predict import main as predict
from ots.cli.report import main as report
from ots.drafts import RECORD_FILE
from ots.evaluation import audit, evaluate
from ots.report.next_step import next_step
from ots.results.files import planned_files
from tests.evaluation.made_up import REFUND, choices, evaluated, nouls
from tests.support import FIXTURES

RUN = ["model=columns", "task=file", "task.path=rows.csv", "task.label=refund"]
RUN += ["task.probability=p_refund", "task.question=Why"]
SWEEP = ["-m", *RUN, "risk=0.05,0.1", "hydra.sweep.dir=out"]
APPLY = ["new.csv", "--calibration", "c.json"]
COMMANDS = {
    "run": (run, *RUN, "hydra.run.dir=out"),
    "sweep": (run, *SWEEP),
    "answers": (predict, *APPLY, "--output", "out/answers.csv"),
    "workbook": (predict, *APPLY, "--output", "out/answers.xlsx"),
    "pick": (predict, *APPLY, "--output", "out/next.csv", "--pick", "10"),
    "audit": (audit_command, "rows.csv", "--calibration", "c.json", "--output", "out"),
    "report": (report, FIXTURES / "v2/run", "--output", "out"),
    "comparison": (report, FIXTURES / "v1/runs", "--output", "out"),
}
# What a command calls first when it turns to the model.
WORK = [
    "experiments.pipeline.run_study",
    "ots.jobs.backlog.backlog.open_predictor",
    "ots.jobs.backlog.auditing.open_predictor",
    "experiments.calibrate.Featurizer",
]


@pytest.fixture(scope="module")
def one():
    return evaluated(nouls(300, signal=4))


@pytest.fixture(scope="module")
def several():
    return evaluated(nouls(60).join(choices(60)))


@pytest.fixture(autouse=True)
def inputs(cli, one, without_reports):
    nouls(60, signal=4, seed=1).to_csv("rows.csv", index=False)
    nouls(30, seed=2).drop(columns="refund").to_csv("new.csv", index=False)
    one.calibration.save("c.json")


def files(folder="out"):
    found = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def add_note(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a") as file:
        file.write("\nmy note\n")


def forget(folder="out"):
    for record in Path(folder).rglob(RECORD_FILE):
        record.unlink()


def assert_refused_at_once(cli, command, match):
    before = files(".")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match=match):
        for work in WORK:
            patch.setattr(work, lambda *_, **__: pytest.fail("The model was asked."))
        cli(*command)
    assert files(".") == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run", "calibration.json"),
        ("run", "plots/roc.png"),
        ("run", ".hydra/config.yaml"),
        ("sweep", "table.csv"),
        ("sweep", "multirun.yaml"),
        ("answers", "answers.csv"),
        ("pick", "next.csv"),
        ("audit", "report.md"),
        ("report", "report.md"),
        ("comparison", "table.csv"),
    ],
)
def test_a_command_replaces_its_own_untouched_file_and_no_other(cli, command, name):
    command = COMMANDS[command]
    add_note(f"out/{name}")
    assert_refused_at_once(cli, command, f"{name} exists.*add --force")
    cli(*command, "--force")
    assert b"my note" not in files()[name]
    cli(*command)
    add_note(f"out/{name}")
    assert_refused_at_once(cli, command, f"{name} was changed.*add --force")


@pytest.mark.parametrize("command", COMMANDS)
def test_outputs_that_have_no_record_take_force_once(cli, command):
    cli(*COMMANDS[command])
    before = files().keys()
    forget()
    add_note(Path("out", min(name for name in before if "/." not in f"/{name}")))
    with pytest.raises(SystemExit, match=r"exists.*add --force"):
        cli(*COMMANDS[command])
    cli(*COMMANDS[command], "--force")
    cli(*COMMANDS[command])
    assert files().keys() == before


def test_labels_typed_into_picked_rows_that_have_no_record_are_kept(cli):
    cli(*COMMANDS["pick"])
    forget()
    pd.read_csv("out/next.csv", dtype=str).assign(refund="yes").to_csv("out/next.csv", index=False)
    assert_refused_at_once(cli, COMMANDS["pick"], "next.csv exists")


def test_corrected_answers_that_have_no_record_are_kept(cli):
    cli(*COMMANDS["answers"])
    forget()
    answers = pd.read_csv("out/answers.csv", dtype=str)
    answers.assign(refund_answer="unsure").to_csv("out/answers.csv", index=False)
    before = files()
    with pytest.raises(SystemExit, match=r"answers\.csv exists"):
        cli(*COMMANDS["answers"])
    assert files() == before


@pytest.mark.parametrize("name", ["table.tex", "report.md"])
def test_an_edited_file_with_no_record_is_kept_whatever_lies_beside_it(one, name):
    one.save("out")
    forget()
    Path("out/report.html").unlink()
    add_note(f"out/{name}")
    with pytest.raises(OtsError, match=f"{name} exists"):
        one.save("out")
    assert b"my note" in files()[name]


def test_another_program_s_results_are_no_run(one):
    add_note("out/results.json")
    add_note("out/predictions.parquet")
    with pytest.raises(OtsError, match=r"predictions\.parquet exists.*results\.json exists"):
        one.save("out")


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_folder_is_still_known_once_moved_or_copied(one, several, carry):
    several.save("first")
    carry("first", "out")
    add_note("out/questions/team/report.md")
    one.save("out")
    assert [name for name in files() if "questions" in name and RECORD_FILE not in name] == [
        "questions/team/report.md"
    ]
    with pytest.raises(OtsError, match=r"team/report\.md was changed"):
        several.save("out")


def test_another_command_s_outputs_in_a_run_s_folder_are_kept(cli, one, several):
    one.save("out")
    cli(*COMMANDS["answers"])
    several.save("out")
    assert "answers.csv" in files()
    assert_refused_at_once(cli, (predict, *APPLY, "--output", "out/table.csv"), "table.csv exists")
    with pytest.raises(OtsError, match=r"calibration\.json exists"):
        one.calibration.save("out/calibration.json")


def test_python_s_saves_take_force(one):
    for result in (one, audit("rows.csv", "c.json")):
        add_note(note := Path(type(result).__name__, "report.md"))
        with pytest.raises(OtsError, match="add force=True"):
            result.save(note.parent)
        assert files(note.parent) == {"report.md": b"\nmy note\n"}
        result.save(note.parent, force=True)
        assert "my note" not in note.read_text()


def test_a_calibration_is_saved_again_unless_it_was_edited(several):
    several.calibration.save("c.json")
    assert Calibration.load("c.json") == several.calibration
    add_note("c.json")
    with pytest.raises(OtsError, match=r"c\.json was changed"):
        several.calibration.save("c.json")


def test_force_never_replaces_the_input(cli):
    shutil.copy("rows.csv", "table.csv")
    command = run, *RUN, "task.path=table.csv", "hydra.run.dir=.", "--force"
    assert_refused_at_once(cli, command, "table.csv is the input")
    Path("link.csv").hardlink_to("new.csv")
    assert_refused_at_once(cli, (predict, *APPLY, "--output", "link.csv", "--force"), "the input")
    with pytest.raises(OtsError, match="is the input"):
        evaluate("table.csv", REFUND, probabilities={"refund": "p_refund"}).save(".", force=True)


def test_only_a_sweep_s_own_failure_file_is_removed(cli):
    with pytest.raises(SystemExit, match="1 of the sweep's jobs failed"):
        cli(run, *SWEEP, "task.probability=absent,p_refund", "risk=0.1")
    assert "0/failure.txt" in files()
    cli(run, *SWEEP)
    assert "0/failure.txt" not in files()
    add_note("out/0/failure.txt")
    with pytest.raises(SystemExit, match=r"failure\.txt was changed"):
        cli(run, *SWEEP)
    cli(run, *RUN, "hydra.run.dir=out/0")
    assert files()["0/failure.txt"] == b"\nmy note\n"


def test_calibrate_refuses_before_the_model_works(cli):
    assert_refused_at_once(cli, (calibrate, "--output", "c.json"), "c.json exists.*--force")


def test_the_files_that_a_run_writes_are_all_foreseen(one, several):
    for result, questions in ((one, ()), (several, several.results)):
        result.save("out")
        planned = {path.as_posix() for path in planned_files(Path("out"), "calibration", questions)}
        untagged = {name for name in planned if not name.endswith("by_tag.tex")}
        assert untagged == {name for name in files() if RECORD_FILE not in name} != planned


@pytest.mark.parametrize("source", ["labelled.csv", "Answers.csv", "backlog.csv"])
def test_the_suggested_output_is_a_new_file(one, source):
    results = one.results["refund"]
    task = results.task.model_copy(update={"source": source})
    for _ in range(3):
        words = shlex.split(next_step(results.model_copy(update={"task": task}), Path("out"))[1])
        assert words[0] == "ots-predict" and source.lower() not in words
        Path(words[words.index("--output") + 1]).touch(exist_ok=False)


@pytest.mark.parametrize("grows", [True, False])
def test_a_kill_at_any_step_of_a_save_leaves_a_whole_calibration(one, several, grows):
    """A copy of the folder before each rename or removal is what a kill there would leave."""
    (old, new), moments = (one, several) if grows else (several, one), []
    old.save("out")
    before = files()

    def watched(step):
        def call(*arguments, **keywords):
            path = Path(arguments[-1])
            is_repeat = path.parent.name == "plots" and path.name != "roc.png"
            if "out" in path.parts and ".ots-draft" not in str(path) and not is_repeat:
                moments.append(shutil.copytree("out", Path(f"killed{len(moments)}")))
            return step(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", watched(os.replace))
        patch.setattr(os, "unlink", watched(os.unlink))
        new.save("out")
    after = files()
    assert len(moments) > 20
    for folder in moments:
        left = files(folder)
        assert left["calibration.json"] in (before["calibration.json"], after["calibration.json"])
        for name in left:
            if name.endswith("results.json") and not name.startswith(".ots-draft"):
                pair = name, name.replace("results.json", "predictions.parquet")
                assert any(all(left[at] == run.get(at) for at in pair) for run in (before, after))
        assert list(folder.glob(".ots-draft*"))
        new.save(folder)
        assert files(folder).keys() == after.keys()


def test_a_kill_between_two_saves_of_one_question_never_mixes_them(one, monkeypatch):
    evaluated(nouls(60)).save("out")
    before, replace, seen = files(), os.replace, []

    def watched(source, target):
        replace(source, target)
        seen.append(files())

    monkeypatch.setattr(os, "replace", watched)
    one.save("out")
    after = files()
    for left in seen:
        assert left["calibration.json"] in (before["calibration.json"], after["calibration.json"])
        if "results.json" in left:
            run = before if left["results.json"] == before["results.json"] else after
            assert left["predictions.parquet"] == run["predictions.parquet"]
    assert sum("results.json" not in left for left in seen) > 5
