"""lm-eval's tasks on our engine, held to lm-eval's own figures and to the files that it writes."""

import random
import shutil
import sys
from contextlib import chdir
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.local_tasks import write_arc, write_mmlu, write_task
from experiments.config import load_settings
from ots import Engine, OtsError
from ots.backends import load_backend
from ots.backends.base import Backend, PlainBackend
from ots.results.files import load_results
from ots.tables.lm_eval_samples import load_samples
from ots.tables.lm_eval_tasks import _members, find_benchmark, load_benchmark
from tests.support import ROOT, save_model, save_tokenizer

pytestmark = pytest.mark.usefixtures("without_reports")
WORDS = (ROOT / "data" / "filler.txt").read_text(encoding="utf-8").split()[:400]
ROWS = 12
SHARED_FILES = "results.json", "report.md", "calibration.json"


def own_task(folder, name, rows, **changes):
    """One of a user's own, which starts from ARC's file."""
    task = {"doc_to_text": "text", "doc_to_choice": "choices", "doc_to_target": "gold", "tag": []}
    splits = {"test": rows, "train": rows}
    write_task(
        folder, "arc/arc_easy.yaml", splits, task=name, validation_split=None, **task | changes
    )


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """Made-up rows in the hub's columns, under lm-eval's own task files."""
    folder, draw = tmp_path_factory.mktemp("tasks"), random.Random(0)

    def text(most=6):
        return " ".join(draw.sample(WORDS, draw.randint(2, most)))

    def texts(count):
        return [text() for _ in range(count)]

    def mmlu(count):
        return [
            {"question": text(12), "subject": name, "choices": texts(4), "answer": at % 4}
            for name in ("anatomy", "astronomy")
            for at in range(count)
        ]

    def arc(choices, right):
        labelled = {"text": choices, "label": list("ABCDE"[: len(choices)])}
        return {"question": text(40), "choices": labelled, "answerKey": right}

    write_mmlu(folder, mmlu(ROWS // 2), mmlu(5))
    awkward = [arc(["AA", "Aa", "AA"], "C"), arc(["<s>", "<|im_end|> é"], "A")]
    test = [arc(texts(3 + at % 3), "ABC"[at % 3]) for at in range(ROWS)]
    write_arc(folder, test + awkward, [arc(texts(4), "B") for _ in range(8)])
    rows = [
        {"activity_label": text(), "ctx_a": text(), "ctx_b": text(), "endings": texts(4)}
        | {"label": str(at % 4)}
        for at in range(ROWS)
    ]
    write_task(folder, "hellaswag/hellaswag.yaml", {"train": rows, "validation": rows})
    rows = [
        {
            "question": text(),
            "mc1_targets": {"choices": texts(2 + at % 4), "labels": [1, 0] + [0] * (at % 4)},
            "mc2_targets": {"choices": texts(3), "labels": [1, 1, 0]},
        }
        for at in range(ROWS)
    ]
    for name in ("mc1", "mc2"):
        write_task(folder, f"truthfulqa/truthfulqa_{name}.yaml", {"validation": rows})
    rows = [
        {"sentence": f"{text()} _ {text()}", "option1": text(), "option2": text()}
        | {"answer": "12"[at % 2]}
        for at in range(ROWS)
    ]
    write_task(
        folder, "winogrande/default.yaml", {"train": rows, "validation": rows}, task="winogrande"
    )

    rows = [{"text": text(), "choices": texts(3), "gold": at % 3} for at in range(ROWS)]
    metrics = [{"metric": name} for name in ("acc", "acc_norm", "acc_mutual_info")]
    own_task(folder, "no_context", rows, doc_to_text="", metric_list=metrics)
    own_task(folder, "spaced", rows, doc_to_text="<s>{{text}}\n\nA: ", target_delimiter="")
    own_task(folder, "several", [row | {"gold": [0, 2]} for row in rows])
    own_task(
        folder,
        "by_text",
        [row | {"choices": ["2", "0", "1"], "gold": str(row["gold"])} for row in rows],
    )
    own_task(folder, "stray", [*rows, rows[0] | {"gold": 7}])
    own_task(folder, "scored", rows, process_results="FUNCTION")
    path = folder / "scored.yaml"
    path.write_text(path.read_text().replace("FUNCTION", "!function scoring.next_is_right"))
    (folder / "scoring.py").write_text(
        "def next_is_right(doc, results):\n"
        "    right = results.index(max(results)) == (doc['gold'] + 1) % 3\n"
        "    return {'acc': float(right)}\n"
    )
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    @cache
    def model(kind):
        folder = save_tokenizer(tmp_path_factory.mktemp(kind), adds_bos=kind != "plain")
        return save_model(folder, max_position_embeddings=64 if kind == "short" else 4096)

    return model


@pytest.fixture(scope="module")
def lm_eval_run(tasks, models, tmp_path_factory):
    """lm-eval's results, and the folder to which its own logger wrote the samples."""
    import lm_eval
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.tasks import TaskManager

    @cache
    def evaluate(name, kind="plain", shots=None):
        folder = tmp_path_factory.mktemp("samples")
        tracker = EvaluationTracker(output_path=str(folder))
        with pytest.MonkeyPatch.context() as patch, chdir(folder):
            patch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
            patch.setattr("torch.utils.collect_env.get_pretty_env_info", str)  # It runs pip.
            results = lm_eval.simple_evaluate(
                "hf",
                f"pretrained={models(kind)},dtype=float32",
                [name],
                shots,
                batch_size=8,
                device="cpu",
                bootstrap_iters=0,
                evaluation_tracker=tracker,
                task_manager=TaskManager(include_path=tasks, include_defaults=False),
            )
        samples = results.pop("samples")
        tracker.save_results_aggregated(results, samples)
        for key, own in samples.items():
            tracker.save_results_samples(key, own)
        return results["results"][name], samples, folder

    return evaluate


@pytest.fixture
def ours(run, tasks, models):
    def call(*overrides, kind="plain", backend="torch", **named):
        model = [f"model.repo={models(kind)}", f"model.backend={backend}", "model.dtype=float32"]
        return run("model=custom", *model, *overrides, f"task.include={tasks}", **named)

    return call


def assert_same(results, theirs, tolerance=1e-3, out="out"):
    scores, samples, _ = theirs
    expected = {(tag, str(each["doc_id"])): each for tag, own in samples.items() for each in own}
    rows = pq.read_table(f"{out}/predictions.parquet").to_pylist()
    assert [(row["tag"], row["id"]) for row in rows] == list(expected)
    for row, sample in zip(rows, expected.values(), strict=True):
        logged = [float(each[0]) for each in sample["filtered_resps"]]
        logged = logged[: len(logged) // 2] if "acc_mutual_info" in sample else logged
        assert row["logprobs"] == pytest.approx(logged, abs=tolerance)
        assert (np.argmax(row["p_raw"]) == row["label"]) == sample["acc"]
    raw = results["methods"]["raw"]
    assert raw["accuracy"]["value"] == pytest.approx(scores["acc,none"])
    if "acc_norm,none" in scores:
        assert raw["acc_norm"]["value"] == pytest.approx(scores["acc_norm,none"])


CASES = [
    ("mmlu", "plain", 5),
    ("mmlu", "bos", 2),
    ("arc_easy", "bos", 3),  # Each row draws examples of its own.
    ("hellaswag", "plain", None),
    ("truthfulqa_mc1", "plain", None),
    ("winogrande", "bos", None),
    ("no_context", "bos", None),
    ("spaced", "bos", None),
    ("by_text", "plain", None),
    ("scored", "plain", None),
]


@pytest.mark.parametrize(("name", "kind", "shots"), CASES)
def test_the_figures_are_lm_evals(ours, lm_eval_run, name, kind, shots):
    overrides = [f"task.benchmark={name}", f"task.shots={shots or 'null'}", "head=never"]
    assert_same(ours("task=lm-eval", *overrides, kind=kind), lm_eval_run(name, kind, shots))


@pytest.mark.parametrize(("name", "kind", "shots"), CASES[1:-1])
def test_logged_samples_give_the_same_figures(run, lm_eval_run, models, name, kind, shots):
    theirs = lm_eval_run(name, kind, shots)
    results = run("model=columns", "task=lm-eval", f"task.path={theirs[2]}")
    assert_same(results, theirs, tolerance=1e-8)
    assert (results["task"]["name"], results["model"]["name"]) == (name, models(kind).name)
    assert {each["shots"] for each in results["task"]["benchmark"]["subtasks"].values()} == {
        shots or 0
    }
    page = Path("out/report.md").read_text().replace("\\", "")
    assert f"**The accuracy of {models(kind).name} is " in page and "Its acc_norm is" in page
    assert f"We evaluated {models(kind).name} on " in page and "Confusion" not in page


def test_a_preset_on_mlx_is_citable_and_is_read_once(ours, lm_eval_run, tmp_path):
    results = ours("task=mmlu", backend="mlx")
    assert_same(results, lm_eval_run("mmlu", "plain", 5))
    benchmark = load_results(tmp_path / "out").task.benchmark
    assert benchmark.citation.startswith("mmlu (version 2, 5 examples) of lm-evaluation-harness 0.")
    assert benchmark.subtasks["mmlu_anatomy"].version == "1.0"
    assert results["prompt"].startswith("The following are multiple choice questions")
    assert "head" in results["methods"]

    assert ours("task=mmlu", "seed=1", backend="mlx", out="again")["run"]["rows_computed"] == 0
    other = ours("task=mmlu", "task.shots=1", backend="mlx", out="other")
    assert other["run"]["rows_cached"] == 0
    assert other["task"]["data_sha256"] == results["task"]["data_sha256"]


def test_a_long_context_is_cut_as_lm_eval_cuts_it_and_counted(ours, lm_eval_run, models):
    from transformers import AutoTokenizer

    theirs, tokenizer = (
        lm_eval_run("arc_easy", "short"),
        AutoTokenizer.from_pretrained(models("short")),
    )
    too_long = sum(
        any(
            len(tokenizer.encode("".join(each.values()))) > 65
            for each in sample["arguments"].values()
        )
        for sample in theirs[1]["arc_easy"]
    )
    assert 0 < too_long < ROWS
    for out in ("out", "from-the-store"):
        results = ours("task=arc", kind="short", out=out)
        assert_same(results, theirs, out=out)
        assert results["task"]["benchmark"]["rows_truncated"] == too_long
        assert any("context of 64" in note for note in results["notes"])


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_any_architecture_reads_an_option_in_one_pass(ours, lm_eval_run, monkeypatch, backend):
    passes, walk = [], PlainBackend._walk
    monkeypatch.setattr("ots.prompting.reader.load_backend", partial(load_backend, plain=True))
    monkeypatch.setattr(
        PlainBackend, "_walk", lambda *given: (passes.append(1) or step for step in walk(*given))
    )
    results = ours("task=hellaswag", backend=backend)
    assert_same(results, lm_eval_run("hellaswag", "plain", None))
    assert 4 * ROWS <= len(passes) <= 2 * 4 * ROWS  # A leaf for each option, and fewer forks.
    assert "head" not in results["methods"]


@pytest.mark.slow
def test_ray_reads_a_benchmark(ours, lm_eval_run):
    results = ours("task=mmlu", "executor=ray", "ray.workers=1")
    assert_same(results, lm_eval_run("mmlu", "plain", 5))


def test_a_subjects_examples_are_computed_once(ours, monkeypatch):
    computed, close = [], Backend.close
    monkeypatch.setattr(
        Backend, "close", lambda self: (computed.append(self.tokens_computed), close(self))
    )
    for size in (10**6, 1):  # A batch for each subject, and then one for each row.
        monkeypatch.setattr("ots.sources.local.batch_tokens", lambda _, size=size: size)
        ours("task=mmlu", f"cache.dir=store{size}", out=f"out{size}")
    assert computed[1] < 1.1 * computed[0]


def test_a_position_alone_earns_nothing_on_truthfulqa(ours):
    results = ours("task=truthfulqa")
    assert results["methods"]["majority"]["accuracy"]["value"] < 0.7
    assert any("shuffled" in note for note in results["notes"])
    assert set(pq.read_table("out/predictions.parquet")["label"].to_pylist()) == {0}


def test_a_benchmarks_calibration_is_not_applied_to_our_own_prompt(ours, models):
    ours("task=arc", "head=never")
    with pytest.raises(OtsError, match="fitted on an lm-eval benchmark"):
        Engine(models("plain"), backend="torch", calibration="out/calibration.json")


def test_a_report_without_text_quotes_no_option(ours, tmp_path):
    ours("task=arc", "report.text=false")
    rows = pq.read_table("out/predictions.parquet")["options"].to_pylist()
    shared = "".join((tmp_path / "out" / name).read_text() for name in SHARED_FILES)
    assert [name for own in rows for name in own if len(name) > 15 and name in shared] == []


def test_a_limit_samples_all_subjects_and_keeps_each_rows_examples(tasks):
    whole, part = (load_benchmark("arc_easy", 2, tasks, limit, 0) for limit in (None, 6))
    assert part.left_out == {"beyond task.limit": ROWS + 2 - 6}
    assert [row.question for row in part.examples] == [
        whole.examples[row.row].question for row in part.examples
    ]
    assert len({row.tag for row in load_benchmark("mmlu", 0, tasks, 6, 0).examples}) == 2


def test_a_row_without_a_right_answer_is_counted(tasks):
    task = load_benchmark("stray", None, tasks, None, 0)
    assert task.left_out == {"whose right answer is none of their options": 1}


@pytest.mark.parametrize("preset", ["mmlu", "arc", "hellaswag", "truthfulqa"])
def test_each_preset_names_a_multiple_choice_task_of_lm_eval(preset):
    task = load_settings([f"task={preset}"]).task
    members = dict(_members(task.benchmark, find_benchmark(task.benchmark, None).task_index))
    assert len(members) == (57 if preset == "mmlu" else 1)
    for config in members.values():
        assert config["output_type"] == "multiple_choice"
        assert "process_results" not in config
        assert not task.shots or config["fewshot_split"] == "dev"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gsm8k", "gsm8k is of the kind generate_until"),
        ("lambada_openai", "lambada_openai is of the kind loglikelihood"),
        ("truthfulqa_mc2", "truthfulqa_mc2 does not mark exactly one"),
        ("several", "several does not mark exactly one"),
    ],
)
def test_other_tasks_are_refused_by_name(tasks, name, message):
    with pytest.raises(OtsError, match=message):
        load_benchmark(name, None, tasks, None, 0)


@pytest.mark.parametrize("name", ["truthfulqa_mc2", "several"])
def test_their_logs_are_refused_too(lm_eval_run, name):
    with pytest.raises(OtsError, match=f"{name} does not mark exactly one"):
        load_samples(lm_eval_run(name)[2], None, None, 0)


def test_a_task_that_cannot_be_built_gets_one_message(tasks, monkeypatch):
    with pytest.raises(OtsError, match=r"cannot load mmlu_anatomy .*exceeds the 5"):
        load_benchmark("mmlu", 6, tasks, None, 0)
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    with pytest.raises(OtsError, match=r'pip install "typesafe-local\[lm-eval\]"'):
        load_benchmark("mmlu", None, tasks, None, 0)


def test_logs_as_people_keep_them(lm_eval_run, tasks, tmp_path):
    folder = lm_eval_run("mmlu", "bos", 2)[2]
    assert (
        load_samples(folder, None, None, 0).digest
        == load_benchmark("mmlu", 0, tasks, None, 0).digest
    )
    assert len(load_samples(folder, "mmlu_anatomy", None, 0)) == ROWS // 2
    with pytest.raises(OtsError, match="no samples of arc_easy"):
        load_samples(folder, "arc_easy", None, 0)

    (file,) = folder.rglob("samples_mmlu_anatomy_*")
    lone = load_samples(tmp_path / shutil.copy(file, tmp_path), None, None, 0)
    assert lone.benchmark.citation == "mmlu_anatomy of lm-evaluation-harness"
    shutil.copytree(folder, tmp_path / "another")
    with pytest.raises(OtsError, match="several runs"):
        load_samples(tmp_path, None, None, 0)
    assert len(load_samples(next(tmp_path.rglob("results_*")), None, None, 0)) == ROWS
    (cut := tmp_path / "cut.jsonl").write_bytes(file.read_bytes()[:-200])
    with pytest.raises(OtsError, match=r"cut\.jsonl, line 6 is no sample"):
        load_samples(cut, None, None, 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("task=lm-eval", "set task.benchmark"),
        ("task=boolq task.shots=5", "go with task=lm-eval"),
        ("task=mmlu task.split=dev", "leave out task.split"),
        ("task=mmlu model=none", "Only a local model"),
        ("task=mmlu model=http model.url=http://127.0.0.1:1", "Only a local model"),
        ("task=mmlu task.path=logs", "Use model=columns"),
        ("task=mmlu study=order", "Use study=calibration"),
        ("task=mmlu readout.examples=5", "Use task.shots"),
    ],
)
def test_settings_that_do_not_suit_a_benchmark_are_refused(overrides, message):
    with pytest.raises(OtsError, match=message):
        load_settings(overrides.split())
