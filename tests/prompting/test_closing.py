import gc
import os
import platform
import subprocess
import sys
import threading
import unicodedata
import warnings
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ots import Engine, Noul, OtsError
from ots.questions import clean_state
from tests.support import BACKENDS, QUESTIONS, STATE, save_model, wait_until


def model_threads():
    return {thread for thread in threading.enumerate() if thread.name == "ots-model"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_closed_engine_has_no_thread_and_refuses(tiny_model, backend):
    before = model_threads()
    with Engine(tiny_model, backend=backend) as engine:
        engine.ask(STATE, QUESTIONS)
        assert len(model_threads() - before) == 1
    assert not model_threads() - before
    engine.close()
    with pytest.raises(OtsError, match="closed"):
        engine.ask(STATE, QUESTIONS)


def test_a_forgotten_engine_ends_its_thread(tiny_model):
    before = model_threads()
    Engine(tiny_model, backend="torch").ask(STATE, QUESTIONS)
    gc.collect()
    wait_until(lambda: not model_threads() - before, 10)


def test_closing_stops_the_requests_that_run_and_wait(tiny_model):
    engine = Engine(tiny_model, backend="torch", dtype="float32")
    backend = engine._loaded.backend
    before = backend.tokens_computed
    questions = {str(n): Noul(instructions=f"{n}" + "~" * 3000) for n in range(40)}
    with ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(engine.ask, "~" * 7000, questions) for _ in range(3)]
        wait_until(lambda: backend.tokens_computed > before)
        engine.close()
        for request in asked:
            with pytest.raises(OtsError, match="closed"):
                request.result()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked to trim")
@pytest.mark.parametrize("backend", BACKENDS)
def test_closing_returns_the_weights_to_the_system(tmp_path, backend):
    folder = save_model(tmp_path, hidden_size=512, intermediate_size=4096, num_hidden_layers=4)
    engine = Engine(folder, backend=backend, dtype="float32")
    if engine._loaded.model.identity.device != "cpu":
        pytest.skip("the weights are not in the process's memory")
    loaded = psutil.Process().memory_info().rss
    engine.close()
    freed = loaded - psutil.Process().memory_info().rss
    assert freed > 0.8 * (folder / "model.safetensors").stat().st_size


@pytest.mark.slow
def test_the_process_can_be_left_alone(tiny_model):
    program = """
import os, sys
import mlx.core as mx, mlx_lm, ots.prompting.reader, torch, transformers.models.llama.modeling_llama
from ots import Engine
ots.prompting.reader.tune_allocator = None
mx.set_cache_limit(12345)
before = dict(os.environ)
engines = [Engine(sys.argv[1], backend=b, tune_process=False) for b in ("torch", "mlx")]
assert dict(os.environ) == before, os.environ.keys() - before.keys()
assert mx.set_cache_limit(0) == 12345
"""
    untuned = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
    subprocess.run([sys.executable, "-c", program, tiny_model], env=untuned, check=True)


def test_a_document_is_served_as_it_is_measured(engine):
    clean, typed = "Café\nrefund\nplease", " Cafe\u0301\r\nrefund\rplease\r\n"
    for wrap in (str, lambda text: {"a": [text, 1, None]}):
        assert clean_state(wrap(typed)) == wrap(clean)
        served, measured = (engine.ask(wrap(text), QUESTIONS) for text in (typed, clean))
        assert served.answers == measured.answers


def test_long_texts_are_composed_like_short_ones():
    text = "e\u0301\u0323 \u1112\u1161\u11ab\u0f73\u212b" * 300 + "a" + "\u0301\u0323" * 500
    assert clean_state(text) == unicodedata.normalize("NFC", text) != text


def test_a_state_that_holds_itself_is_explained(engine):
    state = []
    state.append(state)
    with pytest.raises(OtsError, match="holds itself"):
        engine.ask(state, QUESTIONS)


def test_a_misspelt_field_in_a_dictionary_warns_the_caller(engine):
    with pytest.warns(UserWarning, match="'q' has the unknown field 'critera'") as caught:
        engine.ask(STATE, {"q": {"type": "noul", "critera": {"true": "yes"}}})
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        engine.ask(STATE, {"q": {"type": "noul", "x_note": 1}})
