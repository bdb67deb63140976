"""Races of ots against itself: what more questions, orders, states or a busy machine cost."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks.documents import document, questions
from benchmarks.ours import asking, beside_a_busy_thread, ours, with_environment
from benchmarks.races import DOCUMENT_TOKENS, MEDIUM, QUESTIONS, SMALL, sixteen
from benchmarks.racing import Options, Results, boolq_rows, result
from benchmarks.timing import Builder
from experiments.resources import DATA_DIR
from ots.backends.models import find_model
from ots.prompting.readout import Item, Wants
from ots.questions import Choice, Noul, Question
from ots.rules.featurizer import Recipe
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec

GRANITE = "ibm-granite/granite-4.0-350m"

_MESSAGES = 50
_NLUPP = {
    "transfer": "Is the message about a transfer, payment or deposit?",
    "problem": "Does the message say that something is wrong, not working or not showing?",
}
_TICKETS = {"refund": "Does the customer ask for money back?"}


def _longer(options: Options, times: int) -> Options:
    """A small difference between short jobs takes more rounds to show."""
    return replace(options, rounds=times * options.rounds)


def orders(options: Options) -> Results:
    model = find_model(SMALL, dtype=options.dtype)
    texts = [document(model, DOCUMENT_TOKENS)]
    asked: list[Question] = [
        Choice(instructions="What is this about?", criteria=dict.fromkeys(order))
        for order in itertools.permutations(["cooking", "nature", "sport", "travel"])
    ]
    jobs = {"ots, one order": asking(model, texts, asked[:1]), "ots": asking(model, texts, asked)}
    return result("24 orders of 4 options", model, jobs, _longer(options, 3))


def granite(options: Options) -> Results:
    model = find_model(GRANITE, dtype=options.dtype)
    jobs = dict(reversed(sixteen(model)[1].items()))
    return result(f"{QUESTIONS} questions with granite", model, jobs, _longer(options, 3))


def six_nouls(options: Options) -> Results:
    model = find_model(GRANITE, dtype=options.dtype)
    texts = [document(model, 300, skip=37 * row) for row in range(12)]
    asked: list[Question] = [Noul(instructions=question) for question in questions(6)]
    jobs = {"ots, one noul": asking(model, texts, asked[:1]), "ots": asking(model, texts, asked)}
    return result(f"Six nouls on {len(texts)} documents of 300 tokens", model, jobs, options)


def messages(options: Options) -> list[Item]:
    path, wordings = (
        (options.nlupp, _NLUPP) if options.nlupp else (DATA_DIR / "tickets.csv", _TICKETS)
    )
    asked = {name: QuestionSpec("noul", (name,), wording) for name, wording in wordings.items()}
    tasks = load_tasks(
        path, asked, Fields(state="text" if options.nlupp else "message"), limit=_MESSAGES
    )
    return [Recipe("balanced").item(row) for task in tasks.values() for row in task.examples]


def short_documents(options: Options) -> Results:
    model, items = find_model(GRANITE, dtype=options.dtype), messages(options)
    readings: dict[str, Wants] = {
        "ots, logits alone": "logits",
        "ots, with states": "both",
        "ots, head=only": "states",
    }
    jobs: dict[str, Builder] = {
        name: partial(ours, model, [item._replace(wants=wants) for item in items])
        for name, wants in readings.items()
    }
    what = "NLU++ messages, two nouls each" if options.nlupp else "example tickets, one noul each"
    return result(f"{_MESSAGES} {what}", model, jobs, _longer(options, 3))


def busy(options: Options) -> Results:
    model, rows = find_model(MEDIUM, backend="torch", dtype=options.dtype), boolq_rows(options, 12)
    tuned = partial(ours, model, [Recipe("written").item(row) for row in rows])
    spinning = partial(with_environment, tuned, GOMP_SPINCOUNT="300000")
    jobs: dict[str, Builder] = {
        "ots": tuned,
        "ots, busy": partial(beside_a_busy_thread, tuned),
        "ots, one thread": partial(with_environment, tuned, OMP_NUM_THREADS="1"),
        "OpenMP's default": spinning,
        "OpenMP's default, busy": partial(beside_a_busy_thread, spinning),
    }
    note = "Busy is beside a process that keeps one thread busy. The default is a long spin."
    return result(f"{len(rows)} BoolQ rows on a busy machine", model, jobs, options, note)


COSTS: dict[str, Callable[[Options], Results]] = {
    "orders": orders,
    "granite": granite,
    "nouls": six_nouls,
    "short": short_documents,
    "busy": busy,
}
