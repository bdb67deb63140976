"""A checkpoint's config in the keys that mlx-lm reads, with the meaning that transformers gives it.

mlx-lm drops the keys that it does not know, and has defaults of its own.
"""

import math
from typing import Any

Config = dict[str, Any]

# transformers' defaults, where mlx-lm has others.
_UNTIED = {"tie_word_embeddings": False}
_LIKE_LLAMA = ("granite", "granitemoehybrid", "llama", "ministral", "mistral", "olmo", "olmo2")
DEFAULTS: dict[str, Config] = dict.fromkeys(_LIKE_LLAMA, _UNTIED) | {
    "gemma2": {"query_pre_attn_scalar": 256},
    "qwen2": _UNTIED | {"rope_theta": 10_000.0},
    "smollm3": {"rope_theta": 2_000_000.0},
}
_GRANITE_LAYERS = {"full_attention": "attention", "linear_attention": "mamba"}
_PATTERNED = ("gemma3_text", "cohere2")  # mlx-lm gives every nth layer full attention.
_GELU = ("gemma2", "gemma3_text")
_SILU = DEFAULTS.keys() - _GELU | {"phi3", "qwen3"}


def text_config(config: Config) -> Config:
    return config.get("text_config") or config


def rope_of(config: Config) -> Config:
    """RoPE's settings, from the keys of either transformers 4 or 5. Of full attention's layers."""
    rope = config.get("rope_parameters") or {}
    rope = (rope.get("full_attention") or rope) | (config.get("rope_scaling") or {})
    flat = ("rope_theta", "partial_rotary_factor", "original_max_position_embeddings")
    rope = {key: config[key] for key in flat if config.get(key) is not None} | rope
    kind = rope.get("rope_type", rope.get("type", "default"))
    if config.get("model_type") == "phi3" and kind in ("su", "yarn"):
        kind = "longrope"
    return rope | {"rope_type": kind, "type": kind}


def window_of(config: Config) -> int | None:
    """How many tokens the windowed layers see, if there are any and a prompt can be longer."""
    kind = config.get("model_type", "")
    window = config.get("sliding_window", 4096 if kind in ("mistral", "gemma2") else None)
    if (
        not isinstance(window, int)
        or not config.get("use_sliding_window", not kind.startswith("qwen"))
        or "sliding_attention" not in (config.get("layer_types") or ["sliding_attention"])
        or not 0 < window < config.get("max_position_embeddings", math.inf)
    ):
        return None
    return window


def translate(config: Config) -> Config:
    """The keys to add or replace."""
    if inner := config.get("text_config"):
        changes = translate(inner)
        return {"text_config": inner | changes} if changes else {}
    kind, rope = config.get("model_type", ""), rope_of(config)
    wanted = {key: value for key, value in DEFAULTS.get(kind, {}).items() if key not in config}
    if parameters := config.get("rope_parameters"):
        wanted |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
        if rope["rope_type"] != "default":
            wanted["rope_scaling"] = rope
        if "rope_theta" in (local := parameters.get("sliding_attention") or {}):
            wanted["rope_local_base_freq"] = local["rope_theta"]
    layers = config.get("layer_types") or []
    if kind == "granitemoehybrid":
        wanted["layer_types"] = [_GRANITE_LAYERS.get(layer, layer) for layer in layers]
        rotates = config.get("position_embedding_type") == "rope"
        wanted["position_embedding_type"] = "rope" if rotates else "nope"
        if config.get("num_local_experts") == 0:
            wanted["intermediate_size"] = config.get("shared_intermediate_size", 1024)
    elif kind in _PATTERNED and layers:
        wanted["sliding_window_pattern"] = [*layers, "full_attention"].index("full_attention") + 1
    return {key: value for key, value in wanted.items() if config.get(key) != value}


def unsupported(config: Config) -> str | None:
    """A setting that mlx-lm would pass over, and that no other key can stand in for."""
    config = text_config(config | translate(config))
    kind, rope = config.get("model_type"), rope_of(config)
    if kind in _SILU and config.get("hidden_act", "silu") not in ("silu", "swish"):
        return "hidden_act"
    if kind in _GELU and config.get("hidden_activation") not in (None, "gelu_pytorch_tanh"):
        return "hidden_activation"
    caps = ("attn_logit_softcapping", "final_logit_softcapping")
    if kind == "gemma2" and not all(config.get(cap, True) for cap in caps):
        return "absent softcapping"
    if kind == "gemma3_text" and config.get("final_logit_softcapping"):
        return "softcapping"
    if kind in _PATTERNED:
        for number, layer in enumerate(config.get("layer_types") or [], 1):
            if (layer == "full_attention") != (number % config["sliding_window_pattern"] == 0):
                return "layer_types"
    if rope["rope_type"] == "yarn" and not _is_plain_yarn(rope):
        return "variant of YaRN"
    return None


def _is_plain_yarn(rope: Config) -> bool:
    if not (rope.get("factor") and rope.get("truncate", True)):
        return False

    def scale(weight: float | None) -> float:
        return 1 + 0.1 * (weight or 0) * math.log(max(rope["factor"], 1))

    mlx = scale(rope.get("mscale", 1)) / scale(rope.get("mscale_all_dim"))
    implied = mlx if rope.get("mscale") and rope.get("mscale_all_dim") else scale(1)
    return math.isclose(rope.get("attention_factor") or implied, mlx, rel_tol=1e-4)


def was_misread(config: Config) -> bool:
    """Whether mlx-lm, given the config as it stands, may compute something else than it means."""
    changes = text_config(translate(config))
    config = text_config(config)
    changed = {key for key in changes if changes[key] != config.get(key)}
    kind = config.get("model_type", "")
    if kind == "qwen3":  # It reads rope_parameters itself.
        changed -= {"rope_theta", "rope_scaling"}
    if kind in ("granitemoehybrid", "lfm2"):
        changed -= {"rope_theta"}
    theirs = {"qwen2": 1e6, "gemma2": 1e4} | dict.fromkeys(_SILU - {"qwen2"}, 1e4)
    if changes.get("rope_theta") == theirs.get(kind):
        changed -= {"rope_theta"}
    if changes.get("partial_rotary_factor") == 1 and kind in _SILU:
        changed -= {"partial_rotary_factor"}
    if kind == "gemma3_text":
        own = {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6}
        changed -= {key for key in own if changes.get(key) == config.get(key, own[key])}
    ignores_window = window_of(config) and kind not in _PATTERNED
    ignores_scaling = kind == "granitemoehybrid" and rope_of(config)["rope_type"] != "default"
    return bool(changed or ignores_window or ignores_scaling or unsupported(config))
