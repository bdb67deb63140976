import gc
import hashlib
import inspect
import json
import os
import pickle
import sys
from copy import deepcopy
from functools import cache, lru_cache
from pathlib import Path

import pytest
import yaml

from experiments.resources import CONF_DIR
from ots.backends.process import preload_openblas
from ots.jobs.evaluate.job import AUTO_ENCODER
from ots.jobs.evaluate.languages import MULTILINGUAL_ENCODER
from tests.support import save_encoder, save_model

preload_openblas()  # Before any test module imports MLX.
gc.set_threshold(100_000)  # As the commands do. At Python's own, importing takes a third longer.
# Ray lowers its workers' priority, and beside the other tests they would then wait for minutes.
os.environ.setdefault("RAY_worker_niceness", "0")


@pytest.fixture(autouse=True)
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
def small_default_encoder(tmp_path_factory):
    """`encoder=auto` runs as users have it, but with an encoder that needs no download."""
    from ots.jobs.evaluate import evidence

    find = evidence.find_encoder

    def find_small(name, prefix):
        return find(str(small()) if name in (AUTO_ENCODER, MULTILINGUAL_ENCODER) else name, prefix)

    small = cache(lambda: save_encoder(tmp_path_factory.mktemp("auto")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evidence, "find_encoder", find_small)
        yield find


@pytest.fixture
def real_default_encoder(small_default_encoder, monkeypatch):
    monkeypatch.setattr("ots.jobs.evaluate.evidence.find_encoder", small_default_encoder)


@pytest.fixture(scope="session", autouse=True)
def presets_parsed_once():
    """Hydra parses the same few files of its own and of ours a dozen times in every run."""
    load, parsed = yaml.load, {}

    def remembering(stream, Loader):
        name = Path(getattr(stream, "name", ""))
        if not (name.is_relative_to(CONF_DIR) or "hydra" in name.parts):
            return load(stream, Loader)
        if (text := stream.read()) not in parsed:
            parsed[text] = load(text, Loader)
        return deepcopy(parsed[text])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yaml, "load", remembering)
        yield


@pytest.fixture(scope="session", autouse=True)
def regressions_fitted_once():
    """They are the slowest part of a head, and many tests fit the very same rows."""
    from ots.learn.linear import LINEAR, logistic

    fitted = {}

    def remembering(vectors, labels, options):
        key = hashlib.sha1(vectors.tobytes() + labels.tobytes()).digest(), vectors.shape, options
        if key not in fitted:
            fitted[key] = logistic(vectors, labels, options)
        return deepcopy(fitted[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(LINEAR, "logistic", remembering)
        yield


@pytest.fixture(scope="session")
def remembered_plots():
    """Each plot's function, which builds a figure once for the same numbers."""
    from matplotlib.axes import Axes

    from ots.report import calibration_plots

    @lru_cache(maxsize=64)
    def built(function, arguments):
        values, keywords = pickle.loads(arguments)
        return function(*values, **keywords)

    def remembering(function):
        return lambda *values, **keywords: built(function, pickle.dumps((values, keywords)))

    return {
        name: remembering(each)
        for name, each in inspect.getmembers(calibration_plots, inspect.isfunction)
        if each.__module__ == calibration_plots.__name__
        and not name.startswith("_")
        and each.__annotations__["return"] is Axes
    }


@pytest.fixture
def without_reports(monkeypatch, remembered_plots):
    """Drawing takes most of a small run's time. The pages and the figures are still built."""
    monkeypatch.setattr("ots.report.canvas.drawn", lambda figure, kind: b"a picture")
    for name, function in remembered_plots.items():
        monkeypatch.setattr(f"ots.report.calibration_plots.{name}", function)
