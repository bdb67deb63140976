"""Any model of mlx-lm, through its own forward pass."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.quantized import QuantizedEmbedding
from mlx_lm.models.cache import make_prompt_cache

from ots.arrays import Indices
from ots.backends.base import NO_STATES, PlainBackend, Step, Walk
from ots.backends.memory import MemoryMeter
from ots.backends.mlx_decoder import as_step, memory_meter
from ots.backends.states import EIGHTHS, Pooling, state_depths
from ots.backends.tree import PrefixTree, Tokens
from ots.errors import BudgetError, NoStatesError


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
                _project_last_position_in_float32(module, "as_linear")
            elif name.endswith("lm_head"):
                _project_last_position_in_float32(module, "__call__")

    def memory_meter(self) -> MemoryMeter:
        return memory_meter()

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
        self, cache: Any, tokens: Indices, targets: Indices, pooling: Pooling | None
    ) -> tuple[Step, Any]:
        cache = cache or make_prompt_cache(self._network)
        self._streams.clear()
        logits = self._network(mx.array(tokens)[None], cache=cache)[0, -1].astype(mx.float32)
        sums = self._sums(pooling) if pooling else []
        self._streams.clear()
        mx.eval([layer.state for layer in cache], sums)
        logprobs = logits[mx.array(targets)] - mx.logsumexp(logits) if len(targets) else mx.zeros(0)
        return as_step(logprobs, sums), cache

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


def _project_last_position_in_float32(head: Any, method: str) -> None:
    """Patch the head alone, so that the model still scales or caps the logits in its own way."""
    original: Callable[[Any, mx.array], mx.array] = getattr(type(head), method)

    def project(self: Any, hidden: mx.array) -> mx.array:
        return original(self, hidden[:, -1:].astype(mx.float32))

    object.__setattr__(head, "__class__", type("Float32Head", (type(head),), {method: project}))
