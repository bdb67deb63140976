"""Give every method the same draws of labels, and score it on the same test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from benchmarks.labels.rivals import Rival
from benchmarks.simulation.draws import Outcome, Pool, fit, judge, predict, settings_of
from benchmarks.simulation.public import sampled
from ots.arrays import FeatureName
from ots.records import Record
from ots.stats.bootstrap import Bootstrap
from ots.stats.records import Estimate
from ots.tables.groups import link_rows, originals

LOGITS, ENCODER, BOTH = "ots, corrected logits", "ots, encoder alone", "ots, model and encoder"
_OURS: dict[str, set[FeatureName]] = {
    LOGITS: {"logits"},
    ENCODER: {"encoder"},
    BOTH: {"logits", "states", "encoder"},
}


class Automation(Record):
    """Over several draws. One that certifies nothing automates nothing."""

    share: Estimate  # The mean, with the lowest and the highest draw.
    wrong: float | None  # Of all the draws' automated rows.
    refused: int

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Self:
        shares = np.array([each.automated for each in outcomes])
        errors = [each.error for each in outcomes]
        return cls(
            share=Estimate(value=shares.mean(), low=shares.min(), high=shares.max()),
            wrong=float(np.average(errors, weights=shares)) if shares.any() else None,
            refused=sum(not each.certified for each in outcomes),
        )


class Scored(Record):
    method: str
    labels: int
    accuracy: Estimate
    lead: Estimate  # Its accuracy less that of the best rival, paired.
    automation: dict[str, Automation]  # By the value of `certify`. A rival has none.


def _only(pool: Pool, sources: set[FeatureName]) -> Pool:
    return replace(
        pool,
        features={name: each for name, each in pool.features.items() if name in sources},
        option_features={
            name: each for name, each in pool.option_features.items() if name in sources
        },
    )


def pool_and_test(rows: Pool, test_rows: int) -> tuple[Pool, Pool]:
    """The pool loses every near-duplicate of a test row."""
    groups = np.array(link_rows(len(rows.texts), [originals(rows.texts)]))
    apart = np.flatnonzero(~np.isin(groups, groups[:test_rows]))
    return rows.take(apart), rows.take(np.arange(test_rows))


def measure(
    pool: Pool, test: Pool, labels: int, draws: int, rivals: Mapping[str, Rival]
) -> list[Scored]:
    drawn = [sampled(pool, labels, seed)[0] for seed in range(draws)]
    picks = {name: [rival(each, test) for each in drawn] for name, rival in rivals.items()}
    automation: dict[str, dict[str, Automation]] = {name: {} for name in [*rivals, *_OURS]}
    for name, sources in _OURS.items():
        if sources.isdisjoint(pool.features):
            continue
        for certify in ("cross", "split"):
            rules = [
                fit(_only(each, sources), settings_of(seed, certify=certify, effort="full"))
                for seed, each in enumerate(drawn)
            ]
            automation[name][certify] = Automation.of([judge(rule, test) for rule in rules])
            if certify == "cross":
                picks[name] = [predict(rule, test).decisions.picks for rule in rules]

    right = {name: np.mean(np.array(each) == test.labels, axis=0) for name, each in picks.items()}
    best_rival = max((right[name] for name in rivals), key=np.mean)
    bootstrap, scored = Bootstrap(np.arange(len(test.labels)), 0), []
    for name, own in right.items():
        accuracy, lead = bootstrap.estimates(
            {"accuracy": bootstrap.mean(own), "lead": bootstrap.mean(own - best_rival)}
        ).values()
        scored.append(
            Scored(
                method=name,
                labels=labels,
                accuracy=accuracy,
                lead=lead,
                automation=automation[name],
            )
        )
    return scored
