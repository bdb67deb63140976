"""A Llama-shaped decoder in PyTorch that runs packs of a prefix tree.

It computes what transformers does, with less work: fused and prepacked projections, attention by
blocks, and a last layer that serves the read positions alone. Only the matrix products run in
the chosen float type. The residual stream stays in float32, which costs little and halves the
rounding error.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from ots.backends.base import PackedBackend
from ots.backends.memory import AllocatorMemory, MemoryMeter, ResidentMemory
from ots.models import LocalModel, weight_files
from ots.tree import Floats, Pack

_READS_AT_ONCE = 64  # Each one takes a vocabulary's worth of logits.

Cache = list[tuple[Tensor, Tensor]]


def memory_meter(device: str) -> MemoryMeter:
    if device == "cuda":
        return AllocatorMemory(torch.cuda.reset_peak_memory_stats, torch.cuda.max_memory_allocated)
    return ResidentMemory()


def weight_names(model: LocalModel) -> dict[str, Path]:
    names: dict[str, Path] = {}
    for path in weight_files(model.folder):
        with safe_open(path, "pt") as file:
            names |= dict.fromkeys(file.keys(), path)
    return names


def _limit_kernel_caches() -> None:
    """PyTorch and oneDNN each keep a kernel for every input length, which adds up to 400 MB."""
    for variable in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(variable, "64")


class _Weights:
    def __init__(self, model: LocalModel) -> None:
        self.device = model.identity.device
        self.dtype: torch.dtype = getattr(torch, model.identity.dtype)
        self.files = weight_names(model)
        self._epsilon = model.config.get("rms_norm_eps", 1e-6)

    def read(self, name: str) -> Tensor:
        # Opened anew each time, so that the file's pages do not stay mapped beside the copy.
        with safe_open(self.files[name], "pt") as file:
            tensor: Tensor = file.get_tensor(name).to(self.device, copy=True)
        return tensor

    def norm(self, name: str) -> Callable[[Tensor], Tensor]:
        weight = self.read(f"{name}.weight").float()
        return lambda x: functional.rms_norm(x.float(), weight.shape, weight, self._epsilon)

    def linear(self, *names: str) -> Callable[[Tensor], Tensor]:
        """The named projections as one, with their outputs side by side."""
        dtype = self.dtype
        weight = torch.cat([self.read(f"{name}.weight") for name in names]).to(dtype)
        bias = None
        if f"{names[0]}.bias" in self.files:
            bias = torch.cat([self.read(f"{name}.bias") for name in names]).to(dtype)
        if not self._can_prepack():
            return lambda x: functional.linear(x.to(dtype), weight, bias)
        # oneDNN would otherwise lay the weight out afresh for every product.
        _limit_kernel_caches()
        onednn = torch.ops.mkldnn
        packed = onednn._reorder_linear_weight(weight, PackedBackend.pack_tokens)
        return lambda x: onednn._linear_pointwise(x.to(dtype), packed, bias, "none", [], "")

    def _can_prepack(self) -> bool:
        if self.device != "cpu" or not hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
            return False
        if self.dtype == torch.bfloat16:
            return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
        return self.dtype == torch.float32


class _Layer:
    def __init__(self, weights: _Weights, name: str) -> None:
        attention = f"{name}.self_attn"
        self.attention_norm = weights.norm(f"{name}.input_layernorm")
        self.qkv = weights.linear(*(f"{attention}.{part}_proj" for part in "qkv"))
        self.head_norms = None
        if f"{attention}.q_norm.weight" in weights.files:
            self.head_norms = [weights.norm(f"{attention}.{part}_norm") for part in "qk"]
        self.out = weights.linear(f"{attention}.o_proj")
        self.mlp_norm = weights.norm(f"{name}.post_attention_layernorm")
        self.gate_up = weights.linear(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj")
        self.down = weights.linear(f"{name}.mlp.down_proj")


class TorchDecoder(PackedBackend):
    def __init__(self, model: LocalModel) -> None:
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(model.folder)
        weights = _Weights(model)
        self._device, self._dtype = weights.device, weights.dtype
        # A GPU wants few, large kernels; a CPU wants its working set in cache.
        cpu_pack = 512 if self._dtype == torch.bfloat16 else 256
        self.pack_tokens, self._block_tokens = (
            (2048, 2048) if self._device == "cuda" else (cpu_pack, 128)
        )
        self._heads = [config.num_attention_heads, *[config.num_key_value_heads] * 2]
        self._head_size = getattr(config, "head_dim", None) or config.hidden_size // self._heads[0]
        frequencies, self._rope_scale = _rope_frequencies(config, self._head_size)
        self._frequencies = frequencies.to(self._device)

        self._embedding = weights.read("model.embed_tokens.weight")
        tied = config.tie_word_embeddings
        self._head_rows = self._embedding if tied else weights.read("lm_head.weight")
        self._head = weights.linear("model.embed_tokens" if tied else "lm_head")
        self._norm = weights.norm("model.norm")
        self._layers = [
            _Layer(weights, f"model.layers.{index}") for index in range(config.num_hidden_layers)
        ]

    def memory_meter(self) -> MemoryMeter:
        return memory_meter(self._device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    @torch.inference_mode()
    def _run(self, pack: Pack, cache: Cache | None) -> tuple[Floats, Cache]:
        hidden = self._embedding[self._tensor(pack.tokens)].float()
        angles = self._tensor(pack.positions)[:, None, None] * self._frequencies
        turns = torch.complex(angles.cos(), angles.sin()) * self._rope_scale
        keep = self._tensor(pack.keep)
        blocks = self._blocks(pack, read_only=False)
        kept: Cache = []
        for index, layer in enumerate(self._layers):
            queries, keys, values = self._project(layer, hidden, turns)
            if cache:
                keys = torch.cat([cache[index][0], keys])
                values = torch.cat([cache[index][1], values])
            kept.append((keys.index_select(0, keep), values.index_select(0, keep)))
            if layer is self._layers[-1]:
                if not len(pack.read_rows):
                    return np.zeros(0), kept
                rows = self._tensor(pack.read_rows)
                hidden, queries = hidden[rows], queries[rows]
                blocks = self._blocks(pack, read_only=True)
            hidden += layer.out(_attend(queries, keys, values, blocks))
            gate, up = layer.gate_up(layer.mlp_norm(hidden)).chunk(2, dim=-1)
            hidden += layer.down(functional.silu(gate).mul_(up))
        return self._read(self._norm(hidden), pack), kept

    def _blocks(self, pack: Pack, *, read_only: bool) -> list[tuple[slice, Tensor, Tensor]]:
        return [
            (
                block.rows,
                self._tensor(block.keys),
                torch.where(self._tensor(block.mask), 0.0, -torch.inf).to(self._dtype),
            )
            for block in pack.blocks(self._block_tokens, read_only=read_only)
        ]

    def _project(self, layer: _Layer, hidden: Tensor, turns: Tensor) -> list[Tensor]:
        """Queries, keys and values, each as tokens x heads x head size."""
        heads = layer.qkv(layer.attention_norm(hidden)).view(len(hidden), -1, self._head_size)
        *rotating, values = heads.split(self._heads, dim=1)
        if layer.head_norms:
            rotating = [norm(x) for norm, x in zip(layer.head_norms, rotating, strict=True)]
        return [*(_rotate(x, turns).to(self._dtype) for x in rotating), values]

    def _read(self, hidden: Tensor, pack: Pack) -> Floats:
        logprobs = []
        for start in range(0, len(hidden), _READS_AT_ONCE):
            states = hidden[start : start + _READS_AT_ONCE]
            wanted = (pack.target_rows >= start) & (pack.target_rows < start + len(states))
            rows = self._tensor(pack.target_rows[wanted] - start)
            targets = self._tensor(pack.targets[wanted])
            logits = self._head(states).float()
            # Half precision is enough for the normaliser, but would tie labels 0.06 apart.
            exact = (states[rows] * self._head_rows[targets].float()).sum(-1)
            logits[rows, targets] = exact
            logprobs.append(exact.double() - logits.logsumexp(-1)[rows].double())
        return torch.cat(logprobs).cpu().numpy()


def _rotate(heads: Tensor, turns: Tensor) -> Tensor:
    """RoPE as one complex product. It interleaves the halves, in queries and keys alike."""
    pairs = torch.complex(*heads.float().chunk(2, dim=-1))
    return torch.view_as_real(pairs.mul_(turns)).flatten(-2)


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, blocks: list[tuple[slice, Tensor, Tensor]]
) -> Tensor:
    by_products = queries.is_cpu and queries.dtype == torch.bfloat16
    kernel = _attention_by_products if by_products else _fused_attention
    outputs = []
    for rows, seen, mask in blocks:
        key, value = (part.index_select(0, seen).transpose(0, 1) for part in (keys, values))
        output = kernel(queries[rows].transpose(0, 1), key, value, mask)
        outputs.append(output.transpose(0, 1).flatten(1))
    return torch.cat(outputs)


def _fused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    batch = query[None], key[None], value[None]
    return functional.scaled_dot_product_attention(*batch, mask, enable_gqa=True)[0]


def _attention_by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """On a CPU, the fused kernel runs bfloat16 no faster than float32. Plain products do."""
    heads, rows, size = query.shape
    scores = (query * size**-0.5).reshape(len(key), -1, size) @ key.contiguous().mT
    shares: Tensor = scores.view(heads, rows, -1).add_(mask).softmax(-1)
    return (shares.view_as(scores) @ value).view(heads, rows, size)


def _rope_frequencies(config: Any, head_size: int) -> tuple[Tensor, float]:
    rope = config.rope_parameters
    if rope["rope_type"] == "default":
        return 1.0 / rope["rope_theta"] ** (torch.arange(0, head_size, 2) / head_size), 1.0
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    frequencies, scale = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    return frequencies, scale
