"""Every row of one question, with an answer that did not see the row's label."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ots.arrays import Flags, Floats, Indices, numbered, rows_by, top_options
from ots.batch import NO_LABEL, Example
from ots.jobs.backlog.backlog import in_chunks
from ots.jobs.evaluate.certifying import Certifier
from ots.jobs.evaluate.evidence import Evidence
from ots.questions import Noul, Question, as_text, canonical_order
from ots.rules.featurizer import Featurizer
from ots.rules.predictor import Predictor
from ots.rules.rule import Decisions, Rule
from ots.settings import Settings
from ots.stats.shares import Design
from ots.tables.groups import same_text
from ots.tables.schema import means_yes_or_no, option_words
from ots.tables.task import Task

_MOST_COPIES = 10  # A text that comes more often, such as "none", is common in its own right.


@dataclass
class Census:
    task: Task
    question: Question
    is_random: Flags  # The rows whose labels may correct.
    groups: Indices  # Numbered from 0, with no gaps.
    rule: Rule | None
    probabilities: Floats  # Rows x options. NaN where a row has no answer.
    predicted: Indices  # -1 where it has none.

    @classmethod
    def unanswered(cls, task: Task) -> Self:
        assert task.only_question
        is_random, count = (task.labels >= 0) & ~task.picked, len(task)
        groups = _independent_groups(task)
        nothing = np.full((count, len(task.options[0])), np.nan), np.full(count, -1)
        return cls(task, task.only_question, is_random, groups, None, *nothing)

    @cached_property
    def options(self) -> list[str]:
        """As the question names them, unless a yes/no question has words of its own."""
        written = self.task.label_names
        if isinstance(self.question, Noul) and written and not all(map(means_yes_or_no, written)):
            return written
        return option_words(self.question)

    @cached_property
    def tags(self) -> dict[str, Indices]:
        """Each tag's rows, commonest first."""
        return rows_by(row.tag for row in self.task.examples)

    @cached_property
    def expected(self) -> Floats:
        """A row with no answer gets the mean answer, whether it has a label or not."""
        answered = self.predicted >= 0
        usual = self.probabilities[answered].mean(axis=0) if answered.any() else 0.0
        return np.where(answered[:, None], self.probabilities, usual)

    @cached_property
    def counted(self) -> Indices:
        """The answers that a person would count: the table's own, if it has any."""
        rows, counted = self.task.answerable(), np.full(len(self.task), NO_LABEL)
        if not rows.given:
            return self.predicted
        has_given = np.array([not row.problem for row in self.task.examples])
        if "logits" in rows.given:
            counted[has_given] = top_options(rows.given["logits"], canonical_order(self.question))
            return counted
        for at, said in enumerate(rows.given["judgements"]["pick"].tolist()):
            # Of several systems, the majority's. A tie goes to the one that is listed first.
            answers = [each for each in said if each >= 0]
            counted[at] = max(answers, key=answers.count, default=NO_LABEL)
        return counted

    def design(self, rows: Indices, known: Flags) -> Design:
        """Of these rows, with a value for those that are `known`."""
        return Design(self.groups[rows], np.flatnonzero(known[rows]), self.groups.max() + 1)

    def record(self, rows: Indices, decided: Decisions, places: Indices) -> None:
        self.probabilities[rows] = decided.probabilities[places]
        self.predicted[rows] = decided.predicted[places]


def take_census(
    unanswered: Mapping[str, Census],
    gathered: Mapping[str, Evidence],
    settings: Settings,
    featurizer: Featurizer,
) -> dict[str, Census]:
    """`gathered` is of the labelled rows. The others are answered by a fit on all of those."""
    censuses = {key: _fitted(each, gathered[key], settings) for key, each in unanswered.items()}
    if rules := [each.rule for each in censuses.values() if each.rule]:
        predictor = Predictor(rules, settings.orders or "balanced", featurizer)
        _answer_the_rest([each for each in censuses.values() if each.rule], predictor)
    return censuses


def _fitted(unanswered: Census, evidence: Evidence, settings: Settings) -> Census:
    task, labelled = unanswered.task, evidence.task
    is_random = unanswered.is_random & ~np.isin(task.groups, list(labelled.consulted))
    census = replace(unanswered, is_random=is_random)
    if len(np.unique(labelled.labels)) < 2:  # Nothing can be learnt from labels of one class.
        if evidence.has_logits and not labelled.preface:
            census.rule = Rule.raw(census.question).model_copy(update={"question": census.question})
        return census
    certifier = Certifier(evidence, settings)
    fit = certifier.fits.readings[extent := certifier.cheapest(settings.risk)]
    census.rule = certifier.rule_of(fit.scorer, extent, np.arange(len(labelled)), fit.held_out)
    own = {row.row: at for at, row in enumerate(labelled.examples)}
    # A head has seen a labelled row's copies too, so they share that row's held-out answer.
    copies = {_content(row): at for at, row in enumerate(labelled.examples) if fit.scorer.head}
    places = np.array([own.get(row.row, copies.get(_content(row), -1)) for row in task.examples])
    known = np.flatnonzero(places >= 0)
    census.record(known, census.rule.decide(fit.held_out), places[known])
    return census


def _content(row: Example) -> object:
    return same_text(as_text(row.document)), row.given


def _independent_groups(task: Task) -> Indices:
    """The task's groups, except that a common text whose rows were drawn one by one is no group."""
    groups = task.groups
    if task.has_documents and not task.group_column:
        texts = list(map(same_text, task.texts))
        copies = Counter(texts)
        unlabelled = Counter(text for text, at in zip(texts, task.labels, strict=True) if at < 0)
        common = [copies[text] > _MOST_COPIES and unlabelled[text] > 0 for text in texts]
        groups = np.where(common, groups.max() + 1 + np.arange(len(groups)), groups)
    return numbered(groups)


def _answer_the_rest(censuses: list[Census], predictor: Predictor) -> None:
    """A row's questions are asked together, so that its document is read once."""
    waiting = [
        {each.task.examples[at].row: int(at) for at in np.flatnonzero(each.predicted < 0)}
        for each in censuses
    ]
    pairs = list(zip(censuses, waiting, strict=True))
    rows = {row: each.task.examples[at] for each, own in pairs for row, at in own.items()}
    chunks = (
        [each.task.take(own[row.row] for row in chunk if row.row in own) for each, own in pairs]
        for chunk in in_chunks(rows.values(), len(censuses))
    )
    for answered in predictor.decide_each(chunks, len(rows), censuses[0].task.source):
        for (census, own), (batch, found) in zip(pairs, answered, strict=True):
            read = np.delete(np.arange(len(batch)), list(found.unread))
            places = np.array([own[batch.examples[at].row] for at in read], int)
            census.record(places, found.decisions, read)
