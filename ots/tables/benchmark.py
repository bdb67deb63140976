"""A multiple-choice benchmark of lm-eval as a task, whether its rows come live or from a log."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import Features, Flags, Floats, padded
from ots.backends.tree import shared_length
from ots.batch import Example
from ots.errors import OtsError
from ots.prompting.continuations import PARAGRAPH, Continuations, last_paragraph
from ots.questions import MAX_OPTIONS
from ots.records import Record
from ots.tables.groups import link_rows, originals
from ots.tables.load import sample_order
from ots.tables.shuffling import SHUFFLED, shuffled_order
from ots.tables.spec import QuestionSpec
from ots.tables.task import BEYOND_LIMIT, Task, describe_left_out

LM_EVAL = "lm-eval"
_TIE_BREAK = 1e-9
_log = logging.getLogger(__name__)


class Subtask(Record):
    version: str | None
    shots: int | None  # Unknown for a file of samples that has no results beside it.


class BenchmarkSummary(Record):
    """What a paper must state for its figure to be repeated."""

    name: str
    version: str | None
    lm_eval_version: str | None
    subtasks: dict[str, Subtask]  # By the name that is each row's tag.
    logged_model: str | None = None
    rows_truncated: int = 0

    @property
    def citation(self) -> str:
        details = [f"version {self.version}"] if self.version else []
        shots, *others = {each.shots for each in self.subtasks.values()}
        if shots is not None and not others:
            details.append(f"{shots or 'no'} example{'' if shots == 1 else 's'}")
        name = f"{self.name} ({', '.join(details)})" if details else self.name
        return f"{name} of lm-evaluation-harness {self.lm_eval_version or ''}".strip()


class Doc(NamedTuple):
    """One row as lm-eval has it."""

    id: int
    fields: Mapping[str, Any]
    choices: list[str]
    requests: list[tuple[str, str]]  # Each choice's context and continuation.
    gold: int | None
    logprobs: Sequence[float] = ()

    @property
    def has_gold(self) -> bool:
        return self.gold in range(len(self.choices))


class Listed(NamedTuple):
    """What the scores need of a row beside its `Example`."""

    content: str
    order: list[int]  # Where lm-eval lists each of the example's options.
    lengths: list[int]  # Of those options, in characters.


@dataclass(frozen=True, kw_only=True)
class BenchmarkTask(Task):
    benchmark: BenchmarkSummary
    listed: Mapping[int, Listed]  # By `Example.row`.

    @cached_property
    def given(self) -> Features:
        """A log's own log-likelihoods, which may be too small to go through probabilities."""
        given = [row.given for row in self.examples]
        return {"logits": padded(given)} if any(given) else {}

    @property
    def has_shared_answers(self) -> bool:
        """Whether every row is answered with the same few words, such as MMLU's letters."""
        return len(set(chain.from_iterable(self.options))) == max(map(len, self.options))

    def _identity(self, row: Example) -> object:
        """Runs with other examples in the prompt, or from a log, can still be paired."""
        return row.tag, self.listed[row.row].content

    def right_by_length(self, logprobs: Floats) -> Flags:
        """For `acc_norm`: whether the right option has the best log-likelihood a character."""
        right = []
        for row, own in zip(self.examples, logprobs, strict=True):
            _, order, lengths = self.listed[row.row]
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = own[: len(lengths)] / np.array(lengths, float)
            back = np.argsort(order)  # Of equal scores, the first that lm-eval lists wins.
            right.append(back[scores[back].argmax()] == row.label)
        return np.array(right)


def not_multiple_choice(name: str, kind: str) -> OtsError:
    return OtsError(
        f"The lm-eval task {name} is of the kind {kind}, and only multiple_choice gives each "
        "option a probability.",
        "Name a multiple-choice task in {benchmark}.",
    )


def no_single_answer(name: str) -> OtsError:
    return OtsError(
        f"The lm-eval task {name} does not mark exactly one option of each row as right: it has "
        "several right answers, or scores something else.",
        "Choose a task with one right answer, such as truthfulqa_mc1.",
    )


def benchmark_task(
    summary: BenchmarkSummary,
    subtasks: Iterable[tuple[str, list[Doc]]],
    limit: int | None,
    seed: int,
) -> BenchmarkTask:
    """`limit` takes a random sample of all the rows, where lm-eval's takes each subtask's first."""
    rows: list[tuple[Example, Listed]] = []
    left_out, notes = Counter[str](), []
    for name, docs in subtasks:
        sized = [doc for doc in docs if 2 <= len(doc.choices) <= MAX_OPTIONS]
        usable = [doc for doc in sized if doc.has_gold]
        left_out[f"with under 2 or over {MAX_OPTIONS} options"] += len(docs) - len(sized)
        left_out["whose right answer is none of their options"] += len(sized) - len(usable)
        opening = _opening([context for doc in usable for context, _ in doc.requests])
        if shuffle := len(usable) > 1 and len({doc.gold for doc in usable}) == 1:
            notes = [SHUFFLED]
        rows += [_row(name, doc, opening, shuffle=shuffle) for doc in usable]
    left_out = +left_out
    if not rows:
        why = describe_left_out(left_out) or "it is empty"
        raise OtsError(f"{summary.name} has no usable rows ({why}).", "Choose a labelled task.")
    if left_out:
        notes.append(f"lm-eval also scores the rows left out here: {describe_left_out(left_out)}.")
        _log.warning("%s", notes[-1])
    groups = link_rows(len(rows), [originals([listed.content for _, listed in rows])])
    chosen = sorted(sample_order(len(rows), seed)[:limit])
    left_out[BEYOND_LIMIT] = len(rows) - len(chosen)
    return BenchmarkTask(
        [rows[at][0]._replace(row=at, group=groups[at]) for at in chosen],
        name=summary.name,
        spec=QuestionSpec("choice", ("target",)),
        source=LM_EVAL,
        left_out=dict(+left_out),
        notes=tuple(notes),
        benchmark=summary,
        listed={at: rows[at][1] for at in chosen},
    )


def _opening(contexts: list[str]) -> str:
    """The whole paragraphs with which they all begin."""
    first, last = min(contexts, default=""), max(contexts, default="")
    return "".join(first[: shared_length(first, last)].rpartition(PARAGRAPH)[:2])


def _row(subtask: str, doc: Doc, opening: str, *, shuffle: bool) -> tuple[Example, Listed]:
    assert doc.gold is not None
    content = json.dumps(list(doc.fields.values()), ensure_ascii=False, default=str)
    order = shuffled_order(doc.choices, content) if shuffle else list(range(len(doc.choices)))
    names, given = _distinct(doc.choices), list(doc.logprobs)
    if shuffle:  # lm-eval gives a tie to the option that it lists first.
        given = [each - _TIE_BREAK * given[:at].count(each) for at, each in enumerate(given)]
    rests = {context: context.removeprefix(opening) for context, _ in doc.requests}
    question = Continuations(
        instructions=subtask,
        criteria=dict.fromkeys(names[at] for at in order),
        opening=opening,
        endings=tuple((rests[doc.requests[at][0]], doc.requests[at][1]) for at in order),
    )
    example = Example(
        last_paragraph(doc.requests[0][0]),
        question,
        f"{subtask}, doc_id {doc.id}",
        order.index(doc.gold),
        tuple(given[at] for at in order) if given else (),
        id=str(doc.id),
        tag=subtask,
    )
    return example, Listed(content, order, [len(doc.choices[at]) for at in order])


def _distinct(choices: list[str]) -> list[str]:
    """lm-eval scores an option that is listed twice as two, so each needs a name of its own."""
    names: list[str] = []
    for name in choices:
        while name in names:
            name += " (again)"
        names.append(name)
    return names
