"""The MLX backend: the packed decoder where it fits, mlx-lm's own forward pass elsewhere."""

import shutil
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx.nn.layers.activations import log_softmax
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.normalization import LayerNorm
from mlx.nn.layers.positional_encoding import RoPE
from mlx.nn.layers.quantized import QuantizedEmbedding
from mlx_lm.models import llama
from mlx_lm.models.cache import RotatingKVCache, make_prompt_cache
from mlx_lm.utils import load_model

from ots.arrays import Indices
from ots.backends.architecture import describe
from ots.backends.base import NO_STATES, Backend, PlainBackend, Step, Walk
from ots.backends.mlx_config import Config, rope_of, text_config, translate, unsupported, window_of
from ots.backends.mlx_decoder import MlxDecoder, as_step
from ots.backends.models import LocalModel
from ots.backends.process import MLX_CACHE_BYTES
from ots.backends.states import EIGHTHS, Pooling, state_depths
from ots.backends.tree import PrefixTree, Tokens
from ots.errors import BudgetError, NoStatesError, OtsError


def load(
    model: LocalModel, memory_limit_gb: float | None, *, plain: bool, tune_process: bool
) -> Backend:
    on_cpu = model.identity.device == "cpu"
    if on_cpu and (tune_process or not shutil.which("g++")):
        mx.disable_compile()  # Compiling for the CPU calls a C++ compiler, which may be absent.
    if tune_process:
        mx.set_cache_limit(MLX_CACHE_BYTES)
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


class MlxPlain(PlainBackend):
    def __init__(self, network: Any, window: int | None) -> None:
        """`window` is a sliding window that the model should have, and mlx-lm does not apply."""
        self._network, self._window = network, window
        self._streams: list[mx.array] = []
        depths = state_depths(len(network.layers))
        for index, layer in enumerate(network.layers):
            _record(layer, self._streams, depths.count(index), layer is network.layers[-1])
        for name, module in network.named_modules():
            if isinstance(module, Embedding | QuantizedEmbedding):
                _project_tail_in_float32(module, "as_linear", lambda: self._tail)
            elif name.endswith("lm_head"):
                _project_tail_in_float32(module, "__call__", lambda: self._tail)

    def _walk(self, tree: PrefixTree, preamble: Tokens) -> Walk:
        if self._window and (longest := int(tree.depths.max()) + 1) > self._window:
            raise BudgetError(
                f"A prompt has {longest:,} tokens, and MLX would ignore this model's sliding "
                f"window of {self._window:,}.",
                "Shorten the state, or use {backend=torch}.",
                excess=f"{longest:,} tokens, and the model's window is {self._window:,}",
                location=("state",),
            )
        return super()._walk(tree, preamble)

    def _advance(
        self, cache: Any, tokens: Indices, rows: Indices, targets: Indices, pooling: Pooling | None
    ) -> tuple[Step, Any]:
        cache = cache or make_prompt_cache(self._network)
        self._streams.clear()
        logits = self._network(mx.array(tokens)[None], cache=cache)[0, -self._tail :]
        sums = self._sums(pooling) if pooling else []
        self._streams.clear()
        mx.eval([layer.state for layer in cache], sums)
        logprobs = log_softmax(logits.astype(mx.float32))
        read = logprobs[mx.array(rows), mx.array(targets)] if len(targets) else mx.zeros(0)
        return as_step(read, sums), cache

    def _sums(self, pooling: Pooling) -> list[mx.array]:
        streams, shape = self._streams, (1, pooling.members.shape[1])
        if len(streams) != len(EIGHTHS) or any(x.shape[:-1] != shape for x in streams):
            raise NoStatesError(*NO_STATES)
        return [mx.array(pooling.members) @ stream[0].astype(mx.float32) for stream in streams]


def _record(layer: Any, streams: list[mx.array], inputs: int, output: bool) -> None:
    """Have the layer append its input so many times, and its output if asked. MLX has no hooks."""
    original = type(layer).__call__

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if arguments:
            streams.extend([arguments[0]] * inputs)
        result = original(self, *arguments, **keywords)
        if output:
            streams.append(result[0] if isinstance(result, tuple) else result)
        return result

    object.__setattr__(layer, "__class__", type("Recorded", (type(layer),), {"__call__": call}))


def _project_tail_in_float32(head: Any, method: str, tail: Callable[[], int]) -> None:
    """Patch the head alone, so that the model still scales or caps the logits in its own way."""
    original: Callable[[Any, mx.array], mx.array] = getattr(type(head), method)

    def project(self: Any, hidden: mx.array) -> mx.array:
        return original(self, hidden[:, -tail() :].astype(mx.float32))

    object.__setattr__(head, "__class__", type("Float32Head", (type(head),), {method: project}))
