"""The request and error shapes of the System One protocol, and the limits on a request body."""

import asyncio
import gzip
import io
import sys
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field, StringConstraints, ValidationError
from pydantic_core import from_json

from ots.errors import RequestError
from ots.questions import Content, Question

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY_BYTES = 4 * 2**20
BODY_SECONDS = 30
MAX_BUFFERED_BYTES = 64 * 2**20
# The connection's own buffer is as large. So an ordinary request gets past stalled large ones.
_SMALL_BODY_BYTES = 64 * 2**10
MAX_NESTING = 32
MAX_QUESTIONS = 1024

_TEXT_ONLY = "This server reads text only. Remove the image assets and box questions."


class SystemOneRequest(BaseModel):
    model: str = Field(description="Any name: the loaded model answers.", examples=["jev-latest"])
    state: Content
    questions: dict[Annotated[str, StringConstraints(min_length=1)], Question] = Field(
        min_length=1, max_length=MAX_QUESTIONS
    )


class FieldError(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class InvalidRequest(BaseModel):
    detail: list[FieldError]


class Reason(BaseModel):
    error_type: str
    message: str


class Refusal(BaseModel):
    detail: Reason


class ModelEntry(BaseModel):
    name: str
    description: str
    release_date: str


class ModelList(BaseModel):
    models: list[ModelEntry]


def parse_body(body: bytes, encoding: str) -> SystemOneRequest:
    try:
        content = from_json(_decompress(body, encoding).decode("utf-8-sig"), allow_inf_nan=False)
    except ValueError as error:
        raise RequestError(
            f"The body is not valid JSON ({error}). Send UTF-8 JSON nested at most "
            f"{MAX_NESTING} levels deep."
        ) from None
    _check_nesting(content)
    if isinstance(content, dict):
        _check_questions(content)
    try:
        return SystemOneRequest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"][:1] == ("state",) and first["type"] != "missing":
            raise RequestError(
                "The state must be text, an object or an array.", location=("state",)
            ) from None
        raise RequestError(first["msg"], location=first["loc"]) from None


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(
            413,
            f"The body is over {MAX_BODY_BYTES:,} bytes (counted after any decompression). "
            "Send a shorter state or fewer questions.",
        )


def _decompress(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
    if encoding not in ("zstd", "gzip"):
        raise HTTPException(415, "This Content-Encoding is not supported. Use zstd, gzip or none.")
    try:
        opened = zstd.open(io.BytesIO(body)) if encoding == "zstd" else gzip.open(io.BytesIO(body))  # noqa: SIM115
        with opened as stream:
            plain = stream.read(MAX_BODY_BYTES + 1)
    except (zstd.ZstdError, zlib.error, OSError, EOFError):
        raise HTTPException(
            400, f"The body is not valid {encoding}. Check Content-Encoding."
        ) from None
    check_size(len(plain))
    return bytes(plain)


def _check_nesting(content: Any) -> None:
    level = [content]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise RequestError(f"The body is nested over {MAX_NESTING} levels deep. Flatten it.")


def _check_questions(content: dict[str, Any]) -> None:
    if content.get("assets"):
        raise RequestError(_TEXT_ONLY, location=("assets",))
    questions = content.get("questions")
    if not isinstance(questions, dict):
        return
    if len(questions) > MAX_QUESTIONS:
        raise RequestError(
            f"There are {len(questions):,} questions, and the limit is {MAX_QUESTIONS:,}. "
            "Split the request.",
            location=("questions",),
        )
    for name, question in questions.items():
        if isinstance(question, dict) and question.get("type") == "box":
            raise RequestError(_TEXT_ONLY, location=("questions", name, "type"))


def stopping() -> HTTPException:
    return HTTPException(503, "The server is stopping. Try again shortly.", {"Connection": "close"})


class Uploads:
    """Bodies on their way in, each with a deadline and together with a cap. For one thread."""

    def __init__(self, seconds: float = BODY_SECONDS, max_bytes: int = MAX_BUFFERED_BYTES) -> None:
        self._seconds, self._max_bytes = seconds, max_bytes
        self._deadlines: set[asyncio.Timeout] = set()
        self._stopped = False
        self.buffered_bytes = 0

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytearray]:
        """The body counts towards the cap until its request is answered."""
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise RequestError(_TEXT_ONLY, location=("assets",))
        check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            await self._receive(request, body)
            yield body
        finally:
            self.buffered_bytes -= len(body)
            body.clear()  # An error's traceback would keep it alive.

    async def _receive(self, request: Request, body: bytearray) -> None:
        deadline = asyncio.timeout(0 if self._stopped else self._seconds)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                async for chunk in request.stream():
                    self._check_room(len(body) + len(chunk), len(chunk))
                    body += chunk
                    self.buffered_bytes += len(chunk)
        except TimeoutError:
            if self._stopped:
                raise stopping() from None
            message = f"The body did not arrive within {self._seconds:g} s. Send it again."
            raise HTTPException(408, message, {"Connection": "close"}) from None
        finally:
            self._deadlines.discard(deadline)

    def _check_room(self, size: int, added: int) -> None:
        check_size(size)
        if added and size > _SMALL_BODY_BYTES and self.buffered_bytes + added > self._max_bytes:
            message = "Too many large requests are under way. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": "1"})

    def stop(self) -> None:
        """Refuse what has not arrived yet, rather than wait for it."""
        self._stopped = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)
