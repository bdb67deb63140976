"""Settings of the whole process that loading or running a model needs."""

import ctypes
import functools
import gc
import logging
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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


def limit_kernel_caches() -> None:
    """PyTorch and oneDNN each keep a kernel for every input length, which adds up to 400 MB."""
    for variable in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Around a large import, a quarter of which would go to searching objects that all last."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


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


log = logging.getLogger(__name__)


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
def _filtered(logger_name: str, keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    logger = logging.getLogger(logger_name)
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


@contextmanager
def without_torch_notice() -> Iterator[None]:
    """Around the first import: tokenizers and configs need no PyTorch, and a Mac has none."""

    def is_news(record: logging.LogRecord) -> bool:
        return "PyTorch was not found" not in str(record.msg)

    with _filtered("transformers", is_news):
        yield


@contextmanager
def without_load_report() -> Iterator[None]:
    """For a caller that judges the missing weights itself."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.funcName != "log_state_dict_report"

    with _filtered("transformers.modeling_utils", is_news):
        yield


@contextmanager
def without_progress_bars() -> Iterator[None]:
    from transformers.utils.logging import set_tqdm_hook

    before = set_tqdm_hook(lambda bar, values, named: bar(*values, **named | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(before)
