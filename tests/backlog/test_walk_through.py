import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from experiments import run
from ots.cli import audit, predict
from tests.support import ROOT

COMMANDS = {"ots-run": run.main, "ots-predict": predict.main, "ots-audit": audit.main}


def steps():
    """The page's Python as it stands, and each command as a list of words."""
    page = (ROOT / "docs" / "backlog.md").read_text(encoding="utf-8")
    section = page.partition("\n## A walk-through")[2].partition("\n## ")[0]
    for language, code in re.findall(r"```(\w+)\n(.*?)```", section, re.S):
        if language == "python":
            yield code
        else:
            line = code.replace("model=granite-350m", "model=custom model.repo=tiny encoder=null")
            yield shlex.split(line.replace("\\\n", ""))


def test_the_walk_through_runs_twice_and_loses_nothing(cli, tmp_path, tiny_model, without_reports):
    (tmp_path / "data").symlink_to(ROOT / "data")
    (tmp_path / "tiny").symlink_to(tiny_model)
    snippet, *commands = steps()
    assert [words[0] for words in commands] == ["ots-run", *["ots-predict"] * 2, "ots-audit"]
    exec(snippet, {})
    for name, *arguments in commands:
        cli(COMMANDS[name], *arguments)

    answers = pd.read_excel("answers.xlsx", engine="openpyxl")
    assert answers.id.tolist() == pd.read_csv("backlog.csv").id.tolist()
    assert answers.refund_answer.isin(["yes", "no"]).all()
    picked = pd.read_csv("next.csv")
    assert len(picked) == 40 and picked.refund.isna().all()
    audited = json.loads(Path("outputs/audit/audit.json").read_text())["questions"]["refund"]
    assert (audited["rows"], audited["seen_rows"]) == (100, 0)

    picked["refund"] = picked.id.map(pd.read_csv("data/tickets.csv", index_col="id").refund)
    picked.to_csv("next.csv", index=False)
    pd.concat([pd.read_csv("tickets.csv"), picked]).to_csv("tickets.csv", index=False)
    pd.read_csv("checked.csv")[:90].to_csv("checked.csv", index=False)
    typed = {path: path.read_bytes() for path in tmp_path.glob("*.csv")}

    exec(snippet, {})
    for name, *arguments in commands:
        if "--pick" in arguments:
            with pytest.raises(SystemExit, match=r"next\.csv was changed"):
                cli(COMMANDS[name], *arguments)
            arguments += ["--output", "next-2.csv"]
        cli(COMMANDS[name], *arguments)
    assert {path: path.read_bytes() for path in typed} == typed
    assert json.loads(Path("outputs/refund/results.json").read_text())["task"]["rows"] == 340
    again = pd.read_csv("next-2.csv")
    assert len(again) == 40 and not set(again.id) & set(picked.id)
