"""How fast does the signal fade as unrelated text surrounds the evidence?"""

import numpy as np

from experiments.resources import DATA_DIR
from experiments.settings import StudySettings
from ots.arrays import Flags, Floats, shuffled
from ots.errors import OtsError
from ots.jobs.evaluate.job import check_can_fit
from ots.learn.calibrators import fit_platt
from ots.learn.dataset import cross_fit
from ots.prompting.readout import Item
from ots.questions import as_text
from ots.results.studies import Length, Signal
from ots.settings import Settings
from ots.sources.collect import Collected, Collector
from ots.stats import metrics
from ots.stats.bootstrap import Bootstrap, Statistic, estimate
from ots.stats.metrics import Sample
from ots.tables.task import Task

POSITIONS = {"start": 0.0, "middle": 0.5, "end": 1.0}
# Padding by characters gives every model, a server included, the same documents.
_CHARACTERS_PER_TOKEN = 4.8


def pad(document: str, tokens: int, position: float, filler: list[str], first: int) -> str:
    """Surround the document with whole paragraphs of `filler`, from `first` on."""
    padding: list[str] = []
    size = len(document)
    while size < tokens * _CHARACTERS_PER_TOKEN:
        padding.append(filler[(first + len(padding)) % len(filler)])
        size += len(padding[-1]) + 2
    cut = round(position * len(padding))
    return "\n\n".join([*padding[:cut], document, *padding[cut:]])


def run(
    task: Task, collector: Collector, study: StudySettings, settings: Settings
) -> tuple[Collected, dict[str, object]]:
    if task.type != "noul":
        raise OtsError(
            f"study=length needs a yes/no task, and {task.name} is a {task.type}. Try "
            "task=synthetic."
        )
    check_can_fit(task)
    filler = (DATA_DIR / "filler.txt").read_text(encoding="utf-8").strip().split("\n\n")
    # A group keeps one position at every length, so its questions still share one document.
    draws = shuffled(task.groups, np.random.default_rng(settings.seed))
    positions = np.array(list(POSITIONS))[draws % len(POSITIONS)]
    targets = [0, *sorted(set(study.lengths))]
    items = [
        Item(
            pad(as_text(example.document), target, POSITIONS[position], filler, draw)
            if target
            else example.document,
            example.question,
            name=f"{example.place}, padded to {target} tokens" if target else example.place,
        )
        for target in targets
        for example, position, draw in zip(task.examples, positions, draws, strict=True)
    ]
    collected = collector.collect(items, task.name)
    by_length = np.split(collected.logprobs(), len(targets))
    tokens = [
        len(as_text(item.document)) / _CHARACTERS_PER_TOKEN
        if readout.state_tokens is None
        else readout.state_tokens
        for item, readout in zip(items, collected.readouts, strict=True)
    ]
    medians = np.median(np.reshape(tokens, (len(targets), -1)), axis=1)
    short = Sample(by_length[0], task.labels, task.groups)
    lengths = [
        _measure(int(median), logprobs, short, positions, settings)
        for median, logprobs in zip(medians, by_length, strict=True)
    ]
    return collected, {"lengths": lengths}


def _measure(
    tokens: int, logprobs: Floats, short: Sample, positions: np.ndarray, settings: Settings
) -> Length:
    seed, bins, labels = settings.seed, settings.ece_bins, short.labels
    bootstrap, everything = Bootstrap(short.groups, seed), np.ones(len(labels), dtype=bool)

    def signal(answers: Floats, rows: Flags) -> dict[str, Statistic]:
        gaps = answers[:, 1] - answers[:, 0]
        yes, no = (bootstrap.mean(gaps, rows & (labels == label)) for label in (1, 0))
        return {
            "separation": lambda weights: yes(weights) - no(weights),
            "auc": metrics.auc(bootstrap, answers, labels, rows),
        }

    scaled = cross_fit(fit_platt, short.logprobs, short, seed, apply_to=logprobs)
    corrected = Sample(scaled, labels, short.groups).forecasts
    here, unpadded = (bootstrap.draw(signal(own, everything)) for own in (logprobs, short.logprobs))
    return Length(
        tokens=tokens,
        **{name: estimate(values) for name, values in here.items()},
        ece=bootstrap.estimate(metrics.ece(bootstrap, *corrected, bins)),
        ece_floor=metrics.ece_noise_floor(*corrected, short.groups, seed, bins),
        minus_unpadded=Signal(**{name: estimate(here[name] - unpadded[name]) for name in unpadded}),
        by_position={
            position: Signal(**bootstrap.estimates(signal(logprobs, positions == position)))
            for position in POSITIONS
        },
    )
