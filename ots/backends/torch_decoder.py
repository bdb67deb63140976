"""A decoder in PyTorch that runs packs of a prefix tree, for any `Architecture`.

It computes what transformers does, with less work: fused and prepacked projections, attention by
blocks, and a last layer that serves the read positions alone. Only the matrix products run in
the chosen float type. The residual stream stays in float32, which costs little and halves the
rounding error.
"""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ots.arrays import Floats
from ots.backends.architecture import Architecture, long_after
from ots.backends.base import READS_AT_ONCE, PackedBackend, Step
from ots.backends.models import LocalModel
from ots.backends.states import layers_to_run
from ots.backends.torch_weights import Function, Weights
from ots.backends.tree import Pack

# Softmax is up to half as fast again on whole vectors, and oneDNN compiles for fewer shapes.
_KEY_MULTIPLE = 32

Cache = list[tuple[Tensor, Tensor]]


class TorchDecoder(PackedBackend):
    def __init__(self, model: LocalModel, architecture: Architecture) -> None:
        self._architecture, config = architecture, architecture.config
        weights = Weights(model, None if config.model_type == "olmo" else config.rms_norm_eps)
        self._device, self._dtype = weights.device, weights.dtype
        # A GPU wants few, large kernels; a CPU wants its working set in cache, but in bfloat16
        # it multiplies so fast that fetching the weights for each pack matters more.
        on_cpu = (2048 if self._dtype == torch.bfloat16 else 256, 128)
        self.pack_tokens, self._block_tokens = (2048, 2048) if self._device == "cuda" else on_cpu
        self._long_after = long_after(config)
        self._ropes = [
            [part.to(self._device) for part in _rope(architecture, length)]
            for length in (None, self._long_after and self._long_after + 1)
        ]

        self._embedding = weights.read("model.embed_tokens")
        tied = config.tie_word_embeddings
        self._head_rows = self._embedding if tied else weights.read("lm_head")
        self._head = weights.linear("model.embed_tokens" if tied else "lm_head")
        self._norm = weights.norm("model.norm")
        self._layers = [Layer(weights, architecture, at) for at in range(config.num_hidden_layers)]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    @torch.inference_mode()
    def _run(self, pack: Pack, cache: Cache | None) -> tuple[Step, Cache]:
        shape = self._architecture
        hidden = self._embedding[self._tensor(pack.tokens)].float().mul_(shape.embedding_scale)
        frequencies, scales = self._ropes[self._long]
        angles = self._tensor(pack.positions)[:, None, None] * frequencies
        turns = torch.complex(angles.cos(), angles.sin()) * scales
        keep = self._tensor(pack.keep)
        members = self._tensor(pack.pooling.members) if pack.pooling else None
        prepare = functools.partial(Attention, pack, self._block_tokens, self._dtype, self._device)
        attention = functools.cache(prepare)
        kept: Cache = []
        sums: list[Tensor] = []
        for index, layer in enumerate(self._layers):
            if members is not None and index in shape.state_depths:
                sums += [members @ hidden] * shape.state_depths.count(index)
            if index == layers_to_run(len(self._layers), pack.eighths):
                return Step(np.zeros(0), torch.stack(sums).cpu().numpy() if sums else None), kept
            queries, keys, values = layer.project(hidden, turns)
            if cache:
                keys = torch.cat([cache[index][0], keys], dim=1)
                values = torch.cat([cache[index][1], values], dim=1)
            kept.append((keys.index_select(1, keep), values.index_select(1, keep)))
            if is_last := layer is self._layers[-1]:
                rows = self._tensor(pack.read_rows)
                hidden, queries = hidden[rows], queries[rows]
            if len(hidden):
                layer.update(hidden, attention(layer.window, is_last)(queries, keys, values))
        logprobs = self._read(hidden, pack) if len(pack.targets) else np.zeros(0)
        if members is None:
            return Step(logprobs), kept
        sums.append(members[:, rows] @ hidden)
        return Step(logprobs, torch.stack(sums).cpu().numpy()), kept

    def _read(self, hidden: Tensor, pack: Pack) -> Floats:
        hidden = self._norm(hidden[self._tensor(pack.logit_rows)]) * self._architecture.logit_scale
        logprobs = []
        for start in range(0, len(hidden), READS_AT_ONCE):
            states = hidden[start : start + READS_AT_ONCE]
            wanted = (pack.target_rows >= start) & (pack.target_rows < start + len(states))
            rows = self._tensor(pack.target_rows[wanted] - start)
            targets = self._tensor(pack.targets[wanted])
            logits = self._head(states).float()
            # Half precision is enough for the normaliser, but would tie labels 0.06 apart.
            exact = (states[rows] * self._head_rows[targets].float()).sum(-1)
            logits[rows, targets] = exact
            logprobs.append(exact.double() - logits.logsumexp(-1)[rows].double())
        return torch.cat(logprobs).cpu().numpy()


def _rope(architecture: Architecture, length: int | None) -> tuple[Tensor, Tensor]:
    """For each pair in a head, how fast it turns and how much it is scaled."""
    rope, size = architecture.config.rope_parameters, architecture.rotary_size
    pairs = architecture.head_size // 2
    frequencies, scales = torch.zeros(pairs), torch.ones(pairs)
    if rope["rope_type"] == "default":
        frequencies[: size // 2] = 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2) / size)
    else:
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        found = ROPE_INIT_FUNCTIONS[rope["rope_type"]](architecture.config, seq_len=length)
        frequencies[: size // 2], scales[: size // 2] = found
    # Queries and keys each take half of attention's scale as they turn, at no cost.
    return frequencies, scales * architecture.attention_scale**0.5


class Layer:
    def __init__(self, weights: Weights, architecture: Architecture, index: int) -> None:
        name = f"model.layers.{index}"
        attention = f"{name}.self_attn"
        self._architecture, self._dtype = architecture, weights.dtype
        self._rotates, self.window = architecture.rotates[index], architecture.windows[index]

        fused = [f"{attention}.qkv_proj"]
        parts = fused if fused[0] in weights else [f"{attention}.{part}_proj" for part in "qkv"]
        self._qkv = weights.linear(*parts, arrange=self._in_pairs)
        self._head_norms = []
        if architecture.head_norms:
            self._head_norms = [weights.norm(f"{attention}.{p}_norm", self._in_pairs) for p in "qk"]
        self._out = weights.linear(f"{attention}.o_proj")
        self._gate, self._up, self._down = _mlp(weights, name)
        norms = ["input", "post_attention", "post_feedforward"]
        self._attention_norm, self._mlp_norm = (
            weights.norm(f"{name}.{norm}_layernorm")
            for norm in (norms[1:] if architecture.norms_after else norms[:2])
        )

    def _in_pairs(self, rows: Tensor) -> Tensor:
        """RoPE pairs the two halves of what it turns. Side by side, a pair is a complex number."""
        shape = self._architecture
        heads = rows.unflatten(0, (-1, shape.head_size))
        turning = heads[: sum(shape.heads[:2]), : shape.rotary_size]
        turning.copy_(turning.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2).clone())
        return rows

    def project(self, hidden: Tensor, turns: Tensor) -> list[Tensor]:
        """Queries, keys and values, laid out for `Attention`."""
        shape = self._architecture
        projected = self._qkv(hidden if shape.norms_after else self._attention_norm(hidden))
        if shape.clip is not None:
            projected.clamp_(-shape.clip, shape.clip)
        heads = projected.view(len(hidden), -1, shape.head_size)
        rotating = heads[:, : sum(shape.heads[:2])].float()
        queries, keys = rotating.split(shape.heads[:2], dim=1)
        for norm, part in zip(self._head_norms, (queries, keys), strict=False):
            part.copy_(norm(part.flatten(1) if shape.head_norms == "all" else part).view_as(part))
        if self._rotates:
            _turn(rotating, turns)
        else:
            queries *= shape.attention_scale
        values = heads[:, -shape.heads[2] :]
        return [queries, _by_head(keys, self._dtype), _by_head(values, self._dtype)]

    def update(self, hidden: Tensor, attended: Tensor) -> None:
        """Add attention's output, and then the MLP's, to the residual stream."""
        if self._architecture.norms_after:
            hidden += self._attention_norm(self._out(attended).float())
            hidden += self._mlp_norm(self._mlp(hidden).float())
        else:
            hidden.add_(self._out(attended), alpha=self._architecture.residual_scale)
            hidden.add_(self._mlp(self._mlp_norm(hidden)), alpha=self._architecture.residual_scale)

    def _mlp(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self._dtype)
        return self._down(self._gate(inputs).mul_(self._up(inputs)))


def _by_head(by_token: Tensor, dtype: torch.dtype) -> Tensor:
    return by_token.transpose(0, 1).to(dtype, memory_format=torch.contiguous_format)


def _turn(heads: Tensor, turns: Tensor) -> None:
    """RoPE in place, with bits that do not depend on a token's place in the pack."""
    pairs = torch.view_as_complex(heads.unflatten(-1, (-1, 2)))
    if pairs.is_cpu:
        # Threads may part the rows inside a vector, whose remnant rounds a full product otherwise.
        across = pairs * (1j * turns.imag)
        pairs.mul_(turns.real + 0j).add_(across)
    else:
        pairs.mul_(turns)


def _mlp(weights: Weights, layer: str) -> tuple[Function, Function, Function]:
    """Gate and up stay apart, so that oneDNN applies SiLU while the product is in registers."""
    mlp = f"{layer}.mlp"
    for fused, down in (
        (f"{mlp}.gate_up_proj", f"{mlp}.down_proj"),
        (f"{layer}.shared_mlp.input_linear", f"{layer}.shared_mlp.output_linear"),
    ):
        if fused in weights:
            gate = weights.linear(fused, silu=True, arrange=lambda rows: rows.chunk(2)[0].clone())
            up = weights.linear(fused, arrange=lambda rows: rows.chunk(2)[1].clone())
            return gate, up, weights.linear(down)
    gate = weights.linear(f"{mlp}.gate_proj", silu=True)
    return gate, weights.linear(f"{mlp}.up_proj"), weights.linear(f"{mlp}.down_proj")


class Attention:
    """Prepared once for a pack, for every layer. Keys are key heads x tokens x head size."""

    def __init__(
        self, pack: Pack, size: int, dtype: torch.dtype, device: str, window: int | None, last: bool
    ) -> None:
        # On a CPU, the fused kernel runs bfloat16 no faster than float32. Plain products do.
        self._by_products = device == "cpu" and dtype == torch.bfloat16
        fused = _fused_on_cuda if device == "cuda" else _fused
        self._kernel = _by_products if self._by_products else fused
        self._blocks = []
        for block in pack.blocks(size, read_only=last, window=window):
            padding = (0, -len(block.keys) % _KEY_MULTIPLE if self._by_products else 0)
            keys = torch.from_numpy(np.pad(block.keys, padding, mode="edge")).to(device)
            visible = torch.from_numpy(np.pad(block.mask, ((0, 0), padding))).to(device)
            if self._by_products:  # Keys that every row sees, such as a document's, need no mask.
                shared = int(visible.all(dim=0).cumprod(0).sum())
                visible = visible[:, shared - shared % _KEY_MULTIPLE :]
            mask = torch.where(visible, 0.0, -torch.inf).to(dtype)
            self._blocks.append((block.rows, keys, mask))

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """`queries` are tokens x heads x head size, and scaled already."""
        output = torch.empty_like(queries, dtype=keys.dtype, memory_format=torch.contiguous_format)
        for rows, seen, mask in self._blocks:
            own = keys.index_select(1, seen), values.index_select(1, seen)
            attended = self._kernel(_by_head(queries[rows], keys.dtype), *own, mask)
            output[rows] = attended.transpose(0, 1)
        return output.flatten(1)


def _fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    batch = query[None], key[None], value[None]
    return functional.scaled_dot_product_attention(*batch, mask, scale=1.0, enable_gqa=True)[0]


def _fused_on_cuda(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """There, the fused kernel that takes a mask needs a key head for each query head."""
    key, value = (x.repeat_interleave(len(query) // len(x), dim=0)[None] for x in (key, value))
    return functional.scaled_dot_product_attention(query[None], key, value, mask, scale=1.0)[0]


def _by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """`mask` covers the last keys."""
    heads, rows, size = query.shape
    scores = torch.bmm(query.reshape(len(key), -1, size), key.mT)
    scores.view(heads, rows, -1)[..., key.shape[1] - mask.shape[1] :].add_(mask)
    return torch.bmm(torch.softmax(scores, -1, out=scores), value).view(heads, rows, size)
