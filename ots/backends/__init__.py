"""Prefix tree -> log-probabilities. Only this package imports MLX or PyTorch."""

import logging
import os

from ots.backends.base import Backend
from ots.backends.models import LocalModel, ModelIdentity
from ots.backends.process import preload_openblas
from ots.errors import OtsError, first_line

log = logging.getLogger(__name__)


def load_backend(
    model: LocalModel,
    memory_limit_gb: float | None = None,
    *,
    plain: bool = False,
    tune_process: bool = True,
) -> Backend:
    """Load the weights. `plain` forces the path that any architecture can take."""
    try:
        if model.identity.backend == "mlx":
            preload_openblas()
            _keep_float32_whole(model.identity, tune_process)
            from ots.backends.mlx import load as load_mlx

            return load_mlx(model, memory_limit_gb, plain=plain, tune_process=tune_process)
        if tune_process:
            # PyTorch and oneDNN each keep a kernel for every input length, which adds up to 400 MB.
            for variable in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
                os.environ.setdefault(variable, "64")
        from ots.backends.torch import load as load_torch

        return load_torch(model, plain=plain)
    except OtsError:
        raise
    except Exception as error:  # Each framework has its own errors for a bad checkpoint.
        other = "torch" if model.identity.backend == "mlx" else "mlx"
        raise OtsError(
            f"The {model.identity.backend} backend cannot load {model.identity.name} "
            f"({first_line(error)}).",
            "Check that it is a complete causal language model.",
            f"Or try {{backend={other}}}.",
        ) from error


def _keep_float32_whole(model: ModelIdentity, tune_process: bool) -> None:
    """From the M5 on, MLX rounds the factors of a float32 product to 11 bits unless told not to."""
    if model.device != "metal":
        return
    if tune_process:
        os.environ.setdefault("MLX_ENABLE_TF32", "0")
    if model.dtype == "float32" and os.environ.get("MLX_ENABLE_TF32") != "0":
        log.warning("On an M5 or later, float32 is exact only with MLX_ENABLE_TF32=0 set at start.")
