"""A model in this process."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Self

from ots.backends.models import LocalModel, find_model, weight_files
from ots.prompting.budget import Budget
from ots.prompting.prompt import PROMPT_VERSION, wording_digest
from ots.prompting.reader import Reader
from ots.sources.source import Items, Results, Source

DEFAULT_BUDGET = Budget()
# Enough to fill a large model's packs. On a CPU it is 10 to 20 seconds, which a crash can lose.
_BATCH_WORK = 3e12


def batch_tokens(model: LocalModel) -> int:
    size = sum(path.stat().st_size for path in weight_files(model.folder))
    speed = 1 if model.identity.device == "cpu" else 4
    return min(int(speed * _BATCH_WORK / max(size, 1)), 4096)


class LocalSource(Source):
    """Nothing is loaded until an item is missing from the store."""

    gives = ("logits", "states")
    _borrowed: Reader | None = None
    _own: Reader | None = None

    def __init__(
        self,
        model: str | PathLike[str],
        *,
        name: str | None = None,
        revision: str | None = None,
        backend: str = "auto",
        dtype: str = "auto",
        budget: Budget = DEFAULT_BUDGET,
        tune_process: bool = True,
    ) -> None:
        self._describe(find_model(fspath(model), revision, backend, dtype), name)
        self._budget, self._tune_process = budget, tune_process

    @classmethod
    def borrowing(cls, reader: Reader) -> Self:
        """Read with an engine's own weights and limits. Its reader is never closed."""
        source = cls.__new__(cls)
        source._borrowed = reader
        source._describe(reader.model, None)
        return source

    def _describe(self, model: LocalModel, name: str | None) -> None:
        self._model, self.identity = model, model.identity
        self.title = name or Path(self.identity.name).name
        self.determinants = self.identity.model_dump(exclude={"name", "revision"})
        self.determinants |= {"prompt_version": PROMPT_VERSION, "wording": wording_digest()}
        if model.reading_fix:  # What the first release stored for this checkpoint is wrong.
            self.determinants["reading_fix"] = model.reading_fix
        self.batch_tokens = batch_tokens(model)

    @property
    def _reader(self) -> Reader:
        if self._borrowed:
            return self._borrowed
        self._own = self._own or Reader(self._model, self._budget, tune_process=self._tune_process)
        return self._own

    def check(self, batch: Items) -> None:
        self._reader.plan(batch, one_request=False)

    def read(self, batches: Sequence[Items], notes: dict[str, str]) -> Results:
        notes["template"] = self._reader.template
        for index, batch in enumerate(batches):
            yield index, self._reader.read(self._reader.plan(batch, one_request=False))[0]

    def close(self) -> None:
        if self._own:
            self._own.close()
            self._own = None
