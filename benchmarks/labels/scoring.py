"""Give every method the same draws of labels, and score it on the same test rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from benchmarks.labels.rivals import Rival
from benchmarks.labels.row_times import RowTimes
from benchmarks.simulation.draws import Outcome, Pool, fit, judge, predict, settings_of
from benchmarks.simulation.public import sampled
from ots.arrays import FeatureName, Floats, Indices
from ots.records import Record
from ots.settings import Effort
from ots.stats.bootstrap import Bootstrap, Estimate
from ots.tables.groups import link_rows, originals

LOGITS, ENCODER = "ots, corrected logits", "ots, encoder alone"
CHEAPEST, WHOLE = "ots, cheapest reading", "ots, whole model"
_EVERYTHING: set[FeatureName] = {"logits", "states", "encoder"}
_OURS: dict[str, tuple[set[FeatureName], Effort]] = {
    LOGITS: ({"logits"}, "full"),
    ENCODER: ({"encoder"}, "full"),
    CHEAPEST: (_EVERYTHING, "auto"),
    WHOLE: (_EVERYTHING, "full"),
}


def mean_and_range(draws: Floats) -> Estimate:
    return Estimate(value=draws.mean(), low=draws.min(), high=draws.max())


class Automation(Record):
    """Over several draws. One that certifies nothing automates nothing."""

    share: Estimate
    wrong: float | None  # Of all the draws' automated rows.
    refused: int

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Self:
        shares = np.array([each.automated for each in outcomes])
        errors = [each.error for each in outcomes]
        return cls(
            share=mean_and_range(shares),
            wrong=float(np.average(errors, weights=shares)) if shares.any() else None,
            refused=sum(not each.certified for each in outcomes),
        )


class Scored(Record):
    method: str
    labels: int
    accuracy: Estimate
    lead: Estimate  # Its accuracy less that of the best rival, paired.
    automation: dict[str, Automation]  # By the value of `certify`. A rival has none.
    seconds_a_row: float


class _Tested(NamedTuple):
    """One method, with an entry in each list for each draw."""

    predicted: list[Indices]
    seconds_a_row: list[float]
    automation: dict[str, Automation]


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


def _test_rival(rival: Rival, drawn: list[Pool], test: Pool, times: RowTimes) -> _Tested:
    tested = _Tested([], [], {})
    for answers in (rival(each, test) for each in drawn):
        reading = times.encoder if answers.needs_encoder else 0
        tested.predicted.append(answers.predicted)
        tested.seconds_a_row.append(reading + answers.seconds / len(test.labels))
    return tested


def _test_ours(drawn: list[Pool], effort: Effort, test: Pool, times: RowTimes) -> _Tested:
    rules = {
        certify: [
            fit(each, settings_of(seed, certify=certify, effort=effort))
            for seed, each in enumerate(drawn)
        ]
        for certify in ("cross", "split")
    }
    automation = {
        certify: Automation.of([judge(rule, test) for rule in own])
        for certify, own in rules.items()
    }
    tested = _Tested([], [], automation)
    for rule in rules["cross"]:
        reading = times.of(rule, has_model=set(drawn[0].features) != {"encoder"})
        started = time.perf_counter()
        tested.predicted.append(predict(rule, test).decisions.predicted)
        tested.seconds_a_row.append(reading + (time.perf_counter() - started) / len(test.labels))
    return tested


def measure(
    pool: Pool, test: Pool, labels: int, draws: int, rivals: Mapping[str, Rival], times: RowTimes
) -> list[Scored]:
    drawn = [sampled(pool, labels, seed)[0] for seed in range(draws)]
    tested = {name: _test_rival(rival, drawn, test, times) for name, rival in rivals.items()}
    for name, (sources, effort) in _OURS.items():
        if not sources.isdisjoint(pool.features):
            tested[name] = _test_ours([_only(each, sources) for each in drawn], effort, test, times)

    right = {
        name: np.mean(np.array(each.predicted) == test.labels, axis=0)
        for name, each in tested.items()
    }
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
                automation=tested[name].automation,
                seconds_a_row=float(np.mean(tested[name].seconds_a_row)),
            )
        )
    return scored
