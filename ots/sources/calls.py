"""What all servers share as sources: a checked URL, requests side by side, and retries."""

import logging
import math
import os
import random
import re
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from email.utils import parsedate_to_datetime
from multiprocessing.pool import ThreadPool
from typing import Any, ClassVar, TypeVar
from urllib.parse import urlsplit

import numpy as np

from ots.arrays import normalise
from ots.errors import BudgetError, CancelledError, OtsError
from ots.prompting.readout import Item, Readout
from ots.sources.choosing import Server
from ots.sources.source import Items, Results, Source, opaque_identity

RETRIES = 4
LONGEST_WAIT_SECONDS = 30
_FIRST_WAIT_SECONDS = 0.5
_NOTICED_WAIT_SECONDS = 5
# So many stored answers are asked for again. A server's own noise moves them by less than this.
_RECHECKED, _MOST_NOISE = 5, 0.1
_KEEP_APART = (
    "Set {server_revision} to any new name to keep them apart.",
    "To start afresh, give {cache_dir} another folder.",
)
_TOO_LONG = re.compile(r"context|too long|max_(state|resident)_tokens", re.IGNORECASE)

Reply = TypeVar("Reply")

_log = logging.getLogger(__name__)


class CallError(Exception):
    """A request that failed. `status` is None where no reply came."""

    def __init__(
        self, cause: str, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(cause)
        self.status, self.headers = status, headers or {}

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status in (408, 429) or self.status >= 500

    @property
    def too_long(self) -> bool:
        return self.status == 413 or (
            self.status in (400, 422) and bool(_TOO_LONG.search(str(self)))
        )


class Session:
    """One `read`: the client, and what its threads share."""

    def __init__(self, client: Any, notes: dict[str, str], retries: int) -> None:
        self.client, self.notes, self.stopped = client, notes, threading.Event()
        self._retries = retries

    def call(self, request: Callable[[], Reply]) -> Reply:
        """The clients' own retries sleep for as long as the server says, and cannot be stopped."""
        attempt = 0
        while not self.stopped.is_set():
            try:
                return request()
            except CallError as error:
                if attempt == self._retries or not error.may_pass:
                    raise
                self.stopped.wait(_pause(error, attempt))
            attempt += 1
        raise CancelledError("The request was cancelled.")

    def answered_by(self, model: str) -> None:
        if (earlier := self.notes.setdefault("answered_by", model)) != model:
            raise OtsError(
                f"The server now answers as {model}, and the stored answers came from {earlier}.",
                *_KEEP_APART,
            )


class ServerSource(Source):
    key_variable: ClassVar[str]
    # So many batches are answered before any other is sent, so that an unfit server gets no more.
    sent_alone: ClassVar[int] = 0

    def __init__(self, server: Server) -> None:
        check_url(server.url, self.key_variable)
        if not server.name:
            raise OtsError(
                "The server's name for the model is missing.", "Give it as {model_name}."
            )
        if server.concurrency < 1:
            raise OtsError(
                f"A server cannot take {server.concurrency} requests at once.",
                "Set {concurrency} to 1 or more.",
            )
        if not server.timeout > 0:
            raise OtsError(
                f"A server cannot answer in {server.timeout} seconds.", "Set {timeout} above 0."
            )
        self._server, self._url, self.title = server, self._base(server.url), server.name
        self.determinants = {"url": self._url, "name": server.name, "revision": server.revision}
        name = f"{self.title} at {self._url}"
        self.identity = opaque_identity(name, server.protocol, "remote", server.revision)
        self._to_recheck = _RECHECKED

    @staticmethod
    @abstractmethod
    def _base(url: str) -> str:
        """One URL for all the ways in which it may be typed."""

    @abstractmethod
    def _client(self, key: str) -> AbstractContextManager[Any]:
        """A client that never retries."""

    @abstractmethod
    def _read_batch(self, session: Session, batch: Items) -> list[Readout]:
        """A batch holds one document. Raise `CallError` for any request that fails."""

    def check_unchanged(self, stored: Mapping[bytes, Readout], items: Mapping[bytes, Item]) -> None:
        """The least sure answers are asked for again, since another model would move them most."""
        if not (stored and self._to_recheck):
            return
        before = {key: np.exp(normalise(np.array(each.logprobs))) for key, each in stored.items()}
        keys = sorted(before, key=lambda key: before[key].max())[: self._to_recheck]
        self._to_recheck -= len(keys)
        try:
            moves = [
                np.abs(np.exp(normalise(np.array(found[0].logprobs))) - before[keys[at]]).max()
                for at, found in self._read([[items[key]] for key in keys], {}, retries=0)
                if not isinstance(found, BudgetError)
            ]
        except OtsError:
            self._to_recheck = 0
            _log.warning("The server at %s did not confirm its stored answers.", self._url)
            return
        if moves and (moved := np.median(moves)) > _MOST_NOISE:
            raise OtsError(
                f"The server at {self._url} has changed: its stored probabilities have moved by "
                f"{moved:.2f}. A calibration that was fitted on them no longer holds.",
                *_KEEP_APART,
            )

    def read(self, batches: Sequence[Items], notes: dict[str, str]) -> Results:
        return self._read(batches, notes, RETRIES)

    def _read(self, batches: Sequence[Items], notes: dict[str, str], retries: int) -> Results:
        key = os.environ.get(self.key_variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise OtsError(
                f"{self.key_variable} holds characters that no key has.", "Set it again."
            )
        failures: list[Exception] = []

        def work(index: int) -> tuple[int, list[Readout] | BudgetError | None]:
            """After a failure nothing new is sent, but answers on their way are still kept."""
            try:
                return index, self._read_batch(session, batches[index])
            except Exception as error:
                if isinstance(error, CallError):
                    error = self._explained(error, batches[index][0].name, key)
                if isinstance(error, BudgetError):
                    return index, error
                failures.append(error)
                session.stopped.set()
                return index, None

        # The clients insist on sending a key. This pool's threads are daemons, unlike an
        # executor's, so a request that hangs does not outlive Ctrl-C.
        with self._client(key or "none") as client, ThreadPool(self._server.concurrency) as pool:
            session, indices = Session(client, notes, retries), range(len(batches))
            try:
                for some in (indices[: self.sent_alone], indices[self.sent_alone :]):
                    for index, result in pool.imap_unordered(work, some):
                        if result is not None:
                            yield index, result
            finally:
                session.stopped.set()
        if failures:
            raise failures[0]

    def _explained(self, error: CallError, row: str, key: str) -> OtsError:
        cause = " ".join((str(error).replace(key, "***") if key else str(error)).split())[:300]
        if error.too_long:
            return BudgetError(
                f"{row} is too long for the server at {self._url} ({cause}).",
                "Shorten it, or raise the server's limit.",
                excess=f"more tokens than the server takes ({cause})",
            )
        return OtsError(
            f"The server at {self._url} failed on {row} ({cause}).",
            "Check {url}, {model_name} and {timeout}.",
            f"Check that row, {self.key_variable} and that the server is running.",
            "The answers so far are stored: run the same command to go on.",
        )


def check_url(url: str, key_variable: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.fragment or not url.isprintable() or " " in url:
        raise OtsError(
            "The server's URL is not usable.",
            "The value of {url} must look like http://127.0.0.1:8000.",
        )
    if parts.username or parts.password or parts.query:
        raise OtsError(
            "The server's URL is saved with the results, so it may hold no key, user or query.",
            f"Leave that out of {{url}}, and put the key in {key_variable}.",
        )


def _pause(error: CallError, attempt: int) -> float:
    asked = _retry_after(error.headers)
    if asked is None:
        return float(_FIRST_WAIT_SECONDS * 2**attempt * random.uniform(0.75, 1))
    seconds = min(asked, LONGEST_WAIT_SECONDS)
    if asked >= _NOTICED_WAIT_SECONDS:
        _log.warning(
            f"The server asks to wait {asked:,.0f} s (Retry-After). Waiting {seconds:.0f} s, then "
            f"retry {attempt + 1} of {RETRIES}. Ctrl-C stops the run, and keeps the answers so far."
        )
    return seconds


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. The header holds a number of them, or a date."""
    for name, to_seconds in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(seconds := to_seconds(headers[name])):
                return max(float(seconds), 0)
    return None
