"""One run from end to end: settings -> `evaluate`, or a research study -> its folder."""

import os
from functools import partial
from pathlib import Path

from experiments.model_settings import ModelSettings
from experiments.settings import Settings
from experiments.studies import length, order
from ots.cli.printing import print_report
from ots.errors import OtsError
from ots.evaluation import evaluate
from ots.jobs.evaluate.describe import Answered, Invocation, describe_run
from ots.report.document import Document
from ots.report.pages import run_page
from ots.report.writing import write_document
from ots.results.files import STUDIES, save_results
from ots.results.folders import planned_files, replacing_run, run_outputs
from ots.sources.cluster import Cluster
from ots.sources.collect import Collector
from ots.sources.source import Source

# Each takes a task, a collector and its own section of the settings. A new study is one line here.
_RESEARCH = {"order": order.run, "length": length.run}


def run_study(
    settings: Settings, folder: Path, flags: list[str], overrides: list[str], *, force: bool = False
) -> None:
    invocation = Invocation(list(map(_relative, flags)), list(map(_relative, overrides)))
    run = _research if settings.study.name in _RESEARCH else _calibration
    print_report(run(settings, folder, invocation, force), folder)


def check_folder(settings: Settings, folder: Path, *, force: bool) -> None:
    """Refuse now what saving would refuse once the model has worked."""
    study = settings.study.name
    several = None if study in _RESEARCH else settings.task.questions
    outputs = run_outputs(folder, force=force, inputs=_inputs(settings))
    outputs.check(planned_files(folder, study, several or ()))


def _inputs(settings: Settings) -> list[Path]:
    data = (task.data() for task in [settings.task, *settings.transfer.tasks])
    return [each for each in data if isinstance(each, Path)]


def source_of(model: ModelSettings, settings: Settings) -> Source:
    cluster = Cluster(**settings.ray.model_dump()) if settings.executor == "ray" else None
    return model.source(settings.budget.limits(), cluster)


def _calibration(settings: Settings, folder: Path, invocation: Invocation, force: bool) -> Document:
    task, asked, has_model = settings.task, settings.task.asked(), not settings.model.is_columns
    kinds = {each.type for each in asked.values()} if has_model else set()
    return evaluate(
        task.data(),
        asked,
        model=partial(source_of, settings.model, settings) if has_model else None,
        **task.model_dump(include={"state", "group", "id", "tag", "sheet", "limit", "credit"}),
        **settings.model_dump(include={"risk", "miss", "tolerance", "head", "encoder", "seed"}),
        name=task.title,
        **dict(settings.readout),
        text=settings.report.text,
        cache_dir=settings.cache.dir,
        _transfer_tasks=[
            each
            for other in settings.transfer.tasks
            if kinds & {one.type for one in other.asked().values()}
            for each in other.load(settings.seed).values()
        ],
        _transfer_models=[
            partial(source_of, model, settings)
            for model in settings.transfer.models
            if model != settings.model
        ],
        _invocation=invocation,
        _as_several=bool(task.questions),
    ).publish(folder, force=force)


def _research(settings: Settings, folder: Path, invocation: Invocation, force: bool) -> Document:
    name, seed, with_text = settings.study.name, settings.seed, settings.report.text
    task, *others = settings.task.load(seed, need_labels=name != "order").values()
    if settings.readout.examples:
        raise OtsError(f"study={name} shows no examples. Set readout.examples=0.")
    if others:
        raise OtsError(f"study={name} takes one question. Use task.question, not task.questions.")
    with Collector(source_of(settings.model, settings), settings.cache.dir) as collector:
        collected, found = _RESEARCH[name](task, collector, settings.study, seed, with_text)
    first, answered = (
        task.examples[0].item(settings.readout.orders),
        Answered.by(collector, collected),
    )
    common = describe_run(
        name, task, answered, first, seed=seed, with_text=with_text, invocation=invocation
    )
    results = STUDIES[name].model_validate(common | found)
    with replacing_run(folder, force=force, inputs=_inputs(settings)) as draft:
        save_results(results, draft)
        write_document(document := run_page(results, folder), draft)
    return document


def _relative(word: str) -> str:
    """Results are passed around, and a full path says where somebody keeps things."""
    key, equals, value = word.rpartition("=")
    return key + equals + os.path.relpath(value) if Path(value).is_absolute() else word
