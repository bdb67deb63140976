"""Fill the store from Ray actors, one engine each. Only the driver writes."""

import importlib.util
import logging
import math
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar

from ots.backends.models import LocalModel, find_model
from ots.errors import OtsError, first_line
from ots.prompting.budget import Budget
from ots.sources.local import LocalSource
from ots.sources.source import Items, Results

_RESTARTS = 3
_RESOURCE_STEPS = 10_000  # Ray counts a CPU or a GPU in so many parts.


@dataclass(frozen=True)
class Cluster:
    """Spreads a local model's work over Ray workers, each with its own copy of the model.

    `Cluster(workers=4)` starts Ray on this machine, and `Cluster("auto", gpus_per_worker=1)` joins
    a Ray that is running. Every node needs the same ots and the same model files.

    Attributes:
        address: What `ray.init` takes. Without one, Ray is started on this machine.
        workers: How many copies of the model run. The nodes must have room for all at once.
        cpus_per_worker: By default the workers share this machine's CPUs evenly, and take one each
            on a cluster.
        gpus_per_worker: A whole number, or a fraction below 1 for workers that share a GPU.
    """

    address: str | None = None
    workers: int = 2
    cpus_per_worker: int | None = None
    gpus_per_worker: float = 0

    def __post_init__(self) -> None:
        address, cpus, gpus = self.address, self.cpus_per_worker, self.gpus_per_worker
        is_address = address is None or (isinstance(address, str) and address.strip())
        for name, is_valid, valid in (
            ("address", is_address, "HOST:PORT or auto, or leave it out"),
            ("workers", _is_count(self.workers), "a whole number, 1 or more"),
            ("cpus_per_worker", cpus is None or _is_count(cpus), "a whole number, 1 or more"),
            ("gpus_per_worker", _is_gpu_share(gpus), "0, a fraction below 1, or a whole number"),
        ):
            if not is_valid:
                raise OtsError(
                    f"Ray cannot take {getattr(self, name)!r} for its {name.replace('_', ' ')}.",
                    f"Set {{{name}}} to {valid}.",
                )


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _is_gpu_share(value: object) -> bool:
    gpus = float(value) if isinstance(value, Real) else math.nan
    return 1 / _RESOURCE_STEPS <= gpus < 1 or (gpus >= 0 and gpus.is_integer())


class Worker:
    def __init__(self, arguments: dict[str, Any], budget: Budget, expected: dict[str, Any]) -> None:
        self._open = cache(lambda: LocalSource(find_model(**arguments), budget=budget))
        self._expected = expected

    def read(self, index: int, batch: Items) -> tuple[int, object] | OtsError:
        try:
            own, expected = self._open().determinants, self._expected
            if differing := [key for key in own | expected if own.get(key) != expected.get(key)]:
                return OtsError(
                    f"A Ray worker differs from this machine in: {', '.join(differing)}.",
                    "Give every node the same ots, model files and kind of device.",
                    "A worker sees a GPU only if {gpus_per_worker} is above 0.",
                )
            return index, next(self._open().read([batch], {}))[1]
        except OtsError as error:
            return error


def local_source(
    model: LocalModel, name: str | None, budget: Budget, cluster: Cluster | None
) -> LocalSource:
    return RaySource(model, name, budget, cluster) if cluster else LocalSource(model, name, budget)


class RaySource(LocalSource):
    """The actors start at the first read, and stay up."""

    # Two sets of actors would each wait for the other's CPUs, so starting one stops the other.
    _running: ClassVar["RaySource | None"] = None

    def __init__(
        self, model: LocalModel, name: str | None, budget: Budget, cluster: Cluster
    ) -> None:
        if importlib.util.find_spec("ray") is None:
            raise OtsError("Ray is not installed.", 'Run: pip install "typesafe-local[ray]"')
        super().__init__(model, name, budget)
        # Workers must not decide `auto` for themselves, nor resolve a path from their own folder.
        self._arguments = self.identity.model_dump(include={"name", "backend", "dtype", "revision"})
        if not self.identity.revision:
            self._arguments["name"] = str(model.folder)
        self._cluster, self._connection = cluster, ExitStack()
        self._actors: list[Any] = []

    def read(self, batches: Sequence[Items], notes: dict[str, str]) -> Results:
        notes |= self._reader.notes
        ray = self._start()
        pool = ray.util.ActorPool(self._actors)
        try:
            tasks = list(enumerate(batches))
            for result in pool.map_unordered(lambda actor, task: actor.read.remote(*task), tasks):
                if isinstance(result, OtsError):
                    raise result
                yield result
        except ray.exceptions.RayError as error:
            self._stop()
            raise OtsError(
                f"A Ray worker kept failing ({first_line(error)}).",
                "The answers read so far are stored. Check the workers' memory and that ots is "
                "installed there, then run the same command.",
            ) from None
        finally:
            if pool.has_next():  # Nobody waits for their work any more.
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
                actor.remote(self._arguments, self._budget, self.determinants)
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
def _connected(cluster: Cluster) -> Iterator[tuple[Any, float]]:
    """Ray, and the CPUs to give each worker. A connection that the caller made is left open."""
    variables = {"RAY_USAGE_STATS_ENABLED": "0"}
    options: dict[str, Any] = {}
    with ExitStack() as stack:
        if cluster.address is None:
            # Even with usage statistics off, Ray asks the clouds' metadata services where it runs.
            # A proxy on a port that we hold, and never listen on, keeps that on this machine.
            dead_end = stack.enter_context(socket.socket())
            dead_end.bind(("127.0.0.1", 0))
            variables |= {
                "http_proxy": f"http://127.0.0.1:{dead_end.getsockname()[1]}",
                "no_proxy": "127.0.0.1,localhost",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, binds Ray to loopback.
            }
            options = {"include_dashboard": False}
        with _environment(variables):
            import ray

            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                try:
                    ray.init(cluster.address or "local", logging_level=logging.ERROR, **options)
                except (ConnectionError, ValueError) as error:
                    raise OtsError(
                        f"Cannot connect to Ray ({first_line(error)}).", "Check {address}."
                    ) from None
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        yield ray, cpus_for_each(cluster, nodes)


def cpus_for_each(cluster: Cluster, nodes: Sequence[Mapping[str, float]]) -> float:
    """A worker's CPUs. Ray would wait for ever for a worker that no node has room for."""
    cpus: float = cluster.cpus_per_worker or 1
    if cluster.cpus_per_worker is None and cluster.address is None and len(nodes) == 1:
        # Ray's count heeds a container's limit. A share is whole, or else below 1.
        share = max(nodes[0].get("CPU", 0), 1) / cluster.workers
        cpus = math.floor(share) or math.floor(share * _RESOURCE_STEPS) / _RESOURCE_STEPS
    gpus = cluster.gpus_per_worker
    room = sum(_room(node, cpus, gpus) for node in nodes)
    if room < cluster.workers:
        sizes = sorted({(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes}, reverse=True)
        offered = "; ".join(f"{cpu:g} CPUs and {gpu:g} GPUs" for cpu, gpu in sizes)
        raise OtsError(
            f"Ray has room for {room} of {cluster.workers} workers. Each needs {cpus:g} CPUs and "
            f"{gpus:g} GPUs on one node, and the nodes have {offered}.",
            "Lower {workers}, {cpus_per_worker} or {gpus_per_worker}.",
        )
    return cpus


def _room(node: Mapping[str, float], cpus: float, gpus: float) -> int:
    """How many workers the node holds. A fraction of a GPU cannot span two."""

    def fitting(offered: float, each: float) -> int:
        return round(offered * _RESOURCE_STEPS) // round(each * _RESOURCE_STEPS)

    by_cpus, offered_gpus = fitting(node.get("CPU", 0), cpus), node.get("GPU", 0)
    if not gpus:
        return by_cpus
    if gpus < 1:
        return min(by_cpus, int(offered_gpus) * fitting(1, gpus))
    return min(by_cpus, fitting(offered_gpus, gpus))
