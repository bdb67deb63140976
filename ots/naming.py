"""What each front end calls a setting.

A remedy is a sentence of our own in which `{group}` stands for a setting, and `{head=auto}` for a
setting with a value. A front end that lacks one of its settings leaves the sentence out.
"""

import re
from typing import Literal, NamedTuple

from ots.settings import KEYS

FrontEnd = Literal["key", "evaluate", "flag", "apply"]

_SETTING = re.compile(r"\{([a-z_]+)(?:=([^{}]+))?\}")
_NUMBER = re.compile(r"[\d.]+")


class Names(NamedTuple):
    """A name that ends in `=` is a Python keyword."""

    key: str | None = None  # In ots-run's configuration.
    evaluate: str | None = None
    flag: str | None = None  # Of ots-predict and ots-audit.
    apply: str | None = None  # In `predict` and `audit`.


def _everywhere(key: str) -> Names:
    name = key.rpartition(".")[2]
    return Names(key, f"{name}=", f"--{name.replace('_', '-')}", f"{name}=")


def _limit(of: str) -> Names:
    name = f"max_{of}_tokens"
    return Names(f"budget.{name}", name, f"--max-{of}-tokens", name)


def _ray(name: str) -> Names:
    own = f"the Cluster's {name}"
    return Names(f"ray.{name}", own, f"--ray-{name.replace('_', '-')}", own)


# The keys of `task` that have one name wherever they exist.
_OF_A_SOURCE = ("path", "benchmark", "shots", "include", "split", "subset")
_KEY_ALONE = (*_OF_A_SOURCE, "type", "question_column", "options_column")
_WHEN_FITTING = ("id", "tag", "limit", "labels_are", "confidence")
_EVERYWHERE = ("sheet", "encoding", "state", "group", "raters")

SETTINGS: dict[str, Names] = {
    **{name: Names(key, f"{name}=") for name, key in KEYS.items()},
    **{name: Names(f"task.{name}") for name in _KEY_ALONE},
    **{name: Names(f"task.{name}", f"{name}=") for name in _WHEN_FITTING},
    **{name: _everywhere(f"task.{name}") for name in _EVERYWHERE},
    "dataset_revision": Names("task.revision"),
    "label": Names("task.label", "the question's key", "--label", "label="),
    "multi": Names("task.type=multi", "type=multi (ots.Multi)"),
    "questions": Names("task.questions", "questions"),
    "question": Names("task.question", None, "--question", "question="),
    "options": Names("task.options", "the question's criteria"),
    "noul_labels": Names("task.options", "options=", "--option", "options="),
    "probability": Names("task.probability", "probabilities="),
    "answer": Names("task.answer", "answers="),
    "model": Names("model", "model=", "--model", "model="),
    "columns_alone": Names("use model=columns", "the model"),
    "url": Names("model.url", "the Server's url", "--url", "url="),
    "model_name": Names("model.name", "the Server's name", "--model", "model="),
    "server_revision": Names("model.revision", "the Server's revision"),
    "concurrency": Names("model.concurrency", "concurrency", "--concurrency", "concurrency="),
    "timeout": Names("model.timeout", "the Server's timeout", "--timeout", "timeout="),
    "backend": _everywhere("model.backend"),
    "dtype": _everywhere("model.dtype"),
    "cache_dir": Names("cache.dir", "cache_dir=", "--cache-dir", "cache_dir="),
    # Settings of the run that made a calibration, as a message of a later command names them.
    "refit_effort": Names("readout.effort", "effort=", "readout.effort", "effort="),
    "refit_head": Names("head", "head=", "head", "head="),
    "refit_model": Names("model", "model=", "model", "model="),
    "pick": Names(None, None, "--pick", "pick="),
    "journal": Names(None, "journal=", "--journal"),
    "random_share": Names(None, None, "--random-share", "random_share="),
    "first_sample": Names(
        "ots-predict FILE --pick 300 --label NAME", 'predict(data, pick=300, label="NAME")'
    ),
    "seed": _everywhere("seed"),
    "force": Names("--force", "force=True", "--force", "force=True"),
    **{f"max_{of}_tokens": _limit(of) for of in ("state", "question", "resident", "total")},
    **{name: _ray(name) for name in ("address", "workers", "cpus_per_worker", "gpus_per_worker")},
}


def word_remedy(remedy: str, front_end: FrontEnd | None) -> str | None:
    """None if the front end lacks one of its settings. With no front end, any keyword serves."""
    names = {setting: _name(setting, front_end) for setting, _ in _SETTING.findall(remedy)}
    if None in names.values():
        return None
    return _SETTING.sub(lambda match: _with_value(str(names[match[1]]), match[2]), remedy)


def _name(setting: str, front_end: FrontEnd | None) -> str | None:
    names = SETTINGS[setting]
    if front_end is None:
        return names.evaluate or names.apply
    return names[Names._fields.index(front_end)]


def _with_value(name: str, value: str | None) -> str:
    if value is None:
        return name
    if name.startswith("--"):
        return f"{name} {value}"
    if name.endswith("="):
        if value == "null":
            return f"{name}None"
        return name + (value if _NUMBER.fullmatch(value) else f'"{value}"')
    return f"{name}={value}"
