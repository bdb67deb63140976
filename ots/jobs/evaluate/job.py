"""All that one evaluation is asked to do, and refusing what it cannot before any model works."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ots.certify.counting import auto_miss, fewest_rows
from ots.errors import OtsError
from ots.jobs.evaluate.custom import Calibrator, Metric
from ots.jobs.evaluate.describe import Invocation
from ots.jobs.picks import with_remembered_picks
from ots.learn.dataset import FOLDS
from ots.questions import Score, question_fingerprint
from ots.rules.featurizer import Featurizer
from ots.rules.promises import Miss, Promise
from ots.settings import Settings
from ots.sources.source import Source
from ots.tables.cells import header_key, label_key, listed
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec
from ots.tables.task import BEYOND_LIMIT, Task

_log = logging.getLogger(__name__)
AUTO_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# Finding a model may download it, so that waits until the rows have been checked.
OpenSource = Callable[[], Source]


@dataclass(frozen=True)
class Job:
    data: Any
    specs: Mapping[str, QuestionSpec]  # By label column.
    fields: Fields
    model: OpenSource | Literal["columns", "none"]
    settings: Settings
    limit: int | None = None
    name: str | None = None
    credit: str | None = None
    calibrators: Mapping[str, Calibrator] = field(default_factory=dict)
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    transfer_tasks: Sequence[Task] = ()
    transfer_models: Sequence[OpenSource] = ()
    invocation: Invocation | None = None
    as_several: bool = False  # Whether even a lone question is saved in a folder of its own.

    @property
    def inputs(self) -> list[Path]:
        """The files that saving must not replace."""
        is_file = isinstance(self.data, str | PathLike)
        return [Path(self.data).expanduser().resolve()] if is_file else []

    @property
    def has_model(self) -> bool:
        return callable(self.model)

    @property
    def encoder(self) -> str | None:
        """A head loads its encoder by this name, from wherever it is served."""
        if (name := self.settings.encoder) == "auto":
            return AUTO_ENCODER if self.model == "none" else None
        if name and (folder := Path(name).expanduser()).is_dir():
            return str(folder.resolve())
        return fspath(name) if name else None

    def load(self, *, keep_unlabelled: bool = False) -> dict[str, Task]:
        _check_job(self)
        tasks = load_tasks(
            self.data,
            self.specs,
            self.fields,
            optional=[] if self.has_model or self.encoder else self.fields.document_at,
            keep_unlabelled=keep_unlabelled,
            limit=self.limit,
            seed=self.settings.seed,
            name=self.name,
            credit=self.credit,
        )
        tasks = {
            key: with_remembered_picks(task, self.settings.cache_dir) for key, task in tasks.items()
        }
        for note in dict.fromkeys(note for task in tasks.values() for note in task.notes):
            _log.warning("%s", note)
        return tasks

    def featurizer(self) -> Featurizer:
        return Featurizer(self.model() if callable(self.model) else None, self.settings.cache_dir)


def _check_job(job: Job) -> None:
    settings = job.settings
    for name, spec in job.specs.items():
        if spec.is_multi and (job.calibrators or job.metrics):
            raise OtsError(
                f"{name!r} has several labels a row, and its summary has no table of methods for "
                "a calibrator or a metric of your own.",
                "Leave those out, or ask about one label with a noul.",
            )
        if spec.given and job.model != "columns":
            raise OtsError(
                f"{name!r} has both a model and {spec.given.holds} to answer it.",
                f"Leave out {{{spec.given.columns[0].setting}}}, or {{columns_alone}}.",
            )
        if not (job.has_model or spec.given or (job.model == "none" and job.encoder)):
            raise OtsError(
                f"Nothing answers {name!r}.",
                "Give {model}, or name the columns with its probabilities in {probability}, or "
                "with its answers in {answer}.",
            )
        labels = set(map(header_key, spec.raters or spec.label))
        if shared := [at for at in spec.given_at if labels & set(map(header_key, at.names))]:
            raise OtsError(
                f"The column {shared[0].names[0]!r} holds both the labels and a system's answers, "
                "so that system would be marked against itself.",
                f"Name another column with {{{shared[0].setting}}}.",
            )
    if job.encoder and settings.head == "never":
        raise OtsError("An encoder only feeds the head, and head is never. Leave one of them out.")
    if settings.examples and not job.has_model:
        raise OtsError("Examples are shown to a model, and there is none. Leave them at 0.")
    if job.calibrators and (settings.head == "only" or job.model == "none"):
        raise OtsError(
            "This run reads no probabilities for a calibrator to correct.",
            "Use a model, with {head=auto}.",
        )
    if job.model == "columns":
        check_head(job, has_states=False)


def check_head(job: Job, *, has_states: bool) -> None:
    head = job.settings.head
    if not has_states and (head == "only" or (head == "always" and not job.encoder)):
        raise OtsError(
            f"head={head} needs hidden states, and only a local model gives them.",
            "Use one, or set {head=auto} and {encoder=sentence-transformers/all-mpnet-base-v2}.",
        )


def check_tasks(job: Job, tasks: Mapping[str, Task]) -> None:
    settings = job.settings
    if settings.tolerance and not any(task.type == "score" for task in tasks.values()):
        raise OtsError("tolerance counts levels, and only a score has them. Leave it at 0.")
    asking: dict[str, str] = {}
    for name, task in tasks.items():
        _check_task(job, name, task)
        if task.only_question and job.model != "columns":
            fingerprint = question_fingerprint(task.only_question, settings.orders or "balanced")
            if (twin := asking.setdefault(fingerprint, name)) != name:
                raise OtsError(
                    f"{twin!r} and {name!r} ask the very same question, and a calibration holds "
                    "one answer to it. Reword one, or run them apart."
                )
    check_promises(tasks, settings)


def _check_task(job: Job, name: str, task: Task) -> None:
    settings = job.settings
    if task.type == "score" and settings.tolerance >= max(map(len, task.options)) - 1:
        raise OtsError(
            f"With tolerance={settings.tolerance}, no answer to {name!r} could be wrong. Lower it."
        )
    if not task.has_documents and (job.encoder or settings.head == "only"):
        raise OtsError(
            "A head from an encoder or head=only needs a document.", "Name its column in {state}."
        )
    if job.calibrators and "judgements" in task.given:
        raise OtsError(
            f"The answers to {name!r} are no probabilities for a calibrator to correct.",
            "Leave the calibrators out.",
        )
    if task.only_question:
        return
    if "judgements" in task.given and len(set(map(len, task.options))) > 1:
        raise OtsError(
            f"The rows of {name!r} have different numbers of options, and learning from other "
            "systems' answers needs the same number in every row.",
            "Run the rows with each number of options apart.",
        )
    if job.model == "none":
        raise OtsError(
            "An encoder alone learns one question for all rows, and these each have their own.",
            "Give a language model in {model}.",
        )
    if settings.head == "only":
        raise OtsError(
            "head=only needs one question for all rows, and these each have their own.",
            "Use {head=auto}.",
        )


def check_can_fit(task: Task) -> None:
    """Refuse before the model runs."""
    rows, groups, what = len(task), task.group_count, f"{task.name} ({task.spec.name})"
    if groups < FOLDS:
        linked = f", in {groups} groups of rows that belong together" if groups < rows else ""
        remedy = "Raise {limit}" if BEYOND_LIMIT in task.left_out else "Label more rows"
        raise OtsError(
            f"{what} has {rows:,} usable rows{linked}, and scoring a correction out of sample "
            f"needs {FOLDS} independent groups.",
            f"{remedy}: certifying 5% error takes {fewest_rows(0.05, 'cross')} at the very least.",
        )
    if len(np.unique(task.labels)) < 2 and not task.spec.part:  # One unused label stops no multi.
        if len({names[task.labels[0]] for names in task.options}) > 1:
            raise OtsError(
                f"The right answer is option {task.labels[0] + 1} in every row of {task.name}, "
                "so a position alone would score perfectly. Shuffle each row's options."
            )
        raise OtsError(
            f"Every row of {what} has the label "
            f"{(task.label_names or task.options[0])[task.labels[0]]!r}, and one class alone "
            "cannot show what a probability means. Add rows with another label."
        )


def promise_for(task: Task, settings: Settings) -> Promise:
    tolerance = settings.tolerance if task.type == "score" else 0
    miss: Miss | None = None
    if isinstance(settings.miss, float):
        miss = settings.miss if settings.miss < 1 else None
    elif named := _limits_named(task, settings):
        miss = {option: limit for option, limit in named.values() if limit < 1}
    elif task.has_classes:
        drawn = ~task.picked | task.picked.all()  # Only these show how common each class is.
        miss = auto_miss(tolerance, task.labels[drawn], task.groups[drawn])
    return Promise(risk=settings.risk, miss=miss or None, tolerance=tolerance)


def guards_classes(task: Task, settings: Settings, promise: Promise) -> bool:
    """Whether answers that swallow a class are held back. One number for `miss` settles it all."""
    by_default = not isinstance(settings.miss, float) and not isinstance(promise.miss, float)
    if task.spec.part and _limits_named(task, settings):
        return False  # So does one number for a label of a multi.
    return by_default and promise.risk < 1 and task.has_classes


def check_promises(tasks: Mapping[str, Task], settings: Settings) -> None:
    miss = settings.miss
    if isinstance(miss, Mapping):
        known = {key for task in tasks.values() for key in _limits_named(task, settings)}
        if unknown := [key for key in miss if key not in known]:
            labels = [name for task in tasks.values() for name in _labels_of(task)]
            raise OtsError(
                f"miss names {listed(unknown)}, and the labels are {listed(labels)}.",
                "Name one of those in {miss}.",
            )
    for name, task in tasks.items():
        if not task.has_classes and isinstance(miss, float) and miss < 1:
            raise OtsError(
                "miss needs the same options in every row, and these each have their own. Leave "
                "it at auto."
            )
        named = _limits_named(task, settings) if isinstance(miss, Mapping) else miss != "auto"
        if settings.risk == 1 and not (named and promise_for(task, settings).miss):
            raise OtsError(
                f"A risk of 1 turns that promise off, and nothing else is promised for {name!r}.",
                "Give {miss} a share for one of its labels, or lower {risk}.",
            )


def _labels_of(task: Task) -> list[str]:
    return [task.spec.part.label] if task.spec.part else task.label_names or task.options[0]


def _limits_named(task: Task, settings: Settings) -> dict[object, tuple[str, float]]:
    """The keys of `miss` that name this question's labels, each with its option and its limit."""
    if not (isinstance(miss := settings.miss, Mapping) and task.has_classes):
        return {}
    options = task.options[0]
    spellings: list[list[object]] = [[*options]]
    if task.type == "noul":
        spellings += [["false", "true"]]
    if isinstance(task.only_question, Score):
        spellings += [[*task.only_question.criteria]]
    spellings += [[*(task.label_names or options)]]  # The last has the final say.
    option_of = {
        label_key(word): option
        for own in spellings
        for word, option in zip(own, options, strict=True)
    }
    if task.spec.part:  # A label's own name stands for the rows that have it.
        option_of[label_key(task.spec.part.label)] = "yes"
    named = (key for key in miss if label_key(key) in option_of)
    return {key: (option_of[label_key(key)], miss[key]) for key in named}
