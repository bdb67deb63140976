"""Refuse what an evaluation cannot do, before any model works."""

from collections.abc import Mapping
from numbers import Integral

from ots.errors import OtsError
from ots.jobs.evaluate.describe import check_can_fit
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.promising import check_promises
from ots.learn.folds import FOLDS
from ots.questions import question_fingerprint
from ots.rules.panel import Systems
from ots.tables.asked import Asked
from ots.tables.cells import header_key
from ots.tables.examples import Task


def check_job(job: Job) -> None:
    settings = job.settings
    if not isinstance(job.limit, Integral | None):
        raise OtsError(f"limit is {job.limit!r}. It should be a valid integer.")
    for name, asked in job.asked.items():
        if asked.is_multi and (job.calibrators or job.metrics):
            raise OtsError(
                f"{name!r} has several labels a row, and its summary has no table of methods for "
                "a calibrator or a metric of your own.",
                "Leave those out, or ask about one label with a noul.",
            )
        if asked.systems:
            _check_systems(job, name, asked, asked.systems)
        elif job.model != "columns" and asked.probability:
            raise OtsError(
                f"{name!r} has both a model and probabilities to answer it.",
                "Leave out {probability}, or {columns_alone}.",
            )
        elif not (job.has_model or asked.probability or (job.model == "none" and job.encoder)):
            raise OtsError(
                f"Nothing answers {name!r}.",
                "Give {model}, or name the columns with its probabilities in {probability}, or "
                "with its answers in {answer}.",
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


def _check_systems(job: Job, name: str, asked: Asked, systems: Systems) -> None:
    if job.model != "columns":
        raise OtsError(
            f"{name!r} has both a model and other systems' answers to answer it.",
            "Leave out {answer}, or {columns_alone}.",
        )
    if asked.probability:
        raise OtsError(
            f"{name!r} has both probabilities and answers from other systems.",
            "Leave out {probability} or {answer}.",
        )
    if job.calibrators:
        raise OtsError(
            f"The answers to {name!r} are no probabilities for a calibrator to correct.",
            "Leave the calibrators out.",
        )
    labels = set(map(header_key, asked.raters or asked.label))
    if shared := [column for column in systems.names if header_key(column) in labels]:
        raise OtsError(
            f"The column {shared[0]!r} holds both the labels and a system's answers, so that "
            "system would be marked against itself.",
            "Name another column with {answer}.",
        )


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
        if not job.for_shares:  # Labels of one class still bound a rare class's share.
            check_can_fit(task, FOLDS)
        _check_task(job, name, task)
        if task.only_question and job.model != "columns":
            fingerprint = question_fingerprint(task.only_question, settings.orders)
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
    if task.only_question:
        return
    if task.systems and len(set(map(len, task.options))) > 1:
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
