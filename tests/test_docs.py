"""The manual's Python runs on a tiny model, its links lead somewhere, and its names are real."""

import doctest
import re
import shutil

import pytest

from ots.evaluation import evaluate
from tests.manual_names import unreal_names
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "reports/README.md"]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.usefixtures("cli", "without_reports")
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("docs/python.md", r"dirichlet +macro_f1 +0\.\d+"),
        pytest.param("README.md", r"\d+% of answers can be automated", marks=pytest.mark.download),
        ("docs/labelling.md", "The column 'team' is finished"),
        ("docs/serving.md", r"0\.\d+ (billing|shipping)"),
    ],
)
def test_the_examples_run(page, printed, tiny_model, tmp_path, capsys, request):
    if page in ("README.md", "docs/shares.md"):  # The tiny model knows nothing.
        request.getfixturevalue("real_default_encoder")
    (tmp_path / "data").mkdir()
    shutil.copy(ROOT / "data/tickets.csv", tmp_path / "data")
    program = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    exec(re.sub(r'"(ibm-granite|HuggingFaceTB)/[^"]*"', repr(str(tiny_model)), program), {})
    assert re.search(printed, capsys.readouterr().out)


@pytest.mark.usefixtures("cli", "without_reports")
def test_the_example_in_the_docstring_of_evaluate_runs(tiny_encoder, tmp_path):
    (tmp_path / "data").mkdir()
    rows = (ROOT / "data/tickets.csv").read_bytes().splitlines(keepends=True)
    (tmp_path / "data/tickets.csv").write_bytes(b"".join(rows[:41]))
    program = "".join(
        each.source for each in doctest.DocTestParser().get_examples(evaluate.__doc__)
    )
    exec(program.replace('state="message"', f'state="message", encoder={str(tiny_encoder)!r}'), {})
    assert (tmp_path / "outputs/refund/calibration.json").is_file()


@every_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


@every_page
def test_every_path_key_keyword_and_flag_is_real(page):
    assert unreal_names(page.read_text()) == []


@pytest.mark.parametrize(
    ("markdown", "real", "made_up"),
    [
        ("See `{}`.", "ots/learn/heads.py", "ots/learn/head.py"),
        ("See `{}`.", "certifying.py", "certified.py"),
        ('<img src="{}">', "data/tickets.csv", "data/tickets.png"),
        ("```sh\ncurl -d @{}\n```", "data/ticket-request.json", "data/request.json"),
        ("`python -m {} DATA`", "benchmarks.picking", "benchmarks.picks"),
        ("`make {}`", "test-fast", "test-quick"),
        ("| `{}` | a column |", "task.group", "task.groups"),
        ("Set `{}=0`.", "unfamiliar", "familiar"),
        ("Set `{}`.", "model=none", "model=nothing"),
        ("```sh\nots-run task=file \\\n  \"{}='Why?'\"\n```", "task.question", "question"),
        ("Pass `{}=`.", "cache_dir", "cache_folder"),
        ("`audit(frame, calibration, {}=None)`", "group", "pick"),
        ("```python\nevaluate(rows, asked, {}=1)\n```", "risk", "error"),
        ("```python\nfrom ots import {}\n```", "Noul", "YesNo"),
        ("`{}`", "ots.evaluation.Budget", "ots.evaluation.Limits"),
        ("Add `{}`.", "--ray-workers", "--ray-actors"),
        ("`ots-audit FILE {} X`", "--group", "--pick"),
        ("`ots-run task=tickets {}`", "--force", "--verbatim"),
        ("`python -m benchmarks.picking DATA {} 40`", "--seeds", "--batching"),
        ("Set `{}`.", "OTS_API_KEY", "OTS_KEY"),
    ],
)
def test_a_name_that_is_made_up_is_found(markdown, real, made_up):
    assert unreal_names(markdown.format(real)) == []
    assert unreal_names(markdown.format(made_up)) == [made_up]
