import math
import signal
import socket
import subprocess
import sys
import threading
import time

import pandas as pd
import pytest

from ots import Noul, OtsError
from ots.evaluation import predict
from ots.prompting.readout import Item
from ots.sources.choosing import Server
from ots.sources.collect import Collector
from tests.sources.servers import json_server, settings_named
from tests.support import ROOT, scripted_server, wait_until, write_rows

pytestmark = pytest.mark.usefixtures("without_reports")


@pytest.fixture
def remote(run, tmp_path):
    task = write_rows(tmp_path, [f"row {n}" for n in range(20)], [0, 1] * 10)
    return lambda url, *overrides: run("model=http", f"model.url={url}", *task, *overrides)


def test_a_run_resumes_after_a_failure(remote):
    broken = {"row 12"}
    with scripted_server(lambda state, _: 503 if state in broken else [0.4, 0.6]) as server:
        with pytest.raises(SystemExit, match=r"row 14.*run the same command"):
            remote(server.url, "model.concurrency=1")
        broken.clear()
        assert remote(server.url)["run"]["rows_cached"] == 12


def test_concurrency_is_bounded(remote):
    slots, overlapped = threading.Semaphore(3), threading.Barrier(3, timeout=30)

    def slowly(state, _):
        if not slots.acquire(blocking=False):
            return 400
        if state in ("row 0", "row 1", "row 2"):
            overlapped.wait()
        time.sleep(0.01)
        slots.release()
        return [0.4, 0.6]

    with scripted_server(slowly) as server:
        assert remote(server.url, "model.concurrency=3")["run"]["rows_computed"] == 20


def test_the_key_is_sent_and_never_saved(remote, tmp_path, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "very-secret")
    with scripted_server(lambda *_: [0.4, 0.6]) as server:
        remote(server.url)
    assert {header for _, header in server.seen} == {"Bearer very-secret"}
    assert not any(b"very-secret" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_answers_of_two_models_are_not_mixed(remote):
    with scripted_server(lambda *_: [0.4, 0.6]) as server:
        remote(server.url, "task.limit=10")
        server.model = "another"
        with pytest.raises(SystemExit, match="now answers as another"):
            remote(server.url)
        assert remote(server.url, "model.revision=new")["run"]["rows_cached"] == 0


def test_another_model_under_the_same_name_is_noticed_and_noise_is_not(remote):
    def answer_a_new_row():
        return predict(
            pd.DataFrame({"text": [str(shares)]}), "out/calibration.json", url=server.url
        )

    shares = [0.4, 0.6]
    with scripted_server(lambda *_: shares) as server:
        remote(server.url)
        shares, asked = [0.43, 0.57], len(server.requests)
        assert remote(server.url)["run"]["rows_cached"] == 20
        assert len(server.requests) == asked + 5
        answer_a_new_row()
        shares = [0.7, 0.3]
        with pytest.raises(SystemExit, match=r"has changed.*moved by 0\.30.*model\.revision"):
            remote(server.url)
        with pytest.raises(OtsError, match=r"has changed.*no longer holds"):
            answer_a_new_row()
        shares = 503
        assert remote(server.url)["run"]["rows_cached"] == 20


def test_a_server_that_is_down_or_talks_nonsense_is_explained(remote, monkeypatch):
    monkeypatch.setattr("ots.sources.calls.RETRIES", 0)
    with socket.socket() as down, pytest.raises(SystemExit, match=r"Check model\.url"):
        down.bind(("127.0.0.1", 0))
        remote(f"http://127.0.0.1:{down.getsockname()[1]}")
    with scripted_server(lambda *_: [0, 7]) as server, pytest.raises(SystemExit, match="failed on"):
        remote(server.url)


def test_zeros_are_counted_when_rotations_are_averaged(remote):
    def certain(state, question):
        return [name == "1" for name in question["criteria"]]

    with scripted_server(certain) as server:
        results = remote(server.url, "task.type=choice", "readout.orders=balanced")
    assert results["run"]["rows_rounded"] == 20
    assert results["methods"]["raw"]["log_loss"]["value"] == pytest.approx(2.654, abs=1e-3)


def noul_reply(request, **extra):
    answers = {name: {"type": "noul", "noul": 0.6, **extra} for name in request["questions"]}
    return {"model": "m", "answers": answers, "usage": {"input_tokens": 1, "output_tokens": 0}}


def collect(url, folder, *texts, **options):
    items = [Item(text, Noul(instructions="Hot?"), name=text) for text in texts]
    return Collector(Server(url, protocol="http").source(), folder).collect(
        items, "rows", **options
    )


@pytest.mark.parametrize("mass", [math.nan, math.inf, -0.5, 7])
def test_an_impossible_raw_mass_is_refused_and_not_stored(tmp_path, mass):
    with (
        json_server(lambda request: noul_reply(request, raw_mass=mass)) as server,
        pytest.raises(OtsError, match=r"failed on a.*raw_mass"),
    ):
        collect(server.url, tmp_path, "a")
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize("asked", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_long_retry_after_is_cut_short_with_a_notice(tmp_path, monkeypatch, caplog, asked):
    monkeypatch.setattr("ots.sources.calls.LONGEST_WAIT_SECONDS", 0.01)
    busy = [(429, {}, {"retry-after": asked})] * 2
    with json_server(lambda request: busy.pop() if busy else noul_reply(request)) as server:
        assert collect(server.url, tmp_path, "a").computed == 1
        assert caplog.text.count("The server asks to wait") == 2
        busy += [(429, {}, {"retry-after": asked})] * 6
        with pytest.raises(OtsError, match="429"):
            collect(server.url, tmp_path, "b")
    assert len(busy) == 1


def test_a_document_too_long_for_the_server_can_be_skipped(tmp_path):
    refusal = 422, {"detail": [{"msg": "Shorten it, or raise the limit (max_state_tokens)."}]}, {}
    with json_server(lambda r: refusal if r["state"] == "b" else noul_reply(r)) as server:
        with pytest.raises(OtsError, match="b is too long") as error:
            collect(server.url, tmp_path, "b")
        assert error.value.excess.startswith("more tokens than the server takes")
        collected = collect(server.url, tmp_path, "a", "b", "c", skip_unreadable=True)
    assert (list(collected.unreadable), collected.computed) == ([1], 2)


@pytest.mark.parametrize(
    "url", ["localhost", "ftp://127.0.0.1", "http://[", "http://127.0.0.1:x", "http://:k@127.0.0.1"]
)
def test_a_source_checks_its_url(url):
    with pytest.raises(OtsError, match="server's URL") as refusal:
        Server(url, protocol="http").source()
    assert settings_named(refusal.value) == ["url"]


@pytest.mark.slow
def test_ctrl_c_waits_for_neither_a_retry_nor_a_hung_request(tmp_path):
    released = threading.Event()

    def reply(request):
        if request["state"] == "hangs":
            released.wait()
        busy = request["state"] == "busy"
        return (429, {}, {"retry-after": "3600"}) if busy else noul_reply(request)

    program = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
from ots import Noul
from ots.cli.console import command
from ots.sources import calls, choosing, collect
from ots.prompting.readout import Item
calls.LONGEST_WAIT_SECONDS = 3600
source = choosing.Server(sys.argv[1], protocol="http", concurrency=2, timeout=3600).source()
with command(), collect.Collector(source, sys.argv[2]) as collector:
    hot = Noul(instructions="Hot?")
    collector.collect([Item(text, hot) for text in ("hangs", "fine", "busy")], "rows")
"""
    with json_server(reply) as server:
        line = [sys.executable, "-c", program, server.url, tmp_path]
        with subprocess.Popen(line, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("asks to wait 3,600 s" in line for line in process.stderr)
                wait_until(lambda: len(server.requests) == 3)
                process.send_signal(signal.SIGINT)
                assert process.wait(30) == 130
            finally:
                process.kill()
                released.set()
            assert "Traceback" not in process.stderr.read()
        assert collect(server.url, tmp_path, "fine").computed == 0
