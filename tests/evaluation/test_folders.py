import csv
import weakref

import pytest

from experiments.run import main
from ots import OtsError
from ots.cli.report import main as report
from ots.evaluation import evaluate
from ots.prompting import reader
from tests.evaluation.made_up import REFUND, choices, evaluated, nouls

pytestmark = pytest.mark.usefixtures("cli", "without_reports")


def files(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_a_reused_folder_holds_one_run_and_whatever_else_was_there(tmp_path):
    one, two = evaluated(nouls(60)), evaluated(nouls(60).join(choices(60)))
    own = {"notes.txt", "plots/mine.png", "questions/faq.txt"}
    for name in own:
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text("mine")
    for number, result in enumerate([evaluated(choices(60)), one, two, one]):
        result.save("out")
        result.save(f"fresh{number}")
        assert files(tmp_path / "out").keys() == files(tmp_path / f"fresh{number}").keys() | own


def test_a_save_that_fails_leaves_the_earlier_run_whole(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    evaluated(nouls(60)).save("out")
    before = files(tmp_path / "out")
    monkeypatch.setattr("ots.report.canvas.drawn", full)
    with pytest.raises(OtsError, match="No space left"):
        evaluated(choices(60)).save("out")
    assert files(tmp_path / "out") == before


def test_the_report_of_several_questions_is_rebuilt_as_it_was(cli, tmp_path):
    evaluated(nouls(60).join(choices(60))).save("out")
    before = files(tmp_path / "out")
    for page in (tmp_path / "out").rglob("report.*"):
        page.unlink()
    cli(report, "out")
    assert files(tmp_path / "out") == before


def sweep(cli, tmp_path, *overrides):
    frame = nouls(200).assign(p_poor=nouls(200, signal=0.5).p_refund)
    frame.assign(again=frame.refund).to_csv("rows.csv", index=False)
    common = [
        "model=columns",
        "task=file",
        "task.path=rows.csv",
        "task.label=refund",
        "task.probability=p_refund",
        "task.question=Why",
    ]
    kept = [
        each for each in common if not any(each.split("=")[0] + "=" in own for own in overrides)
    ]
    cli(main, "-m", *kept, *overrides, "hydra.sweep.dir=all")
    with (tmp_path / "all/table.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("override", "names"),
    [
        ("task.question='Hot?','Cold, or not?'", ["Hot?", "Cold, or not?"]),
        ("task.label=refund,again", ["refund", "again"]),
        ("risk=0.05,0.1", ["risk=0.05", "risk=0.1"]),
    ],
)
def test_a_comparison_names_each_run_by_what_differs(cli, tmp_path, override, names):
    rows = sweep(cli, tmp_path, override)
    assert list(dict.fromkeys(row["run"] for row in rows)) == names
    assert {row[override.split("=")[0]] for row in rows} == {
        name.removeprefix("risk=") for name in names
    }
    assert (
        len({(row["run"], row["method"], row["metric"]) for row in rows}) == len(rows) == 2 * 5 * 8
    )


def test_a_comparison_subtracts_the_first_run_from_the_others(cli, tmp_path):
    rows = sweep(cli, tmp_path, "task.probability=p_poor,p_refund")
    poor, good = (
        float(row["value"]) for row in rows if (row["method"], row["metric"]) == ("raw", "auc")
    )
    page = (tmp_path / "all/report.md").read_text()
    paired = page.partition("| Minus column p_poor")[2].splitlines()[2].split(" | ")
    assert paired[2].startswith(f"+{good - poor:.3f}")
    assert paired[2].endswith("better")
    assert "or column p_poor? column p_refund does.**" in page


def test_saving_never_replaces_the_data(tmp_path):
    nouls(60).to_parquet("predictions.parquet")
    before = files(tmp_path)
    with pytest.raises(OtsError, match="would replace the data"):
        evaluate("predictions.parquet", REFUND, probabilities={"refund": "p_refund"}).save(".")
    assert files(tmp_path) == before


def test_a_sweep_displaces_a_run_that_was_in_its_folder(cli, tmp_path):
    evaluated(nouls(60)).save("all")
    sweep(cli, tmp_path, "risk=0.05,0.1")
    assert not list((tmp_path / "all").glob("*.json"))


def test_runs_that_show_different_examples_are_paired_on_the_rows_that_they_share(
    cli, tiny_model, tmp_path
):
    cli(
        main,
        "-m",
        "model=custom",
        f"model.repo={tiny_model}",
        "task=synthetic",
        "task.limit=40",
        "head=never",
        "readout.examples=0,2",
        "hydra.sweep.dir=all",
    )
    assert "| Minus readout.examples=0 |" in (tmp_path / "all/report.md").read_text()


def test_a_sweep_frees_each_model_before_it_loads_the_next(cli, tiny_model, monkeypatch):
    loaded, alive, load = weakref.WeakSet(), [], reader.load_backend

    def loading(*arguments, **keywords):
        alive.append(len(loaded))
        loaded.add(backend := load(*arguments, **keywords))
        return backend

    monkeypatch.setattr(reader, "load_backend", loading)
    cli(
        main,
        "-m",
        "model=custom",
        f"model.repo={tiny_model}",
        "task=synthetic",
        "task.limit=12",
        "model.dtype=float32,bfloat16",
    )
    assert alive == [0, 0]
