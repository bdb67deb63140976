"""Each family, exactly as transformers saves it, against transformers' own forward pass."""

import dataclasses
import json

import numpy as np
import pytest

from ots import OtsError
from ots.backends import load_backend
from ots.backends.base import PackedBackend
from ots.backends.mlx_config import DEFAULTS
from ots.backends.models import find_model
from ots.backends.tree import Query, StatesQuery
from tests.support import BACKENDS, forward_pass_scores, forward_pass_states, save_model

TOLERANCE = 2e-3
DOCUMENT = (5, 6, 7, 8, 9, 10)
LONG = (5, 6, *range(30, 70))  # Longer than every window, and than LongRoPE's original context.
QUERIES = [
    Query(DOCUMENT, (11, 12, 13, 14), (20,)),
    Query(DOCUMENT, (15, 16, 17, 18), (21,)),
    Query(DOCUMENT, (15, 16, 17, 18), (22, 23, 24)),
    Query(DOCUMENT, (15, 16, 19), (22,)),
    Query(LONG, (11, 12), (20, 25)),
    Query(LONG, (13, 14, 15), (20,)),
]
PROBES = [
    StatesQuery(DOCUMENT, ((11, 12), (13,)), range(3, 6)),
    StatesQuery(LONG, ((11, 12),), range(2, 40)),
]


def rope(kind="default", **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 300.0, **settings}}


ORIGINAL = {"original_max_position_embeddings": 32}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)
YARN = rope("yarn", factor=4.0, original_max_position_embeddings=4096)
LONGROPE = ORIGINAL | rope(
    "longrope",
    partial_rotary_factor=0.75,
    short_factor=[1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    long_factor=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
)
GRANITE = {
    "logits_scaling": 4.0,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.1,
}
GRANITE_4 = GRANITE | {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 96,
    "mamba_n_heads": 8,
}
MIXED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
IRREGULAR = MIXED | {"layer_types": ["full_attention", "sliding_attention"]}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}
TOKENS = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 2}
GEMMA = {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 3.0, "query_pre_attn_scalar": 9}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
BIASES = {"tie_word_embeddings": False, "attention_bias": True, "mlp_bias": True}

PACKED = {
    "llama": ("llama", {"rms_norm_eps": 0.01}),
    "untied with biases": ("llama", BIASES),
    "llama3 rope": ("llama", LLAMA3),
    "linear rope": ("llama", rope("linear", factor=3.0)),
    "dynamic rope": ("llama", rope("dynamic", factor=3.0)),
    "qwen2": ("qwen2", {}),
    "qwen2 window": ("qwen2", QWEN_WINDOW),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3 yarn and window": ("qwen3", YARN | QWEN_WINDOW),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral window": ("mistral", {"sliding_window": 8}),
    "mistral with layer types": ("mistral", MIXED),
    "ministral": ("ministral", {"sliding_window": 8}),
    "granite": ("granite", GRANITE | BIASES),
    "granite 4": ("granitemoehybrid", GRANITE_4 | {"position_embedding_type": "rope"}),
    "granite 4 without positions": ("granitemoehybrid", GRANITE_4),
    "smollm3": ("smollm3", {"no_rope_layers": [0, 1]}),
    "smollm3 window": ("smollm3", {"no_rope_layers": [1, 0], "use_sliding_window": True} | MIXED),
    "phi3 window": ("phi3", {"sliding_window": 8, "tie_word_embeddings": False}),
    "phi3 longrope": ("phi3", LONGROPE),
    "olmo": ("olmo", {"clip_qkv": 1.0}),
    "olmo2": ("olmo2", {"attention_bias": True}),
}
PLAIN = {
    "gemma2": ("gemma2", GEMMA),
    "gemma3": ("gemma3_text", MIXED | {"rope_parameters": GEMMA3_ROPE}),
    "cohere2": ("cohere2", MIXED),
    "mixtral": ("mixtral", {"num_local_experts": 2, "tie_word_embeddings": False}),
    "recurrent": ("mamba", {"state_size": 8}),
    "hybrid": (
        "lfm2",
        {
            "layer_types": ["conv", "full_attention"],
            "block_dim": 64,
            "block_ff_dim": 128,
            "block_auto_adjust_ff_dim": False,
        },
    ),
}
REFUSED_BY_MLX = {
    "window": ("gemma2", GEMMA | {"sliding_window": 8}),
    "hidden_act": ("llama", {"hidden_act": "gelu"}),
    "hidden_activation": ("gemma2", {"hidden_activation": "relu"}),
    "softcapping": ("gemma2", {"attn_logit_softcapping": None}),
    "RoPE scaling": ("gemma2", rope("linear", factor=3.0)),
    "layer_types": ("cohere2", IRREGULAR),
    "YaRN": ("qwen3", {"rope_parameters": YARN["rope_parameters"] | {"attention_factor": 1.5}}),
}


def save(folder, model_type, changes):
    return save_model(folder, model_type, **json.loads(json.dumps(TOKENS | rope() | changes)))


def load(folder, backend, dtype="float32", plain=False):
    return load_backend(find_model(str(folder), None, backend, dtype), plain=plain)


@pytest.mark.parametrize("name", PACKED | PLAIN)
def test_logits_and_states_equal_those_of_the_forward_pass(tmp_path, name):
    folder = save(tmp_path, *(PACKED | PLAIN)[name])
    expected = forward_pass_scores(folder, QUERIES)
    # Mamba's `hidden_states` alone do not start with the embeddings.
    depths = [0, 0, 0, 0, 1] if name == "recurrent" else [1, 1, 1, 1, 2]
    expected_states = forward_pass_states(folder, PROBES, depths)
    for backend in BACKENDS:
        loaded = load(folder, backend)
        assert isinstance(loaded, PackedBackend) == (name in PACKED)
        for loaded.pack_tokens in (256, 5):
            logprobs, states = loaded.read(QUERIES, PROBES, DOCUMENT[:3])
            assert logprobs == pytest.approx(expected, abs=TOLERANCE), backend
            assert np.abs(states - expected_states).max() < 5e-3, backend


@pytest.mark.parametrize("name", ["untied with biases", "qwen3", "granite 4", "olmo2", "smollm3"])
def test_the_packed_path_in_bfloat16_stays_near_float32(tmp_path, name):
    folder = save(tmp_path, *PACKED[name])
    expected = forward_pass_scores(folder, QUERIES)
    loaded = load(folder, "torch", "bfloat16")
    for loaded.pack_tokens in (256, 5):
        assert loaded.read(QUERIES, (), DOCUMENT[:3])[0] == pytest.approx(expected, abs=0.1)


def test_longrope_on_the_plain_path_follows_the_whole_prompt(tmp_path):
    folder = save(tmp_path, *PACKED["phi3 longrope"])
    loaded = load(folder, "torch", plain=True)
    loaded.pack_tokens = 5
    expected = forward_pass_scores(folder, QUERIES)
    assert loaded.read(QUERIES)[0] == pytest.approx(expected, abs=TOLERANCE)
    with pytest.raises(OtsError, match="short_factor"):
        load(folder, "mlx", plain=True)


@pytest.mark.parametrize("setting", REFUSED_BY_MLX)
def test_what_mlx_would_ignore_is_refused_and_pytorch_is_right(tmp_path, setting):
    folder = save(tmp_path, *REFUSED_BY_MLX[setting])
    with pytest.raises(OtsError, match=f'{setting}.*backend="torch"'):
        load(folder, "mlx").read(QUERIES)
    assert find_model(str(folder), backend="mlx").reading_fix
    expected = forward_pass_scores(folder, QUERIES)
    assert load(folder, "torch").read(QUERIES)[0] == pytest.approx(expected, abs=TOLERANCE)


def as_transformers_4_saved_it(folder):
    config = json.loads((folder / "config.json").read_text())
    settings = config.pop("rope_parameters")
    config["rope_theta"] = settings.pop("rope_theta")
    config["rope_scaling"] = None if settings["rope_type"] == "default" else settings
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("model_type", "changes", "older", "misread"),
    [
        ("llama", {}, False, True),
        ("llama", rope(rope_theta=1e4), False, False),
        ("llama", LLAMA3, True, False),
        ("qwen2", rope(rope_theta=1e4), False, True),
        ("qwen2", rope(rope_theta=1e6), False, False),
        ("qwen3", YARN, False, False),
        ("mistral", {"sliding_window": 8}, True, True),
        ("mistral", {"sliding_window": None}, True, False),
        ("smollm3", {}, True, False),
    ],
)
def test_a_fix_is_named_exactly_where_mlx_lm_alone_is_wrong(
    tmp_path, model_type, changes, older, misread
):
    import mlx.core as mx
    from mlx_lm.utils import load_model

    folder = save(tmp_path, model_type, changes)
    if older:
        as_transformers_4_saved_it(folder)
    prefix, suffix, label = query = QUERIES[-1]
    (expected,) = forward_pass_scores(folder, [query])
    logits = load_model(folder)[0](mx.array([prefix + suffix]))[0, -1]
    alone = (logits - mx.logsumexp(logits))[label[0]].item()
    assert (abs(alone - expected) > TOLERANCE) == misread
    assert bool(find_model(str(folder), backend="mlx").reading_fix) == misread
    assert find_model(str(folder), backend="torch").reading_fix is None
    assert load(folder, "mlx").read([query])[0][0] == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize(
    "model_type", ["llama", "qwen2", "qwen3", "granite", "smollm3", "olmo2", "gemma2"]
)
def test_a_key_that_is_left_out_means_what_it_does_to_transformers(model_type):
    from importlib import import_module

    from transformers import AutoConfig

    theirs = AutoConfig.for_model(model_type).to_dict()
    theirs |= theirs["rope_parameters"]
    for field in dataclasses.fields(import_module(f"mlx_lm.models.{model_type}").ModelArgs):
        if field.name in theirs and field.default not in (None, dataclasses.MISSING):
            assert DEFAULTS.get(model_type, {}).get(field.name, field.default) == theirs[field.name]
