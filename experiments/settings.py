"""The typed settings of a run. Their defaults are in conf/config.yaml."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from experiments.fields import Section
from experiments.model_settings import ModelSettings
from experiments.task_settings import TaskSettings
from ots.jobs.settings import Settings
from ots.naming import SETTINGS
from ots.reading.budget import Budget
from ots.sources.choosing import Checkpoint, Server
from ots.sources.cluster import Cluster


class StudySettings(Section):
    name: Literal["calibration", "shares", "order", "length"]
    samples: int = Field(24, ge=2, le=1000)
    lengths: list[Annotated[int, Field(ge=1, le=1_000_000)]] = Field(default_factory=list)


class TransferSettings(Section):
    tasks: list[TaskSettings]
    models: list[ModelSettings]


class RunSettings(Settings):
    """The library's settings, and those that only the command has."""

    model: ModelSettings
    task: TaskSettings
    study: StudySettings
    transfer: TransferSettings
    budget: Budget
    executor: Literal["local", "ray"]
    ray: Cluster

    def model_of(self, model: ModelSettings) -> Checkpoint | Server:
        return model.named(self.budget, self.ray if self.executor == "ray" else None)

    @model_validator(mode="before")
    @classmethod
    def _without_sections(cls, config: dict[str, Any]) -> dict[str, Any]:
        """A key such as `readout.orders` is a setting of the library's, under another name."""
        names = {SETTINGS[name].key: name for name in Settings.model_fields}
        sections = {str(key).partition(".")[0] for key in names if "." in str(key)}
        flat = {key: value for key, value in config.items() if key not in sections}
        for key, name in names.items():
            if key != name and name in config:
                raise ValueError(f"{name} is no key. Use {key}")
        for section in sections:
            if not isinstance(config[section], dict):
                raise ValueError(f"{section} holds several keys. Set one of them")
            for key, value in config[section].items():
                flat[names.get(f"{section}.{key}", f"{section}.{key}")] = value
        return flat
