"""Peak memory over a stretch of work, in megabytes, with the weights included."""

import threading
from collections.abc import Callable
from typing import Protocol

import psutil

_SAMPLE_SECONDS = 0.1  # Each sample takes a core from the model; at 0.01 that cost it 5%.


class MemoryMeter(Protocol):
    """Measures from its creation until `stop`."""

    def stop(self) -> float: ...


class AllocatorMemory:
    """The high-water mark that a framework's own allocator keeps."""

    def __init__(self, reset: Callable[[], object], peak_bytes: Callable[[], int]) -> None:
        reset()
        self._peak_bytes = peak_bytes

    def stop(self) -> float:
        return self._peak_bytes() / 1e6


class ResidentMemory:
    """The process's resident size, sampled: PyTorch keeps no count on the CPU."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._peak: int = self._process.memory_info().rss
        self._stopped = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()

    def _sample(self) -> None:
        while not self._stopped.wait(_SAMPLE_SECONDS):
            self._peak = max(self._peak, self._process.memory_info().rss)

    def stop(self) -> float:
        self._stopped.set()
        self._sampler.join()
        return max(self._peak, int(self._process.memory_info().rss)) / 1e6
