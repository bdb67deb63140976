import json
import shlex
import sys
from subprocess import PIPE, Popen

import pytest

from experiments.config import load_settings
from experiments.resources import CONF_DIR
from experiments.run import main
from ots import OtsError
from tests.support import write_rows


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+sed=3"], "Unknown setting sed"),
        (["sed=3"], "Unknown setting sed"),
        (["+task.lmit=3"], "Unknown setting task.lmit"),
        (["transfer=boolq"], "Set one: transfer.tasks="),
        (["model=qwen"], "smollm2-360m"),
        (["risk=5"], "risk: Input should be less than 1"),
        (["model=http"], "model.url=URL"),
        (["model=http", "model.url=localhost"], "must look like http"),
        (["model=custom"], "model.repo="),
        (["model.revision=1234e56"], "Put it in quotes"),
        (["task=file"], "set task.path"),
        (["task.question=Hot, or not"], "quotes"),
        (["task.path=missing.csv"], "There is no file"),
        (["task=synthetic", "task.limit=3", "study=order"], "needs a choice task"),
    ],
)
def test_a_mistake_gets_one_message(run, tiny_model, overrides, message, capsys):
    model = ["model=custom", f"model.repo={tiny_model}"] * ("study=order" in overrides)
    with pytest.raises(SystemExit, match=message):
        run(*model, *overrides)
    assert "Traceback" not in capsys.readouterr().err


@pytest.mark.parametrize("text", ["Is it a café?", "Isn't it hot, or cold?", 'Is it "hot" (1)?'])
def test_the_quoting_that_the_error_shows_works(text):
    with pytest.raises(OtsError, match="two pairs of quotes") as caught:
        load_settings([f"task.question={text}"])
    (typed,) = shlex.split(str(caught.value).partition("quotes: ")[2])
    assert load_settings(["task=sst5", typed]).task.question == text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("boolq", "path: mine.csv", "name of a bundled config"),
        ("mine", "path: a.csv\nquestion: Hot?\noptions: [yes, no]", "Put it in quotes"),
        ("mine", "path: a.csv\nquestion: Which: this?", "not valid UTF-8 YAML"),
        ("mine", "path: a.csv\nquestion: Hot?\nlable: x", "Unknown setting task.lable"),
    ],
)
def test_a_mistake_in_the_users_own_task_file(run, tmp_path, name, text, message):
    (tmp_path / "task").mkdir()
    (tmp_path / "task" / f"{name}.yaml").write_text(text)
    with pytest.raises(SystemExit, match=message):
        run(f"task={name}", "--config-dir=.")


def test_overrides_may_stand_on_both_sides_of_a_flag(cli, capsys):
    cli(main, "risk=0.25", "seed=1", "--cfg", "job", "seed=7")
    assert {"risk: 0.25", "seed: 7"} <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize(
    "path", sorted((CONF_DIR / "experiment").glob("*.yaml")), ids=lambda p: p.stem
)
def test_an_experiment_can_swap_its_model(path):
    assert load_settings([f"experiment={path.stem}"]).model.name.startswith("smollm2")
    swapped = load_settings([f"experiment={path.stem}", "model=qwen3-1.7b"])
    assert swapped.model.repo == "Qwen/Qwen3-1.7B"


@pytest.mark.usefixtures("without_reports")
def test_a_sweep_reports_the_rest_when_one_job_fails(cli, tiny_model, tmp_path):
    models = f"model.repo={tiny_model},{tmp_path},{tiny_model}/."
    with pytest.raises(SystemExit, match="1 of the sweep's jobs failed"):
        cli(
            main,
            "-m",
            "model=custom",
            models,
            "task=synthetic",
            "task.limit=20",
            "hydra.sweep.dir=all",
        )
    report = (tmp_path / "all" / "report.md").read_text()
    assert "Comparison of 2 runs" in report
    assert "has no config.json" in report
    assert "+0.000 [+0.000, +0.000] tied" in report
    assert json.loads((tmp_path / "all/2/results.json").read_text())["run"]["rows_computed"] == 0


def test_a_failed_job_quotes_no_row_in_a_report_without_text(cli, tmp_path, capsys):
    task = write_rows(tmp_path, ["a", "b"], ["yes", "private"])
    with pytest.raises(SystemExit, match="jobs failed"):
        cli(main, "-m", *task, "report.text=false", "hydra.sweep.dir=all")
    assert "private" in capsys.readouterr().err
    assert "private" not in (tmp_path / "all/0/failure.txt").read_text()


@pytest.mark.slow
def test_a_reader_that_stops_early_is_no_error():
    with Popen(
        [sys.executable, "-m", "experiments.run", "--help"], stdout=PIPE, stderr=PIPE
    ) as job:
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == (b"", 141)
