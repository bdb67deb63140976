"""Answer the rows on which the raters tie, which have no label and so were not read."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from ots.arrays import Indices
from ots.jobs.evaluate.job import Job
from ots.reading.prompt import is_long_list
from ots.rules.panel import as_answers
from ots.rules.predictor import Cases, Predictor
from ots.rules.rule import Rule
from ots.sources.collect import Collector
from ots.tables.examples import Example, Task


def answer_ties(task: Task, rules: Sequence[Rule], job: Job) -> Indices:
    """As `ots-predict` would answer them."""
    picks = np.zeros(len(task.ties), int)
    if not task.ties:
        return picks
    by_question: dict[int, list[int]] = defaultdict(list)
    for at, row in enumerate(task.ties):
        by_question[id(row.question)].append(at)
    asked = [_cases([task.ties[at] for at in own], rules) for own in by_question.values()]
    cache_dir, read = job.settings.cache_dir, None
    with ExitStack() as opened:
        if callable(job.model):
            collector = opened.enter_context(Collector(job.model(), cache_dir))
            read = partial(collector.collect_each, what="the tied rows", skip_unreadable=True)
        predictor = opened.enter_context(Predictor(rules, job.settings.orders, cache_dir))
        for own, found in zip(by_question.values(), predictor.decide(asked, read), strict=True):
            picks[own] = found.decisions.picks
    return picks


def _cases(rows: list[Example], rules: Sequence[Rule]) -> Cases:
    """The rows ask one question."""
    question = rows[0].question
    rule = next((each for each in rules if each.long_list == is_long_list(question)), rules[0])
    return Cases(
        rule if rule.own_question else rule.model_copy(update={"question": question}),
        question,
        [row.place for row in rows],
        [row.document for row in rows],
        np.array([row.probabilities for row in rows]) if rows[0].probabilities else None,
        as_answers([row.said for row in rows]) if rows[0].said else None,
    )
