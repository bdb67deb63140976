"""Find a model's files and say exactly what it is, without loading it."""

import ctypes
import importlib.util
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ots.backends.files import digest, locate, read_json
from ots.backends.mlx_config import rope_of, text_config, was_misread
from ots.errors import OtsError
from ots.records import Record

BACKENDS = ("auto", "mlx", "torch")
DTYPES = ("auto", "float32", "bfloat16", "float16")

_DOWNLOADS = ["*.json", "model*.safetensors", "*.txt", "*.jinja", "*.model"]
_SHARD = re.compile(r"model-\d+-of-(\d+)\.safetensors")
_TOKENIZER_FILES = ["token*", "vocab.*", "merges.txt", "chat_template.*", "*_tokens*.json"]


class ModelIdentity(Record):
    """All that decides a model's answers. `weights` and `tokenizer` hash the files' contents."""

    name: str
    revision: str | None = None
    quantisation: str | None = None
    weights: str
    tokenizer: str
    backend: str
    dtype: str
    device: str


@dataclass(frozen=True)
class LocalModel:
    folder: Path
    config: dict[str, Any]
    identity: ModelIdentity

    @property
    def context_tokens(self) -> int | None:
        config = text_config(self.config)
        names = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
        return next((int(config[name]) for name in names if config.get(name)), None)

    @property
    def reading_fix(self) -> str | None:
        """Set only where version 0.1 misread the checkpoint, so that what it stored goes unused."""
        if rope_of(text_config(self.config))["rope_type"] == "longrope":
            return "longrope-1"
        return (
            "mlx-config-1" if self.identity.backend == "mlx" and was_misread(self.config) else None
        )


def find_model(
    name: str, revision: str | None = None, backend: str = "auto", dtype: str = "auto"
) -> LocalModel:
    """Resolve a hub id or a folder, downloading only what the cache lacks."""
    for setting, value, allowed in (("backend", backend, BACKENDS), ("dtype", dtype, DTYPES)):
        if value not in allowed:
            raise OtsError(f"Unknown {setting} {value!r}.", f"Use one of: {', '.join(allowed)}.")
    folder, revision = locate(name, revision, _DOWNLOADS, ["*/*"], _missing_file)
    if missing := _missing_file(folder):
        raise OtsError(f"The model {name} has no {missing}. Use a Hugging Face or MLX checkpoint.")
    config = read_json(folder / "config.json")
    backend = _choose_backend(backend, config, name)
    _check_one_set_of_weights(folder, backend)
    device = _device(backend)
    identity = ModelIdentity(
        name=name,
        revision=revision,
        quantisation=_quantisation(config),
        weights=digest(folder, [folder / "config.json", *weight_files(folder)]),
        tokenizer=digest(
            folder, {path for names in _TOKENIZER_FILES for path in folder.glob(names)}
        ),
        backend=backend,
        dtype=_choose_dtype(device, backend, config) if dtype == "auto" else dtype,
        device=device,
    )
    return LocalModel(folder.absolute(), config, identity)


def weight_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("model*.safetensors"))


def _shard_counts(folder: Path) -> list[int]:
    """For each shard, how many its name says that there are."""
    return [
        int(shard[1]) for path in weight_files(folder) if (shard := _SHARD.fullmatch(path.name))
    ]


def _missing_file(folder: Path) -> str | None:
    index, counts = folder / "model.safetensors.index.json", _shard_counts(folder)
    needed = ["config.json", "tokenizer_config.json"]
    # A converted model often keeps the index of the original's shards.
    whole = (folder / "model.safetensors").is_file() or set(counts) == {len(counts)}
    if index.is_file() and not whole:
        needed += sorted(set(read_json(index).get("weight_map", {}).values()))
    elif not weight_files(folder):
        needed.append("model.safetensors")
    return next((name for name in needed if not (folder / name).is_file()), None)


def _check_one_set_of_weights(folder: Path, backend: str) -> None:
    """transformers prefers a single file to shards. Otherwise, which set wins would be chance."""
    single = (folder / "model.safetensors").is_file()
    if len(set(_shard_counts(folder))) + single > 1 and not (single and backend == "torch"):
        raise OtsError(
            f"{folder} holds more than one set of weights (model*.safetensors). "
            "Move the older set out of the folder."
        )


def _quantisation(config: dict[str, Any]) -> str | None:
    if settings := config.get("quantization"):
        return f"mlx {settings.get('bits')}-bit, groups of {settings.get('group_size')}"
    if settings := config.get("quantization_config"):
        return str(settings.get("quant_method", "quantised"))
    return None


def _on_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def _choose_backend(backend: str, config: dict[str, Any], name: str) -> str:
    needs_mlx = bool(config.get("quantization"))
    if backend == "auto":
        backend = "mlx" if needs_mlx or _on_apple_silicon() else "torch"
    if needs_mlx and backend == "torch":
        raise OtsError(
            f"{name} is quantised for MLX, and PyTorch cannot run it.", "Use {backend=mlx}."
        )
    if importlib.util.find_spec("mlx_lm" if backend == "mlx" else "torch") is None:
        raise OtsError(
            f'The {backend} backend is not installed. Run: pip install "typesafe-local[{backend}]"'
        )
    return backend


def _device(backend: str) -> str:
    if backend == "mlx":
        return "metal" if _on_apple_silicon() else "cpu"
    # Importing torch takes seconds, and a rerun from the store has no other use for it.
    if "torch" not in sys.modules and not _has_gpu_driver():
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def _has_gpu_driver() -> bool:
    """NVIDIA's is loaded by name, as CUDA itself does, so it is found wherever CUDA finds it."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's, which PyTorch also calls cuda.
    return True


def _choose_dtype(device: str, backend: str, config: dict[str, Any]) -> str:
    if device == "cuda":
        import torch

        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if device == "metal":
        stored = config.get("dtype", config.get("torch_dtype"))
        return "float16" if stored == "float16" else "bfloat16"
    # Emulated bfloat16 is several times slower than float32, and OpenBLAS has none.
    return "bfloat16" if backend == "torch" and _cpu_has_bfloat16() else "float32"


def _cpu_has_bfloat16() -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", cpuinfo.read_text()))
