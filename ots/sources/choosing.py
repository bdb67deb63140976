"""The models that a user can name. A source is made only on request, since that may download."""

from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Literal

from ots.backends.models import find_model
from ots.errors import OtsError
from ots.prompting.budget import Budget
from ots.settings import Orders
from ots.sources.cluster import Cluster, local_source
from ots.sources.local import DEFAULT_BUDGET
from ots.sources.source import Source


@dataclass(frozen=True)
class Checkpoint:
    """A hub id or a folder, read in this process, or on Ray where there is a cluster."""

    repo: str | PathLike[str]
    name: str | None = None
    revision: str | None = None
    backend: str = "auto"
    dtype: str = "auto"
    budget: Budget = DEFAULT_BUDGET
    cluster: Cluster | None = None

    def source(self) -> Source:
        found = find_model(fspath(self.repo), self.revision, self.backend, self.dtype)
        return local_source(found, self.name, self.budget, self.cluster)


@dataclass(frozen=True)
class Server:
    """A server as the model: `Server("http://127.0.0.1:8080/v1", "my-model")`.

    `name` is the server's name for the model. `protocol` is "openai" for a chat-completions server,
    or "http" for a System One server. A key is read from OPENAI_API_KEY or TYPESAFE_API_KEY. Stored
    answers are reused while the server confirms them. Give `revision` any new name when it changes.
    """

    url: str
    name: str | None = None
    protocol: Literal["openai", "http"] = "openai"
    revision: str | None = None
    concurrency: int = 4
    timeout: float = 60

    @property
    def usual_orders(self) -> Orders:
        """A System One server is measured as it serves."""
        return "written" if self.protocol == "http" else "balanced"

    def source(self) -> Source:
        """It only checks its arguments, and sends nothing. The clients are slow to import."""
        if self.protocol == "http":
            from ots.sources.system_one import HttpSource

            return HttpSource(replace(self, name=self.name or "jev-latest"))
        if self.protocol == "openai":
            from ots.sources.openai import OpenAiSource

            return OpenAiSource(self)
        raise OtsError(f"There is no protocol {self.protocol!r}. Use openai or http.")


def check_model(model: object) -> None:
    if not isinstance(model, str | PathLike):
        raise OtsError(
            f"model is a {type(model).__name__}. Pass a hub id, a folder, an Engine or a Server."
        )
