import asyncio
import gzip
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import pytest
import typesafe_sdk as sdk
import uvicorn

from ots import Calibration
from ots.errors import CancelledError
from ots.server import protocol
from ots.server.app import create_app
from ots.server.main import exposure_warning, main, parse_settings, reserve
from ots.server.protocol import MAX_BODY_BYTES, Uploads, zstd
from tests.support import FIXTURES, QUESTIONS, ROOT, SMOL, STATE, free_port, wait_until

KEY = "secret-key"
REQUEST = {"model": "jev-latest", "state": STATE, "questions": QUESTIONS}
ROUTE = "/v1/systemone"


@contextmanager
def serving(engine, api_key=None, **limits):
    listener = reserve("127.0.0.1", 0)
    listener.listen()
    server = uvicorn.Server(
        uvicorn.Config(create_app(engine, api_key, **limits), log_config=None, access_log=False)
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        with httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def client(engine):
    with serving(engine, KEY) as client:
        yield client


class HeldEngine:
    """Holds each request until it is released or its client leaves."""

    def __init__(self, engine):
        self.engine, self.model = engine, engine.model
        self.entered, self.dropped, self.release = (threading.Event() for _ in range(3))

    def ask(self, state, questions, cancelled):
        self.entered.set()
        wait_until(lambda: self.release.is_set() or cancelled())
        if cancelled():
            self.dropped.set()
            raise CancelledError("gone")
        return self.engine.ask(state, questions)


def test_the_official_client_sync_and_async_with_zstd(client, engine, monkeypatch):
    encodings, decompress = [], protocol._decompress
    monkeypatch.setattr(
        protocol, "_decompress", lambda body, kind: encodings.append(kind) or decompress(body, kind)
    )
    settings = {"base_url": str(client.base_url), "api_key": KEY, "timeout": 120}

    async def ask_async(state):
        async with sdk.AsyncTypeSafeClient(**settings) as official:
            return await official.system_one(state, QUESTIONS)

    with sdk.TypeSafeClient(**settings) as official:
        assert "jev-latest" in [model.name for model in official.models.list().models]
        for state in (STATE, STATE * 30):
            expected = engine.ask(state, QUESTIONS).answers
            for response in (official.system_one(state, QUESTIONS), asyncio.run(ask_async(state))):
                assert response.nouls["refund"].noul == expected["refund"].noul
                assert response.choices["team"].probabilities == expected["team"].probabilities
                assert response.scores["urgency"].score == expected["urgency"].score
                assert response.request_id
    assert encodings == ["identity", "identity", "zstd", "zstd"]


def test_the_shipped_request_is_answered_with_only_x_additions(client):
    body = client.post(ROUTE, content=(ROOT / "data/ticket-request.json").read_bytes()).json()
    standard = {"type", "noul", "choice", "score", "confidence", "probabilities", "legend"}
    for answer in body["answers"].values():
        assert {key for key in answer if not key.startswith("x_")} - standard == {"raw_mass"}
    assert len(body["answers"]) == 3
    assert set(body["usage"]) == {
        "input_tokens",
        "output_tokens",
        "state_tokens",
        "question_tokens",
        "request_peak_mb",
    }


def changed(**changes):
    return json.dumps(REQUEST | changes).encode()


BAD_BODIES = {
    "not JSON": (b"{", {}, 422),
    "not UTF-8": (b'"\xff"', {}, 422),
    "an array": (b"[]", {}, 422),
    "NaN": (changed(state=[float("nan")]), {}, 422),
    "half a surrogate": (changed(state="\ud800"), {}, 422),
    "a number": (changed(state=3), {}, 422),
    "nested": (changed(state=json.loads("[" * 40 + "]" * 40)), {}, 422),
    "nested without end": (b"[" * 1_000_000, {}, 422),
    "no questions": (changed(questions={}), {}, 422),
    "too many": (changed(questions={str(n): {"type": "noul"} for n in range(1025)}), {}, 422),
    "a box": (changed(questions={"q": {"type": "box"}}), {}, 422),
    "an image": (changed(assets={"a": {"type": "image"}}), {}, 422),
    "an upload": (b"", {"content-type": "multipart/form-data; boundary=x"}, 422),
    "too many tokens": (changed(state="~" * 9000), {}, 422),
    "too large": (b" " * (MAX_BODY_BYTES + 1), {}, 413),
    "a zstd bomb": (zstd.compress(b" " * 10 * MAX_BODY_BYTES), {"content-encoding": "zstd"}, 413),
    "a gzip bomb": (gzip.compress(b" " * 2 * MAX_BODY_BYTES), {"content-encoding": "gzip"}, 413),
    "not zstd": (b"{}", {"content-encoding": "zstd"}, 400),
    "brotli": (b"{}", {"content-encoding": "br"}, 415),
    "a wrong key": (changed(), {"authorization": b"Bearer \xe9"}, 401),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_bad_input_gets_a_4xx_in_the_protocols_shape(client, case):
    body, headers, status = BAD_BODIES[case]
    response = client.post(ROUTE, content=body, headers=headers)
    assert response.status_code == status
    assert response.headers["x-typesafe-request-id"]
    detail = response.json()["detail"]
    assert detail[0]["msg"] if status == 422 else detail["message"]


def test_logs_hold_neither_documents_nor_keys(client, caplog):
    with caplog.at_level(logging.INFO, "ots.server"):
        client.post(ROUTE, json=REQUEST)
        client.post(f"/{KEY}", json=REQUEST)
    lines = [record.getMessage() for record in caplog.records if record.name == "ots.server"]
    assert len(lines) == 2
    assert not any(KEY in line or "charged" in line for line in lines)


def test_32_clients_each_get_their_own_answer(client, engine):
    def ask(number):
        return client.post(ROUTE, json=REQUEST | {"state": f"Ticket {number}"}).json()["answers"]

    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(ask, range(32)))
    assert answers == [
        engine.ask(f"Ticket {n}", QUESTIONS).model_dump()["answers"] for n in range(32)
    ]


def test_a_busy_server_is_healthy_and_a_full_queue_says_when_to_return(engine):
    held = HeldEngine(engine)
    with serving(held, max_pending=1) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(client.post, ROUTE, json=REQUEST)
        wait_until(held.entered.is_set)
        health, second = client.get("/health"), client.post(ROUTE, json=REQUEST)
        held.release.set()
        assert (health.status_code, second.status_code) == (200, 429)
        assert int(second.headers["retry-after"]) > 0
        assert first.result().status_code == 200


def test_work_is_dropped_when_its_client_leaves(engine):
    held = HeldEngine(engine)
    with serving(held) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            head = f"POST {ROUTE} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(changed())}\r\n\r\n"
            connection.sendall(head.encode() + changed())
            wait_until(held.entered.is_set)
        assert held.dropped.wait(60)


@contextmanager
def stalled_upload(port, sent):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        head = f"POST {ROUTE} HTTP/1.1\r\nhost: x\r\ncontent-length: {sent + 1}\r\n\r\n"
        connection.sendall(head.encode() + b" " * sent)
        yield connection


def test_a_stalled_upload_has_a_deadline(engine):
    uploads = Uploads(seconds=0.2)
    with serving(engine, uploads=uploads) as client, stalled_upload(client.base_url.port, 9) as one:
        assert one.makefile("rb").read().startswith(b"HTTP/1.1 408")  # And then it is closed.
    assert uploads.buffered_bytes == 0


def test_stalled_uploads_have_a_cap_and_a_small_request_gets_past_them(engine):
    uploads, large = Uploads(max_bytes=300_000), changed() + b" " * 100_000
    with serving(engine, uploads=uploads) as client:
        with ExitStack() as stack:
            for _ in range(3):
                stack.enter_context(stalled_upload(client.base_url.port, 100_000))
            wait_until(lambda: uploads.buffered_bytes == 300_000)
            refused = client.post(ROUTE, content=large)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert client.post(ROUTE, json=REQUEST).status_code == 200
        wait_until(lambda: uploads.buffered_bytes == 0)
        assert client.post(ROUTE, content=large).status_code == 200


def test_every_calibration_flag_counts_and_overrides_the_variable(monkeypatch):
    monkeypatch.setenv("OTS_CALIBRATION", "a")
    assert parse_settings([])["calibration"] == "a"
    assert parse_settings(["--calibration=b"])["calibration"] == "b"
    assert parse_settings(["--calibration=b", "--calibration=c"])["calibration"] == ["b", "c"]


def test_a_flag_overrides_its_variable(monkeypatch):
    monkeypatch.setenv("OTS_MAX_STATE_TOKENS", "12")
    monkeypatch.setenv("OTS_ORDERS", "written")
    settings = parse_settings(["--orders", "balanced"])
    assert (settings["max_state_tokens"], settings["orders"]) == (12, "balanced")
    assert (settings["host"], settings["port"]) == ("127.0.0.1", 8000)


def test_only_an_open_address_without_a_key_is_a_warning():
    assert "OTS_API_KEY" in exposure_warning("0.0.0.0", None)
    assert exposure_warning("0.0.0.0", KEY) is exposure_warning("::1", None) is None


def test_another_models_calibration_stops_the_start(cli, tiny_model):
    path = FIXTURES / "v1/runs/noul/calibration.json"
    with pytest.raises(SystemExit) as stopped:
        cli(main, "--model", tiny_model, "--calibration", path, "--port", 0)
    assert Calibration.load(path).model.name in str(stopped.value)
    assert str(tiny_model) in str(stopped.value)


@contextmanager
def server_process(model, prelude="pass", **variables):
    port = free_port()
    program = f"{prelude}\nfrom ots.server.main import main; main()"
    command = [sys.executable, "-c", program, "--model", str(model), "--port", str(port)]
    env = os.environ | variables
    with subprocess.Popen(command, cwd=ROOT, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Serving on" in line for line in process.stderr)
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.slow
def test_sigterm_finishes_what_is_running_and_waits_for_nothing_stalled(tiny_model):
    prelude = """
import os, time, ots, ots.server.main
ask, close, ots.server.main.GRACE_SECONDS = ots.Engine.ask, ots.Engine.close, 4
def slowly(engine, state, questions, cancelled):
    os.write(2, b"asked\\n")
    time.sleep(1)
    while state == "endless" and not cancelled():
        time.sleep(0.01)
    return ask(engine, state, questions, cancelled=cancelled)
ots.Engine.ask, ots.Engine.close = slowly, lambda engine: (close(engine), os.write(2, b"closed"))
"""
    with (
        ThreadPoolExecutor() as pool,
        server_process(tiny_model, prelude) as (process, url),
        stalled_upload(httpx2.URL(url).port, 9) as stalled,
    ):
        pending = []
        for state in ("endless", STATE):
            body = changed(state=state)
            pending += [
                pool.submit(httpx2.post, url + ROUTE, content=body, timeout=120, trust_env=False)
            ]
            assert any("asked" in line for line in process.stderr)
        process.send_signal(signal.SIGTERM)
        assert stalled.recv(12) == b"HTTP/1.1 503"
        assert not pending[0].done()
        assert [request.result().status_code for request in pending] == [503, 200]
        assert process.wait(60) == 0
        rest = process.stderr.read()
    assert rest.endswith("closed")
    assert "Traceback" not in rest


@pytest.mark.compat
@pytest.mark.download
def test_jevcompat_passes_all_but_the_prefix_rule(tmp_path):
    outcomes = {}
    for key in ("", KEY):
        with server_process(SMOL, OTS_API_KEY=key) as (_, url):
            command = [
                sys.executable,
                "-m",
                "jevcompat.cli",
                "test",
                url,
                "--json",
                tmp_path / "out.json",
            ]
            subprocess.run(command + ["--key", key] * bool(key), check=True)
        for result in json.loads((tmp_path / "out.json").read_text())["results"]:
            outcomes.setdefault((result["level"], result["id"]), set()).add(result["status"])
    assert sum(level == "MUST" and "pass" in seen for (level, _), seen in outcomes.items()) == 33
    assert [name for (_, name), seen in outcomes.items() if "fail" in seen] == [
        "response.extensions"
    ]
