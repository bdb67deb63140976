"""All that one evaluation is asked to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from ots.jobs.evaluate.custom import Calibrator, Metric
from ots.jobs.evaluate.describe import Invocation
from ots.jobs.settings import AUTO_ENCODER, Settings
from ots.sources.source import Source
from ots.tables.asked import Asked
from ots.tables.examples import Task
from ots.tables.fields import Fields

# Finding a model may download it, so that waits until the rows have been checked.
OpenSource = Callable[[], Source]


@dataclass(frozen=True)
class Job:
    data: Any
    asked: Mapping[str, Asked]  # By label column.
    fields: Fields
    model: OpenSource | Literal["columns", "none"]
    settings: Settings
    limit: int | None = None
    name: str | None = None
    credit: str | None = None
    calibrators: Mapping[str, Calibrator] = field(default_factory=dict)
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    transfer_tasks: Sequence[Task] = ()
    transfer_models: Sequence[OpenSource] = ()
    invocation: Invocation | None = None
    as_several: bool = False  # Whether even a lone question is saved in a folder of its own.
    for_shares: bool = False  # Whether the unlabelled rows count too.

    @property
    def path(self) -> Path | None:
        return Path(self.data).expanduser() if isinstance(self.data, str | PathLike) else None

    @property
    def has_model(self) -> bool:
        return callable(self.model)

    @property
    def encoder(self) -> str | None:
        """A head loads its encoder by this name, from wherever it is served."""
        name = self.settings.encoder
        if name == "auto":
            return AUTO_ENCODER if self.model == "none" else None
        if name and (folder := Path(name).expanduser()).is_dir():
            return str(folder.resolve())
        return name
