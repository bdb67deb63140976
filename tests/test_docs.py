"""The manual's Python runs, with a tiny model in place of the one that it names."""

import re
import shutil

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.usefixtures("cli", "without_reports")
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("docs/python.md", r"dirichlet +macro_f1 +0\.\d+"),
        pytest.param("README.md", r"\d+% of answers can be automated", marks=pytest.mark.download),
        ("docs/serving.md", r"0\.\d+ (billing|shipping)"),
    ],
)
def test_the_examples_run(page, printed, tiny_model, tmp_path, capsys, request):
    if page == "README.md":  # The tiny model knows nothing, so the real encoder has to certify.
        request.getfixturevalue("auto_encoder")
    (tmp_path / "data").mkdir()
    shutil.copy(ROOT / "data/tickets.csv", tmp_path / "data")
    program = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    exec(re.sub(r'"(ibm-granite|HuggingFaceTB)/[^"]*"', repr(str(tiny_model)), program), {})
    assert re.search(printed, capsys.readouterr().out)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "reports/README.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
