"""A census -> each option's share, overall and by tag, in three ways."""

from itertools import combinations, islice

import numpy as np

from ots.arrays import Floats, Indices
from ots.jobs.estimate.census import Census
from ots.jobs.evaluate.describe import shareable
from ots.jobs.evaluate.scores import MOST_TAGS
from ots.questions import as_text
from ots.results.shares import (
    MEAN_LEVEL,
    WAYS,
    Difference,
    OptionShare,
    QuestionShares,
    Shares,
    ThreeWays,
)
from ots.stats import shares as stats
from ots.stats.bootstrap import UNDEFINED, Estimate
from ots.stats.shares import Mean
from ots.tables.cells import INTEGER

MOST_COMPARED = 12  # Tags. Every pair of them gets a difference.

# By method, each option's share and then a score's mean level. A method without rows is absent.
_Means = dict[str, list[Mean]]


def question_shares(census: Census) -> QuestionShares:
    task, everything = census.task, np.arange(len(census.groups))
    whole, overall = _part(census, everything)
    by_tag: dict[str, Shares] = {}
    compared: dict[str, _Means] = {}
    for tag, rows in islice(census.tags.items(), MOST_TAGS):
        by_tag[tag], means = _part(census, rows)
        if len(compared) < MOST_COMPARED:
            compared[tag] = means

    rule, options, labelled = census.rule, len(census.options), whole.labelled
    plain, corrected = (
        sum((each.width / (2 * stats.Z)) ** 2 for each in overall[method][:options])
        for method in ("labels", "corrected")
    )
    design, labels = census.design(everything, census.is_random), task.labels[census.is_random]
    least = sum(
        stats.variance_with_every_label(design, (labels == option).astype(float))
        for option in range(options)
    )
    return QuestionShares(
        **dict(whole),
        type=task.type,
        question=as_text(census.question.instructions),
        method=rule.method if rule else None,
        reads_model=bool(rule and rule.reads_model),
        encoder=shareable(rule.encoder.name) if rule and rule.encoder else None,
        first_level=_first_level(census) if task.type == "score" else None,
        fit_only=int((task.labels >= 0).sum()) - labelled,
        unanswered=int((census.predicted < 0).sum()),
        worth=max(round(labelled * plain / corrected), labelled),
        more_to_halve=stats.labels_to_halve(corrected, least, labelled, len(everything)),
        by_tag=dict(sorted(by_tag.items())),
        differences=[
            Difference(tag=one, minus=other, options=_minus(census, compared[one], compared[other]))
            for one, other in combinations(sorted(compared), 2)
        ],
    )


def _part(census: Census, rows: Indices) -> tuple[Shares, _Means]:
    means, labelled = _means(census, rows), rows[census.is_random[rows]]
    options = {
        name: OptionShare(
            **{each: means[each][at].estimate if each in means else UNDEFINED for each in WAYS},
            weight=means["corrected"][at].weight if "corrected" in means else 0.0,
        )
        for at, name in enumerate(_names(census))
    }
    groups = len(np.unique(census.groups[labelled]))
    shares = Shares(rows=len(rows), labelled=len(labelled), labelled_groups=groups, options=options)
    return shares, means


def _means(census: Census, rows: Indices) -> _Means:
    count, means = len(census.options), _Means()
    # A share is the mean of 1 for its option and 0 for the others. A mean level is that of levels.
    codings: list[Floats] = list(np.eye(count))
    if census.task.type == "score":
        codings.append(np.arange(count, dtype=float))

    for method, given, known in (
        ("labels", census.task.labels, census.is_random),
        ("answers", census.counted, census.counted >= 0),
    ):
        if not known[rows].any():
            continue
        design, found = census.design(rows, known), given[rows[known[rows]]]
        means[method] = [stats.plain_mean(design, each[found], each.max()) for each in codings]
        if method == "labels":
            expected = census.expected[rows]
            corrected = [
                stats.corrected_mean(design, each[found], expected @ each, each.max())
                for each in codings
            ]
            means["corrected"] = [*stats.summing_to_one(corrected[:count]), *corrected[count:]]
    if census.task.type == "score":
        for each in means.values():
            each[-1] = each[-1].plus(_first_level(census))
    return means


def _minus(census: Census, one: _Means, other: _Means) -> dict[str, ThreeWays]:
    def way(method: str, at: int) -> Estimate:
        in_both = method in one and method in other
        return stats.difference(one[method][at], other[method][at]) if in_both else UNDEFINED

    return {
        name: ThreeWays(**{method: way(method, at) for method in WAYS})
        for at, name in enumerate(_names(census))
    }


def _names(census: Census) -> list[str]:
    return [*census.options, MEAN_LEVEL] if census.task.type == "score" else census.options


def _first_level(census: Census) -> int:
    """Levels count from 0, unless the labels number them, as 1 to 5 stars do."""
    for names in (census.options, census.task.label_names):
        if names and all(map(INTEGER.fullmatch, names)):
            numbers = list(map(int, names))
            if (np.diff(numbers) == 1).all():
                return numbers[0]
    return 0
