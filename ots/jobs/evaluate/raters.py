"""How far several raters agree, and how the model compares with each of them."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ots.arrays import Indices
from ots.results.judges import AgainstOthers, RatersResult
from ots.stats.agreement import estimate_alpha
from ots.stats.bootstrap import Bootstrap, share_of
from ots.tables.examples import Task

MOST_RATERS = 20


def describe_raters(task: Task, picks: Indices, seed: int) -> RatersResult | None:
    """`picks` are the rule's held-out answers to the examples, and then its answers to the ties.

    Ties count here. To leave them out would make the raters look more alike than they are.
    """
    if not task.raters:
        return None
    rows = [*task.examples, *task.ties]
    groups, ratings = np.array([row.group for row in rows]), [[*row.votes.values()] for row in rows]
    cases = [
        (at, rater, vote, majority)
        for at, row in enumerate(rows)
        for rater, vote in row.votes.items()
        if (majority := _others_majority(row.votes, vote)) is not None
    ]

    def against_others(only: str | None) -> AgainstOthers:
        own = [(at, vote, majority) for at, rater, vote, majority in cases if only in (None, rater)]
        places, votes, majorities = np.transpose(own)
        rater, model = votes == majorities, picks[places] == majorities
        said = np.array([[each.pick for each in rows[at].said] for at in places])
        bootstrap = Bootstrap(groups[places], seed)
        return AgainstOthers(
            rows=len(places),
            rater=share_of(rater, groups[places], seed),
            model=share_of(model, groups[places], seed),
            systems={
                name: share_of(said[:, at] == majorities, groups[places], seed)
                for at, name in enumerate(task.systems.names if task.systems else [])
            },
            **bootstrap.estimates(
                {"model_minus_rater": bootstrap.mean(model.astype(float) - rater)}
            ),
        )

    busiest = Counter(rater for _, rater, _, _ in cases).most_common(MOST_RATERS)
    several, ordinal = [each for each in ratings if len(each) > 1], task.type == "score"
    return RatersResult(
        alpha=estimate_alpha(ratings, groups, seed, ordinal=ordinal),
        ordinal=ordinal,
        count=len({rater for row in rows for rater in row.votes}),
        rows_with_several=len(several),
        unanimous=sum(len(set(each)) == 1 for each in several),
        ties=len(task.ties),
        by_rater={rater: against_others(rater) for rater, _ in sorted(busiest)},
        overall=against_others(None) if cases else None,
    )


def _others_majority(votes: Mapping[str, int], own: int) -> int | None:
    leading = (Counter(votes.values()) - Counter([own])).most_common(2)
    if not leading or (len(leading) == 2 and leading[0][1] == leading[1][1]):
        return None
    return leading[0][0]
