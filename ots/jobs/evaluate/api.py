"""`evaluate`: the one path from labelled rows to results, for Python and for the command."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from ots.engine import Engine
from ots.errors import OtsError, worded_for
from ots.jobs.evaluate import checks
from ots.jobs.evaluate.custom import Calibrator, Metric, check_custom
from ots.jobs.evaluate.describe import Invocation
from ots.jobs.evaluate.evidence import Evidence, HeadSetting, add_encoder, from_columns, from_model
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.evaluate.prefaces import with_examples
from ots.jobs.evaluate.result import Evaluation
from ots.jobs.evaluate.study import Study
from ots.jobs.evaluate.transfer import add_other_model, add_other_tasks
from ots.questions import Orders
from ots.sources.collect import Collector
from ots.sources.encoder import EncoderSource
from ots.sources.local import LocalSource
from ots.sources.source import Source
from ots.tables.asked import Asked, LabelsAre, Probability
from ots.tables.examples import Task
from ots.tables.fields import Fields
from ots.tables.load import load_tasks

Folder = str | PathLike[str]
# Finding a model may download it, so the command leaves that until the rows have been checked.
OpenSource = partial[Source]


@worded_for("evaluate")
def evaluate(
    data: Any,
    questions: Mapping[str, object],
    *,
    state: str | Sequence[str] | None = "text",
    model: Folder | Engine | OpenSource | None = None,
    probabilities: Mapping[str, Probability] | None = None,
    group: str | None = None,
    id: str | None = None,
    tag: str | None = None,
    sheet: str | None = None,
    limit: int | None = None,
    labels_are: LabelsAre = "auto",
    name: str | None = None,
    credit: str | None = None,
    risk: float = 0.05,
    miss: float | Literal["auto"] = "auto",
    tolerance: int = 0,
    head: HeadSetting = "auto",
    encoder: Folder | None = None,
    examples: int = 0,
    seed: int = 0,
    orders: Orders | None = None,
    revision: str | None = None,
    backend: str = "auto",
    dtype: str = "auto",
    text: bool = True,
    cache_dir: Folder = ".ots_cache",
    calibrators: Mapping[str, Calibrator] | None = None,
    metrics: Mapping[str, Metric] | None = None,
    _transfer_tasks: Sequence[Task] = (),
    _transfer_models: Sequence[OpenSource] = (),
    _invocation: Invocation | None = None,
    _as_several: bool = False,
) -> Evaluation:
    """Measure the answers to each question, correct them, and certify what can be automated.

    `data` is a DataFrame, a file's path or a `datasets.Dataset`. `questions` maps each label column
    to a `Noul`, `Choice` or `Score`. The answers come from `model` (a hub id, a folder or an
    `Engine`) reading the column `state`, or from `probabilities`, which maps each label column to
    a noul's P(yes) column or to each option's column. The other keywords are the config keys of
    the same names; those that start with an underscore are the command's own. Only the store in
    `cache_dir` is written. Whatever the caller can put right raises `OtsError`.
    """
    checks.check_values(
        risk=risk,
        miss=miss,
        tolerance=tolerance,
        head=head,
        examples=examples,
        seed=seed,
        orders=orders,
        limit=limit,
        labels_are=labels_are,
    )
    check_custom("calibrator", calibrators or {})
    check_custom("metric", metrics or {})
    asked = checks.as_asked(questions, probabilities, labels_are)
    checks.check_source(asked, has_model=model is not None, head=head, encoder=encoder is not None)
    tasks = load_tasks(
        data,
        asked,
        Fields(state, group, id, tag, sheet),
        limit=limit,
        seed=seed,
        name=name,
        credit=credit,
        need_state=model is not None or encoder is not None,
    )
    if examples and model is None:
        raise OtsError("Examples are shown to a model, and there is none. Leave them at 0.")
    tasks = {key: with_examples(task, examples, seed) for key, task in tasks.items()}
    orders = orders or (model.orders if isinstance(model, Engine) else "balanced")
    checks.check_tasks(
        tasks,
        orders if model is not None else None,
        miss=miss,
        tolerance=tolerance,
        head=head,
        encoder=encoder is not None,
        calibrators=bool(calibrators),
    )

    embedder = None if encoder is None else EncoderSource(_findable(encoder))
    others = [] if head == "only" else [each() for each in _transfer_models]
    if model is None:
        gathered = {
            key: from_columns(task, _title(asked[key]), orders) for key, task in tasks.items()
        }
    else:
        with Collector(_as_source(model, revision, backend, dtype), cache_dir) as collector:
            checks.check_head(head, "states" in collector.gives, encoder=encoder is not None)
            gathered = from_model(tasks, collector, orders, head)
            for evidence in _with_logits(gathered):
                add_other_tasks(evidence, _transfer_tasks, collector)
    for other in others:
        with Collector(other, cache_dir) as collector:
            add_other_model(_with_logits(gathered), collector)
    if embedder:
        with Collector(embedder, cache_dir) as collector:
            add_encoder(list(gathered.values()), collector)

    study = Study(
        risk,
        miss,
        tolerance,
        head,
        seed,
        text,
        group,
        calibrators or {},
        metrics or {},
        _invocation,
    )
    finished = {key: study.run(each) for key, each in gathered.items()}
    corrections = [rule for each in finished.values() for rule in each.rules]
    return Evaluation(
        finished,
        as_calibration(next(iter(gathered.values())), corrections),
        index=data.index if hasattr(data, "iloc") else None,
        source=Path(data).expanduser() if isinstance(data, str | PathLike) else None,
        as_several=_as_several or len(finished) > 1,
    )


def _as_source(
    model: Folder | Engine | OpenSource, revision: str | None, backend: str, dtype: str
) -> Source:
    if isinstance(model, partial):
        return model()
    if isinstance(model, Engine):
        return model.as_source()
    checks.check_model(model)
    return LocalSource(model, revision=revision, backend=backend, dtype=dtype)


def _with_logits(gathered: Mapping[str, Evidence]) -> list[Evidence]:
    return [each for each in gathered.values() if each.has_logits]


def _title(asked: Asked) -> str:
    return f"column {asked.probability}" if isinstance(asked.probability, str) else "columns"


def _findable(encoder: Folder) -> str:
    """A head loads its encoder by this name, from wherever it is served."""
    folder = Path(encoder).expanduser()
    return str(folder.resolve() if folder.is_dir() else encoder)
