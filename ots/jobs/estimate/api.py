"""`estimate`: a job whose rows are partly labelled -> the shares of all of them."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ots.errors import OtsError
from ots.jobs.estimate.census import Census, labelled_part, take_census
from ots.jobs.estimate.randomness import check_random
from ots.jobs.estimate.result import Estimation
from ots.jobs.estimate.shares import MOST_COMPARED, question_shares
from ots.jobs.evaluate.api import job_of, taking_keywords_of
from ots.jobs.evaluate.describe import describe_run
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.running import gather, load
from ots.jobs.evaluate.scores import MOST_TAGS
from ots.learn.folds import FOLDS
from ots.results.shares import SharesResults
from ots.tables.examples import Task

_LARGE_GROUP = 0.2  # Of the labelled rows.

_log = logging.getLogger(__name__)


@taking_keywords_of(job_of)
def estimate(job: Job) -> Estimation:
    """Estimate each option's share of all the rows, from labels on a random part of them.

    The arguments are those of `evaluate`, and `data` holds the labelled and the unlabelled rows.
    Each share is given from the labels alone, from counting the model's answers, and corrected by
    prediction-powered inference. Report the corrected one. With `tag`, each tag gets its own.

    Example:
        >>> from ots import Noul
        >>> from ots.evaluation import estimate
        >>> questions = {"refund": Noul(instructions="Does the customer ask for money back?")}
        >>> result = estimate("messages.csv", questions, tag="country")
        >>> result.table.query("method == 'corrected'")
        >>> result.save("outputs/shares")  # A report, a plot, CSV, LaTeX and a methods paragraph.
    """
    return run_shares(job)


def run_shares(job: Job) -> Estimation:
    job = replace(job, transfer_tasks=(), transfer_models=(), for_shares=True)
    return shares_of(job, *load(job))


def shares_of(
    job: Job, tasks: Mapping[str, Task], loading_notes: Mapping[str, list[str]]
) -> Estimation:
    """`tasks` hold every row, labelled or not."""
    labelled = {key: labelled_part(task) for key, task in tasks.items()}
    for key, task in tasks.items():
        _check_task(task, labelled[key])
    unanswered = {
        key: Census.unanswered(task, has_named_groups=job.fields.group is not None)
        for key, task in tasks.items()
    }
    check_random(unanswered)  # What shows without a model is refused before one works.
    gathered = gather(job, labelled)
    censuses = take_census(job, unanswered, gathered)
    doubts = list(dict.fromkeys(check_random(censuses)))
    notes = [
        *doubts,
        *(note for own in loading_notes.values() for note in own),
        *(note for evidence in gathered.values() for note in evidence.notes),
        *_notes(censuses),
    ]
    key, first = next(iter(gathered.items()))
    common = describe_run(
        "shares",
        tasks[key],
        first.answered,
        first.first,
        seed=job.settings.seed,
        with_text=job.settings.text,
        invocation=job.invocation,
    )
    if len(tasks) > 1:  # The first question's wording and column do not speak for the others.
        common["task"] = common["task"].model_copy(update={"question": None, "label": None})
    for doubt in doubts:
        _log.warning("%s", doubt)
    results = SharesResults(
        **common,
        notes=list(dict.fromkeys(notes)),
        tag=job.fields.tag,
        questions={name: question_shares(census) for name, census in censuses.items()},
    )
    return Estimation(results, job.path)


def _check_task(task: Task, labelled: Task) -> None:
    if not task.only_question:
        raise OtsError(
            "Shares need one question for all rows, and these each have their own.",
            "Ask every row the same question, with the same options.",
        )
    groups = len({row.group for row in labelled.examples if not row.picked})
    if groups < FOLDS:
        raise OtsError(
            f"{task.source} has {groups} independent rows with an answer and a label in "
            f"{task.label_column!r}, apart from any that were picked. Shares need {FOLDS} at the "
            "very least, and about 100 to be of use.",
            "Draw a random sample to label with {first_sample}.",
            "If a random part of the file has labels already, check {limit} and {group}.",
        )


def _notes(censuses: Mapping[str, Census]) -> Iterator[str]:
    for name, census in censuses.items():
        if len(set(census.task.labels) - {-1}) == 1:
            yield (
                f"Every label of {name!r} is the same, so the model could not be tested on it, and "
                "its shares rest on the labels alone."
            )
        if ties := len(census.task.ties):
            yield (
                f"The raters tie on {ties:,} rows of {name!r}, which are left out. The shares "
                "assume that such rows are like the others that get the same answers. Another "
                "rater would settle them."
            )
        sizes = np.bincount(census.groups[census.is_random])
        if sizes.max() > max(_LARGE_GROUP * sizes.sum(), 1):
            yield (
                f"One group of related rows holds {sizes.max() / sizes.sum():.0%} of the labelled "
                "rows. It counts as one observation, which widens the intervals."
            )
        if (tags := len(census.tags)) > MOST_COMPARED:
            yield (
                f"Of the {tags:,} tags, the {min(tags, MOST_TAGS)} commonest have shares, and the "
                f"{MOST_COMPARED} commonest are compared with each other."
            )
