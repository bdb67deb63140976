"""Races against the peers. In each, the first contender is the one that ratios refer to."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.documents import document, questions
from benchmarks.llama import llama_cpp, prompts_of
from benchmarks.ours import ours, with_openblas, without_openblas
from benchmarks.racing import Options, Results, boolq_rows, result
from benchmarks.timing import BATCH_SIZES, Builder, Contender
from ots.backends.models import LocalModel, find_model
from ots.batch import Example
from ots.prompting.readout import Item
from ots.questions import Noul, as_text
from ots.rules.featurizer import Recipe

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
DOCUMENT_TOKENS = 716
QUESTIONS = 16

_COMMAND_ROWS = 200


def _python(*arguments: str) -> Contender:
    def job() -> None:
        with tempfile.TemporaryDirectory() as empty:
            line = [sys.executable, "-m", *arguments]
            subprocess.run(line, cwd=empty, check=True, capture_output=True)

    return Contender(job)


def _rows_of(items: list[Item]) -> peers.Work:
    """All the questions on one document."""
    return [(as_text(items[0].document), [as_text(item.question.instructions) for item in items])]


def _as_work(rows: list[Example]) -> peers.Work:
    return [(as_text(row.document), [as_text(row.question.instructions)]) for row in rows]


def _at_each_batch_size(builder: Callable[[int], Builder]) -> dict[str, Builder]:
    """lm-eval's best size depends on the number of rows, so a short trial would not find it."""
    return {f"lm-eval, batch {size}": builder(size) for size in BATCH_SIZES}


def boolq(options: Options) -> Results:
    model, rows = find_model(MEDIUM, dtype=options.dtype), boolq_rows(options, options.scored_rows)
    work, items = _as_work(rows), [Recipe("written").item(row) for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        jobs: dict[str, Builder] = {
            "ots": partial(ours, model, items),
            **llama_cpp(model, items, Path(folder), min(4, len(items)), options.skip),
            **_at_each_batch_size(lambda size: partial(peers.lm_eval, model, work, size)),
            "generate JSON": partial(peers.generate_json, model, work),
        }
        return result(f"Scoring {len(rows)} BoolQ rows", model, jobs, options)


def command(options: Options) -> Results:
    """From a cold start to saved results, with an empty store every time."""
    model, rows = find_model(MEDIUM, dtype=options.dtype), boolq_rows(options, _COMMAND_ROWS)
    with tempfile.TemporaryDirectory() as name:
        data = Path(name, "rows.jsonl")
        records = (
            {"passage": text, "question": asked[0], "answer": row.label}
            for row, (text, asked) in zip(rows, _as_work(rows), strict=True)
        )
        data.write_text("\n".join(map(json.dumps, records)), encoding="utf-8")
        task = {
            "task": "rows",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": str(data), "cache_dir": name},
            "test_split": "train",
            "output_type": "multiple_choice",
            "doc_to_text": "{{passage}}\nQuestion: {{question}}\nAnswer:",
            "doc_to_target": "answer",
            "doc_to_choice": ["no", "yes"],
            "metric_list": [{"metric": "acc"}],
        }
        Path(name, "rows.yaml").write_text(json.dumps(task), encoding="utf-8")

        own = ["experiments.run", "model=smollm2-360m", "task=boolq", f"task.path={data}"]
        theirs = [
            "lm_eval",
            f"--model_args=pretrained={model.folder},dtype={model.identity.dtype}",
            f"--device={peers.torch_device(model)}",
            f"--include_path={name}",
            "--tasks=rows",
        ]
        jobs: dict[str, Builder] = {
            "ots": partial(_python, *own, f"model.dtype={options.dtype}", "transfer.tasks=[]"),
            **_at_each_batch_size(lambda size: partial(_python, *theirs, f"--batch_size={size}")),
        }
        note = (
            "ots runs with transfer.tasks=[], and also fits corrections, resamples and draws its "
            "report."
        )
        return result(
            f"The whole command on {len(rows)} BoolQ rows",
            model,
            jobs,
            replace(options, rounds=max(options.rounds - 1, 1)),
            note,
        )


def sixteen(model: LocalModel) -> tuple[list[Item], dict[str, Builder]]:
    text = document(model, DOCUMENT_TOKENS)
    items = [Item(text, Noul(instructions=asked), "written") for asked in questions(QUESTIONS)]
    return items, {
        "ots": partial(ours, model, items),
        "ots, one question": partial(ours, model, items[:1]),
    }


def many_questions(options: Options) -> Results:
    model = find_model(SMALL, backend="torch", dtype=options.dtype)
    items, jobs = sixteen(model)
    work = _rows_of(items)
    with tempfile.TemporaryDirectory() as folder:
        jobs |= {
            **llama_cpp(model, items, Path(folder), QUESTIONS, options.skip),
            "anyjev": partial(peers.anyjev, model, work),
            "llm2jev": partial(peers.llm2jev, model, work),
            "generate JSON": partial(peers.generate_json, model, work),
        }
        title = f"{QUESTIONS} questions on a {DOCUMENT_TOKENS}-token document"
        return result(title, model, jobs, options)


def mlx(options: Options) -> Results:
    model = find_model(SMALL, backend="mlx", dtype=options.dtype)
    items, jobs = sixteen(model)
    (prompt,), _ = prompts_of(model, items[:1])
    others = {
        "mlx-lm, one question": partial(peers.mlx_lm, model, prompt.tokens),
        "llm2jev": partial(peers.llm2jev, model, _rows_of(items)),
    }
    jobs |= {name: partial(with_openblas, builder) for name, builder in others.items()}
    note = "All use OpenBLAS." if model.identity.device == "cpu" else ""
    return result(f"{QUESTIONS} questions on MLX", model, jobs, options, note)


def mlx_stock(options: Options) -> Results:
    """Without OpenBLAS a pass takes a minute, so the peer, which shares nothing, makes one."""
    model = find_model(SMALL, backend="mlx", dtype=options.dtype)
    items, own = sixteen(model)
    jobs = {
        "ots": partial(without_openblas, own["ots"]),
        "llm2jev, one question": partial(
            peers.llm2jev, model, _rows_of(items[:1]), as_installed=True
        ),
    }
    note = (
        f"No OpenBLAS. llm2jev keeps the checkpoint's bfloat16, and needs {QUESTIONS} such passes."
    )
    title = f"{QUESTIONS} questions on MLX's stock wheel"
    return result(title, model, jobs, replace(options, rounds=1), note)


RACES: dict[str, Callable[[Options], Results]] = {
    "boolq": boolq,
    "command": command,
    "questions": many_questions,
    "mlx": mlx,
    "mlx-stock": mlx_stock,
}
