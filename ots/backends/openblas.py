"""On Linux, put OpenBLAS under MLX, whose wheel ships a reference BLAS many times slower."""

import ctypes
import functools
import logging
import sys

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
