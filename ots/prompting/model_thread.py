"""The one thread that loads a model, runs it and frees it: MLX streams belong to a thread."""

import contextlib
import logging
import queue
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from ots.errors import CancelledError, OtsError

# Each waking takes a core from the model, so the more callers wait, the less often each one wakes.
_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 0.5
CLOSED = "The engine is closed. Make a new one to ask again."

Result = TypeVar("Result")
Cancelled = Callable[[], bool]

log = logging.getLogger(__name__)


class Batchable(NamedTuple):
    """Lets a job be done at once with those of its `kind` that wait right behind it."""

    kind: Hashable
    fraction: float  # How much of one batch it takes up.
    part: Any
    # A result for each of the parts, or None if the jobs are to be done one by one after all.
    together: Callable[[list[Any]], Sequence[Any] | None]


class _Job(NamedTuple):
    work: Callable[[Cancelled], Any]
    share: Batchable | None
    unwanted: Cancelled
    future: Future[Any]


Jobs = queue.SimpleQueue[_Job | None]


class ModelThread:
    """Runs jobs in turn, and `last` when it is closed, collected, or the process exits.

    An executor has no way to run a last job at exit, and without one MLX aborts the process.
    """

    def __init__(self, last: Callable[[], None]) -> None:
        self._jobs: Jobs = queue.SimpleQueue()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._callers: set[threading.Event] = set()
        self._thread = threading.Thread(
            target=_work, args=(self._jobs, last), name="ots-model", daemon=True
        )
        self._thread.start()
        self._stop = weakref.finalize(self, _stop, self._thread, self._jobs, self._closing)

    def check_open(self) -> None:
        if self._closing.is_set():
            raise OtsError(CLOSED)

    def run(
        self,
        job: Callable[[Cancelled], Result],
        cancelled: Cancelled | None = None,
        share: Batchable | None = None,
    ) -> Result:
        """Wait for `job`, which is given a function that says whether it should give up."""
        abandoned, closing = threading.Event(), self._closing
        future: Future[Result] = Future()
        with self._lock:
            self.check_open()
            self._jobs.put(_Job(job, share, lambda: abandoned.is_set() or closing.is_set(), future))
            self._callers.add(abandoned)
        try:
            while not (cancelled and cancelled()):
                seconds = min(_POLL_SECONDS * len(self._callers), _LONGEST_POLL_SECONDS)
                if wait([future], seconds).done:
                    with contextlib.suppress(CancelledError):
                        return future.result()
                    raise OtsError(CLOSED)
            raise CancelledError("The request was cancelled.")
        finally:  # Ctrl-C comes here too, and stops the model at the end of its pass.
            abandoned.set()
            self._callers.discard(abandoned)

    def close(self) -> None:
        with self._lock:
            self._stop()


def _work(jobs: Jobs, last: Callable[[], None]) -> None:
    # No job outlives its turn here: it refers to the thread's owner, which could not be collected.
    taken: list[_Job | None] = []
    while batch := _next_batch(jobs, taken):
        _do(batch)
        del batch
    last()


def _next_batch(jobs: Jobs, taken: list[_Job | None]) -> list[_Job]:
    """The oldest job, and those after it that fit. `taken` holds the one that did not."""
    first = taken.pop() if taken else jobs.get()
    if first is None:
        return []
    if first.share is None or first.unwanted():
        return [first]
    batch, room = [first], 1 - first.share.fraction
    while not jobs.empty():
        job = jobs.get()
        if job and job.unwanted():
            _do_alone(job)
        elif (
            job and job.share and job.share.kind == first.share.kind and job.share.fraction <= room
        ):
            batch.append(job)
            room -= job.share.fraction
        else:
            taken.append(job)
            break
    return batch


def _do(batch: list[_Job]) -> None:
    shares, results = [job.share for job in batch if job.share], None
    if len(shares) > 1:
        try:
            results = shares[0].together([share.part for share in shares])
        except BaseException as error:  # Done one by one, the fault fails its own job alone.
            log.debug("A batch failed with %s.", type(error).__name__)
    for index, job in enumerate(batch):
        if results is None:
            _do_alone(job)
        else:
            job.future.set_result(results[index])


def _do_alone(job: _Job) -> None:
    try:
        if job.unwanted():
            raise CancelledError("The request was cancelled.")
        job.future.set_result(job.work(job.unwanted))
    except BaseException as error:
        job.future.set_exception(error)


def _stop(thread: threading.Thread, jobs: Jobs, closing: threading.Event) -> None:
    closing.set()
    jobs.put(None)
    if thread is not threading.current_thread():
        thread.join()
