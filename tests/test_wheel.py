import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_the_wheel_runs_the_main_job_from_an_empty_folder(tiny_model, tmp_path):
    site, empty = tmp_path / "site", tmp_path / "empty"
    empty.mkdir()

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(site), "MPLCONFIGDIR": str(tmp_path / "fonts")}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(command, cwd=empty, env=env, text=True)

    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    python("-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("*.whl"))
    where = python("-c", "from experiments.resources import DATA_DIR; print(DATA_DIR)")
    assert where.startswith(str(site))
    assert (site / "ots/cli/page/static/page.js").is_file()
    assert "--journal" in python(site / "bin/ots-label", "--help")
    printed = python(
        site / "bin/ots-run", "model=custom", f"model.repo={tiny_model}", "task=synthetic"
    )
    assert "Log loss" in printed
    assert "[HYDRA]" not in printed  # As matplotlib's first look at the fonts would be.
    assert (empty / printed.rpartition("Report: ")[2].strip()).is_file()
