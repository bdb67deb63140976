import argparse
import json
import logging
import re
import sys
from subprocess import PIPE, Popen, check_output

import pytest
from hydra._internal.utils import get_args_parser

from experiments.config import load_settings
from experiments.resources import CONF_DIR
from experiments.run import main, parse_arguments
from ots import OtsError
from ots.cli.console import command
from ots.results.files import FAILURE_FILE
from tests.support import ROOT, write_rows


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """A mistake in the task must be found before the default model is downloaded."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+sed=3"], "Unknown setting sed"),
        (["sed=3"], "Unknown setting sed"),
        (["+task.lmit=3"], "Unknown setting task.lmit"),
        (["transfer=boolq"], "Set one: transfer.tasks="),
        (["model=qwen"], "smollm2-360m"),
        (["risk=5"], "risk: Input should be less than or equal to 1"),
        (["model=http"], "model.url=URL"),
        (["model=http", "model.url=localhost"], "model.url must look like http"),
        (["model=custom"], "model.repo="),
        (["model.revision=1234e56"], "Put it in quotes"),
        (["task.options={a:x,a:y}"], "a is named twice"),
        (["task.options={a:x}", "task.options={b:y}"], "put task.options=null before it"),
        (["model=openai", "model.url=http://127.0.0.1:9/v1"], "model.name=NAME"),
        (["model=openai", "model.name=m"], "model.url=http"),
        (["model=openai", "model.name=m", "model.url=http://k@127.0.0.1:9"], "in OPENAI_API_KEY"),
        (["model=columns", "model.repo=a/b"], "runs no model"),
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
    assert not capsys.readouterr().err


FILE = ["task=file", "task.path=a.csv", "task.question=Which", "task.type=choice"]


def following_the_hint(override):
    with pytest.raises(OtsError) as caught:
        load_settings([*FILE, override])
    hint = re.split("(?:quotes|whole): ", str(caught.value))[-1]
    typed = check_output(["sh", "-c", f"printf %s {hint}"], encoding="utf-8")
    return load_settings([*FILE, typed]).task


@pytest.mark.parametrize(
    "text",
    [
        *("Is it a café?", "Isn't it hot, or cold?", 'Is it "hot" (1)?', "Over $5 (or `six`)?"),
        *("Wow! (Really)", "C:\\a (b)\\", "[a] or [b]", "1_000", "+1", "1.50", "true"),
    ],
)
def test_the_quoting_that_the_error_shows_works(text):
    assert following_the_hint(f"task.question={text}").question == text


@pytest.mark.parametrize(
    ("value", "options"),
    [
        ("[café,thé vert]", {"café": None, "thé vert": None}),
        ("[it's late, 'a, b', c (d)]", {"it's late": None, "a, b": None, "c (d)": None}),
        ("[-1,0,+1,1_000]", {"-1": None, "0": None, "+1": None, "1_000": None}),
        ("[true,1.50]", {"true": None, "1.50": None}),
        ("{a:à la carte,b:null,c:+1}", {"a": "à la carte", "b": None, "c": "+1"}),
    ],
)
def test_the_quoting_shown_for_a_list_or_a_mapping_works(value, options):
    assert following_the_hint(f"task.options={value}").options == options


@pytest.mark.parametrize("value", ["{+1:good,-1:bad}", "{é:a,b:c}", "{1_000:a,2:b}"])
def test_a_name_that_the_command_line_cannot_hold_is_sent_to_a_file(value):
    with pytest.raises(OtsError, match="goes in a task file"):
        load_settings([*FILE, f"task.options={value}"])


def test_codes_stay_text_on_the_command_line_and_numbers_stay_numbers():
    settings = load_settings([*FILE, "task.options=[010,0x1F,12:30,7]", "task.limit=1_000"])
    assert (list(settings.task.options), settings.task.limit) == (
        ["010", "0x1F", "12:30", "7"],
        1000,
    )
    mapped = load_settings([*FILE, "task.options={010:a,0x1F:'b, c'}"])
    assert mapped.task.options == {"010": "a", "0x1F": "b, c"}


@pytest.mark.parametrize("code", ["010", "1_000", "0x1F", "12:30", "+1"])
@pytest.mark.parametrize("options", ["[{}, b]", "\n  {}: a\n  b: c"])
def test_a_code_that_yaml_would_change_gets_its_quoting(run, tmp_path, code, options):
    def run_with(written):
        text = f"path: a.csv\nquestion: Which?\ntype: choice\nlimit: 1_000\noptions: {options}"
        (tmp_path / "task/mine.yaml").write_text(text.format(written))
        run("task=mine", "--config-dir=.")

    (tmp_path / "task").mkdir()
    (tmp_path / "task/unused.yaml").write_text("options: [010, 020]")
    with pytest.raises(SystemExit, match=r"mine\.yaml, line [56]") as caught:
        run_with(code)
    with pytest.raises(SystemExit, match="There is no file"):
        run_with(str(caught.value).rpartition(": ")[2])
    assert str(caught.value).endswith(f"'{code}'")


@pytest.mark.parametrize("uses", [["task=child"], [*FILE, "transfer.tasks=[codes]"]])
def test_included_files_and_transfer_tasks_are_checked_too(run, tmp_path, uses):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/codes.yaml").write_text("path: a.csv\nquestion: Which?\noptions: [010, 020]")
    (tmp_path / "task/child.yaml").write_text("defaults: [codes, _self_]")
    with pytest.raises(SystemExit, match="YAML reads 010 as the number 8"):
        run(*uses, "--config-dir=.")


def test_a_mapping_can_be_given_where_the_default_is_null():
    several = "task.questions={refund:{type:noul,question:'Money back?'},b:{question:B}}"
    assert load_settings([*FILE[:2], several]).task.questions["refund"].question == "Money back?"
    columns = load_settings([*FILE, "model=columns", "task.probability={a:p_a,b:p_b}"])
    assert (columns.model.kind, columns.task.probability) == ("columns", {"a": "p_a", "b": "p_b"})
    replaced = load_settings(
        [*FILE, "task.options={a:x}", "task.options=null", "task.options={b:y}"]
    )
    assert replaced.task.options == {"b": "y"}


@pytest.mark.slow
def test_the_entry_point_imports_nothing_heavy():
    program = "import sys, experiments.run; print(*sys.modules)"
    loaded = check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert {"hydra", "numpy", "pydantic", "pyarrow"} & set(loaded) == {"hydra"}


@pytest.fixture
def hydras_arguments(cli):
    with pytest.raises(SystemExit):
        cli(main, "--help")  # After which any Python can build Hydra's parser.
    return get_args_parser()._actions


def test_hydras_flags_are_told_from_overrides(hydras_arguments):
    flags = [action for action in hydras_arguments if action.option_strings]
    for action in flags:
        for flag in action.option_strings:
            words = ["a=1", flag, *["x=2"] * (action.nargs != 0), "b=3"]
            assert parse_arguments(words).overrides == ["a=1", "b=3"], flag


def test_hydra_still_gives_argparse_help_that_is_not_text(hydras_arguments):
    """Once this fails, `main` can leave `_check_help` alone."""
    assert not all(isinstance(action.help, str) for action in hydras_arguments)
    assert hasattr(argparse.ArgumentParser, "_check_help") == (sys.version_info >= (3, 14))


def test_a_warning_is_one_plain_line_on_stderr(capsys):
    with command():
        logging.getLogger("ots.anything").warning("Look out.")
    assert capsys.readouterr() == ("", "Look out.\n")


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
    printed = capsys.readouterr().err
    assert printed.startswith("Job 0: task=file")
    assert "private" in printed
    assert "private" not in (tmp_path / "all/0/failure.txt").read_text()


def test_the_help_lists_the_presets_and_the_keys(cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli(main, "--help")
    printed = capsys.readouterr().out
    assert "banking77, boolq," in printed
    assert "risk: 0.05" in printed


@pytest.mark.slow
def test_a_reader_that_stops_early_is_no_error():
    with Popen(
        [sys.executable, "-m", "experiments.run", "--help"], stdout=PIPE, stderr=PIPE
    ) as job:
        job.stdout.close()
        assert (job.stderr.read(), job.wait()) == (b"", 141)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--run", "--multirun"])
def test_nor_is_it_an_error_or_a_failed_job_once_the_results_are_written(mode, tmp_path):
    (tmp_path / "rows.csv").write_text("label,p\n" + "yes,0.8\nno,0.3\nno,0.6\n" * 20)
    task = "model=columns", "task=file", "task.path=rows.csv", "task.probability=p"
    line = [sys.executable, "-u", "-m", "experiments.run", mode, *task, "task.question=Really"]
    with Popen(line, cwd=tmp_path, stdout=PIPE, stderr=PIPE, text=True) as job:
        job.stdout.close()
        assert "pipe" not in job.stderr.read() and job.wait() == 141
    assert list(tmp_path.rglob("results.json")) and not list(tmp_path.rglob(FAILURE_FILE))
