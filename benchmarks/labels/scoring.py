"""Give every method the same labels, certify it, and score it on the same test rows."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.labels import rivals
from benchmarks.labels.reading import Reading, Readings
from benchmarks.labels.sets import TEST_ROWS
from ots.arrays import Indices
from ots.certify.promises import choose_promise
from ots.certify.split import Split, fitting_groups, split_rows, split_trial
from ots.certify.thresholds import certify
from ots.certify.trial import Trial
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.export import as_rule
from ots.learn.dataset import Sample
from ots.learn.learners import learners_for
from ots.learn.selection import HEAD
from ots.questions import as_text
from ots.records import Record
from ots.rules.promises import Promise
from ots.rules.scorer import Scorer
from ots.stats.bootstrap import Bootstrap, wilson
from ots.stats.records import Estimate

RISK = 0.05
OURS = "Head and encoder"
_TEST = np.arange(TEST_ROWS)


class Scored(Record):
    method: str
    labels: int
    fitted_rows: int
    accuracy: Estimate
    against_ours: Estimate  # Its accuracy less that of `OURS`, paired.
    automated: Estimate
    wrong_when_automated: float | None
    learning_seconds: float  # To read the labelled rows, fit and certify.
    row_seconds: float


class _Rule(NamedTuple):
    answers: rivals.Answers
    min_probability: float | None
    fitted_rows: int


def _split(sample: Sample, labelled: Indices, head_options: int | None) -> Split:
    groups = sample.groups[labelled]
    split = split_rows(groups, fitting_groups(len(set(groups)), RISK, head_options), 0)
    assert split
    return Split(*(labelled[rows] for rows in split))


def _ours(reading: Reading, split: Split, promise: Promise, *, head: bool) -> _Rule:
    started, evidence = time.perf_counter(), reading.evidence
    learners = learners_for(evidence.dataset)
    learners = {name: each for name, each in learners.items() if (name == HEAD) == head}
    trial = split_trial(learners, evidence.dataset, split, 0)
    least = _certified(evidence, trial, promise)
    seconds = time.perf_counter() - started
    answers = rivals.Answers(trial.answers, seconds, reading.row_seconds)
    return _Rule(answers, least, len(split.fit_rows))


def _certified(evidence: Evidence, trial: Trial, promise: Promise) -> float | None:
    rule = as_rule(evidence, trial.scorer, trial.fit_rows, None)
    threshold = certify(rule, trial, evidence.dataset, promise).rule.threshold
    return threshold.min_probability if threshold else None


def _rival(answers: rivals.Answers, evidence: Evidence, split: Split, promise: Promise) -> _Rule:
    """SetFit has no held-out answers to plan thresholds on, so the rivals may use the test rows."""
    expected = evidence.dataset.answered(answers.logprobs).take(_TEST)
    as_they_are = Scorer(type=evidence.task.type, method="none")
    trial = Trial(as_they_are, answers.logprobs, *split, expected)
    return _Rule(answers, _certified(evidence, trial, promise), len(split.fit_rows))


def measure(readings: Readings, labels: int, encoder: str, setfit_steps: int) -> list[Scored]:
    evidence = readings.with_encoder.evidence
    sample = evidence.dataset.answered(np.zeros(evidence.dataset.offered.shape))
    texts = [as_text(row.document) for row in evidence.task.examples]
    labelled = TEST_ROWS + np.arange(labels)
    labelled = labelled[~np.isin(sample.groups[labelled], sample.groups[_TEST])]
    promise = choose_promise(RISK, "auto", 0, sample.labels[labelled], sample.groups[labelled])
    split = _split(sample, labelled, sample.logprobs.shape[1])

    rules = {}
    if labelled.max() < len(readings.logits.evidence.task.examples):
        quarter = _split(sample, labelled, None)
        rules["Corrected logits"] = _ours(readings.logits, quarter, promise, head=False)
    embedding_seconds = readings.with_encoder.row_seconds - readings.states.row_seconds
    others: dict[str, Callable[[Sample, Indices], rivals.Answers]] = {
        "TF-IDF": partial(rivals.tfidf, texts),
        "Encoder": partial(
            rivals.regression, evidence.dataset.features["encoder"], embedding_seconds
        ),
    }
    if setfit_steps:
        others["SetFit"] = partial(rivals.setfit, encoder, setfit_steps, texts)
    for name, fit in others.items():
        rules[name] = _rival(fit(sample, split.fit_rows), evidence, split, promise)
    rules["Head"] = _ours(readings.states, split, promise, head=True)
    rules[OURS] = _ours(readings.with_encoder, split, promise, head=True)
    return _score(rules, sample.take(_TEST), labels, promise)


def _score(rules: Mapping[str, _Rule], test: Sample, labels: int, promise: Promise) -> list[Scored]:
    bootstrap, scored = Bootstrap(test.groups, 0), []
    right = {
        name: np.where(
            promise.wrong(rule.answers.logprobs[_TEST].argmax(axis=1), test.labels), 0.0, 1.0
        )
        for name, rule in rules.items()
    }
    for name, (answers, least, fitted_rows) in rules.items():
        accuracy, gap = bootstrap.estimates(
            {0: bootstrap.mean(right[name]), 1: bootstrap.mean(right[name] - right[OURS])}
        ).values()
        automated = promise.sureness(np.exp(answers.logprobs[_TEST])) >= (
            np.inf if least is None else least
        )
        low, high = wilson(automated.mean(), np.array(TEST_ROWS))
        scored.append(
            Scored(
                method=name,
                labels=labels,
                fitted_rows=fitted_rows,
                accuracy=accuracy,
                against_ours=gap,
                automated=Estimate(value=automated.mean(), low=float(low), high=float(high)),
                wrong_when_automated=1 - right[name][automated].mean() if automated.any() else None,
                learning_seconds=answers.fit_seconds + labels * answers.row_seconds,
                row_seconds=answers.row_seconds,
            )
        )
    return scored
