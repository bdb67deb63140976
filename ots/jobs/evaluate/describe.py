"""What every study reports about its task, its model, its readouts and its prompt."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ots.backends.models import BACKENDS, ModelIdentity
from ots.certify.promises import fewest_rows
from ots.errors import OtsError
from ots.questions import Orders, Score, as_text
from ots.reading.prompt import MESSAGE_SLOT, PROMPT_VERSION, example_prompt
from ots.reading.readout import LOW_RAW_MASS, Item, Readout
from ots.reading.rotations import reading_orders, reorder
from ots.results.common import (
    FORMAT_VERSION,
    Label,
    ModelSummary,
    Provenance,
    RawMass,
    RunSummary,
    TaskSummary,
    hardware,
)
from ots.rules.origin import DocumentTokens
from ots.sources.collect import Collected, Collector
from ots.sources.kinds import kind_of
from ots.sources.pace import Pace
from ots.tables.cells import label_key
from ots.tables.examples import BEYOND_LIMIT, Task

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
    pace: Pace = Pace()

    @classmethod
    def by(cls, collector: Collector, collected: Collected) -> Self:
        identity = collector.identity.model_copy(
            update={"name": shareable(collector.identity.name)}
        )
        summary = RunSummary(**collected.summary())
        return cls(
            collector.title, identity, collector.notes, collected.readouts, summary, collector.pace
        )


def shareable(name: str) -> str:
    """Results are passed around, and a folder's full path says where somebody keeps things."""
    return Path(name).name if Path(name).is_absolute() else name


def describe_run(
    study: str,
    task: Task,
    answered: Answered,
    first: Item,
    *,
    seed: int,
    with_text: bool,
    invocation: Invocation | None,
) -> dict[str, Any]:
    """The fields of `Results`. `first` is how the first row was asked."""
    model, question = answered.identity, task.only_question
    masses = np.array([each.raw_mass for each in answered.readouts if each.raw_mass is not None])
    return {
        "format_version": FORMAT_VERSION,
        "study": study,
        "task": TaskSummary(
            name=task.name,
            type=task.type,
            rows=len(task.examples),
            groups=task.group_count,
            source=task.source,
            credit=task.credit,
            left_out=task.left_out,
            data_sha256=task.digest,
            label=task.label_column,
            raters=list(task.raters) or None,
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
        "provenance": _provenance(model.backend, first.orders, seed, invocation),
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


def _provenance(
    backend: str, orders: Orders, seed: int, invocation: Invocation | None
) -> Provenance:
    versions = {"python": platform.python_version(), "ots": version("typesafe-local")}
    return Provenance(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        hardware=hardware(),
        versions=versions | ({backend: version(backend)} if backend in BACKENDS else {}),
        prompt_version=PROMPT_VERSION,
        orders=orders,
        seed=seed,
        flags=invocation.flags if invocation else None,
        overrides=invocation.overrides if invocation else None,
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
        prompt = example_prompt(template, state, item.question, item.orders, item.wants, preface)
        return prompt.removesuffix(_BEGUN_REPLY)
    shown = reorder(item.question, reading_orders(item.question, item.orders)[0])
    return f"State: {state}\n\nQuestion: {shown.model_dump_json(exclude_none=True)}"


def document_tokens(readouts: Sequence[Readout]) -> DocumentTokens | None:
    counts = [each.state_tokens for each in readouts if each.state_tokens is not None]
    if not counts:
        return None
    return DocumentTokens(shortest=min(counts), median=int(np.median(counts)), longest=max(counts))


def check_can_fit(task: Task, least_groups: int) -> None:
    """Refuse before the model runs."""
    rows, groups, what = len(task.examples), task.group_count, f"{task.name} ({task.label_column})"
    if groups < least_groups:
        linked = f", in {groups} groups of rows that belong together" if groups < rows else ""
        remedy = "Raise {limit}" if BEYOND_LIMIT in task.left_out else "Label more rows"
        raise OtsError(
            f"{what} has {rows:,} usable rows{linked}, and scoring a correction out of sample "
            f"needs {least_groups} independent groups.",
            f"{remedy}: certifying 5% error takes {fewest_rows(0.05, 'cross')} at the very least.",
        )
    if len(np.unique(task.labels)) < 2 and not task.part:  # One unused label stops no multi.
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
