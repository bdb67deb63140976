"""One run from end to end: settings -> `evaluate`, or a research study -> its folder."""

import os
from dataclasses import replace
from pathlib import Path

from experiments.settings import RunSettings
from experiments.studies import length, order
from ots.errors import OtsError
from ots.jobs.estimate.api import run_shares
from ots.jobs.evaluate.api import run
from ots.jobs.evaluate.benchmark import run_benchmark
from ots.jobs.evaluate.describe import Answered, Invocation, describe_run
from ots.jobs.evaluate.job import Job
from ots.jobs.returned import write_run
from ots.report.document import Document
from ots.report.writing import print_report
from ots.results.files import STUDIES, planned_files, replacing_run, run_outputs
from ots.rules.featurizer import Recipe
from ots.sources.collect import Collector
from ots.tables.benchmark import LM_EVAL

# Each takes a task, a collector and its own section of the settings. A new study is one line here.
_RESEARCH = {"order": order.run, "length": length.run}


def run_study(
    settings: RunSettings,
    folder: Path,
    flags: list[str],
    overrides: list[str],
    *,
    force: bool = False,
) -> None:
    invocation = Invocation(list(map(_relative, flags)), list(map(_relative, overrides)))
    study = _research if settings.study.name in _RESEARCH else _evaluation
    print_report(study(settings, folder, invocation, force), folder)


def check_folder(settings: RunSettings, folder: Path, *, force: bool) -> None:
    """Refuse now what saving would refuse once the model has worked."""
    study = settings.study.name
    several = settings.task.questions if study == "calibration" else None
    outputs = run_outputs(folder, force=force, inputs=_inputs(settings))
    outputs.check(planned_files(folder, study, several or ()))


def _inputs(settings: RunSettings) -> list[Path]:
    data = (task.data() for task in [settings.task, *settings.transfer.tasks])
    return [each for each in data if isinstance(each, Path)]


def _evaluation(
    settings: RunSettings, folder: Path, invocation: Invocation, force: bool
) -> Document:
    task, specs, kind = settings.task, settings.task.specs(), settings.model.kind
    types = {each.type for each in specs.values() if not each.is_multi}
    job = Job(
        task.data(),
        specs,
        task.fields,
        kind if kind == "columns" or kind == "none" else settings.model_of(settings.model).source,
        settings.resolved,
        limit=task.limit,
        name=task.title,
        credit=task.credit,
        transfer_models=[
            settings.model_of(model).source
            for model in settings.transfer.models
            if model != settings.model
        ],
        invocation=invocation,
        as_several=bool(task.questions),
    )
    if settings.study.name == "shares":
        return run_shares(job).publish(folder, force=force)
    if job.has_model:
        others = [
            each
            for other in settings.transfer.tasks
            if types & {one.type for one in other.specs().values()}
            for each in other.load(job.settings.seed).values()
        ]
        job = replace(job, transfer_tasks=others)
    if task.source == LM_EVAL:
        benchmark = task.load_benchmark(job.settings.seed)
        return run_benchmark(job, benchmark).publish(folder, force=force)
    return run(job).publish(folder, force=force)


def _research(settings: RunSettings, folder: Path, invocation: Invocation, force: bool) -> Document:
    name, own = settings.study.name, settings.resolved
    task, *others = settings.task.load(own.seed, keep_unlabelled=name == "order").values()
    if own.examples:
        raise OtsError(f"study={name} shows no examples. Set readout.examples=0.")
    if others:
        raise OtsError(f"study={name} takes one question. Use task.question, not task.questions.")
    if name == "order":
        task = order.movable(task)
    with Collector(settings.model_of(settings.model).source(), own.cache_dir) as collector:
        collected, found = _RESEARCH[name](task, collector, settings.study, own)
    recipe = Recipe(own.orders or "balanced", bare=not task.has_documents)
    common = describe_run(name, task, Answered.by(collector, collected, recipe), own, invocation)
    with replacing_run(folder, force=force, inputs=_inputs(settings)) as draft:
        return write_run(STUDIES[name].model_validate(common | found), draft, folder)


def _relative(word: str) -> str:
    """Results are passed around, and a full path says where somebody keeps things."""
    key, equals, value = word.rpartition("=")
    return key + equals + os.path.relpath(value) if Path(value).is_absolute() else word
