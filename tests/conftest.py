import gc
import json
import sys

import pytest

from ots.backends.openblas import preload_openblas
from tests.support import save_encoder, save_model

preload_openblas()  # Before any test module imports MLX.
gc.set_threshold(100_000)  # As the commands do. At Python's own, importing takes a third longer.


@pytest.fixture(scope="module", autouse=True)
def imports_frozen():
    """Closing a model collects garbage, which would search all that PyTorch has imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def engine(tiny_model):
    from ots import Engine

    return Engine(tiny_model, backend="torch", dtype="float32")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command's `main` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TYPESAFE_API_KEY", raising=False)

    def call(main, *arguments):
        monkeypatch.setattr(sys, "argv", ["command", *map(str, arguments)])
        main()

    return call


@pytest.fixture
def run(cli, tmp_path):
    """`ots-run` into the folder `out`; returns its results."""
    from experiments.run import main

    def call(*overrides, out="out"):
        cli(main, f"hydra.run.dir={out}", *overrides)
        return json.loads((tmp_path / out / "results.json").read_text(encoding="utf-8"))

    return call


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session", autouse=True)
def no_encoder_unasked():
    """Under `encoder=auto`, every run on a tiny model would fetch and load a real encoder."""
    from ots.jobs.evaluate import running

    with pytest.MonkeyPatch.context() as patch:
        real = running._try_auto_encoder
        patch.setattr(running, "_try_auto_encoder", lambda *_: None)
        yield real


@pytest.fixture
def auto_encoder(no_encoder_unasked, monkeypatch):
    """`encoder=auto` as users have it."""
    monkeypatch.setattr("ots.jobs.evaluate.running._try_auto_encoder", no_encoder_unasked)


@pytest.fixture
def without_reports(monkeypatch):
    """Drawing takes most of a small run's time."""
    monkeypatch.setattr("ots.report.canvas.drawn", lambda figure, kind: b"")
