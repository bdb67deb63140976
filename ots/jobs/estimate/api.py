"""`estimate`: a job whose rows are partly labelled -> the shares of all of them."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ots.errors import OtsError
from ots.jobs.estimate.census import Census, take_census
from ots.jobs.estimate.randomness import check_random
from ots.jobs.estimate.shares import MOST_COMPARED, question_shares
from ots.jobs.evaluate.api import Call, taking
from ots.jobs.evaluate.describe import describe_run
from ots.jobs.evaluate.evidence import gather
from ots.jobs.evaluate.job import Job, check_tasks
from ots.jobs.evaluate.prefaces import with_examples
from ots.jobs.evaluate.scores import MOST_TAGS
from ots.jobs.returned import Returned, as_frame, framed_page, write_run
from ots.learn.dataset import FOLDS
from ots.report.document import Document
from ots.report.share_words import findings, methods_paragraph
from ots.results.files import replacing_run
from ots.results.shares import DIFFERENCE_COLUMNS, SHARE_COLUMNS, SharesResults
from ots.tables.task import UNLABELLED, Task

if TYPE_CHECKING:
    import pandas as pd

_LARGE_GROUP = 0.2  # Of the labelled rows.

_log = logging.getLogger(__name__)


class Estimation(Returned):
    """The shares of each question's options. Nothing is written until `save`."""

    def __init__(self, results: SharesResults, inputs: list[Path]) -> None:
        self.results, self._inputs = results, inputs

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A row for each question, tag, option and method. The tag is null for all the rows."""
        return as_frame(self.results.tidy_rows(), SHARE_COLUMNS)

    @cached_property
    def differences(self) -> "pd.DataFrame":
        """As `table`, for the share in `tag` minus the share in `minus`."""
        return as_frame(self.results.difference_rows(), DIFFERENCE_COLUMNS)

    @property
    def verdict(self) -> str:
        """The findings, in the words that the report opens with."""
        return "\n".join(map(str, findings(self.results)))

    @property
    def methods(self) -> str:
        """A paragraph for a paper."""
        return methods_paragraph(self.results)

    def _write(self, folder: Path, *, force: bool) -> Document:
        with replacing_run(folder, force=force, inputs=self._inputs) as draft:
            return write_run(self.results, draft, folder)

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return framed_page(self.results)


@taking(Call)
def estimate(call: Call) -> Estimation:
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
    return run_shares(call.job())


def run_shares(job: Job) -> Estimation:
    job = replace(job, transfer_tasks=(), transfer_models=())
    return shares_of(job, job.load(keep_unlabelled=True))


def shares_of(job: Job, tasks: Mapping[str, Task]) -> Estimation:
    """`tasks` hold every row, labelled or not."""
    labelled = {
        key: task.answerable().without(lambda row: row.label is None, UNLABELLED)
        for key, task in tasks.items()
    }
    for key, task in tasks.items():
        _check_task(task, labelled[key])
    unanswered = {key: Census.unanswered(task) for key, task in tasks.items()}
    check_random(unanswered, job)  # What shows without a model is refused before one works.
    check_tasks(job, labelled := with_examples(labelled, job.settings))
    with job.featurizer() as featurizer:
        gathered = gather(job, labelled, featurizer)
        censuses = take_census(unanswered, gathered, job.settings, featurizer)
    doubts = list(dict.fromkeys(check_random(censuses, job)))
    notes = [*doubts, *(note for each in gathered.values() for note in each.notes)]
    key, first = next(iter(gathered.items()))
    common = describe_run("shares", tasks[key], first.answered, job.settings, job.invocation)
    if len(tasks) > 1:  # The first question's wording and column do not speak for the others.
        common["task"] = common["task"].model_copy(update={"question": None, "label": None})
    for doubt in doubts:
        _log.warning("%s", doubt)
    results = SharesResults(
        **common,
        notes=list(dict.fromkeys([*notes, *_notes(censuses)])),
        tag=job.fields.tag,
        questions={name: question_shares(census) for name, census in censuses.items()},
    )
    return Estimation(results, job.inputs)


def _check_task(task: Task, labelled: Task) -> None:
    if not task.only_question:
        raise OtsError(
            "Shares need one question for all rows, and these each have their own.",
            "Ask every row the same question, with the same options.",
        )
    groups = len(set(labelled.groups[~labelled.picked]))
    if groups < FOLDS:
        raise OtsError(
            f"{task.source} has {groups} independent rows with an answer and a label in "
            f"{task.spec.name!r}, apart from any that were picked. Shares need {FOLDS} at the "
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
