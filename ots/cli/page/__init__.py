"""The labelling page's server. Nothing that it shows says what the model makes of a row."""

import secrets
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from socket import socket
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from ots.errors import OtsError
from ots.jobs.label.column import Column
from ots.jobs.label.loop import Loop
from ots.jobs.label.outcome import verdict
from ots.questions import as_text
from ots.tables.cells import label_text
from ots.tables.write import Destination

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LONGEST_BODY = 10_000


def _routes(column: Column, loop: Loop, output: Destination) -> FastAPI:
    app, documents, showing = FastAPI(openapi_url=None), loop.documents, list[int]()
    app.add_exception_handler(OtsError, lambda _, error: JSONResponse({"detail": str(error)}, 400))

    def row(at: int) -> dict[str, Any]:
        key, document = documents.keys[at], column.shown(at).document
        parts = document.items() if isinstance(document, dict) else [("", document)]
        shown = {"key": key, "parts": [[name, as_text(part)] for name, part in parts]}
        return shown | {"copies": int(documents.rows[at]), "label": loop.known.names.get(key)}

    @app.get("/state")
    def state() -> Any:
        with loop.lock:
            known, described = loop.known, documents.schema.options.described
            # A refit never takes away the row that somebody is reading.
            if not known.is_open[showing].any() or known.undone or loop.is_over:
                showing[:] = loop.upcoming(1)
            return {
                "question": column.instructions,
                "type": documents.schema.type,
                "classes": [[name, as_text(described.get(name))] for name in known.classes],
                "row": row(*showing) if showing else None,
                "last": documents.keys[[*known.entries][-1]] if known.entries else None,
                "labels": len(known.entries),
                "stage": "checking" if known.standing else "teaching" if loop.fit else "starting",
                "risk": loop.settings.risk,
                "error": loop.error,
                "remaining": loop.remaining,
                "notice": column.notice,
                "verdict": verdict(column, loop) if loop.is_over else None,
                "output": output.path.name,
            }

    @app.get("/labels")
    def own_labels() -> Any:
        return list(map(row, reversed(loop.known.entries)))

    @app.post("/label")
    def take(
        key: Annotated[str, Body()], label: Annotated[str | None, Body()] = None, undo: bool = False
    ) -> Any:
        if key not in documents.places or (label is not None and not label_text(label)):
            raise OtsError("That label is blank, or its row is gone. Reload the page.")
        if undo:
            loop.undo(documents.places[key])
        else:
            written = label and documents.schema.written.get(label, as_text(label))
            loop.add({documents.places[key]: written}, "This row")
        return state()

    @app.get("/download")
    def download() -> Response:
        with tempfile.TemporaryDirectory() as folder:
            column.write(loop, output._replace(path=(path := Path(folder, output.path.name))))
            return Response(path.read_bytes(), media_type="application/octet-stream")

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


@contextmanager
def serving(column: Column, loop: Loop, output: Destination, listener: socket) -> Iterator[str]:
    """Gives the page's address, which stays the same for a journal and a port."""
    loop.journal.note("secret", secret := loop.journal.about.get("secret", secrets.token_hex(16)))
    app, port = FastAPI(openapi_url=None), listener.getsockname()[1]
    app.mount(f"/{secret}", _routes(column, loop, output))

    @app.middleware("http")
    async def guard(request: Request, reply: Callable[[Request], Awaitable[Response]]) -> Response:
        """The host stops DNS rebinding, the origin other sites, and the secret other accounts."""
        host, length = request.headers.get("host"), request.headers.get("content-length", "")
        is_own = request.headers.get("origin") in (None, f"http://{host}")
        if not (is_own and host in (f"127.0.0.1:{port}", f"localhost:{port}")):
            return JSONResponse({"detail": "Open the address that ots-label printed."}, 403)
        if request.method == "POST" and not (length.isdecimal() and int(length) <= _LONGEST_BODY):
            return JSONResponse({"detail": "That label is too long."}, 413)
        (response := await reply(request)).headers.update(_HEADERS)
        return response

    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))
    listener.listen()
    (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
    try:
        yield f"http://127.0.0.1:{port}/{secret}/"
    finally:
        server.should_exit = True
        thread.join()
