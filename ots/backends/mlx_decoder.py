"""Runs packs through mlx-lm's own modules, for any `Architecture`, in a float32 residual stream."""

import functools
from typing import Any, cast

import mlx.core as mx
import numpy as np
from mlx_lm.models.rope_utils import SuScaledRoPE, initialize_rope

from ots.arrays import Indices
from ots.backends.architecture import Architecture, long_after
from ots.backends.base import PackedBackend, Step
from ots.backends.states import layers_to_run
from ots.backends.tree import Block, Pack

Cache = list[tuple[mx.array, mx.array]]


def as_step(logprobs: mx.array, sums: list[mx.array]) -> Step:
    return Step(np.array(logprobs).astype(np.float64), np.array(mx.stack(sums)) if sums else None)


def selection(indices: Indices) -> slice | mx.array:
    """For rising indices. A run of them, such as a document's, is a view and needs no copy."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return mx.array(indices)


class Attention:
    """Prepared once for a pack, for every layer. All arrays are tokens x heads x head size."""

    def __init__(self, pack: Pack, size: int, scale: float, window: int | None, last: bool) -> None:
        blocks = pack.blocks(size, read_only=last, window=window)
        self._blocks = [(block.rows, selection(block.keys), _mask(block)) for block in blocks]
        self._scale = scale

    def __call__(self, queries: mx.array, keys: mx.array, values: mx.array) -> mx.array:
        outputs = []
        for rows, seen, mask in self._blocks:
            parts = queries[rows], keys[seen], values[seen]
            query, key, value = (part.swapaxes(0, 1)[None] for part in parts)
            output = mx.fast.scaled_dot_product_attention(
                query, key, value, scale=self._scale, mask=mask
            )
            outputs.append(output[0].swapaxes(0, 1).flatten(1))
        return mx.concatenate(outputs)


def _mask(block: Block) -> str | mx.array:
    """Where the tree does not branch, name the mask as mlx-lm does, so that none is read."""
    rows, keys = block.mask.shape
    is_causal = np.array_equal(block.mask, np.tri(rows, keys, keys - rows, dtype=bool))
    return "causal" if is_causal else mx.array(cast(Any, block.mask))


class MlxDecoder(PackedBackend):
    def __init__(
        self, network: Any, architecture: Architecture, dtype: mx.Dtype, *, on_cpu: bool
    ) -> None:
        self._body, self._architecture, self._dtype = network.model, architecture, dtype
        self._head = network.lm_head if "lm_head" in network else network.model.embed_tokens
        self.pack_tokens, self._block_tokens = (256, 128) if on_cpu else (512, 512)
        self._long_after = long_after(architecture.config)
        self._ropes = [_rope(architecture, long=long) for long in (False, True)]

    def _run(self, pack: Pack, cache: Cache | None) -> tuple[Step, Cache]:
        shape = self._architecture
        hidden = self._body.embed_tokens(mx.array(pack.tokens)).astype(mx.float32)
        hidden = _scaled(hidden, shape.embedding_scale)
        positions, keep = mx.array(pack.positions.astype(np.int32)), selection(pack.keep)
        members = mx.array(pack.pooling.members) if pack.pooling else None
        prepare = functools.partial(Attention, pack, self._block_tokens, shape.attention_scale)
        attention = functools.cache(prepare)
        kept: Cache = []
        sums: list[mx.array] = []
        for index, layer in enumerate(self._body.layers):
            if members is not None and index in shape.state_depths:
                sums += [members @ hidden] * shape.state_depths.count(index)
            if index == layers_to_run(len(self._body.layers), pack.eighths):
                mx.eval(kept, sums)
                return as_step(mx.zeros(0), sums), kept
            queries, keys, values = self._project(layer, hidden)
            if shape.rotates[index]:
                # rope takes an offset for each batch row, so each token becomes a row of its own.
                rope = self._ropes[self._long]
                queries, keys = (rope(x[:, :, None], positions)[:, :, 0] for x in (queries, keys))
            if cache:
                keys = mx.concatenate([cache[index][0], keys])
                values = mx.concatenate([cache[index][1], values])
            kept.append((keys[keep], values[keep]))
            if is_last := layer is self._body.layers[-1]:
                rows = mx.array(pack.read_rows)
                hidden, queries = hidden[rows], queries[rows]
            if len(hidden):
                attended = attention(shape.windows[index], is_last)(queries, keys, values)
                hidden = self._update(layer, hidden, attended)
        logprobs = self._read(hidden, pack) if len(pack.targets) else mx.zeros(0)
        if members is not None:
            sums.append(members[:, rows] @ hidden)
        mx.eval(logprobs, kept, sums)
        return as_step(logprobs, sums), kept

    def _project(self, layer: Any, hidden: mx.array) -> list[mx.array]:
        """Queries, keys and values, each as tokens x heads x head size."""
        shape, attention = self._architecture, layer.self_attn
        inputs = hidden if shape.norms_after else layer.input_layernorm(hidden)
        inputs = inputs.astype(self._dtype)
        if "qkv_proj" in attention:
            ends = np.cumsum(shape.heads[:2]) * shape.head_size
            parts = list(mx.split(attention.qkv_proj(inputs), ends.tolist(), axis=-1))
        else:
            parts = [attention[f"{part}_proj"](inputs) for part in "qkv"]
        if shape.clip is not None:
            parts = [mx.clip(part, -shape.clip, shape.clip) for part in parts]
        if shape.head_norms == "all":
            parts[:2] = attention.q_norm(parts[0]), attention.k_norm(parts[1])
        parts = [part.reshape(len(hidden), -1, shape.head_size) for part in parts]
        if shape.head_norms == "each":
            parts[:2] = attention.q_norm(parts[0]), attention.k_norm(parts[1])
        return parts

    def _update(self, layer: Any, hidden: mx.array, attended: mx.array) -> mx.array:
        """The residual stream with attention's output added, and then the MLP's."""
        output, scale = layer.self_attn.o_proj(attended), self._architecture.residual_scale
        if self._architecture.norms_after:
            hidden = hidden + layer.post_attention_layernorm(output)
            output = layer.post_feedforward_layernorm(layer.mlp(hidden.astype(self._dtype)))
        else:
            hidden = hidden + _scaled(output, scale)
            output = layer.mlp(layer.post_attention_layernorm(hidden).astype(self._dtype))
        return hidden + _scaled(output, scale)

    def _read(self, hidden: mx.array, pack: Pack) -> mx.array:
        hidden = self._body.norm(hidden[mx.array(pack.logit_rows)])
        hidden = _scaled(hidden, self._architecture.logit_scale)
        rows, targets = mx.array(pack.target_rows), mx.array(pack.targets)
        project = getattr(self._head, "as_linear", self._head)
        if "scales" in self._head:  # A quantised product follows the float type of its input.
            logits: mx.array = project(hidden)
        else:
            # Half precision is enough for the normaliser, but would tie labels 0.06 apart.
            logits = project(hidden.astype(self._dtype)).astype(mx.float32)
            logits[rows, targets] = (hidden[rows] * self._head.weight[targets]).sum(-1)
        return logits[rows, targets] - mx.logsumexp(logits, axis=-1)[rows]


def _scaled(values: mx.array, scale: float) -> mx.array:
    return values if scale == 1 else values.astype(mx.float32) * scale


def _rope(architecture: Architecture, *, long: bool) -> Any:
    """From the config as transformers reads it, since each of mlx-lm's models reads less."""
    config, size = architecture.config, architecture.rotary_size
    rope = config.rope_parameters
    if original := long_after(config):
        return SuScaledRoPE(
            size,
            rope["rope_theta"],
            original * (rope.get("factor") or config.max_position_embeddings / original),
            original,
            long_factor=rope["long_factor" if long else "short_factor"],  # It uses no other.
            long_mscale=rope.get("attention_factor"),
        )
    # Dynamic scaling starts only past the context, which no prompt reaches.
    scaling = None if rope["rope_type"] == "dynamic" else rope | {"type": rope["rope_type"]}
    interleaved = getattr(config, "rope_traditional", False)
    return initialize_rope(
        size, rope["rope_theta"], interleaved, scaling, config.max_position_embeddings
    )
