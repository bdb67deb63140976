"""Where the errors are: by class, by answer, and row by row."""

from collections import Counter

import numpy as np

from ots.arrays import Indices
from ots.batch import Example
from ots.certify import curves
from ots.certify.counting import Outcomes
from ots.questions import MAX_OPTIONS, Score, as_text
from ots.results.calibration import AnswerErrors, Classes, ConfidentError, RowToCheck
from ots.rules.promises import ClassCount, count_by_class
from ots.stats import metrics
from ots.stats.metrics import Sample
from ots.tables.task import Task

_ERRORS_SHOWN = 15
_TEXT_CHARACTERS = 400


def _class_table(task: Task) -> tuple[list[str], Indices]:
    """The classes' names, and the class of each row's options (-1 for padding)."""
    question = task.only_question
    if question:
        names = task.options[0]
        if isinstance(question, Score):
            names = list(map(as_text, question.criteria))
        names = task.label_names or names
        return names, np.broadcast_to(np.arange(len(names)), (len(task), len(names)))
    index: dict[str, int] = {}
    table = np.full((len(task), max(map(len, task.options))), -1)
    for row, options in enumerate(task.options):
        table[row, : len(options)] = [index.setdefault(name, len(index)) for name in options]
    return [f"level {name}" if task.type == "score" else name for name in index], table


def describe_classes(task: Task, sample: Sample) -> Classes | None:
    """Confusions, and each class's reliability among the rows that offered it."""
    names, table = _class_table(task)
    if task.type == "noul" or len(names) > MAX_OPTIONS:
        return None
    rows = np.arange(len(table))
    truths, answers = table[rows, sample.labels], table[rows, sample.predicted]
    reliability = []
    for index in range(len(names)):
        offering, positions = np.nonzero(table == index)
        shares = np.exp(sample.logprobs[offering, positions])
        outcomes = (truths[offering] == index).astype(float)
        reliability.append(curves.reliability(shares, outcomes, sample.groups[offering]).bins)
    pairs = Counter(zip(truths.tolist(), answers.tolist(), strict=True))
    confusion = [(truth, answer, count) for (truth, answer), count in sorted(pairs.items())]
    return Classes(names=names, confusion=confusion, reliability=reliability)


def class_names(task: Task) -> list[str]:
    return _class_table(task)[0]


def thin_classes(task: Task) -> dict[str, int]:
    """The classes with too few rows for an interval of AUC, and their rows."""
    shared = task.has_classes
    return {
        class_names(task)[at] if shared else f"option {at + 1}": int((task.labels == at).sum())
        for at in metrics.thin_classes(task.labels, task.groups)
    }


def count_by_option(task: Task, rows: Indices, outcomes: Outcomes) -> dict[str, ClassCount]:
    """Among `rows`. Where rows have their own options, the commonest labels are kept."""
    automated, wrong, predicted = outcomes.take(rows)
    if task.has_classes:
        return count_by_class(task.options[0], task.labels[rows], automated, wrong, predicted)
    labels = [task.options[row][task.labels[row]] for row in rows]
    names = {name: at for at, (name, _) in enumerate(Counter(labels).most_common())}
    places = np.array([names[label] for label in labels])
    counts = count_by_class(list(names), places, automated, wrong)
    return dict(list(counts.items())[:MAX_OPTIONS])


def errors_by_answer(
    task: Task, rows: Indices, sample: Sample, wrong: np.ndarray
) -> list[AnswerErrors]:
    names, table = _class_table(task)
    answers = table[rows, sample.predicted]
    return [
        AnswerErrors(
            answer=names[answer],
            **dict(curves.share_with_band(wrong[chosen], sample.groups[chosen])),
        )
        for answer, _ in Counter(answers.tolist()).most_common(MAX_OPTIONS)
        for chosen in [answers == answer]
    ]


def confident_errors(task: Task, sample: Sample, *, with_text: bool) -> list[ConfidentError]:
    names, table = _class_table(task)
    predicted, top = sample.predicted, sample.logprobs.max(axis=1)
    return [
        ConfidentError(
            label=names[table[row, sample.labels[row]]],
            answer=names[table[row, predicted[row]]],
            probability=float(np.exp(top[row])),
            **_shown(task, task.examples[row], with_text),
        )
        for row in _surest_errors(sample)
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
