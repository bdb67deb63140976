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

from ots.arrays import Floats
from ots.backends.architecture import Architecture, long_after
from ots.backends.base import READS_AT_ONCE, PackedBackend, Step
from ots.backends.models import LocalModel
from ots.backends.states import layers_to_run, state_depths
from ots.backends.torch_layer import Attention, Layer
from ots.backends.torch_weights import Weights
from ots.backends.tree import Pack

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
        self._layers = [
            Layer(weights, architecture, index) for index in range(config.num_hidden_layers)
        ]
        self._depths = state_depths(len(self._layers))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    @torch.inference_mode()
    def _run(self, pack: Pack, cache: Cache | None) -> tuple[Step, Cache]:
        hidden = self._embedding[self._tensor(pack.tokens)].float()
        hidden *= self._architecture.embedding_scale
        frequencies, scales = self._ropes[self._long]
        angles = self._tensor(pack.positions)[:, None, None] * frequencies
        turns = torch.complex(angles.cos(), angles.sin()) * scales
        keep = self._tensor(pack.keep)
        members = self._tensor(pack.pooling.members) if pack.pooling else None
        attention = functools.cache(functools.partial(self._attention, pack))
        kept: Cache = []
        sums: list[Tensor] = []
        for index, layer in enumerate(self._layers):
            if members is not None and index in self._depths:
                sums += [members @ hidden] * self._depths.count(index)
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

    def _attention(self, pack: Pack, window: int | None, read_only: bool) -> Attention:
        blocks = pack.blocks(self._block_tokens, read_only=read_only, window=window)
        return Attention(blocks, self._dtype, self._device)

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
    frequencies, scales = (
        torch.zeros(architecture.head_size // 2),
        torch.ones(architecture.head_size // 2),
    )
    if rope["rope_type"] == "default":
        frequencies[: size // 2] = 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2) / size)
    else:
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        found = ROPE_INIT_FUNCTIONS[rope["rope_type"]](architecture.config, seq_len=length)
        frequencies[: size // 2], scales[: size // 2] = found
    # Queries and keys each take half of attention's scale as they turn, at no cost.
    return frequencies, scales * architecture.attention_scale**0.5
