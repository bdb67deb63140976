"""What every study reports about its task, its model, its readouts and its prompt."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ots.backends.models import BACKENDS, ModelIdentity
from ots.prompting.prompt import MESSAGE_SLOT, PROMPT_VERSION, example_prompt
from ots.prompting.readout import LOW_RAW_MASS, Item, Readout
from ots.prompting.rotations import reading_orders, reorder
from ots.questions import Score, as_text
from ots.results import common
from ots.results.common import Label, ModelSummary, Provenance, RawMass, RunSummary, TaskSummary
from ots.rules.featurizer import Recipe
from ots.settings import Settings
from ots.sources.collect import Collected, Collector
from ots.sources.source import COLUMNS, columns_identity, kind_of
from ots.sources.work import Pace
from ots.tables.cells import label_key
from ots.tables.task import Task

_HIDDEN = "(left out of this report)"
_PROMPT_CHARACTERS = 4000
# A chat server applies its own template, so its prompt is shown as the messages that were sent.
_BEGUN_REPLY = "\n\n[assistant]\n"
_CHAT_TURNS = f"[user]\n{MESSAGE_SLOT}{_BEGUN_REPLY}"


class Invocation(NamedTuple):
    """What followed `ots-run`, so that a report can name its run and suggest the next."""

    flags: list[str]
    overrides: list[str]


class Answered(NamedTuple):
    """Who answered a task's rows, and what they said."""

    title: str
    identity: ModelIdentity
    notes: dict[str, str]
    readouts: list[Readout]
    summary: RunSummary
    recipe: Recipe = Recipe()  # How they were asked.
    pace: Pace = Pace()

    @classmethod
    def by_columns(cls, task: Task, recipe: Recipe) -> Self:
        title = task.spec.given.title if task.spec.given and not task.spec.part else COLUMNS
        logits = task.given.get("logits", np.zeros(task.offered.shape))
        rounded = int((np.isinf(logits) & task.offered).any(axis=1).sum())
        summary = RunSummary(
            rows_computed=0, rows_cached=0, readout_seconds=0, rows_rounded=rounded
        )
        return cls(title, columns_identity(title), {}, [], summary, recipe)

    @classmethod
    def by(cls, collector: Collector, collected: Collected, recipe: Recipe) -> Self:
        name = shareable(collector.identity.name)
        identity = collector.identity.model_copy(update={"name": name})
        said = collector.notes, collected.readouts, RunSummary(**collected.summary())
        return cls(collector.title, identity, *said, recipe, collector.pace)


def shareable(name: str) -> str:
    """Results are passed around, and a folder's full path says where somebody keeps things."""
    return Path(name).name if Path(name).is_absolute() else name


def describe_run(
    study: str, task: Task, answered: Answered, settings: Settings, invocation: Invocation | None
) -> dict[str, Any]:
    """The fields of `Results`."""
    first, with_text = answered.recipe.item(task.examples[0]), settings.text
    model, question = answered.identity, task.only_question
    masses = np.array([each.raw_mass for each in answered.readouts if each.raw_mass is not None])
    return {
        "format_version": common.FORMAT_VERSION,
        "study": study,
        "task": TaskSummary(
            name=task.name,
            type=task.type,
            rows=len(task),
            groups=task.group_count,
            source=task.source,
            credit=task.credit,
            left_out=task.left_out,
            data_sha256=task.digest,
            label=task.spec.name,
            raters=list(task.spec.raters) or None,
            question=as_text(question.instructions) if question else None,
            labels=_labels(task),
            data_sha256_with_examples=task.digest_with_shown,
            has_documents=task.has_documents,
            near_duplicates=task.near_duplicates,
        ),
        "model": ModelSummary(
            **dict(model) | {"name": answered.title},
            repo=model.name,
            answered_by=answered.notes.get("answered_by"),
        ),
        "run": answered.summary,
        "raw_mass": RawMass(
            median=float(np.median(masses)), share_low=float(np.mean(masses < LOW_RAW_MASS))
        )
        if len(masses)
        else None,
        "prompt": _prompt(first, answered, with_text) if with_text or question else None,
        "provenance": _provenance(answered, settings, invocation),
    }


def _labels(task: Task) -> dict[str, Label] | None:
    if not (question := task.only_question):
        return None
    options = task.options[0]
    wordings = list(map(as_text, question.criteria)) if isinstance(question, Score) else options
    labels = {}
    for option, name, wording in zip(options, task.label_names or wordings, wordings, strict=True):
        # A level that has a description is worded as "name: description".
        spellings = label_key(wording), label_key(wording.partition(":")[0])
        is_plain = task.type == "noul" or label_key(name) in spellings
        labels[option] = Label(name=name, meaning=None if is_plain else wording)
    return labels


def _provenance(answered: Answered, settings: Settings, invoked: Invocation | None) -> Provenance:
    backend = answered.identity.backend
    versions = {"python": platform.python_version(), "ots": version("typesafe-local")}
    return Provenance(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        hardware=common.hardware(),
        versions=versions | ({backend: version(backend)} if backend in BACKENDS else {}),
        prompt_version=PROMPT_VERSION,
        orders=answered.recipe.orders,
        seed=settings.seed,
        ece_bins=settings.ece_bins,
        flags=invoked.flags if invoked else None,
        overrides=invoked.overrides if invoked else None,
    )


def _prompt(item: Item, answered: Answered, with_text: bool) -> str | None:
    if kind_of(answered.identity) in ("columns", "encoder"):
        return None
    state = as_text(item.document) if with_text else _HIDDEN
    if len(state) > _PROMPT_CHARACTERS:
        state = state[:_PROMPT_CHARACTERS] + " (shortened for this report)"
    preface = item.preface
    if preface and not with_text:
        preface = "(examples, left out of this report)\n\n"
    is_chat = answered.identity.backend == "openai"
    if template := _CHAT_TURNS if is_chat else answered.notes.get("template"):
        prompt = example_prompt(template, item._replace(document=state, preface=preface))
        return prompt.removesuffix(_BEGUN_REPLY)
    shown = reorder(item.question, reading_orders(item.question, item.orders)[0])
    return f"State: {state}\n\nQuestion: {shown.model_dump_json(exclude_none=True)}"
