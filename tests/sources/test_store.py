import errno
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from ots import Choice, Noul, OtsError
from ots.prompting.readout import Item, Readout
from ots.sources.source import item_keys
from ots.sources.store import Store
from tests.support import CHATML, ROOT, save_model, save_tokenizer, wait_until

pytestmark = pytest.mark.usefixtures("without_reports")


@pytest.fixture
def small(run, tiny_model):
    def call(*overrides, model=tiny_model):
        common = ["model=custom", f"model.repo={model}", "task=synthetic", "task.limit=12"]
        return run(*common, *overrides)

    return call


def stored_rows(folder):
    return sum(pq.ParquetFile(part).metadata.num_rows for part in folder.rglob("*.parquet"))


def test_a_rerun_loads_no_model_and_gives_the_same_results(small, monkeypatch):
    first = small()
    monkeypatch.setattr("ots.sources.local.Reader", None)
    second = small()
    assert (first["run"]["rows_computed"], second["run"]["rows_cached"]) == (12, 12)
    assert first["methods"] == second["methods"]
    assert first["prompt"] == second["prompt"]


def test_all_that_decides_a_readout_is_in_its_key(small, tiny_model, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_model, tmp_path / "model")

    def computed(*overrides):
        return small("model.dtype=float32", *overrides, model=folder)["run"]["rows_computed"]

    assert (computed(), computed()) == (12, 0)
    assert computed("model.dtype=bfloat16") == computed("model.backend=mlx") == 12
    save_model(folder, seed=1)
    assert computed() == 12
    save_tokenizer(folder, "Hello" + CHATML)
    assert computed() == 12
    monkeypatch.setattr("ots.prompting.prompt.OPENING", "Reworded, with no new version number:")
    assert computed() == 12


def test_option_order_and_wording_change_the_key_and_a_row_name_does_not():
    first, second = (Choice(criteria=dict.fromkeys(names)) for names in ("ab", "ba"))
    items = [
        Item("text", first, "written"),
        Item("text", second, "written"),
        Item("text", first, "balanced"),
        Item("other", first, "written"),
        Item("text", Noul(instructions="Hot?")),
        Item("text", Noul(instructions="Hot?", criteria={"true": "warm"})),
    ]
    assert len(set(item_keys(items))) == len(items)
    assert item_keys([items[0]._replace(name="row 9")]) == item_keys(items[:1])


def test_a_changed_gold_label_is_a_hit(run, tiny_model, tmp_path):
    def computed(step):
        lines = "".join(f"row {n},{n // step % 2}\n" for n in range(12))
        (tmp_path / "a.csv").write_text("text,label\n" + lines)
        task = ["task=file", "task.path=a.csv", "task.question=Hot", "transfer.tasks=[]"]
        return run("model=custom", f"model.repo={tiny_model}", *task)["run"]["rows_computed"]

    assert (computed(1), computed(2)) == (12, 0)


def test_two_runs_share_a_store_and_a_damaged_part_costs_only_itself(tmp_path, caplog):
    keys = [bytes([n]) * 16 for n in range(2)]
    stores = [Store(tmp_path, {"model": "m"}) for _ in keys]
    for store, key in zip(stores, keys, strict=True):
        store.add([key], [Readout([-1.0, -key[0]], 0.5)])
    for store in stores:
        store.flush()
    assert stores[0].fetch(keys) == {key: Readout([-1.0, -key[0]], 0.5) for key in keys}
    next(tmp_path.rglob("*.parquet")).write_bytes(b"PAR1")
    assert len(stores[0].fetch(keys)) == 1
    assert "damaged" in caplog.text


def everything_in(folder, keys):
    store = Store(folder, {})
    states = {key: values.tolist() for key, values in store.fetch_states(keys)}
    return {".parquet": (store.fetch(keys), store.notes), ".safetensors": (states, {})}


@pytest.mark.parametrize("kind", [".parquet", ".safetensors", "a part of the first release"])
def test_a_flipped_bit_anywhere_is_a_miss_and_never_a_wrong_row(tmp_path, kind):
    store, keys = Store(tmp_path, {}), [bytes([n]) * 16 for n in range(3)]
    store.notes["template"] = "<user>{message}"
    store.add(keys, [Readout([-1.0 - n, -0.5], 0.1 * n, None, 7 + n) for n in range(3)])
    for number, key in enumerate(keys):
        store.add_states(key, np.full((2, 3), number, np.float16))
    store.flush()
    suffix = kind if kind.startswith(".") else ".parquet"
    (part,) = tmp_path.rglob(f"*{suffix}")
    if kind != suffix:  # Its name holds no checksum.
        part = part.rename(part.with_stem("0" * 32))
    intact, data, misses = everything_in(tmp_path, keys)[suffix], part.read_bytes(), 0
    assert len(intact[0]) == 3
    places = range(0, len(data), len(data) // 300 | 1)
    for at in places:
        part.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        found = everything_in(tmp_path, keys)[suffix]
        assert found in (intact, ({}, {})), at
        misses += found != intact
    assert misses == len(places) if kind == suffix else misses > len(places) / 4


@pytest.mark.parametrize(
    "readout",
    [Readout([-1.0, -1.0], mass) for mass in (np.nan, -0.1, 7)] + [Readout([np.nan, -1.0])],
)
def test_an_impossible_stored_value_is_read_again(tmp_path, readout, caplog):
    store = Store(tmp_path, {})
    store.add([b"k" * 16], [readout])
    store.flush()
    assert store.fetch([b"k" * 16]) == store.fetch([b"k" * 16]) == {}
    assert caplog.text.count("damaged") == 1


def test_no_intact_part_is_taken_for_damaged(tmp_path):
    random, store, written = np.random.default_rng(0), Store(tmp_path, {}), {}
    for rows in (1, 1, 1, 2, 3, 50, 5000):
        keys = [random.bytes(16) for _ in range(rows)]
        for key in keys:
            logprobs = random.choice([0.0, -0.0, -np.inf, -random.random()], random.integers(4))
            mass = random.choice([None, 0.0, 1.0])
            written[key] = Readout(logprobs.tolist(), mass, mass, random.choice([None, 0, 9]))
        store.add(keys, [written[key] for key in keys])
        store.flush()
    assert store.fetch(list(written)) == written


def test_a_full_disk_is_explained_and_spoils_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store, keys = Store(tmp_path, {}), [b"a" * 16, b"b" * 16]
    store.add(keys[:1], [Readout([0.0, -1.0])])
    store.flush()
    monkeypatch.setattr("os.fsync", full)
    store.add(keys[1:], [Readout([0.0, -2.0])])
    with pytest.raises(OtsError, match=r"No space.*Free some space"):
        store.flush()
    assert list(store.fetch(keys)) == keys[:1]
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_goes_on_where_it_was(run, tiny_model, tmp_path, stop):
    # The second batch never ends, so the signal always lands in the middle of the run.
    program = (
        "import time, signal, ots.sources.store as store\n"
        "import ots.prompting.reader as reader\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "store.FLUSH_SECONDS, read = 0, reader.Reader.read\n"
        "def once(*arguments):\n"
        "    reader.Reader.read = lambda *_: time.sleep(600)\n"
        "    return read(*arguments)\n"
        "reader.Reader.read = once\n"
        "from experiments.run import main; main()"
    )
    overrides = ["model=custom", f"model.repo={tiny_model}", "task=synthetic"]
    folders = [f"cache.dir={tmp_path}/.ots_cache", f"hydra.run.dir={tmp_path}/first"]
    command = [sys.executable, "-c", program, *overrides, *folders]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            kept = wait_until(lambda: stored_rows(tmp_path))
        finally:
            process.send_signal(stop)
        message = process.stderr.read()
    assert "Traceback" not in message
    assert ("run the same command" in message) == (stop == signal.SIGINT)
    resumed = run(*overrides)["run"]
    assert (resumed["rows_cached"], resumed["rows_computed"]) == (kept, 208 - kept)
