import csv
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

from ots.cli.report import main as report
from ots.report.verdict import correction_finding
from ots.report.writing import as_csv, latex_text, markdown_text
from ots.results.files import load_results
from ots.stats.bootstrap import Estimate
from tests.support import FIXTURES, scripted_server, write_rows

AWKWARD = ["<script>x</script>", r"$\frac{ & 5%_$", "=SUM(A1)|[a](b)*c*"]


def guesses(state, question):
    return np.random.default_rng(list(state.encode())).dirichlet([1] * len(question["criteria"]))


@pytest.fixture
def awkward_run(run, tmp_path):
    def call(*overrides):
        task = write_rows(tmp_path, [f"<img src=x> secret {n}" for n in range(30)], AWKWARD * 10)
        with scripted_server(guesses) as server:
            run("model=http", f"model.url={server.url}", *task, "task.type=choice", *overrides)
        return tmp_path / "out"

    return call


def test_the_report_is_self_contained_and_users_text_stays_text(awkward_run):
    out = awkward_run()
    html = (out / "report.html").read_text()
    assert (
        html.index("Nothing can be automated")
        < html.index("tell the classes apart?")
        < html.index("<table")
        < html.index("<img")
    )
    assert {source[:14] for source in re.findall(r'src="([^"]*)', html)} == {"data:image/png"}
    for page in (
        html,
        MarkdownIt("js-default", {"html": True}).render((out / "report.md").read_text()),
    ):
        assert "&lt;script&gt;x" in page
        assert "secret" in page
        assert not re.search("<script|<img src=x|<em>|<a ", page)
    assert r"$\frac{ &amp; 5%_$" in (out / "plots/confusion.svg").read_text()
    assert not list(out.rglob("*.pdf"))
    with (out / "table.csv").open() as file:
        methods = [row["method"] for row in csv.DictReader(file)]
    assert methods == [
        "majority",
        "raw",
        "content_free",
        "temperature",
        "bias",
        "isotonic",
        "tfidf",
    ]
    assert (out / "table.tex").read_text().count(r"\\") == len(methods) + 1


def test_pdfs_are_drawn_on_request(cli, tmp_path):
    runs = shutil.copytree(FIXTURES / "v1/runs", tmp_path / "runs")
    cli(report, runs / "noul", "--pdf")
    pictures = list((runs / "noul/plots").glob("*.png"))
    assert pictures
    assert all(each.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for each in pictures)


@pytest.mark.parametrize("study", ["calibration", "order"])
def test_a_report_to_share_holds_no_row_text(awkward_run, study):
    out = awkward_run("report.text=false", f"study={study}")
    assert not [
        path for path in out.rglob("*.*") if path.is_file() and b"secret" in path.read_bytes()
    ]


@pytest.mark.parametrize("text", [*AWKWARD, "_a_ `b` ~~c~~ \\ &amp; ![x](y) a_b", "www.a.b a@b.c"])
def test_markdown_shows_text_as_it_was_written(text):
    (inline,) = MarkdownIt("js-default", {"html": True}).parseInline(markdown_text(text))
    assert [(token.type, token.content) for token in inline.children] == [("text", text)]


def test_latex_shows_text_as_it_was_written():
    assert latex_text(r"a_b & 5% \x{$}") == r"a\_b \& 5\% \textbackslash{}x\{\$\}"


def test_report_explains_a_folder_without_a_sound_run(cli, tmp_path):
    with pytest.raises(SystemExit, match=r"no results\.json"):
        cli(report, tmp_path)
    for text, message in (("{", "damaged"), ('{"format_version": 99}', "Upgrade ots")):
        (tmp_path / "results.json").write_text(text)
        with pytest.raises(SystemExit, match=message):
            cli(report, tmp_path)


@pytest.mark.usefixtures("without_reports")
def test_runs_on_other_rows_are_not_paired(cli, tmp_path):
    runs = shutil.copytree(FIXTURES / "v1" / "runs", tmp_path / "runs")
    cli(report, runs)
    text = (runs / "report.md").read_text()
    assert "Comparison of 4 runs" in text
    assert "Paired differences" not in text


def test_the_verdict_names_a_method_that_helps_where_the_recommended_one_ties():
    results = load_results(FIXTURES / "v1/runs/noul")

    for row in results.methods.values():
        row.minus_raw["log_loss"] = Estimate(value=-0.01, low=-0.03, high=0.01)
    assert correction_finding(results).answer == "Not by more than noise"
    results.methods["isotonic"].minus_raw["log_loss"] = Estimate(value=-0.02, low=-0.03, high=-0.01)
    assert correction_finding(results).answer == "Yes"
    assert (
        "Isotonic regression changes the log loss by -0.020" in correction_finding(results).detail
    )


def test_a_spreadsheet_takes_no_name_for_a_formula():
    written = as_csv([{"run": "=SUM(A1)", "seed": "-1", "value": -0.5, "@x": "+a"}])
    assert written.split() == ["run,seed,value,'@x", "'=SUM(A1),-1,-0.5,'+a"]


FOREIGN = {
    "other columns": lambda _: pa.table({"score": [0.5] * 120}),
    "other types": lambda ours: ours.set_column(
        ours.column_names.index("options"), "options", pa.array(range(120))
    ),
    "text labels": lambda ours: ours.set_column(
        ours.column_names.index("label"), "label", pa.array(["a"] * 120)
    ),
    "another run's": lambda ours: ours[:50],
}


@pytest.mark.parametrize("case", FOREIGN)
def test_predictions_from_somebody_else_are_explained(cli, tmp_path, case):
    run = shutil.copytree(FIXTURES / "v1/runs/noul", tmp_path / "run")
    path = run / "predictions.parquet"
    pq.write_table(FOREIGN[case](pq.read_table(path)), path)
    with pytest.raises(
        SystemExit, match=r"predictions\.parquet is damaged, or was not written by ots"
    ):
        cli(report, FIXTURES / "v1/runs/noul", run)


def test_a_damaged_file_is_blamed_by_key_and_our_own_fault_is_not_blamed_on_one(
    cli, tmp_path, monkeypatch
):
    run = shutil.copytree(FIXTURES / "v1/runs/noul", tmp_path / "run")
    with monkeypatch.context() as patched, pytest.raises(KeyError):
        patched.setattr("ots.report.calibration.main_table", lambda _: {}["a bug"])
        cli(report, run)
    (run / "results.json").write_text(
        (run / "results.json").read_text().replace('"ece_floor"', '"x"')
    )
    with pytest.raises(SystemExit, match=r"damaged.*methods\.majority"):
        cli(report, run)


def test_latex_does_not_read_a_rows_first_cell_as_the_line_breaks_argument():
    from ots.report.document import Table
    from ots.report.writing import as_latex

    lines = as_latex(Table(["Tag", "n"], [["[none]", "1"], ["*", "2"], ["a", "3"]])).splitlines()
    assert not any(line.startswith(("[", "*")) for line in lines)
    assert sum(line.endswith(r"\\") for line in lines) == 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
@pytest.mark.parametrize("columns", [1, 6, 12])
def test_a_latex_table_compiles_and_stays_within_the_line(columns, tmp_path):
    from ots.report.document import Table
    from ots.report.writing import as_latex

    row = ["5% & more", *["0.123 [-0.100, 0.150]"] * columns]
    table = as_latex(Table(["Tag", *["ECE"] * columns], [row], "One line,\nand \\another."))
    opening = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\noindent"
    (tmp_path / "paper.tex").write_text(f"{opening}\n{table}\\end{{document}}")
    line = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    assert "Overfull" not in subprocess.check_output(line, cwd=tmp_path, text=True)
