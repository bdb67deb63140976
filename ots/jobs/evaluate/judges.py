"""Score other systems' answers, and several raters, beside the rule's own answers."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from ots.arrays import Floats, Indices, percentiles, rows_by
from ots.batch import Batch
from ots.jobs.evaluate.certifying import Certifier
from ots.jobs.evaluate.classes import class_names
from ots.results.calibration import (
    AgainstOthers,
    Agreement,
    ConfidenceBand,
    RatersResult,
    SameAnswers,
    SystemScores,
    SystemsResult,
)
from ots.rules.judges import BLANK, UNPARSEABLE, gaps_in
from ots.stats.agreement import estimate_alpha
from ots.stats.bootstrap import Bootstrap, share_of
from ots.tables.judges import JudgeColumns
from ots.tables.task import Task

MOST_PATTERNS, MOST_RATERS = 16, 20
_BANDS = 4


def describe_systems(certifier: Certifier, predicted: Indices) -> SystemsResult | None:
    """`predicted` are the rule's held-out answers. Right means within the promise's tolerance."""
    task, promise, seed = certifier.evidence.task, certifier.promise, certifier.settings.seed
    if not isinstance(source := task.spec.given, JudgeColumns):
        return None
    outcomes = certifier.saved.certificate.outcomes if certifier.saved.certificate else None
    answers, names = task.given["judgements"], source.systems.names
    given, gaps = answers["pick"], gaps_in(answers)
    right = ~promise.wrong(predicted, task.labels)
    own_right = ~promise.wrong(given, task.labels[:, None]) & (given >= 0)

    def pattern(rows: Indices) -> dict[str, Any]:
        return {
            "rows": len(rows),
            "alone": {
                name: float(own_right[rows, at].mean()) if (given[rows, at] >= 0).any() else None
                for at, name in enumerate(names)
            },
            "combined": share_of(right[rows], task.groups[rows], seed),
            "automated": int(outcomes.automated[rows].sum()) if outcomes else 0,
        }

    systems, bands, bootstrap = {}, [], Bootstrap(task.groups, seed)
    for at, system in enumerate(source.systems.columns):
        answered, lead = given[:, at] >= 0, right.astype(float) - own_right[:, at]
        systems[system.answer] = SystemScores(
            blank=int((given[:, at] == BLANK).sum()),
            unparseable=int((given[:, at] == UNPARSEABLE).sum()),
            without_confidence=int(gaps[:, at, 1].sum()) if system.confidence else None,
            accuracy=share_of(own_right[:, at], task.groups, seed),
            accuracy_where_answered=share_of(own_right[answered, at], task.groups[answered], seed),
            combined_minus_this=bootstrap.estimate(bootstrap.mean(lead)),
        )
        confidences = np.where(answered, answers["confidence"][:, at], np.nan)
        for rows in _bands(confidences):
            ends = {"lowest": confidences[rows].min(), "highest": confidences[rows].max()}
            bands.append(ConfidenceBand(system=system.answer, **ends, **pattern(rows)))

    by_agreement, by_answers = [], []
    if len(names) > 1:
        for camps, rows in islice(rows_by(map(_camps, given.tolist())).items(), MOST_PATTERNS):
            named = [[names[at] for at in camp] for camp in camps]
            by_agreement.append(Agreement(camps=named, **pattern(rows)))
    if task.only_question:
        options, alike = class_names(task), rows_by(map(tuple, np.maximum(given, BLANK).tolist()))
        for said, rows in islice(alike.items(), MOST_PATTERNS):
            words = [None if pick == BLANK else options[pick] for pick in said]
            by_answers.append(SameAnswers(answers=words, **pattern(rows)))
    return SystemsResult(
        systems=systems,
        combined=share_of(right, task.groups, seed),
        by_agreement=by_agreement,
        by_answers=by_answers,
        by_confidence=bands,
    )


def _camps(predicted: list[int]) -> tuple[tuple[int, ...], ...]:
    """The systems that answered, grouped by their answer."""
    answers = dict.fromkeys(pick for pick in predicted if pick >= 0)
    return tuple(tuple(at for at, pick in enumerate(predicted) if pick == each) for each in answers)


def _bands(confidences: Floats) -> list[Indices]:
    """The rows with a confidence, surest first, in parts of like size that split no tie."""
    stated = np.flatnonzero(~np.isnan(confidences))
    band_of = (percentiles(confidences[stated], confidences[stated]) * _BANDS).astype(int)
    return [stated[band_of == band] for band in np.unique(band_of)[::-1]]


def describe_raters(task: Task, predicted: Indices, seed: int) -> RatersResult | None:
    """`predicted` are the rule's held-out answers to the examples, and then those to the ties.

    Ties count here. To leave them out would make the raters look more alike than they are.
    """
    if not task.spec.raters:
        return None
    rows = [*task.examples, *task.ties]
    groups, ratings = np.array([row.group for row in rows]), [[*row.votes.values()] for row in rows]
    systems = task.spec.given.systems.names if isinstance(task.spec.given, JudgeColumns) else []
    said = Batch(rows).given.get("judgements", np.zeros(0))
    cases = [
        (at, rater, vote, majority)
        for at, row in enumerate(rows)
        for rater, vote in row.votes.items()
        if (majority := _others_majority(row.votes, vote)) is not None
    ]

    def against_others(only: str | None) -> AgainstOthers:
        own = [(at, vote, majority) for at, rater, vote, majority in cases if only in (None, rater)]
        places, votes, majorities = np.transpose(own)
        rater, model = votes == majorities, predicted[places] == majorities
        bootstrap = Bootstrap(groups[places], seed)
        return AgainstOthers(
            rows=len(places),
            rater=share_of(rater, groups[places], seed),
            model=share_of(model, groups[places], seed),
            systems={
                name: share_of(said["pick"][places, at] == majorities, groups[places], seed)
                for at, name in enumerate(systems)
            },
            model_minus_rater=bootstrap.estimate(bootstrap.mean(model.astype(float) - rater)),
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
