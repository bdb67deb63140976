"""What a model needs of the whole process: its settings, its memory and its logs."""

import ctypes
import functools
import gc
import logging
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

from ots.backends.models import ModelIdentity

# glibc's numbers for the settings, from malloc.h.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_MEBIBYTES = {
    _TRIM_THRESHOLD: 256,
    _TOP_PAD: 64,  # A thread's whole heap, which is otherwise unmapped as soon as it is empty.
    _MMAP_THRESHOLD: 32,  # The most that glibc allows.
}
# OpenMP's own 300,000 are milliseconds, in which a thread holds the core that its partner needs.
# Fewer than this gain more on a busy machine, but 1,000 cost an idle one a tenth of its speed.
_SPINS_BEFORE_SLEEP = 3000
# MLX keeps freed buffers by size, so inputs of ever new lengths would grow that cache unchecked.
MLX_CACHE_BYTES = 128 * 2**20
_SAMPLE_SECONDS = 0.1  # Each sample takes a core from the model; at 0.01 that cost it 5%.

log = logging.getLogger(__name__)


def tune_allocator(model: ModelIdentity) -> None:
    """Reuse freed memory, ask for huge pages, and let waiting threads sleep soon."""
    if (model.backend, model.device, platform.libc_ver()[0]) != ("torch", "cpu", "glibc"):
        return
    if "OMP_WAIT_POLICY" not in os.environ:  # Read once, as torch is imported.
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPINS_BEFORE_SLEEP))
    # PyTorch reads this at its first allocation, so it is too late once torch has been used.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    for setting, size in _MEBIBYTES.items():
        ctypes.CDLL(None).mallopt(setting, size * 2**20)


def measure_memory(model: ModelIdentity) -> Callable[[], int]:
    """Start measuring. The function that it returns stops, and gives the peak in bytes."""
    if model.backend == "mlx":
        import mlx.core as mx

        if mx.get_cache_memory() > 2 * MLX_CACHE_BYTES:  # Only where no limit was set.
            mx.clear_cache()
        mx.reset_peak_memory()
        return mx.get_peak_memory
    if model.device == "cuda":
        import torch

        torch.cuda.reset_peak_memory_stats()
        return torch.cuda.max_memory_allocated
    # PyTorch keeps no count on the CPU, so the process's resident size is sampled.
    process, stopped = psutil.Process(), threading.Event()
    sizes: list[int] = [process.memory_info().rss]

    def sample() -> None:
        while not stopped.wait(_SAMPLE_SECONDS):
            sizes.append(process.memory_info().rss)

    def stop() -> int:
        stopped.set()
        sampler.join()
        return max(*sizes, int(process.memory_info().rss))

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    return stop


def release_memory(backend: str, device: str) -> None:
    """Return what is free to the system, as the last act of the model's thread."""
    gc.collect()
    if backend == "mlx" and (mx := sys.modules.get("mlx.core")):
        mx.synchronize()
        mx.clear_cache()
        mx.clear_streams()  # Left to the thread's own end, this can abort an exiting process.
    elif device == "cuda":
        sys.modules["torch"].cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def preload_openblas() -> None:
    """Call before `import mlx.core`: the library that is loaded first supplies the symbols."""
    if sys.platform != "linux":
        return
    try:
        ctypes.CDLL("libopenblas.so.0", mode=ctypes.RTLD_GLOBAL)
    except OSError:
        log.warning(
            "OpenBLAS is missing, so MLX will be very slow on this machine. Install it "
            "(Debian, Ubuntu: apt-get install libopenblas0-pthread), or use the torch backend."
        )


@contextmanager
def quiet_import() -> Iterator[None]:
    """Around an import of transformers, a quarter of which would go to collecting no garbage."""

    def is_news(record: logging.LogRecord) -> bool:
        # Tokenizers and configs need no PyTorch, and a Mac has none.
        return "PyTorch was not found" not in str(record.msg)

    logger, was_collecting = logging.getLogger("transformers"), gc.isenabled()
    logger.addFilter(is_news)
    gc.disable()
    try:
        yield
    finally:
        logger.removeFilter(is_news)
        if was_collecting:
            gc.enable()


@contextmanager
def quiet_loading() -> Iterator[None]:
    """No progress bars and no report, for a caller that judges the missing weights itself."""
    from transformers.utils.logging import set_tqdm_hook

    def is_news(record: logging.LogRecord) -> bool:
        return record.funcName != "log_state_dict_report"

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(is_news)
    before = set_tqdm_hook(lambda bar, values, named: bar(*values, **named | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(before)
        logger.removeFilter(is_news)
