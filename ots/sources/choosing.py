"""Choose a source. Each is imported when it is chosen, since the clients are slow to import."""

from os import PathLike
from typing import Any

from ots.backends.models import ModelIdentity
from ots.errors import OtsError
from ots.reading.budget import Budget
from ots.sources.cluster import Cluster, RaySource
from ots.sources.local import DEFAULT_BUDGET, LocalSource
from ots.sources.source import Source


def local_source(model: str | PathLike[str], cluster: Cluster | None, **arguments: Any) -> Source:
    """In this process, or on Ray where there is a cluster."""
    if cluster:
        return RaySource(model, cluster=cluster, **arguments)
    return LocalSource(model, **arguments)


def _http(url: str, **arguments: Any) -> Source:
    from ots.sources.system_one import HttpSource

    return HttpSource(url, **arguments)


def _openai(url: str, **arguments: Any) -> Source:
    from ots.sources.openai import OpenAiSource

    return OpenAiSource(url, **arguments)


# By the `backend` of their identities. Each takes a URL, name, revision, concurrency and timeout.
SERVERS = {"http": _http, "openai": _openai}


def source_for(
    identity: ModelIdentity,
    *,
    model: str | PathLike[str] | None = None,
    url: str | None = None,
    backend: str = "auto",
    dtype: str = "auto",
    budget: Budget = DEFAULT_BUDGET,
    cluster: Cluster | None = None,
    tune_process: bool = True,
    concurrency: int = 4,
    timeout: float = 60,
) -> Source:
    """The source that a calibration's `model` record describes.

    `model` is where a local model is now, or a server's name for it. A server needs its `url`
    given: a file that came from somebody else must not decide where documents and a key are sent.
    """
    if identity.backend in SERVERS:
        name, _, fitted_at = identity.name.rpartition(" at ")
        if not url:
            raise OtsError(
                f"The calibration was fitted on {name}, from the server at {fitted_at}.",
                "Give that server's URL with {url}.",
            )
        return SERVERS[identity.backend](
            url,
            name=str(model or name),
            revision=identity.revision,
            concurrency=concurrency,
            timeout=timeout,
        )
    if url:
        raise OtsError(
            f"The calibration was fitted on the local model {identity.name}, and does not hold "
            "for a server's answers. Leave out the URL, or fit one on that server."
        )
    return local_source(
        model or identity.name,
        cluster,
        revision=identity.revision if model in (None, identity.name) else None,
        backend=backend,
        dtype=dtype,
        budget=budget,
        tune_process=tune_process,
    )
