"""Does the order of the options change the answer, and does balancing remove that?"""

import itertools
import math
from collections import defaultdict

import numpy as np

from experiments.settings import StudySettings
from ots.answers import choice_confidence
from ots.arrays import Floats, normalise, top_options
from ots.batch import Example
from ots.errors import OtsError
from ots.prompting.readout import Item
from ots.prompting.rotations import Order, orders_for, reorder
from ots.questions import as_text, canonical_order, option_names
from ots.results.studies import CONFIDENT, OrderPart, Positions, Stability, WorstCase
from ots.settings import Orders, Settings
from ots.sources.collect import Collected, Collector
from ots.stats.bootstrap import Bootstrap, as_share, estimate
from ots.stats.metrics import FEWEST_OF_A_CLASS
from ots.tables.task import Task

EXHAUSTIVE_OPTIONS = 5
_MODES: tuple[Orders, ...] = ("written", "balanced")
_WORST_CASES = 4


def orders_to_try(options: int, samples: int, random: np.random.Generator) -> list[Order]:
    """Every order, or the rotations of a few shuffles, which put each option everywhere alike."""
    if options <= EXHAUSTIVE_OPTIONS:
        return list(itertools.permutations(range(options)))
    shifts = np.arange(options) if options <= samples else np.arange(samples) * options // samples
    shuffles = [random.permutation(options) for _ in range(math.ceil(samples / options))]
    return [tuple(np.roll(shuffle, shift).tolist()) for shuffle in shuffles for shift in shifts]


def movable(task: Task) -> Task:
    """To move "Both A and B" would ask another question, so such a row shows nothing here."""
    reason = "whose options refer to each other"
    kept = task.without(lambda row: orders_for(row.question, "balanced") == "written", reason)
    if not len(kept):
        raise OtsError(f"{task.name} has only rows {reason}, and those cannot be reordered.")
    return kept


def run(
    task: Task, collector: Collector, study: StudySettings, settings: Settings
) -> tuple[Collected, dict[str, object]]:
    if task.type != "choice":
        raise OtsError(
            f"study=order needs a choice task, and {task.name} is a {task.type}. Try "
            "task=order-cases."
        )
    random = np.random.default_rng(settings.seed)
    tried = [orders_to_try(len(names), study.samples, random) for names in task.options]
    # Balanced is really asked in every order too. Its prompts coincide, so that costs nothing.
    items = [
        Item(example.document, question, mode, example.place, bare=not task.has_documents)
        for example, orders in zip(task.examples, tried, strict=True)
        for question in (reorder(example.question, order) for order in orders)
        for mode in _MODES
    ]
    collected = collector.collect(items, task.name)
    shown_logprobs = iter(normalise(collected.logprobs()))

    blocks = [  # For each row: orders x modes x options.
        np.array([[next(shown_logprobs)[np.argsort(order)] for _ in _MODES] for order in orders])
        for orders in tried
    ]
    answers = {mode: [block[:, at] for block in blocks] for at, mode in enumerate(_MODES)}
    measures = {mode: _measure(task.examples, answers[mode]) for mode in _MODES}

    bootstrap, spreads = Bootstrap(task.groups, settings.seed), measures["written"]["spread"][:, 0]
    tags = np.array([example.tag or "" for example in task.examples])
    whole = _summarise(measures, bootstrap, np.ones(len(tags), dtype=bool))
    named = filter(None, np.unique(tags).tolist())
    return collected, dict(whole) | {
        "by_tag": {tag: _summarise(measures, bootstrap, tags == tag) for tag in named},
        "positions": _positions(answers["written"], tried, bootstrap),
        "worst_cases": [
            _case(task.examples[row], answers["written"][row], tried[row], settings.text)
            for row in np.argsort(-spreads, kind="stable")[:_WORST_CASES]
        ],
    }


def _measure(examples: list[Example], answers: list[Floats]) -> dict[str, Floats]:
    """Rows x 2: what each row adds to a measure's numerator, and to its denominator."""
    measures = defaultdict(list)
    for example, logprobs in zip(examples, answers, strict=True):
        shares, winners = np.exp(logprobs), top_options(logprobs, canonical_order(example.question))
        counts, label = np.bincount(winners), example.label
        confident = np.array([choice_confidence(row) >= CONFIDENT for row in shares])
        others_differ = (len(winners) - counts[winners]) / (len(winners) - 1)
        for name, parts in {
            "flip_rate": (counts.max() < len(winners), 1),
            "spread": (np.ptp(shares, axis=0).max(), 1),
            "winner_stability": (counts.max() / len(winners), 1),
            "confident_share": (confident.mean(), 1),
            "confident_flip_rate": ((confident * others_differ).mean(), confident.mean()),
            "unsure_flip_rate": ((~confident * others_differ).mean(), (~confident).mean()),
            "accuracy": (0, 0) if label is None else (np.mean(winners == label), 1),
            "log_loss": (0, 0) if label is None else (-logprobs[:, label].mean(), 1),
        }.items():
            measures[name].append(parts)
    return {name: np.array(parts, dtype=float) for name, parts in measures.items()}


def _summarise(
    measures: dict[Orders, dict[str, Floats]], bootstrap: Bootstrap, rows: np.ndarray
) -> OrderPart:
    written, balanced = (
        bootstrap.draw({name: bootstrap.ratio(*(parts.T * rows)) for name, parts in own.items()})
        for own in measures.values()
    )

    def stability(mode: Orders, draws: dict[str, Floats]) -> Stability:
        found = {}
        for name, drawn in draws.items():
            own, groups = estimate(drawn), bootstrap.groups[rows & (measures[mode][name][:, 1] > 0)]
            if own.value in (0, 1) and name not in ("spread", "log_loss"):
                own = as_share(own, groups)
            # A rate of confident flips may rest on one row, which no resample can differ on.
            found[name] = own if len(set(groups)) >= FEWEST_OF_A_CLASS else own.without_interval()
        return Stability(**found)

    gains = {name: estimate(balanced[name] - written[name]) for name in ("accuracy", "log_loss")}
    return OrderPart(
        items=int(rows.sum()),
        written=stability("written", written),
        balanced=stability("balanced", balanced),
        balanced_minus_written=gains,
    )


def _positions(answers: list[Floats], tried: list[list[Order]], bootstrap: Bootstrap) -> Positions:
    """The mean probability at each position, among the items with the commonest option count."""
    widths = np.array([logprobs.shape[1] for logprobs in answers])
    width = int(np.bincount(widths).argmax())
    shares, rows = np.zeros((len(answers), width)), widths == width
    for row in np.flatnonzero(rows):
        shares[row] = np.take_along_axis(np.exp(answers[row]), np.array(tried[row]), 1).mean(axis=0)
    means = bootstrap.estimates({at: bootstrap.mean(shares[:, at], rows) for at in range(width)})
    return Positions(items=int(rows.sum()), shares=list(means.values()))


def _case(example: Example, logprobs: Floats, orders: list[Order], with_text: bool) -> WorstCase:
    return WorstCase(
        id=example.id,
        tag=example.tag,
        question=as_text(example.question.instructions) if with_text else None,
        options=option_names(example.question),
        first_option=[order[0] for order in orders],
        probabilities=np.exp(logprobs).round(4).tolist(),
    )
