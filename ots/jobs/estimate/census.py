"""Every row of one question, with an answer that did not see the row's label."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.jobs.backlog.answering import Answerer, ModelOptions
from ots.jobs.backlog.reading import in_chunks
from ots.jobs.backlog.subjects import Subject, option_words
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.shipping import Shipper
from ots.questions import Noul, Question, as_text
from ots.rules.rule import Decisions, Rule
from ots.stats.shares import Design
from ots.tables.examples import Example, Task
from ots.tables.groups import same_text
from ots.tables.scheme import means_yes_or_no

_MOST_COPIES = 10  # A text that comes more often, such as "none", is common in its own right.


@dataclass
class Census:
    task: Task
    question: Question
    is_random: Flags  # The rows whose labels may correct.
    groups: Indices  # Numbered from 0, with no gaps.
    rule: Rule | None
    probabilities: Floats  # Rows x options. NaN where a row has no answer.
    picks: Indices  # -1 where it has none.

    @classmethod
    def unanswered(cls, task: Task, *, has_named_groups: bool) -> Self:
        assert task.only_question
        is_random, count = (task.labels >= 0) & ~task.picked, len(task.examples)
        groups = _independent_groups(task, is_named=has_named_groups)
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
        """Each tag's rows, commonest first, under the spelling of its first row."""
        rows: dict[str, list[int]] = {}
        for at, row in enumerate(self.task.examples):
            if row.tag is not None:
                rows.setdefault(row.tag, []).append(at)
        ranked = sorted(rows.values(), key=len, reverse=True)
        return {self.task.examples[own[0]].written_tag: np.array(own) for own in ranked}

    @cached_property
    def expected(self) -> Floats:
        """A row with no answer gets the mean answer, whether it has a label or not."""
        answered = self.picks >= 0
        usual = self.probabilities[answered].mean(axis=0) if answered.any() else 0.0
        return np.where(answered[:, None], self.probabilities, usual)

    def design(self, rows: Indices, known: Flags) -> Design:
        """Of these rows, with a value for those that are `known`."""
        return Design(self.groups[rows], np.flatnonzero(known[rows]), self.groups.max() + 1)

    def record(self, rows: Indices, decided: Decisions, places: Indices) -> None:
        self.probabilities[rows] = decided.probabilities[places]
        self.picks[rows] = decided.picks[places]


def is_answerable(row: Example, task: Task) -> bool:
    return row.probabilities is not None or not task.probability_columns


def labelled_part(task: Task) -> Task:
    rows = [row for row in task.examples if row.label is not None and is_answerable(row, task)]
    return replace(task, examples=rows)


def take_census(
    job: Job, unanswered: Mapping[str, Census], gathered: Mapping[str, Evidence]
) -> dict[str, Census]:
    """`gathered` is of the labelled rows. The others are answered by a fit on all of those."""
    censuses = {key: _with_held_out(job, each, gathered[key]) for key, each in unanswered.items()}
    subjects = {
        key: Subject(key, each.question, each.rule, each.options, None)
        for key, each in censuses.items()
        if each.rule
    }
    if subjects:
        rules = [each.rule for each in subjects.values()]
        calibration = as_calibration(next(iter(gathered.values())), rules)
        source = job.model if callable(job.model) else None
        options = ModelOptions(cache_dir=job.settings.cache_dir)
        with Answerer(calibration, list(subjects.values()), options, source) as answerer:
            _answer_the_rest([(censuses[key], each) for key, each in subjects.items()], answerer)
    return censuses


def _with_held_out(job: Job, unanswered: Census, evidence: Evidence) -> Census:
    task, (rule, held_out) = unanswered.task, _fit(job, evidence)
    is_random = unanswered.is_random & ~np.isin(task.groups, list(evidence.task.consulted))
    census = replace(unanswered, is_random=is_random, rule=rule)
    if rule and held_out is not None:
        fitted = {_reading(row, rule): at for at, row in enumerate(evidence.task.examples)}
        own = {row.row: at for at, row in enumerate(evidence.task.examples)}
        places = np.array(
            [own.get(row.row, fitted.get(_reading(row, rule), -1)) for row in task.examples]
        )
        census.record(np.flatnonzero(places >= 0), rule.decide(held_out), places[places >= 0])
    return census


def _reading(row: Example, rule: Rule) -> object:
    """A head has seen a labelled row's copies too, so they share that row's held-out answer."""
    if not rule.head:
        return row.row
    return same_text(as_text(row.document)), row.probabilities, row.said


def _fit(job: Job, evidence: Evidence) -> tuple[Rule | None, Floats | None]:
    """The rule and its held-out answers. Nothing can be learnt from labels of one class."""
    if len(np.unique(evidence.task.labels)) > 1:
        return Shipper(evidence, job.settings, job.fields.group).unpromised()
    question = evidence.task.only_question
    if question and evidence.has_logits and not evidence.task.preface:
        return Rule.raw(question), None
    return None, None


def _independent_groups(task: Task, *, is_named: bool) -> Indices:
    """The task's groups, except that a common text whose rows were drawn one by one is no group."""
    groups = task.groups
    if task.has_documents and not is_named:
        texts = [same_text(as_text(row.document)) for row in task.examples]
        copies = Counter(texts)
        unlabelled = Counter(text for text, at in zip(texts, task.labels, strict=True) if at < 0)
        common = [copies[text] > _MOST_COPIES and unlabelled[text] > 0 for text in texts]
        groups = np.where(common, groups.max() + 1 + np.arange(len(groups)), groups)
    return np.unique(groups, return_inverse=True)[1]


def _answer_the_rest(questions: list[tuple[Census, Subject]], answerer: Answerer) -> None:
    """A row's questions are asked together, so that its document is read once."""
    waiting = [
        {
            row.row: at
            for at, row in enumerate(census.task.examples)
            if census.picks[at] < 0 and is_answerable(row, census.task)
        }
        for census, _ in questions
    ]
    rows = {
        position: census.task.examples[at]
        for (census, _), own in zip(questions, waiting, strict=True)
        for position, at in own.items()
    }
    name = questions[0][0].task.source
    with answerer.progress(list(map(len, waiting)), name) as progress:
        for chunk in in_chunks(rows.values(), len(questions)):
            asked = []
            for (census, subject), own in zip(questions, waiting, strict=True):
                if places := [own[row.row] for row in chunk if row.row in own]:
                    examples = [census.task.examples[at] for at in places]
                    cases = subject.cases_of(examples)
                    asked.append((census, np.array(places), cases))
            answers = answerer.answer([cases for *_, cases in asked], name, progress)
            for (census, indices, _), answer in zip(asked, answers, strict=True):
                read = np.setdiff1d(np.arange(len(indices)), list(answer.unread))
                census.record(indices[read], answer.decisions, read)
