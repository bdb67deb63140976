"""The one path from labelled rows to results, for Python and for the command."""

import logging
from collections.abc import Mapping
from pathlib import Path

from ots.errors import Message, OtsError
from ots.jobs.evaluate import checks
from ots.jobs.evaluate.evidence import Evidence, add_encoder, from_columns, from_encoder, from_model
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.multi import parts_of, study_labels
from ots.jobs.evaluate.prefaces import with_examples
from ots.jobs.evaluate.result import Evaluation
from ots.jobs.evaluate.study import study
from ots.jobs.evaluate.transfer import add_other_model, add_other_tasks
from ots.jobs.picks import with_remembered_picks
from ots.jobs.settings import AUTO_ENCODER
from ots.sources.collect import Collector
from ots.sources.encoder import EncoderSource
from ots.sources.kinds import kind_of
from ots.tables.cells import listed
from ots.tables.examples import Task
from ots.tables.load import load_tasks

_log = logging.getLogger(__name__)


def run(job: Job) -> Evaluation:
    tasks, notes = load(job)
    gathered = gather(job, tasks)
    for key, evidence in gathered.items():
        evidence.notes += notes[key]
    finished = {}
    for key, asked in job.asked.items():
        if asked.is_multi:
            finished[key] = study_labels(parts_of(asked, gathered.values()), asked, job)
        else:
            finished[key] = study(gathered[key], job)
    rules = [rule for each in finished.values() for rule in each.rules]
    return Evaluation(
        finished,
        as_calibration(next(iter(gathered.values())), rules),
        index=job.data.index if hasattr(job.data, "iloc") else None,
        source=job.path,
        as_several=job.as_several or len(finished) > 1,
    )


def load(job: Job) -> tuple[dict[str, Task], dict[str, list[str]]]:
    """Each question's rows, and notes on them for its report."""
    checks.check_job(job)
    tasks = load_tasks(
        job.data,
        job.asked,
        job.fields,
        limit=job.limit,
        seed=job.settings.seed,
        name=job.name,
        credit=job.credit,
        every_row=job.for_shares,
        need_state=job.has_model or job.encoder is not None,
    )
    notes = {}
    for key, loaded in tasks.items():
        tasks[key], notes[key] = with_remembered_picks(loaded, job.settings.cache_dir)
        notes[key] += _label_note(loaded)
    for note in dict.fromkeys(note for own in notes.values() for note in own):
        _log.warning("%s", note)
    return tasks, notes


def _label_note(task: Task) -> list[str]:
    if not task.unused_labels:
        return []
    note = Message(
        f"The labels were read from the column {task.label_column!r} alone, which is the first of "
        f"those named that the table has. It also has {listed(list(task.unused_labels))}.",
        "If these are several people's labels, list them in {raters} to use their majority.",
    )
    return [note.worded("key")]  # Only the configuration can list several label columns.


def gather(job: Job, labelled: Mapping[str, Task]) -> dict[str, Evidence]:
    """All that the sources say of the labelled rows."""
    examples, seed = job.settings.examples, job.settings.seed
    tasks = {key: with_examples(task, examples, seed) for key, task in labelled.items()}
    checks.check_tasks(job, tasks)
    return _gather(job, tasks)


def _gather(job: Job, tasks: Mapping[str, Task]) -> dict[str, Evidence]:
    """Every model is found before any works, and only one is in memory at a time."""
    head, orders, cache_dir = job.settings.head, job.settings.orders, job.settings.cache_dir
    encoder = EncoderSource(job.encoder) if job.encoder else None
    others = [] if head == "only" else [each() for each in job.transfer_models]
    if callable(job.model):
        with Collector(job.model(), cache_dir) as collector:
            checks.check_head(job, has_states="states" in collector.gives)
            gathered = from_model(tasks, collector, orders, head, job.settings.effort)
            for evidence in _with_logits(gathered):
                add_other_tasks(evidence, job.transfer_tasks, collector)
    elif encoder and job.model == "none":
        with Collector(encoder, cache_dir) as collector:
            return from_encoder(tasks, collector, orders)
    else:
        gathered = {key: from_columns(task, _title(task), orders) for key, task in tasks.items()}
    for other in others:
        with Collector(other, cache_dir) as collector:
            add_other_model(_with_logits(gathered), collector)
    if encoder:
        with Collector(encoder, cache_dir) as collector:
            add_encoder(list(gathered.values()), collector)
    elif job.settings.encoder == "auto" and head != "never":
        _try_auto_encoder(gathered, cache_dir)
    return gathered


def _try_auto_encoder(gathered: Mapping[str, Evidence], cache_dir: Path) -> None:
    """It joins a local model on a fixed question. Nobody asked for it, so it stops no run."""
    suited = [
        each
        for each in gathered.values()
        if kind_of(each.answered.identity) == "local"
        and each.task.only_question
        and each.task.has_documents
    ]
    if not suited:
        return
    try:
        with Collector(EncoderSource(AUTO_ENCODER), cache_dir) as collector:
            add_encoder(suited, collector)
    except OtsError as error:
        cause = "The sentence encoder could not be used, so the run went on without it."
        _log.warning(Message(f"{cause} {error.cause}", "To skip it, set {encoder=null}."))
        for each in suited:
            each.notes.append(cause)


def _with_logits(gathered: Mapping[str, Evidence]) -> list[Evidence]:
    return [each for each in gathered.values() if each.has_logits]


def _title(task: Task) -> str:
    if task.systems:
        names = task.systems.names
        return f"column {names[0]}" if len(names) == 1 else f"columns {', '.join(names)}"
    column = task.probability_columns
    return f"column {column}" if isinstance(column, str) and not task.part else "columns"
