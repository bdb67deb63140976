"""Refuse labelled rows that are plainly no random sample of all the rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, percentiles
from ots.batch import PICKED, RANDOM
from ots.errors import OtsError
from ots.jobs.estimate.census import Census
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.scores import MOST_TAGS
from ots.stats.shares import surprise
from ots.tables.cells import cell_text
from ots.tables.columns import SAMPLE_COLUMN, headless_columns
from ots.tables.judges import JudgeColumns
from ots.tables.probabilities import ProbabilityColumns
from ots.tables.rows import Rows

_FALSE_REFUSALS = 0.001  # Shared among all the comparisons of a run.
_LEAST_GAP = 0.02
# Held-out answers come from other fits than the rest do, so they differ a little anyway.
_LEAST_FITTED_GAP = 0.05
_ORDERED = 0.5  # The rank correlation of a column with the rows' places.
_FEWEST_IN_ORDER = 3  # Groups of a second class. Fewer may come last by chance.

_REMEDIES = (
    "Shares can be estimated only from a random sample. Draw one with {first_sample}.",
    f"Write {PICKED} in a column {SAMPLE_COLUMN} beside the labels that you have, and they still "
    f"help the model to learn. If you did draw them at random from all the rows, write {RANDOM}.",
)


class _Trait(NamedTuple):
    """Something that is known of every row, labelled or not."""

    name: str
    values: Floats  # From 0 to 1.
    least_gap: float = _LEAST_GAP


def check_random(censuses: Mapping[str, Census], job: Job) -> list[str]:
    """Returns notes on doubts that are no ground to refuse."""
    notes = []
    is_one_class = all(
        len(set(each.task.labels[each.is_random])) == 1 for each in censuses.values()
    )
    for name, census in censuses.items():
        is_vouched_for, in_a_block = _is_vouched_for(census), _is_bunched(census)
        subject = "The labelled rows" if len(censuses) == 1 else f"The rows labelled for {name!r}"
        why = _how_unlike(census, _FALSE_REFUSALS / len(censuses))
        if is_vouched_for:
            if why:
                notes.append(
                    f"{subject} are marked as random, but {why}. If they are not random, the "
                    "shares are wrong."
                )
            continue
        if in_a_block and (is_one_class or _is_sorted(census)):
            why = "they stand together in the file, in the order of their labels"
        elif in_a_block and not why and (column := _sorting_column(job)):
            why = f"they stand together, and the file is in the order of its column {column!r}"
        why = why or _only_marked(census)
        if why:
            raise OtsError(f"{subject} are not a random sample of the file: {why}.", *_REMEDIES)
        if in_a_block:
            notes.append(
                "The labelled rows stand together in the file. Nothing else sets them apart, but "
                "the shares are right only if they were drawn at random, or the file was shuffled."
            )
    return notes


def _is_vouched_for(census: Census) -> bool:
    """Whether the rows that are marked as random are exactly those that correct."""
    drawn = np.array([row.mark == RANDOM for row in census.task.examples])
    return bool(drawn[census.is_random].all() and (census.task.labels[drawn] >= 0).all())


def _is_bunched(census: Census) -> bool:
    """Whether the labelled rows lie closer together than chance would put them (Kolmogorov)."""
    rows, count = np.flatnonzero(census.is_random), len(census.is_random)
    gap = np.abs(np.arange(1, len(rows) + 1) / len(rows) - (rows + 1) / count).max()
    worth = len(set(census.groups[rows])) / max(1 - len(rows) / count, 1 / count)
    is_block = rows[-1] - rows[0] + 1 == len(rows) < count
    return bool(
        is_block or 2 * np.exp(-2 * worth * max(gap - 1 / len(rows), 0) ** 2) < _FALSE_REFUSALS
    )


def _sorting_column(job: Job) -> str | None:
    """A column that rises or falls along the file, as dates do. A bare row number says nothing."""
    import pandas as pd

    rows = Rows(job.data, replace(job.fields, state=None), whole=True)
    table = pd.DataFrame([list(map(cell_text, row.cells)) for row in rows if not row.aside])
    for at in sorted(set(range(table.shape[1])) - set(headless_columns(rows.header).values())):
        texts = table[at].iloc[:: max(len(table) // 1000, 1)]
        values = pd.to_numeric(texts, errors="coerce")
        if values.isna().mean() > 0.1 and texts.str.fullmatch(r".*\d{2}.*").mean() > 0.9:
            values = pd.to_datetime(texts, errors="coerce", format="mixed", utc=True)
        ranks = (values if values.isna().mean() <= 0.1 else texts[texts != ""]).rank().dropna()
        is_full = len(ranks) >= 0.9 * len(texts) and ranks.nunique() > 1
        if is_full and abs(np.corrcoef(ranks, ranks.index)[0, 1]) > _ORDERED:
            return cell_text(rows.header[at])
    return None


def _only_marked(census: Census) -> str | None:
    """People often mark the rows that have something, and leave the others blank."""
    labels = census.task.labels
    is_no = census.task.type == "noul" and labels.max() == 0
    if len(set(labels[labels >= 0])) > 1 or labels.min() >= 0 or is_no:
        return None
    return f"every label is {census.options[labels.max()]!r}, as if only such rows were marked"


def _is_sorted(census: Census) -> bool:
    labels, groups = census.task.labels[census.is_random], census.groups[census.is_random]
    sizes = [len(np.unique(groups[labels == label])) for label in np.unique(labels)]
    changes = int(np.count_nonzero(np.diff(labels)))
    return changes < len(sizes) and sum(sizes) - max(sizes) >= _FEWEST_IN_ORDER


def _how_unlike(census: Census, chance: float) -> str | None:
    traits = list(_traits(census))
    # A sample that was drawn after a round of picks is one of the rows that were not picked.
    pools = [np.arange(len(census.groups)), np.flatnonzero(~census.task.picked)]
    designs = [census.design(pool, census.is_random) for pool in pools]
    for trait in traits:
        labelled, usual = trait.values[census.is_random].mean(), trait.values.mean()
        if abs(labelled - usual) >= trait.least_gap and all(
            surprise(design, trait.values[pool]) > np.log(len(traits) / chance)
            for design, pool in zip(designs, pools, strict=True)
        ):
            return f"{trait.name} is {labelled:.0%} among them, and {usual:.0%} among all the rows"
    return None


def _traits(census: Census) -> Iterator[_Trait]:
    """Those that are easiest to understand come first."""
    task = census.task
    for tag, rows in islice(census.tags.items(), MOST_TAGS):
        has_tag = np.isin(np.arange(len(task)), rows)
        yield _Trait(f"the share with the tag {tag!r}", has_tag.astype(float))
    yield _Trait("the share with no answer", (census.predicted < 0).astype(float))
    if task.has_documents:
        lengths = np.array(list(map(len, task.texts)), float)
        yield _Trait("the mean percentile of the document's length", percentiles(lengths, lengths))
    yield from _given_traits(census)
    for option, shares in zip(census.options, census.expected.T, strict=True):
        yield _Trait(f"the model's mean probability of {option!r}", shares, _LEAST_FITTED_GAP)
    yield _Trait("the model's mean confidence", census.expected.max(axis=1), _LEAST_FITTED_GAP)


def _given_traits(census: Census) -> Iterator[_Trait]:
    """What other systems said owes nothing to the labels."""
    task, options = census.task, census.options
    if isinstance(task.spec.given, ProbabilityColumns):
        blank = (1 / len(options),) * len(options)
        given = np.array([row.given or blank for row in task.examples])
        for option, shares in zip(options, given.T, strict=True):
            yield _Trait(f"the mean given probability of {option!r}", shares)
        tops = given.max(axis=1)
        yield _Trait("the mean percentile of the given confidence", percentiles(tops, tops))
    systems = task.spec.given.systems.columns if isinstance(task.spec.given, JudgeColumns) else []
    for at, system in enumerate(systems):
        predicted, confidences = np.array([row.given[at] for row in task.examples]).T
        for index, option in enumerate(options):
            said = (predicted == index).astype(float)
            yield _Trait(f"the share where {system.answer!r} says {option!r}", said)
        stated = np.nan_to_num(confidences)
        yield _Trait(f"the mean percentile of {system.confidence!r}", percentiles(stated, stated))
