"""Labelled rows that the prompt shows before every document."""

from dataclasses import replace

import numpy as np

from ots.certify.split import FIT_SHARE
from ots.errors import OtsError
from ots.questions import as_text
from ots.reading.prompt import word_preface
from ots.tables.examples import Example, Task
from ots.tables.load import sample_order

_POOL = 200


def with_examples(task: Task, count: int, seed: int) -> Task:
    """The task without the groups of the rows that are shown, which no score or test may see."""
    if not count:
        return task
    if 2 * count > task.group_count:
        raise OtsError(
            f"{count} examples would take over half of the {task.group_count} independent rows of "
            f"{task.name}.",
            "Lower {examples}.",
        )
    of_group: dict[int, Example] = {}
    for at in sample_order(len(task.examples), seed):
        of_group.setdefault(task.examples[at].group, task.examples[at])
    pool = list(of_group.values())[
        : max(count, min(int(task.group_count * FIT_SHARE) - count, _POOL))
    ]
    # One of each label before a second of any, or a rare class would seldom be shown.
    turns = [sum(other.label == row.label for other in pool[:at]) for at, row in enumerate(pool)]
    shown = [pool[at] for at in sorted(np.argsort(turns, kind="stable")[:count])]
    gone = {row.group for row in shown}
    kept = [row for row in task.examples if row.group not in gone]
    return replace(
        task,
        examples=kept,
        left_out=task.left_out | {"as examples in the prompt": len(task.examples) - len(kept)},
        preface=word_preface(
            [(as_text(row.document), row.question, row.label or 0) for row in shown]
        ),
        digest_with_shown=task.digest,
        consulted=frozenset(row.group for row in pool),
        shown=tuple(row.document for row in shown),
    )
