"""Compare ways to read a choice: how many rotations, or which rounds for a long list.

    python -m benchmarks.readings model=smollm2-1.7b task=synthetic-choice

It takes the rows that `task.limit` samples last, so a limited run never scores a tuning row.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from tqdm import tqdm

from experiments.config import load_settings
from ots.arrays import Floats, normalise
from ots.backends import load_backend
from ots.backends.models import find_model
from ots.batch import Example
from ots.cli.console import command
from ots.errors import OtsError
from ots.learn.calibrators import fit_temperature
from ots.prompting.long_lists import CONTENT_FREE_WEIGHT, FINAL_ROTATIONS, merge_rounds
from ots.prompting.prompt import (
    CONTENT_FREE_STATE,
    Wording,
    is_long_list,
    word_long_list,
    word_question,
)
from ots.prompting.reader import score_branches
from ots.prompting.rotations import average_rotations, reorder, rotate
from ots.prompting.tokenising import Chat, PromptTokeniser
from ots.questions import Choice, as_text, canonical_order
from ots.report.document import Table
from ots.report.writing import as_plain_text
from ots.stats.metrics import log_losses
from ots.tables.load import sample_order

TUNING_ROWS = 100

Scorer = Callable[[str, list[Wording]], Floats]
Variants = Iterator[tuple[str, Floats]]


def rotation_caps(state: str, question: Choice, score: Scorer) -> Variants:
    canonical = canonical_order(question)
    orders = rotate(canonical, len(canonical))
    shown = score(state, [word_question(reorder(question, order)) for order in orders])
    for cap in (1, 2, 3, 4, 6, 26):
        used = rotate(canonical, cap)
        rows = [orders.index(order) for order in used]
        yield f"at most {cap} rotations", average_rotations(shown[rows], used)[0]


def long_list_rounds(state: str, question: Choice, score: Scorer) -> Variants:
    as_written = np.argsort(canonical_order(question))
    names, empty = (
        score(text, [word_long_list(question)])[0][as_written]
        for text in (state, CONTENT_FREE_STATE)
    )
    for weight in (0, 0.5, 0.75, 1):
        yield f"names - {weight} x content-free", normalise(names - weight * empty)
    first = normalise(names - CONTENT_FREE_WEIGHT * empty)
    for count in (4, 8):
        best = set(np.argsort(-first)[:count])
        orders = rotate([i for i in canonical_order(question) if i in best], FINAL_ROTATIONS)
        shown = score(state, [word_question(reorder(question, order)) for order in orders])
        for weight in (0.5, 1):
            merged = merge_rounds(first, shown, orders, weight)[0]
            yield f"then a final of {count}, weighted {weight}", merged


def _row(name: str, answers: list[Floats], examples: list[Example]) -> list[str]:
    logprobs = np.full((len(answers), max(map(len, answers))), -np.inf)
    for row, answer in zip(logprobs, answers, strict=True):
        row[: len(answer)] = answer
    labels = np.array([example.label for example in examples])
    tempered = fit_temperature(logprobs, labels).apply(logprobs)
    losses = [log_losses(scores, labels).mean() for scores in (logprobs, tempered)]
    return [name, *(f"{x:.3f}" for x in [np.mean(logprobs.argmax(axis=1) == labels), *losses])]


def main() -> None:
    settings = load_settings(sys.argv[1:])
    if settings.task.type != "choice" or settings.model.repo is None:
        raise OtsError("This needs a local model and a choice task. Try task=synthetic-choice.")
    (task,) = settings.task.load(settings.resolved.seed).values()
    every = task.examples
    examples = [
        every[row] for row in sample_order(len(every), settings.resolved.seed)[-TUNING_ROWS:]
    ]
    chosen = settings.model
    model = find_model(settings.model.repo, chosen.revision, chosen.backend, chosen.dtype)
    encoder, backend = PromptTokeniser(Chat(model.folder)), load_backend(model)
    scored: dict[tuple[str, tuple[Wording, ...]], Floats] = {}

    def score(state: str, wordings: list[Wording]) -> Floats:
        if (key := (state, tuple(wordings))) not in scored:
            group = encoder.document(state), [encoder.branch(wording) for wording in wordings]
            scored[key] = score_branches(backend, [group], encoder.preamble)[0]
        return scored[key]

    answers = defaultdict(list)
    for example in tqdm(examples, unit="row", mininterval=5):
        assert isinstance(example.question, Choice)
        variants = long_list_rounds if is_long_list(example.question) else rotation_caps
        for name, logprobs in variants(as_text(example.document), example.question, score):
            answers[name].append(logprobs)
    header = [f"{len(examples)} rows", "Accuracy", "Log loss", "At its best temperature"]
    print(as_plain_text(Table(header, [_row(name, answers[name], examples) for name in answers])))


if __name__ == "__main__":
    with command():
        main()
