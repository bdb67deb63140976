"""Labelled rows that the prompt shows before every document."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ots.batch import Example
from ots.certify.trials import FIT_SHARE
from ots.errors import OtsError
from ots.prompting.prompt import word_preface
from ots.questions import as_text
from ots.settings import Settings
from ots.tables.load import sample_order
from ots.tables.task import Task

_POOL = 200


def with_examples(tasks: Mapping[str, Task], settings: Settings) -> dict[str, Task]:
    """With labelled rows in the prompt. Their groups go, since no score or test may see them."""
    count, seed = settings.examples, settings.seed
    return {key: _showing(task, count, seed) if count else task for key, task in tasks.items()}


def _showing(task: Task, count: int, seed: int) -> Task:
    if 2 * count > task.group_count:
        raise OtsError(
            f"{count} examples would take over half of the {task.group_count} independent rows of "
            f"{task.name}.",
            "Lower {examples}.",
        )
    of_group: dict[int, Example] = {}
    for at in sample_order(len(task), seed):
        of_group.setdefault(task.examples[at].group, task.examples[at])
    pool = list(of_group.values())[
        : max(count, min(int(task.group_count * FIT_SHARE) - count, _POOL))
    ]
    # One of each label before a second of any, or a rare class would seldom be shown.
    turns = [sum(other.label == row.label for other in pool[:at]) for at, row in enumerate(pool)]
    shown = [pool[at] for at in sorted(np.argsort(turns, kind="stable")[:count])]
    gone = {row.group for row in shown}
    return replace(
        task.without(lambda row: row.group in gone, "as examples in the prompt"),
        preface=word_preface(
            [(as_text(row.document), row.question, row.label or 0) for row in shown]
        ),
        digest_with_shown=task.digest,
        consulted=frozenset(row.group for row in pool),
        shown=tuple(row.document for row in shown),
    )
