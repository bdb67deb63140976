"""What the packed decoders need to know of a model, as transformers reads its config.

They run any stack of attention and gated SiLU layers. Which projections are fused shows in the
weights' names; all else that sets a family apart is described here.
"""

from typing import Any

from ots.backends.models import LocalModel
from ots.backends.states import state_depths

_ROPE_TYPES = ("default", "linear", "dynamic", "llama3", "yarn", "longrope")
_GRANITES = ("granite", "granitemoehybrid")
_EVERY_LAYER_WINDOWED = ("mistral", "phi3")
_SOME_LAYERS_WINDOWED = ("ministral", "qwen2", "qwen3", "smollm3")
FAMILIES = ("llama", "olmo", "olmo2", *_GRANITES, *_EVERY_LAYER_WINDOWED, *_SOME_LAYERS_WINDOWED)


class Architecture:
    """Llama's, except where the model's family differs."""

    def __init__(self, config: Any) -> None:
        self.config, family = config, config.model_type
        layers, heads = config.num_hidden_layers, config.num_attention_heads
        self.heads = [heads, *[config.num_key_value_heads] * 2]  # Of queries, keys and values.
        self.head_size: int = getattr(config, "head_dim", 0) or config.hidden_size // heads
        turning_share = config.rope_parameters.get("partial_rotary_factor", 1.0)
        self.rotary_size = int(self.head_size * turning_share)
        self.state_depths = state_depths(layers)

        is_granite = family in _GRANITES
        self.attention_scale = config.attention_multiplier if is_granite else self.head_size**-0.5
        self.embedding_scale = config.embedding_multiplier if is_granite else 1.0
        self.residual_scale = config.residual_multiplier if is_granite else 1.0
        self.logit_scale = 1 / config.logits_scaling if is_granite else 1.0
        # A bound on queries, keys and values.
        self.clip: float | None = config.clip_qkv if family == "olmo" else None
        # Whether the heads of queries, and of keys, are normed each alone or all together.
        self.head_norms = {"qwen3": "each", "olmo2": "all"}.get(family)
        # Whether attention's and the MLP's outputs are normed, and not their inputs.
        self.norms_after: bool = family == "olmo2"

        # For each layer, how many tokens it sees, if not all, and whether it applies RoPE.
        slides, self.rotates = [family in _EVERY_LAYER_WINDOWED] * layers, [True] * layers
        if family in _SOME_LAYERS_WINDOWED:
            slides = [kind == "sliding_attention" for kind in config.layer_types]
        self.windows = [config.sliding_window if each else None for each in slides]
        if family == "granitemoehybrid":
            self.rotates = [config.position_embedding_type == "rope"] * layers
        elif family == "smollm3":
            self.rotates = list(map(bool, config.no_rope_layers))


def describe(model: LocalModel) -> Architecture | None:
    """None for a model that only its own forward pass can run."""
    if model.config.get("model_type") not in FAMILIES:
        return None
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(model.folder, trust_remote_code=False)
    kinds = set(getattr(config, "layer_types", None) or [])
    rope = config.rope_parameters
    if (
        config.hidden_act != "silu"
        or getattr(config, "num_local_experts", 0)
        or not kinds <= {"attention", "full_attention", "sliding_attention"}
        or rope.get("rope_type") not in _ROPE_TYPES
        or (rope.get("partial_rotary_factor", 1.0) != 1 and config.model_type != "phi3")
    ):
        return None
    return Architecture(config)


def long_after(config: Any) -> int | None:
    """LongRoPE turns every token of a prompt longer than this at other frequencies."""
    rope = getattr(config, "rope_parameters", None) or {}
    is_long_rope = rope.get("rope_type") == "longrope"
    return int(rope["original_max_position_embeddings"]) if is_long_rope else None
