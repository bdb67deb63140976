"""Fill the store from Ray actors, one engine each. Only the driver writes."""

import importlib.util
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar

from ots.errors import OtsError, first_line
from ots.reading.readout import Readout
from ots.sources.local import LocalSource
from ots.sources.source import Batch, Results

_RESTARTS = 3
_LOCAL_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this binds Ray to loopback.
    # Even with usage statistics off, Ray asks the clouds' metadata services where it is running.
    # A proxy on a closed loopback port keeps that question on this machine.
    "http_proxy": "http://127.0.0.1:9",
    "no_proxy": "127.0.0.1,localhost",
}


@dataclass(frozen=True)
class Cluster:
    """Without an `address`, Ray is started on this machine."""

    address: str | None = None
    workers: int = 2
    cpus_per_worker: int | None = None
    gpus_per_worker: float = 0


class Worker:
    def __init__(self, arguments: dict[str, Any], expected: dict[str, Any]) -> None:
        self._arguments, self._expected = arguments, expected
        self._source: LocalSource | None = None

    def read(self, batch: Batch) -> list[Readout] | OtsError:
        try:
            self._source = self._source or LocalSource(**self._arguments)
            own = self._source.determinants
            expected = self._expected
            if differing := [key for key in own | expected if own.get(key) != expected.get(key)]:
                return OtsError(
                    f"A Ray worker differs from this machine in: {', '.join(differing)}. Give "
                    "every node the same ots, model files and kind of device (see "
                    "ray.gpus_per_worker)."
                )
            return next(self._source.read([batch], {}))[1]
        except OtsError as error:
            return error


class RaySource(LocalSource):
    """It takes `LocalSource`'s arguments. The actors start at the first read, and stay up."""

    # The actors hold the CPUs, so those of a second source would wait for them for ever.
    _running: ClassVar["RaySource | None"] = None

    def __init__(self, model: str | PathLike[str], *, cluster: Cluster, **arguments: Any) -> None:
        if importlib.util.find_spec("ray") is None:
            raise OtsError('executor=ray needs Ray. Run: pip install "typesafe-local[ray]"')
        super().__init__(model, **arguments)
        # Workers must not decide `auto` for themselves, nor resolve a path from their own folder.
        self._arguments = self.identity.model_dump(include={"backend", "dtype", "revision"})
        self._arguments["model"] = model if self.identity.revision else self._model.folder
        self._arguments["budget"] = self._budget
        self._cluster, self._connection = cluster, ExitStack()
        self._actors: list[Any] = []

    def read(self, batches: Sequence[Batch], notes: dict[str, str]) -> Results:
        notes["template"] = self._reader.template
        ray = self._start()
        idle, waiting = list(self._actors), list(range(len(batches)))[::-1]
        running: dict[Any, tuple[int, Any]] = {}
        try:
            while waiting or running:
                while waiting and idle:
                    index, worker = waiting.pop(), idle.pop()
                    running[worker.read.remote(batches[index])] = index, worker
                (done,), _ = ray.wait(list(running))
                result = ray.get(done)
                if isinstance(result, OtsError):
                    raise result
                index, worker = running.pop(done)
                idle.append(worker)
                yield index, result
        except ray.exceptions.RayError as error:
            raise OtsError(
                f"A Ray worker kept failing ({first_line(error)}). The answers read so far are "
                "stored. Check the workers' memory and that ots is installed there, then run the "
                "same command."
            ) from None
        finally:
            if running:  # Nobody waits for their work any more.
                self._stop()

    def _start(self) -> Any:
        if RaySource._running is not self:
            if RaySource._running:
                RaySource._running._stop()
            self._ray, cpus = self._connection.enter_context(_connected(self._cluster))
            RaySource._running = self
            actor = self._ray.remote(Worker).options(
                num_cpus=cpus,
                num_gpus=self._cluster.gpus_per_worker,
                max_restarts=_RESTARTS,
                max_task_retries=_RESTARTS,
            )
            self._actors = [
                actor.remote(self._arguments, self.determinants)
                for _ in range(self._cluster.workers)
            ]
        return self._ray

    def _stop(self) -> None:
        if RaySource._running is self:
            RaySource._running = None
            with self._connection:
                while self._actors:
                    self._ray.kill(self._actors.pop())

    def close(self) -> None:
        self._stop()
        super().close()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _connected(cluster: Cluster) -> Iterator[tuple[Any, int]]:
    """Ray, and the CPUs to give each worker. A connection that the caller made is left open."""
    local = cluster.address is None
    with _environment({"RAY_USAGE_STATS_ENABLED": "0"} | (_LOCAL_ONLY if local else {})):
        import ray

        share = max((os.cpu_count() or 1) // cluster.workers, 1) if local else 1
        cpus = cluster.cpus_per_worker or share
        own: Any = {"num_cpus": cpus * cluster.workers, "include_dashboard": False} if local else {}
        borrowed = ray.is_initialized()
        try:
            if not borrowed:
                ray.init(cluster.address or "local", logging_level=logging.ERROR, **own)
        except (ConnectionError, ValueError) as error:
            raise OtsError(
                f"Cannot connect to Ray ({first_line(error)}). Check ray.address."
            ) from None
    try:
        offered = ray.cluster_resources()
        for name, each in (("CPU", cpus), ("GPU", cluster.gpus_per_worker)):
            if offered.get(name, 0) < each * cluster.workers:
                raise OtsError(
                    f"{cluster.workers} workers need {each * cluster.workers:g} {name}s, and "
                    f"Ray has {offered.get(name, 0):g}. Lower ray.workers or "
                    f"ray.{name.lower()}s_per_worker."
                )
        yield ray, cpus
    finally:
        if not borrowed:
            ray.shutdown()
