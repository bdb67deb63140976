"""The labelling page's server. It answers only its own page, on the loopback address."""

import secrets
import socket
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from ots.batch import NO_LABEL
from ots.errors import OtsError
from ots.jobs.label.column import Column
from ots.jobs.label.loop import Loop
from ots.jobs.label.outcome import verdict
from ots.questions import as_text
from ots.tables.cells import label_text
from ots.tables.write import Destination

_FILES = {"": "text/html", "page.css": "text/css", "page.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LONGEST_BODY, _LONGEST_CLASS = 20_000, 200
_Key = Annotated[str, Body(embed=True)]


class _Page:
    """What the page shows. None of it says what the model makes of a row."""

    def __init__(self, column: Column, loop: Loop) -> None:
        self.column, self.loop = column, loop
        self._showing: int | None = None

    def place_of(self, key: str) -> int:
        if key not in self.loop.documents.places:
            raise OtsError("The file no longer has this row to label. Reload the page.")
        return self.loop.documents.places[key]

    def row(self, at: int) -> dict[str, Any]:
        documents, known = self.loop.documents, self.loop.known
        document = self.column.task.examples[documents.shown_by[at]].document
        parts = document if isinstance(document, dict) else {"": document}
        return {
            "key": documents.keys[at],
            "parts": [[name, as_text(part)] for name, part in parts.items()],
            "copies": int(documents.rows[at]),
            "label": None if known.labels[at] == NO_LABEL else known.classes[known.labels[at]],
        }

    def state(self) -> dict[str, Any]:
        loop, schema = self.loop, self.loop.schema
        with loop.lock:
            # A refit never takes away the row that somebody is reading.
            if (
                self._showing is None
                or not loop.known.is_open[self._showing]
                or loop.undone
                or loop.is_over
            ):
                self._showing = next(iter(loop.upcoming(1)), None)
            entries, described = loop.known.entries, schema.options.described
            return {
                "column": self.column.name,
                "question": self.column.instructions,
                "type": schema.type,
                "classes": [[name, as_text(described.get(name))] for name in loop.known.classes],
                "row": None if self._showing is None else self.row(self._showing),
                "last": loop.documents.keys[next(reversed(entries))] if entries else None,
                "labels": sum(entry.label is not None for entry in entries.values()),
                "skipped": sum(entry.label is None for entry in entries.values()),
                "stage": loop.stage,
                "risk": loop.promise.risk,
                "error": loop.error,
                "remaining": loop.remaining,
                "notice": self.column.notice,
                "verdict": verdict(self.column, loop) if loop.is_over else None,
            }

    def own_labels(self) -> list[dict[str, Any]]:
        with self.loop.lock:
            return list(map(self.row, reversed(self.loop.known.entries)))


def create_app(
    column: Column, loop: Loop, output: Destination, port: int, changed: threading.Event
) -> FastAPI:
    app, page = FastAPI(openapi_url=None), _Page(column, loop)
    hosts, secret = {f"127.0.0.1:{port}", f"localhost:{port}"}, loop.journal.about["secret"]

    @app.middleware("http")
    async def guard(
        request: Request, respond: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        """The host stops DNS rebinding, the origin other sites, and the secret other accounts."""
        host, length = request.headers.get("host"), request.headers.get("content-length", "")
        is_own = host in hosts and request.headers.get("origin") in (None, f"http://{host}")
        sent = request.scope["path"].split("/")[1:2] or [""]
        if not (is_own and secrets.compare_digest(sent[0].encode(), secret.encode())):
            response: Response = _refusal("Open the address that ots-label printed.", 403)
        elif request.method != "GET" and not (length.isdecimal() and int(length) <= _LONGEST_BODY):
            response = _refusal("That label is too long.", 413)
        else:
            response = await respond(request)
        response.headers.update(_HEADERS)
        return response

    app.add_exception_handler(OtsError, lambda _, error: _refusal(str(error), 400))
    app.add_exception_handler(RequestValidationError, lambda *_: _refusal("That is no label.", 422))
    app.get(f"/{secret}/state", response_model=None)(page.state)
    app.get(f"/{secret}/labels", response_model=None)(page.own_labels)

    @app.post(f"/{secret}/label", response_model=None)
    def take(key: _Key, label: Annotated[str | None, Body(min_length=1)] = None) -> dict[str, Any]:
        if (
            label is not None
            and label not in loop.known.classes
            and not 0 < len(label_text(label)) <= _LONGEST_CLASS
        ):
            raise OtsError(f"A new class's name has 1 to {_LONGEST_CLASS} characters.")
        written = loop.schema.written.get(label, label) if label else None
        loop.add({page.place_of(key): written}, lambda _: "This row")
        changed.set()
        return page.state()

    @app.post(f"/{secret}/undo", response_model=None)
    def undo(key: _Key) -> dict[str, Any]:
        loop.undo(page.place_of(key))
        changed.set()
        return page.state()

    @app.get(f"/{secret}/download")
    def download() -> Response:
        with tempfile.TemporaryDirectory() as folder:
            column.write(loop, output._replace(path=(path := Path(folder, output.path.name))))
            name = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(path.name)}"}
            return Response(path.read_bytes(), 200, name, "application/octet-stream")

    @app.get(f"/{secret}/{{name:path}}")
    def file(name: str) -> Response:
        if name not in _FILES:
            return _refusal("There is no such page.", 404)
        content = Path(__file__).with_name(name or "page.html").read_bytes()
        return Response(content, media_type=_FILES[name])

    return app


def _refusal(message: str, status: int) -> Response:
    return JSONResponse({"message": message}, status)


@contextmanager
def serving(
    column: Column,
    loop: Loop,
    output: Destination,
    listener: socket.socket,
    changed: threading.Event,
) -> Iterator[str]:
    """Gives the page's address. With the same journal and port, that stays the same."""
    loop.journal.note(secret=loop.journal.about.get("secret") or secrets.token_hex(16))
    port = listener.getsockname()[1]
    app = create_app(column, loop, output, port, changed)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))
    listener.listen()
    (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
    try:
        yield f"http://127.0.0.1:{port}/{loop.journal.about['secret']}/"
    finally:
        server.should_exit = True
        thread.join()
