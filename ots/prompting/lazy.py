"""A reader whose model is found and loaded only when it is first needed."""

import threading
from collections.abc import Callable

from ots.backends.models import LocalModel
from ots.errors import OtsError
from ots.prompting.batching import Batching
from ots.prompting.budget import Budget
from ots.prompting.model_thread import CLOSED
from ots.prompting.reader import Reader


class LazyReader:
    """Threads may share it."""

    def __init__(
        self,
        find: Callable[[], LocalModel],
        budget: Budget,
        memory_limit_gb: float | None,
        batching: Batching,
        tune_process: bool,
    ) -> None:
        self._find, self._budget, self._memory_limit_gb = find, budget, memory_limit_gb
        self._batching: Batching = batching
        self._tune_process = tune_process
        self._lock, self._is_closed = threading.Lock(), False
        self.loaded: Reader | None = None

    def get(self) -> Reader:
        with self._lock:
            if not self.loaded:
                if self._is_closed:
                    raise OtsError(CLOSED)
                self.loaded = self._load()
            return self.loaded

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self.loaded:
            self.loaded.close()

    def _load(self) -> Reader:
        reader = Reader(
            self._find(), self._budget, self._memory_limit_gb, tune_process=self._tune_process
        )
        try:
            reader.load(self._batching)
        except BaseException:
            reader.close()
            raise
        return reader
