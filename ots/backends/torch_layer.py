"""One layer of the PyTorch decoder, in whichever layout its weights have."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ots.backends.architecture import Architecture
from ots.backends.torch_weights import Function, Weights
from ots.backends.tree import Block

# Softmax is up to half as fast again on whole vectors, and oneDNN compiles for fewer shapes.
_KEY_MULTIPLE = 32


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
        return [
            queries,
            *(
                x.transpose(0, 1).to(self._dtype, memory_format=torch.contiguous_format)
                for x in (keys, values)
            ),
        ]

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

    def __init__(self, blocks: list[Block], dtype: torch.dtype, device: str) -> None:
        # On a CPU, the fused kernel runs bfloat16 no faster than float32. Plain products do.
        self._by_products = device == "cpu" and dtype == torch.bfloat16
        fused = _fused_on_cuda if device == "cuda" else _fused
        self._kernel = _by_products if self._by_products else fused
        self._blocks = []
        for block in blocks:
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
            query = (
                queries[rows].transpose(0, 1).to(keys.dtype, memory_format=torch.contiguous_format)
            )
            attended = self._kernel(
                query, keys.index_select(1, seen), values.index_select(1, seen), mask
            )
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
