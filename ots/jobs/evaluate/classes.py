"""Where the errors are: by class, by answer, and row by row."""

from collections import Counter

import numpy as np

from ots.arrays import Indices
from ots.batch import Example
from ots.certify import curves
from ots.certify.counting import Outcomes
from ots.questions import as_text
from ots.results.calibration import AnswerErrors, Classes, ConfidentError, RowToCheck
from ots.rules.promises import ClassCount, count_by_class
from ots.stats import metrics
from ots.stats.metrics import Sample
from ots.tables.schema import option_words
from ots.tables.task import Task

_ERRORS_SHOWN = 15
_TEXT_CHARACTERS = 400


def class_names(task: Task) -> list[str]:
    """Where each row has its own options there are no classes, and they go by position."""
    if not task.has_classes:
        return [f"option {at}" for at in range(1, task.offered.shape[1] + 1)]
    return task.label_names or option_words(task.examples[0].question)


def describe_classes(task: Task, sample: Sample) -> Classes | None:
    """Confusions, and each class's reliability."""
    if task.type == "noul" or not task.has_classes:
        return None
    reliability = [
        curves.reliability(shares, (sample.labels == at).astype(float), sample.groups).bins
        for at, shares in enumerate(np.exp(sample.logprobs).T)
    ]
    pairs = Counter(zip(sample.labels.tolist(), sample.predicted.tolist(), strict=True))
    confusion = [(truth, answer, count) for (truth, answer), count in sorted(pairs.items())]
    return Classes(names=class_names(task), confusion=confusion, reliability=reliability)


def thin_classes(task: Task) -> dict[str, int]:
    """The classes with too few rows for an interval of AUC, and their rows."""
    thin = metrics.thin_classes(task.labels, task.groups)
    return {class_names(task)[at]: int((task.labels == at).sum()) for at in thin}


def count_by_option(task: Task, rows: Indices, outcomes: Outcomes) -> dict[str, ClassCount]:
    if not task.has_classes:
        return {}
    return count_by_class(task.options[0], task.labels[rows], *outcomes.take(rows))


def errors_by_answer(task: Task, rows: Indices, outcomes: Outcomes) -> list[AnswerErrors]:
    (_, wrong, answers), groups = outcomes.take(rows), task.groups[rows]
    return [
        AnswerErrors(
            answer=class_names(task)[answer],
            **dict(curves.share_with_band(wrong[answers == answer], groups[answers == answer])),
        )
        for answer, _ in Counter(answers.tolist() if task.has_classes else []).most_common()
    ]


def confident_errors(task: Task, sample: Sample, *, with_text: bool) -> list[ConfidentError]:
    return [
        ConfidentError(
            label=words[sample.labels[row]],
            answer=words[sample.predicted[row]],
            probability=float(np.exp(sample.logprobs[row].max())),
            **_shown(task, task.examples[row], with_text),
        )
        for row in _surest_errors(sample)
        for words in [option_words(task.examples[row].question)]
    ]


def rows_to_relabel(task: Task, sample: Sample, seed: int, *, with_text: bool) -> list[RowToCheck]:
    """The surest errors among as many other rows, in the file's order, and with no answer shown.

    Labels that are changed to agree with the answers would make the certificate worthless.
    """
    errors = _surest_errors(sample)
    right = np.flatnonzero(sample.right)
    others = np.random.default_rng([seed, 3]).permutation(right)[: len(errors)]
    rows = np.sort(np.concatenate([errors, others]))
    return [RowToCheck(**_shown(task, task.examples[row], with_text)) for row in rows]


def _surest_errors(sample: Sample) -> Indices:
    wrong = np.flatnonzero(~sample.right)
    return wrong[np.argsort(-sample.logprobs.max(axis=1)[wrong], kind="stable")][:_ERRORS_SHOWN]


def _shown(task: Task, example: Example, with_text: bool) -> dict[str, str]:
    shown = {"place": example.place.removeprefix(f"{task.source}, ")}
    if with_text:
        text = as_text(example.document)
        if not task.only_question:
            text = f"{as_text(example.question.instructions)} | {text}"
        if len(text) > _TEXT_CHARACTERS:
            text = text[:_TEXT_CHARACTERS] + "..."
        shown["text"] = text
    return shown
