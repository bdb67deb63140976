"""Task files that point lm-eval's own MMLU and ARC tasks at local copies of their rows.

python -m benchmarks.local_tasks DATA FOLDER

DATA holds mmlu/test.jsonl, mmlu/dev.jsonl, arc-easy/test.jsonl and arc-easy/train.jsonl, with the
hub's columns. FOLDER then serves as task.include, and as lm-eval's --include_path.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

Rows = Sequence[Mapping[str, Any]]


def write_task(folder: Path, original: str, splits: Mapping[str, Rows], **changes: Any) -> None:
    """`original` is the path of one of lm-eval's task files. All but its rows is kept."""
    spec = find_spec("lm_eval")
    assert spec and spec.origin
    folder.mkdir(parents=True, exist_ok=True)
    name, files = changes.get("task", Path(original).stem), {}
    for split, rows in splits.items():
        files[split] = str(path := folder.absolute() / f"{name}-{split}.jsonl")
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    task = {
        "include": str(Path(spec.origin).parent / "tasks" / original),
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": files},
    }
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(task | changes), encoding="utf-8")


def write_mmlu(folder: Path, test: Rows, dev: Rows, most: int | None = None) -> None:
    """With the first `most` rows of each subject."""
    subjects = list(dict.fromkeys(row["subject"] for row in test))
    for subject in subjects:
        own = [[row for row in rows if row["subject"] == subject] for rows in (test, dev)]
        splits = {"test": own[0][:most], "dev": own[1]}
        write_task(folder, f"mmlu/default/mmlu_{subject}.yaml", splits)
    group = {
        "group": "mmlu",
        "task": [f"mmlu_{subject}" for subject in subjects],
        "aggregate_metric_list": [{"metric": "acc", "weight_by_size": True}],
        "metadata": {"version": 2},
    }
    (folder / "mmlu.yaml").write_text(yaml.safe_dump(group), encoding="utf-8")


def write_arc(folder: Path, test: Rows, train: Rows) -> None:
    write_task(folder, "arc/arc_easy.yaml", {"test": test, "train": train}, validation_split=None)


def read_rows(path: Path) -> Rows:
    with path.open(encoding="utf-8") as lines:
        return list(map(json.loads, lines))


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    write_mmlu(out, read_rows(data / "mmlu/test.jsonl"), read_rows(data / "mmlu/dev.jsonl"))
    write_arc(out, *(read_rows(data / f"arc-easy/{split}.jsonl") for split in ("test", "train")))
