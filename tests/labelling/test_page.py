"""`ots-label` and its page, in Chromium."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from ots import Calibration
from ots.cli import label as command
from ots.cli.page import serving
from tests.labelling.conftest import TEAMS, WORDS, messages
from tests.sources.servers import json_server
from tests.support import ROOT, wait_until

OPTIONS = [word for team in TEAMS for word in ("--option", team)]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 320, "height": 640}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        yield page
        assert not faults


@pytest.fixture
def start(cli, monkeypatch):
    """Runs the command in this process as far as serving, so that no model reads the file."""
    with ExitStack() as stack:

        def call(data, *flags):
            data.to_csv("rows.csv", index=False)
            found = []
            monkeypatch.setattr(command, "_label", found.append)
            cli(command.main, "rows.csv", "--label", "team", *flags)
            column = command._open_column(*found)
            loop = stack.enter_context(column.open(Path("work.sqlite")))
            listener = stack.enter_context(command.reserve("127.0.0.1", 0))
            output = command.Destination(Path("done.csv"))
            return stack.enter_context(serving(column, loop, output, listener))

        yield call


def stored(path="work.sqlite"):
    with closing(sqlite3.connect(path)) as database:
        return [
            label and json.loads(label) for (label,) in database.execute("SELECT label FROM labels")
        ]


def shown(page):
    expect(page.locator("#document")).to_be_visible()
    return page.locator("#document").inner_text()


def press(page, key, labels):
    page.keyboard.press(key)
    expect(page.locator("#labels")).to_have_text(str(labels))


def test_keys_label_skip_undo_correct_and_download(start, page):
    page.goto(start(messages(50)[0], *OPTIONS))
    first = shown(page)
    press(page, "2", 1)
    assert stored() == ["shipping"]
    second = shown(page)
    press(page, "s", 2)
    press(page, "u", 1)
    assert shown(page) == second != first
    page.keyboard.press("c")
    page.keyboard.type("such claims")  # Its letters are no commands.
    press(page, "Enter", 2)
    expect(page.locator("#options button").last).to_have_text("4such claims")
    third = shown(page)
    page.reload()
    assert shown(page) == third

    page.keyboard.press("l")
    page.keyboard.type("shipping")
    expect(page.locator("#entries li")).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert shown(page) == first
    page.keyboard.press("3")
    expect(page.locator("#taken")).to_contain_text("saved as: technical")
    assert shown(page) == third
    with page.expect_download() as download:
        page.keyboard.press("d")
    table = pd.read_csv(download.value.path()).dropna().set_index("text")
    assert table.team_final.to_dict() == {first: "technical", second: "such claims"}
    assert download.value.suggested_filename == "done.csv"


def test_typing_finds_one_of_many_options_and_a_slip_makes_no_class(start, page):
    names = [
        f"{thing}_{fault}"
        for thing in ("card", "pin", "app")
        for fault in ("lost", "late", "stolen", "down")
    ]
    page.goto(start(messages(50)[0], *(f"--option={name}" for name in names)))
    shown(page)
    page.keyboard.type("stol pin")
    press(page, "Enter", 1)
    page.keyboard.type("crad")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.keyboard.type("app l")
    page.keyboard.press("ArrowDown")
    press(page, "Enter", 2)
    press(page, "Alt+s", 3)
    assert stored() == ["pin_stolen", "app_late", None]


def test_text_stays_text_in_a_narrow_window_and_nothing_else_is_fetched(start, page):
    text = "<img src=x onerror=alert(1)><script>alert(2)</script> " + "w" * 300
    name, fetched = "=<b>" + "x" * 80 + "</b>", []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(address := start(pd.DataFrame({"text": [text, text + "!"]})))
    assert shown(page).startswith(text)
    page.keyboard.type(name)
    press(page, "Enter", 1)
    page.keyboard.press("l")
    expect(page.locator("#entries b")).to_have_text(name)
    assert page.locator("main img, main script, #options b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert all(url.startswith(address) for url in fetched)
    assert f"'{name}" in page.request.get(address + "download").text()


def test_two_tabs_follow_each_other(start, page):
    page.goto(address := start(messages(50)[0], "--question", "Is it urgent?"))
    (other := page.context.new_page()).goto(address)
    assert shown(other) == shown(page)
    press(page, "y", 1)
    expect(other.locator("#document")).to_have_text(shown(page))
    press(other, "n", 2)
    expect(page.locator("#labels")).to_have_text("2")
    assert stored() == ["yes", "no"]


def test_another_site_can_neither_read_nor_write(start, page):
    address = start(messages(50)[0], *OPTIONS)
    body = json.dumps(
        {"key": page.request.get(address + "state").json()["row"]["key"], "label": "billing"}
    )
    with json_server(lambda _: (200, {}, {})) as other:
        page.route(
            other.url + "/", lambda route: route.fulfill(body="<p>", content_type="text/html")
        )
        page.goto(other.url)
        read = page.evaluate(
            """([address, body]) => Promise.allSettled([
                fetch(address + "state"),
                fetch(address + "download"),
                fetch(address + "label", {method: "POST", body,
                    headers: {"Content-Type": "application/json"}}),
                fetch(address + "label", {method: "POST", body, mode: "no-cors"})
                    .then((r) => r.json()),
            ]).then((all) => all.map((each) => each.status))""",
            [address, body],
        )
    assert read == ["rejected"] * 4 and stored() == []

    def status(path, body=None, **headers):
        with closing(HTTPConnection(urlsplit(address).netloc)) as connection:
            connection.request(
                "POST" if body else "GET",
                path,
                body,
                headers | {"Content-Type": "application/json"},
            )
            return connection.getresponse().status

    own = urlsplit(address).path
    assert status(own + "state", Host="rebound.example") == 403
    assert status(own + "label", body, Origin="http://other.example") == 403
    assert status("/state") == status("/") == 404
    for bad in (
        "{",
        '{"key": "x"}',
        body.replace("billing", " "),
        body.replace("billing", "\\ud800"),
        " " * 20_000,
    ):
        assert 400 <= status(own + "label", bad) < 500
    assert stored() == [] and status(own + "label", body) == 200


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--option", "one"], "two options or more"),
        (["--label", "other"], "One column"),
        (["--output", "rows.csv"], "is the input"),
        (["--output", "done.doc"], "Cannot write"),
        (["--state", "body"], "no column 'body'"),
        (["--risk", "5"], "risk is 5"),
    ],
)
def test_bad_flags_are_refused_before_anybody_works(cli, flags, message):
    messages(9)[0].to_csv("rows.csv", index=False)
    with pytest.raises(SystemExit, match=message):
        cli(command.main, "rows.csv", "--label", "team", "--no-browser", *flags)


def test_classes_that_were_all_added_give_a_rule_that_can_name_the_next_question(
    cli, monkeypatch, tiny_encoder, capsys
):
    data, truth = messages(40, (0.5, 0.5, 0, 0))
    data.to_csv("rows.csv", index=False)

    @contextmanager
    def labelling(column, loop, *_):
        said = truth.map({"billing": "no", "shipping": "yes"}).to_numpy()[loop.documents.shown_by]
        loop.add({at: said[at] for at in loop.upcoming(12)}, "")
        monkeypatch.setattr(loop.changed, "wait", lambda: signal.raise_signal(signal.SIGTERM))
        yield "no page"

    monkeypatch.setattr(command, "serving", labelling)
    common = "rows.csv", "--no-browser", "--encoder", tiny_encoder
    cli(command.main, *common, "--label", "team")
    assert "There is no promise" in capsys.readouterr().out
    cli(command.main, *common, "--calibration", "rows-team.calibration.json", "--output", "b.xlsx")
    for table in pd.read_csv("rows-team.csv"), pd.read_excel("b.xlsx", engine="calamine"):
        assert table.team_by.value_counts().to_dict() == {"model": 28, "person": 12}
        assert set(table.team_final) == {"no", "yes"}


@contextmanager
def running(folder, *flags):
    arguments = [
        sys.executable,
        "-m",
        "ots.cli.label",
        "rows.csv",
        "--label",
        "team",
        *map(str, flags),
    ]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        arguments, cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


@pytest.mark.slow
def test_a_killed_command_goes_on_to_a_finished_column(page, tmp_path, tiny_encoder, store):
    data, truth = messages(150)
    data.to_csv(tmp_path / "rows.csv", index=False)
    flags = *OPTIONS, "--no-browser", "--encoder", tiny_encoder, "--cache-dir", store, "--risk", 0.2
    keys = {WORDS[team]: str(at) for at, team in enumerate(TEAMS, 1)}
    with running(tmp_path, *flags) as (process, address):
        page.goto(address)
        for labels in (1, 2, 3):
            press(page, keys[shown(page)[:3]], labels)
        process.kill()
        process.wait()
        page.keyboard.press("1")
        expect(page.locator("#problem")).to_contain_text("Not saved.")
    data[::-1].to_csv(tmp_path / "rows.csv", index=False)
    with running(tmp_path, *flags) as (process, address):
        page.goto(address)
        expect(page.locator("#labels")).to_have_text("3")
        expect(page.locator("#stage")).to_contain_text("Teaching")
        while page.locator("#verdict").is_hidden():
            press(page, keys[shown(page)[:3]], labels := labels + 1)
        expect(page.locator("#verdict")).to_contain_text("at most 20% of its rows")
        wait_until((rule := tmp_path / "rows-team.calibration.json").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0 and "is finished" in process.stdout.read()
    table = pd.read_csv(tmp_path / "rows-team.csv")
    assert (table.team_final.to_numpy() != truth[::-1].to_numpy()).mean() <= 0.2
    assert (
        (table.team_by == "person").sum()
        == labels
        == len(stored(tmp_path / "rows-team.labels.sqlite"))
        < 120
    )
    assert Calibration.load(rule).corrections[0].origin.label == "team"
