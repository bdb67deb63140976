import shutil

import numpy as np
import pytest

from ots import Noul, OtsError, Score
from ots.backends.models import find_model
from ots.prompting.readout import Item
from ots.questions import parse_questions
from ots.sources.choosing import Checkpoint, Server
from ots.sources.collect import Collector
from tests.sources import real_servers
from tests.sources.gguf_model import write_gguf
from tests.support import QUESTIONS, SMOL, STATE

pytestmark = [pytest.mark.slow, pytest.mark.download]

NOUL, CHOICE, SCORE = parse_questions(QUESTIONS).values()
ALIKE = Score(criteria=["very calm", "very angry", "sad"])
NUMBERED = Score(instructions="How angry?", criteria=["level 1", "level 2", "level 3"])
ITEMS = [Item(STATE, question) for question in (NOUL, CHOICE, SCORE, ALIKE, NUMBERED)]


def too_long(context):
    """The first is a little over. Ollama cuts it, and drops the whole message of the second."""
    return [Item("word " * (context - 50), Noul(instructions="Hot?")), Item("text " * 600, CHOICE)]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    store = tmp_path_factory.mktemp("local")
    with Collector(Checkpoint(SMOL, dtype="float32").source(), store) as collector:
        return np.exp(collector.collect(ITEMS, "rows").logprobs())


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    pytest.importorskip("gguf")
    path = write_gguf(find_model(SMOL).folder, tmp_path_factory.mktemp("gguf") / "model.gguf")
    yield path
    path.unlink()


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def call(url, name, items):
        collector = Collector(Server(url, name=name, concurrency=1).source(), tmp_path / "store")
        return collector.collect(items, "rows", skip_unreadable=True)

    yield call
    shutil.rmtree(tmp_path)  # It holds copies of the weights.


@needs("llama-server")
def test_llama_cpp_agrees_with_the_local_engine(ask, gguf, local, tmp_path):
    with real_servers.llama_server(gguf, tmp_path, 256) as url:
        served = ask(url, "smol", ITEMS + too_long(256))
    assert np.exp(served.logprobs()[:5]) == pytest.approx(local, abs=0.01)
    assert ["too long" in str(served.unreadable[row]) for row in (5, 6)] == [True, True]


@needs("ollama")
def test_ollama_agrees_and_its_cut_prompts_are_refused(ask, gguf, local, tmp_path):
    # Ollama's renderer for Qwen3.5 trims each message, and thinks unless it is told not to.
    models = {"smol": real_servers.SMOL_MODELFILE, "trims": "RENDERER qwen3.5\nPARSER qwen3.5"}
    compressible = Item("=" * 2000, NOUL)
    with real_servers.ollama(gguf, tmp_path, 160, **models) as url:
        served = ask(url, "smol", [*ITEMS, *too_long(160), compressible])
        trimmed = np.exp(ask(url, "trims", ITEMS[4:]).logprobs())
    assert np.exp(served.logprobs()[:5]) == pytest.approx(local, abs=0.01)
    assert list(served.unreadable) == [5, 6]
    assert "read only 160 tokens" in str(served.unreadable[5])
    assert "cut it short" in str(served.unreadable[6])
    # That renderer writes another prompt, so the agreement is looser.
    assert trimmed[0] == pytest.approx(local[4], abs=0.05)


def test_mlx_lm_server_agrees_where_no_reply_is_begun(ask, local, tmp_path):
    pytest.importorskip("mlx_lm")
    model = real_servers.float32_copy(find_model(SMOL).folder, tmp_path / "model")
    with real_servers.mlx_server(model, tmp_path) as url:
        served = ask(url, "default_model", ITEMS[:1])
        with pytest.raises(OtsError, match="does not continue a begun reply"):
            ask(url, "default_model", ITEMS[4:])
    assert np.exp(served.logprobs()[0]) == pytest.approx(local[0][:2], abs=0.01)
