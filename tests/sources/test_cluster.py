import psutil
import pyarrow.parquet as pq
import pytest

from ots import Noul
from ots.reading.readout import Item
from ots.sources.cluster import Cluster, RaySource
from ots.sources.collect import Collector
from ots.sources.store import Store
from tests.support import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_reports")]


def test_ray_equals_a_local_run_though_a_worker_is_killed(run, tiny_model, tmp_path, monkeypatch):
    common = ["model=custom", f"model.repo={tiny_model}", "model.dtype=float32", "task=synthetic"]
    run(*common, "cache.dir=local", out="local")
    add, killed = Store.add, []

    def add_and_kill_once(store, keys, readouts):
        add(store, keys, readouts)
        if not killed:
            for child in psutil.Process().children(recursive=True):
                if "ray::Worker" in " ".join(child.cmdline()[:1]):
                    child.kill()
                    killed.append(child)

    monkeypatch.setattr(Store, "add", add_and_kill_once)
    results = run(*common, "cache.dir=ray", "executor=ray", out="ray")
    assert killed
    assert results["run"]["rows_computed"] == 208
    local, spread = (
        pq.read_table(tmp_path / name / "predictions.parquet")["logprobs"].combine_chunks()
        for name in ("local", "ray")
    )
    assert spread.flatten().to_numpy() == pytest.approx(local.flatten().to_numpy(), abs=1e-4)


def test_actors_stay_up_between_chunks_and_make_way_for_another_source(tiny_model, tmp_path):
    def actors():
        children = psutil.Process().children(recursive=True)
        return {child.pid for child in children if "ray::Worker" in child.name()}

    def collector(dtype):
        cluster = Cluster(workers=1)
        return Collector(RaySource(tiny_model, dtype=dtype, cluster=cluster), tmp_path)

    one, two = ([Item(text, Noul())] for text in "ab")
    with collector("float32") as first, collector("bfloat16") as second:
        assert first.collect(one, "rows", "new").states.any()
        started = actors()
        assert first.collect(two, "rows").computed == len(started) == 1
        assert actors() == started
        assert second.collect(one, "rows").computed == 1
    wait_until(lambda: not psutil.pid_exists(*started) and not actors())
