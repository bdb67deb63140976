"""The three routes, with authentication and a bounded queue in front of the engine."""

import asyncio
import logging
import secrets
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ots.answers import Response
from ots.engine import Engine
from ots.errors import CancelledError, OtsError, RequestError
from ots.server import protocol
from ots.server.protocol import Uploads

MAX_PENDING = 64

_CLIENT_GONE = 499
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}

log = logging.getLogger("ots.server")


def create_app(
    engine: Engine,
    api_key: str | None,
    max_pending: int = MAX_PENDING,
    uploads: Uploads | None = None,
) -> FastAPI:
    # No documentation pages: they load their scripts from the internet.
    app = FastAPI(title="ots", version=version("typesafe-local"), docs_url=None, redoc_url=None)
    app.add_middleware(_RequestId)
    for kind in (OtsError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    slots = asyncio.Semaphore(max_pending)
    # These threads parse, tokenise and wait. The engine has its own for the model.
    waiters = ThreadPoolExecutor(max_pending, thread_name_prefix="ots-request")
    bodies = uploads or Uploads()
    started = date.today().isoformat()

    async def authenticate(
        sent: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if not (
            sent and api_key and secrets.compare_digest(sent.credentials.encode(), api_key.encode())
        ):
            message = "The API key is missing or wrong. Send it as: Authorization: Bearer KEY"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    guard = [Depends(authenticate)] if api_key else []
    refusals: dict[int | str, dict[str, Any]] = {
        status: {"model": protocol.Refusal} for status in (400, 401, 408, 413, 415, 429, 503)
    }

    @app.post(
        "/v1/systemone",
        dependencies=guard,
        responses=refusals | {422: {"model": protocol.InvalidRequest}},
        openapi_extra={"requestBody": _request_body_schema()},
    )
    async def system_one(request: Request) -> Response:
        async with bodies.body(request) as body:
            return await respond(request, body)

    async def respond(request: Request, body: bytearray) -> Response:
        encoding = request.headers.get("content-encoding", "identity").strip().lower()
        if slots.locked():
            message = f"{max_pending} requests are waiting already. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": "1"})
        gone = threading.Event()

        def answer() -> Response:
            asked = protocol.parse_body(bytes(body), encoding)
            return engine.ask(asked.state, asked.questions, cancelled=gone.is_set)

        async with slots:
            # With the body read, the only message still to come is the disconnection.
            watcher = asyncio.ensure_future(request.receive())
            watcher.add_done_callback(lambda _: gone.set())
            try:
                return await asyncio.wrap_future(waiters.submit(answer))
            except asyncio.CancelledError:  # The time allowed after SIGTERM has run out.
                raise protocol.stopping() from None
            finally:
                watcher.cancel()

    @app.get("/v1/models", dependencies=guard, responses={401: {"model": protocol.Refusal}})
    async def models() -> protocol.ModelList:
        entries = {engine.model: "The loaded model.", "jev-latest": f"An alias of {engine.model}."}
        return protocol.ModelList(
            models=[
                protocol.ModelEntry(name=name, description=description, release_date=started)
                for name, description in entries.items()
            ]
        )

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


def _request_body_schema() -> dict[str, Any]:
    """The body is parsed by hand, so FastAPI cannot infer its schema."""
    here = "#/paths/~1v1~1systemone/post/requestBody/content/application~1json/schema"
    schema = protocol.SystemOneRequest.model_json_schema(ref_template=here + "/$defs/{model}")
    for name in ("Noul", "Choice", "Score"):  # Python may leave the type out; JSON may not.
        schema["$defs"][name].setdefault("required", []).append("type")
    return {"required": True, "content": {"application/json": {"schema": schema}}}


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestError):
        fault = {"loc": ["body", *error.location], "msg": str(error), "type": "value_error"}
        return JSONResponse({"detail": [fault]}, 422)
    status, message, headers = 400, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
        if status in (404, 405):
            message += ". Use POST /v1/systemone, GET /v1/models or GET /health."
    elif isinstance(error, CancelledError | ClientDisconnect):
        status = _CLIENT_GONE
    reason = {"error_type": _ERROR_TYPES.get(status, "invalid_request_error"), "message": message}
    return JSONResponse({"detail": reason}, status, headers)


class _RequestId:
    """Tags each response, and logs it with nothing that the client wrote."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id, started = uuid.uuid4().hex, time.perf_counter()

        async def tag(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["x-typesafe-request-id"] = request_id
                route = getattr(scope.get("route"), "path", "-")
                seconds = time.perf_counter() - started
                log.info("%s %s %d %.3f s", request_id, route, message["status"], seconds)
            await send(message)

        await self._app(scope, receive, tag)
