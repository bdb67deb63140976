import json
import os
import platform
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from ots import Choice, Engine, Noul, OtsError
from ots.backends import load_backend, torch_decoder, torch_weights
from ots.backends.models import find_model
from ots.backends.tree import Query
from ots.prompting.prompt import word_long_list, word_question
from ots.prompting.tokenising import Chat, PromptTokeniser
from ots.questions import parse_questions
from tests.support import (
    BACKENDS,
    QUESTIONS,
    SHARED,
    SMOL,
    STATE,
    forward_pass_scores,
    needs_shared,
    save_model,
)

TOLERANCE = 2e-3
DOCUMENT = (5, 6, 7, 8, 9, 10)
QUERIES = [
    Query(DOCUMENT, (11, 12, 13, 14), (20,)),
    Query(DOCUMENT, (15, 16, 17, 18), (21,)),
    Query(DOCUMENT, (15, 16, 17, 18), (22, 23, 24)),
    Query(DOCUMENT, (15, 16, 19), (22,)),
    Query((5, 6, *range(30, 70)), (11, 12), (20, 25)),
]


def load(folder, backend, dtype="float32", plain=False):
    return load_backend(find_model(str(folder), None, backend, dtype), plain=plain)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_fast_path_equals_the_plain_one_over_many_packs_and_reads(tiny_model, backend):
    random = np.random.default_rng(0)
    document = tuple(random.integers(1000, size=600).tolist())
    queries = [
        Query(document, (3, 4), tuple(random.integers(1000, size=3).tolist())) for _ in range(90)
    ]
    fast, plain = load(tiny_model, backend), load(tiny_model, backend, plain=True)
    assert fast.read(queries)[0] == pytest.approx(plain.read(queries)[0], abs=TOLERANCE)
    assert fast.tokens_computed == plain.tokens_computed <= 602 + 90 * 2


def test_the_fast_path_without_onednn_equals_the_forward_pass(tiny_model, monkeypatch):
    monkeypatch.setattr("ots.backends.torch_weights.can_prepack", lambda _: False)
    expected = forward_pass_scores(tiny_model, QUERIES)
    assert load(tiny_model, "torch").read(QUERIES)[0] == pytest.approx(expected, abs=TOLERANCE)


def _other_numbers(weight, bias, silu):
    return lambda inputs: inputs @ weight.T + 1


def _gone(weight, bias, silu):
    raise AttributeError("no such operator")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="there is no oneDNN")
@pytest.mark.parametrize("changed", [_other_numbers, _gone])
def test_changed_onednn_operators_are_left_out(tiny_model, monkeypatch, caplog, changed):
    assert torch_weights.can_prepack(torch.float32), "PyTorch has changed the private operators"
    monkeypatch.setattr(torch_weights, "can_prepack", cache(torch_weights.can_prepack.__wrapped__))
    monkeypatch.setattr(torch_weights, "_prepacked", changed)
    monkeypatch.setattr("ots.backends.models._device", lambda backend: "cpu")
    expected = forward_pass_scores(tiny_model, QUERIES)
    assert load(tiny_model, "torch").read(QUERIES)[0] == pytest.approx(expected, abs=TOLERANCE)
    assert caplog.text.count("plain products") == 1


def test_the_attention_for_cuda_equals_that_for_a_cpu():
    torch.manual_seed(0)
    mask = torch.where(torch.ones(5, 7).tril(2).bool(), 0.0, -torch.inf)
    inputs = torch.randn(6, 5, 8), torch.randn(2, 7, 8), torch.randn(2, 7, 8), mask
    expected = torch_decoder._fused(*inputs)
    assert torch.allclose(torch_decoder._fused_on_cuda(*inputs), expected, atol=1e-5)


def test_float32_on_metal_is_kept_from_tf32(tiny_model, monkeypatch, caplog):
    monkeypatch.setattr("ots.backends.models._device", lambda backend: "metal")
    monkeypatch.setenv("MLX_ENABLE_TF32", "")
    monkeypatch.delenv("MLX_ENABLE_TF32")
    model = find_model(str(tiny_model), None, "mlx", "float32")
    load_backend(model, tune_process=False)
    assert "MLX_ENABLE_TF32" not in os.environ
    load_backend(model)
    assert os.environ["MLX_ENABLE_TF32"] == "0"
    assert caplog.text.count("MLX_ENABLE_TF32=0") == 1


@pytest.mark.slow
def test_mlx_without_pytorch_is_silent_and_exits_cleanly(tiny_model):
    program = """
import sys
sys.modules["torch"] = None
from ots import Engine, Noul
engine = Engine(sys.argv[1], backend="mlx")
engine.ask("Left open.", {"q": Noul()})
"""
    loud = {key: value for key, value in os.environ.items() if "TRANSFORMERS" not in key}
    done = subprocess.run(
        [sys.executable, "-c", program, tiny_model], env=loud, capture_output=True
    )
    assert done.returncode == 0
    assert b"PyTorch" not in done.stderr


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
def test_logits_that_tie_in_bfloat16_stay_distinct(tmp_path, backend, plain):
    folder = save_model(tmp_path, tie_word_embeddings=False, rms_norm_eps=1e-12)
    weights = {
        name: torch.zeros_like(w) for name, w in load_file(folder / "model.safetensors").items()
    }
    weights["model.embed_tokens.weight"] += 1
    weights["model.norm.weight"] += 1
    weights["lm_head.weight"][20:22, 0] = 30
    weights["lm_head.weight"][21, 1] = 0.06
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    low, high = load(folder, backend, "bfloat16", plain).read(
        [Query((1, 2), (3,), (t,)) for t in (20, 21)]
    )[0]
    assert high - low == pytest.approx(0.06, abs=1e-3)
    assert np.exp(low) + np.exp(high) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_a_quantised_model_equals_its_own_forward_pass(tmp_path, tied, plain):
    import mlx.core as mx
    from mlx_lm.utils import load_model, quantize_model
    from mlx_lm.utils import save_model as save_weights

    folder = save_model(tmp_path / "full", "qwen3", tie_word_embeddings=tied)
    network, config = quantize_model(*load_model(folder), 32, 4)
    small = shutil.copytree(folder, tmp_path / "small")
    save_weights(small, network)
    (small / "config.json").write_text(json.dumps(config))
    queries = [query for query in QUERIES if len(query.label) == 1]
    logits = [network(mx.array([prefix + suffix]))[0, -1] for prefix, suffix, _ in queries]
    expected = [
        (row - mx.logsumexp(row))[q.label[0]].item() for row, q in zip(logits, queries, strict=True)
    ]

    assert load(small, "auto", plain=plain).read(queries)[0] == pytest.approx(
        expected, abs=TOLERANCE
    )
    assert "4-bit" in find_model(str(small)).identity.quantisation
    with pytest.raises(OtsError, match='Use backend="mlx"'):
        find_model(str(small), backend="torch")


def check_real_prompts(folder):
    encoder = PromptTokeniser(Chat(folder))
    wordings = [word_question(question) for question in parse_questions(QUESTIONS).values()]
    wordings.append(word_long_list(Choice(criteria={"card": None, "card_fee": "a charge"})))
    document = encoder.document(STATE)
    queries = [query for wording in wordings for query in encoder.branch(wording).queries(document)]
    expected, scores = forward_pass_scores(folder, queries), []
    for backend in BACKENDS:
        loaded = load(folder, backend)
        scores.append(loaded.read(queries, (), encoder.preamble)[0])
        assert scores[-1] == pytest.approx(expected, abs=TOLERANCE)
        assert loaded.read(queries[:4], (), encoder.preamble)[0] == pytest.approx(
            expected[:4], abs=TOLERANCE
        )
    assert scores[0] == pytest.approx(scores[1], abs=TOLERANCE)


@pytest.mark.download
@pytest.mark.parametrize("name", [SMOL, "openai-community/gpt2"])
def test_real_weights_agree_on_both_backends_and_with_transformers(name):
    check_real_prompts(find_model(name).folder)


@needs_shared
def test_qwen3_with_its_own_tokenizer(tmp_path):
    for file in (SHARED / "qwen3-tokenizer").iterdir():
        shutil.copyfile(file, tmp_path / file.name)
    folder = save_model(tmp_path, "qwen3", vocab_size=151936)
    check_real_prompts(folder)
    first, second = (
        Engine(folder, backend=b, dtype="float32").ask(STATE, QUESTIONS) for b in BACKENDS
    )
    assert first.answers["team"].probabilities == pytest.approx(
        second.answers["team"].probabilities, abs=TOLERANCE
    )


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_freed_working_memory_is_reused_without_page_faults(tiny_model):
    program = """
import resource, sys, threading
from ots import Engine
Engine(sys.argv[1], backend="torch")
def layers():
    for _ in range(5):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        tensors = [b"1" * 10_000_000 for _ in range(10)]
        del tensors
    print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
threading.Thread(target=layers).start()
"""
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    faults = subprocess.check_output([sys.executable, "-c", program, tiny_model], env=on_cpu)
    assert int(faults) < 1000  # Of 24,000 pages.


def test_mlx_memory_levels_off_over_many_lengths(tiny_model):
    import mlx.core as mx

    engine, active = Engine(tiny_model, backend="mlx"), []
    for words in range(1, 201):
        engine.ask("word " * words, {"q": Noul()})
        active.append(mx.get_active_memory())
        assert mx.get_cache_memory() < 140 * 2**20
    assert active[-1] < active[10] + 2**20


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_damaged_checkpoint_is_explained(tiny_model, tmp_path, backend):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(OtsError, match="cannot load"):
        Engine(folder, backend=backend)
