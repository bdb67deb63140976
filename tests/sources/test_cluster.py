import psutil
import pyarrow.parquet as pq
import pytest

from ots import Noul, OtsError
from ots.errors import BudgetError
from ots.prompting.readout import Item
from ots.sources.choosing import Checkpoint
from ots.sources.cluster import Cluster, cpus_for_each
from ots.sources.collect import Collector
from ots.sources.store import Store
from tests.sources.servers import settings_named
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("without_reports")


@pytest.mark.parametrize(
    ("setting", "values"),
    [
        ("address", ["", " ", 6379]),
        ("workers", [0, -1, 1.5, "2", True, None]),
        ("cpus_per_worker", [0, 0.5, "1"]),
        ("gpus_per_worker", [-1, 1.5, 1e-9, float("nan"), float("inf"), "1", None]),
    ],
)
def test_a_cluster_checks_its_values(setting, values):
    for value in values:
        with pytest.raises(OtsError) as refusal:
            Cluster(**{setting: value})
        assert settings_named(refusal.value) == [setting]


@pytest.mark.parametrize(
    ("cluster", "nodes", "room"),
    [
        (Cluster("auto", 1, 4), [{"CPU": 2}] * 4, 0),
        (Cluster("auto", 3, 2), [{"CPU": 3}] * 2, 2),
        (Cluster("auto", 1, 4, 1), [{"CPU": 8}, {"CPU": 2, "GPU": 1}], 0),
        (Cluster("auto", 3, 1, 0.6), [{"CPU": 8, "GPU": 2}], 2),
        (Cluster(cpus_per_worker=2), [{"CPU": 2}], 1),
    ],
)
def test_workers_that_fit_only_the_totals_are_refused(cluster, nodes, room):
    with pytest.raises(OtsError, match=f"room for {room} of {cluster.workers} workers"):
        cpus_for_each(cluster, nodes)


@pytest.mark.parametrize(
    ("cluster", "nodes", "cpus"),
    [
        (Cluster(), [{"CPU": 5}], 2),
        (Cluster(workers=3), [{"CPU": 2}], 0.6666),
        (Cluster("auto", 10, gpus_per_worker=0.1), [{}, {"CPU": 16, "GPU": 1}], 1),
    ],
)
def test_workers_share_what_ray_has(cluster, nodes, cpus):
    assert cpus_for_each(cluster, nodes) == cpus


@pytest.mark.slow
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


@pytest.mark.slow
def test_actors_stay_up_between_chunks_and_make_way_for_another_source(
    tiny_model, tmp_path, monkeypatch
):
    # Ray reads this when it is first imported, which here is before ots sets it.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    monkeypatch.setattr("ray._private.utils._get_docker_cpus", lambda: 1)  # A container's limit.

    def actors():
        children = psutil.Process().children(recursive=True)
        return {child.pid for child in children if "ray::Worker" in child.name()}

    def collector(dtype):
        cluster = Cluster(workers=1)
        return Collector(Checkpoint(tiny_model, dtype=dtype, cluster=cluster).source(), tmp_path)

    one, two = ([Item(text, Noul())] for text in "ab")
    with collector("float32") as first, collector("bfloat16") as second:
        assert first.collect(one, "rows", "auto").vectors.any()
        started = actors()
        assert first.collect(two, "rows").computed == len(started) == 1
        assert actors() == started
        assert ray.cluster_resources()["CPU"] == 1
        assert second.collect(one, "rows").computed == 1
        with pytest.raises(BudgetError) as error:  # Unchecked, so that the worker refuses it.
            next(second._source.read([[Item("word " * 9000, Noul())]], {}))
        assert settings_named(error.value) == ["max_state_tokens"]
        assert "the limit is 8,000" in error.value.excess
    wait_until(lambda: not psutil.pid_exists(*started) and not actors())
