"""Corrections from elsewhere: fitted on another task's rows, or on another model's answers."""

from collections.abc import Sequence
from dataclasses import replace

from ots.arrays import Floats
from ots.jobs.evaluate.evidence import Evidence, read_rows
from ots.learn.calibrators import Fitter
from ots.learn.folds import cross_fit
from ots.questions import as_text
from ots.sources.collect import Collector
from ots.stats.metrics import Sample
from ots.tables.examples import Task
from ots.tables.groups import same_text


def add_other_tasks(evidence: Evidence, others: Sequence[Task], collector: Collector) -> None:
    task = evidence.task
    ours = {same_text(as_text(row.document)) for row in task.examples}
    for other in others:
        if other.type != task.type:
            continue
        kept = [row for row in other.examples if same_text(as_text(row.document)) not in ours]
        shared, rest = len(other.examples) - len(kept), replace(other, examples=kept)
        if shared and other.name == task.name:  # A task is no transfer to itself.
            continue
        if shared:
            evidence.notes.append(
                f"{shared:,} of the {len(other.examples):,} rows of {other.name} have a document "
                "that this task has too, and were dropped from the transfer."
            )
        if len(set(rest.labels.tolist())) < 2:
            evidence.notes.append(
                f"{other.name} has too few rows of its own, so no transfer is scored."
            )
            continue
        collected = collector.collect(rest.items(evidence.first.orders), rest.name)
        evidence.other_tasks[other.name] = Sample(
            collected.logprobs(), rest.labels, rest.groups, rest.type
        )


def add_other_model(gathered: Sequence[Evidence], collector: Collector) -> None:
    parts = read_rows([each.task for each in gathered], collector, gathered[0].first.orders)
    for evidence, collected in zip(gathered, parts, strict=True):
        evidence.other_models[collector.title] = collected.logprobs()


def transferred(evidence: Evidence, fitter: Fitter, seed: int) -> dict[str, Floats]:
    """This run's rows under each correction from elsewhere, by where it came from."""
    ours = evidence.raw
    answers = {
        name: fitter(theirs.logprobs, theirs.labels).apply(ours.logprobs)
        for name, theirs in evidence.other_tasks.items()
    }
    for name, logprobs in evidence.other_models.items():
        answers[name] = cross_fit(fitter, logprobs, ours, seed, apply_to=ours.logprobs)
    return answers
