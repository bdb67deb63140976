"""The MLX backend. mlx-lm loads the model, quantised or not, and supplies its layers."""

import shutil
from typing import Any

import mlx.core as mx
from mlx.nn.layers.normalization import LayerNorm
from mlx.nn.layers.positional_encoding import RoPE
from mlx_lm.models import llama
from mlx_lm.models.cache import RotatingKVCache, make_prompt_cache
from mlx_lm.utils import load_model

from ots.backends.architecture import describe
from ots.backends.base import Backend
from ots.backends.mlx_config import Config, rope_of, text_config, translate, unsupported, window_of
from ots.backends.mlx_decoder import BUFFER_CACHE_BYTES, MlxDecoder
from ots.backends.mlx_plain import MlxPlain
from ots.backends.models import LocalModel
from ots.errors import OtsError


def load(
    model: LocalModel, memory_limit_gb: float | None, *, plain: bool, tune_process: bool
) -> Backend:
    on_cpu = model.identity.device == "cpu"
    if on_cpu and (tune_process or not shutil.which("g++")):
        mx.disable_compile()  # Compiling for the CPU calls a C++ compiler, which may be absent.
    if tune_process:
        mx.set_cache_limit(BUFFER_CACHE_BYTES)
    if memory_limit_gb is not None:
        mx.set_memory_limit(int(memory_limit_gb * 1e9))
    _refuse(model, unsupported(model.config))
    architecture = None if plain else describe(model)
    network = _network(model, packed=architecture is not None)
    dtype = getattr(mx, model.identity.dtype)
    network.set_dtype(dtype)
    mx.eval(network.parameters())
    if architecture:
        return MlxDecoder(network, architecture, dtype, on_cpu=on_cpu)
    config = text_config(model.config)
    _refuse(model, _ignored_rope(network, config))
    slides = any(isinstance(layer, RotatingKVCache) for layer in make_prompt_cache(network))
    return MlxPlain(network, None if slides else window_of(config))


def _refuse(model: LocalModel, setting: str | None) -> None:
    if setting:
        raise OtsError(
            f"MLX would ignore the {setting} of {model.identity.name}, and so give wrong answers.",
            "Use {backend=torch}.",
        )


def _network(model: LocalModel, *, packed: bool) -> Any:
    changes, kind = translate(model.config), model.config.get("model_type")
    if kind == "ministral":
        changes["model_type"] = "mistral"
    if packed:  # The decoder has its own RoPE and windows, of which mlx-lm refuses some.
        changes["rope_scaling"] = None
        if kind != "granitemoehybrid":
            changes["layer_types"] = None
    if kind != "olmo":
        return load_model(model.folder, lazy=True, model_config=changes)[0]
    # mlx-lm's own OLMo is for an older format, and exits the process as it is imported.
    _refuse(model, None if packed else "settings")
    changes["rms_norm_eps"] = 1e-5
    classes = _Olmo, llama.ModelArgs
    return load_model(
        model.folder, lazy=True, model_config=changes, get_model_classes=lambda config: classes
    )[0]


class _Olmo(llama.Model):
    """Llama, with layer norms that have no weights."""

    def __init__(self, args: Any) -> None:
        super().__init__(args)
        self.model.norm = norm = LayerNorm(args.hidden_size, args.rms_norm_eps, affine=False)
        for layer in self.model.layers:
            layer.input_layernorm = layer.post_attention_layernorm = norm


def _ignored_rope(network: Any, config: Config) -> str | None:
    """Each of mlx-lm's models takes what it likes of RoPE's settings, so look at what it built."""
    rope = rope_of(config)
    if rope["rope_type"] == "longrope" and rope.get("short_factor") != rope.get("long_factor"):
        return "short_factor"
    built = [module for name, module in network.named_modules() if name.endswith(".rope")]
    if not built or not all(type(module) is RoPE for module in built):
        return None
    scaled = rope["rope_type"] in ("linear", "llama3", "yarn", "longrope")
    if scaled and rope.get("factor") != 1 and all(module.scale == 1 for module in built):
        return "RoPE scaling"
    bases = {module.base for module in built}
    if rope["rope_type"] == "default" and rope.get("rope_theta", min(bases)) not in bases:
        return "rope_theta"
    return None
