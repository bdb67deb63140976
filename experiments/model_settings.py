"""The `model` section of the settings, and the source of readouts that it names."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from experiments.fields import Section, Text
from ots.errors import OtsError
from ots.reading.budget import Budget
from ots.sources.choosing import Checkpoint, Server
from ots.sources.cluster import Cluster

_GIVE_ONE = "give either model=custom model.repo=ID_OR_FOLDER or model=http model.url=URL"


class ModelSettings(Section):
    # With `auto`, a repo is a local model, and a URL is a System One server.
    kind: Literal["auto", "openai", "columns", "none"] = "auto"
    name: Text | None
    repo: Text | None
    revision: Text | None
    backend: Literal["auto", "mlx", "torch"]
    dtype: Literal["auto", "float32", "bfloat16", "float16"]
    url: str | None
    concurrency: int = Field(ge=1, le=64)
    timeout: PositiveFloat

    @model_validator(mode="after")
    def _names_one_model(self) -> Self:
        if self.kind in ("columns", "none"):
            if self.repo or self.url:
                raise ValueError(
                    f"model={self.kind} runs no model. Leave out model.repo and model.url"
                )
        elif self.kind == "openai" and (self.repo or not (self.url and self.name)):
            raise ValueError(
                "model=openai needs model.url=http://HOST:PORT/v1 and model.name=NAME, the "
                "server's name for the model, and no model.repo"
            )
        elif bool(self.repo) == bool(self.url):
            raise ValueError(_GIVE_ONE)
        elif self.url:  # A server's source only checks its arguments, and sends nothing.
            try:
                self.named(Budget(), None).source()
            except OtsError as error:
                raise ValueError(error.worded("key").removesuffix(".")) from None
        return self

    @property
    def title(self) -> str:
        return self.name or Path(self.repo or "server").name

    def named(self, budget: Budget, cluster: Cluster | None) -> Checkpoint | Server:
        if self.url:
            protocol: Literal["openai", "http"] = "openai" if self.kind == "openai" else "http"
            return Server(
                self.url, self.name, protocol, self.revision, self.concurrency, self.timeout
            )
        if not self.repo:
            raise OtsError(f"This needs a model, and model={self.kind} has none: {_GIVE_ONE}.")
        return Checkpoint(
            self.repo, self.name, self.revision, self.backend, self.dtype, budget, cluster
        )
