"""Score other systems' answers as they are, beside their combination, and by pattern."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.jobs.evaluate.classes import class_names
from ots.jobs.evaluate.evidence import Evidence
from ots.results.judges import Agreement, ConfidenceBand, SameAnswers, SystemScores, SystemsResult
from ots.rules.panel import BLANK, UNPARSEABLE, gaps_in
from ots.rules.promises import Promise
from ots.stats.bootstrap import Bootstrap, share_of

MOST_PATTERNS = 16
_BANDS = 4

Key = TypeVar("Key", bound=Hashable)


def describe_systems(
    evidence: Evidence, picks: Indices, automated: Flags, promise: Promise, seed: int
) -> SystemsResult | None:
    """`picks` are the rule's held-out answers. Right means within the promise's tolerance."""
    task = evidence.task
    if not task.systems:
        return None
    answers, names = evidence.dataset.features["answers"], task.systems.names
    given, gaps = answers["pick"], gaps_in(answers)
    right = ~promise.wrong(picks, task.labels)
    own_right = ~promise.wrong(given, task.labels[:, None]) & (given >= 0)

    def pattern(rows: Indices) -> dict[str, Any]:
        return {
            "rows": len(rows),
            "alone": {
                name: float(own_right[rows, at].mean()) if (given[rows, at] >= 0).any() else None
                for at, name in enumerate(names)
            },
            "combined": share_of(right[rows], task.groups[rows], seed),
            "automated": int(automated[rows].sum()),
        }

    systems, bands, bootstrap = {}, [], Bootstrap(task.groups, seed)
    for at, system in enumerate(task.systems.columns):
        answered, lead = given[:, at] >= 0, right.astype(float) - own_right[:, at]
        systems[system.answer] = SystemScores(
            blank=int((given[:, at] == BLANK).sum()),
            unparseable=int((given[:, at] == UNPARSEABLE).sum()),
            without_confidence=int(gaps[:, at, 1].sum()) if system.confidence else None,
            accuracy=share_of(own_right[:, at], task.groups, seed),
            accuracy_where_answered=share_of(own_right[answered, at], task.groups[answered], seed),
            **bootstrap.estimates({"combined_minus_this": bootstrap.mean(lead)}),
        )
        confidences = np.where(answered, answers["confidence"][:, at], np.nan)
        for rows in _bands(confidences):
            ends = {"lowest": confidences[rows].min(), "highest": confidences[rows].max()}
            bands.append(ConfidenceBand(system=system.answer, **ends, **pattern(rows)))

    by_agreement, by_answers = [], []
    if len(names) > 1:
        for camps, rows in _commonest(map(_camps, given.tolist())):
            named = [[names[at] for at in camp] for camp in camps]
            by_agreement.append(Agreement(camps=named, **pattern(rows)))
    if task.only_question:
        options = class_names(task)
        for said, rows in _commonest(map(tuple, np.maximum(given, BLANK).tolist())):
            words = [None if pick == BLANK else options[pick] for pick in said]
            by_answers.append(SameAnswers(answers=words, **pattern(rows)))
    return SystemsResult(
        systems=systems,
        combined=share_of(right, task.groups, seed),
        by_agreement=by_agreement,
        by_answers=by_answers,
        by_confidence=bands,
    )


def _camps(picks: list[int]) -> tuple[tuple[int, ...], ...]:
    """The systems that answered, grouped by their answer."""
    answers = dict.fromkeys(pick for pick in picks if pick >= 0)
    return tuple(tuple(at for at, pick in enumerate(picks) if pick == each) for each in answers)


def _commonest(keys: Iterable[Key]) -> list[tuple[Key, Indices]]:
    rows: dict[Key, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    ranked = sorted(rows, key=lambda key: -len(rows[key]))[:MOST_PATTERNS]
    return [(key, np.array(rows[key])) for key in ranked]


def _bands(confidences: Floats) -> list[Indices]:
    """The rows with a confidence, surest first, in parts of like size that split no tie."""
    stated = np.flatnonzero(~np.isnan(confidences))
    if not len(stated):
        return []
    ranked, own = np.sort(confidences[stated]), confidences[stated]
    ranks = (ranked.searchsorted(own, "left") + ranked.searchsorted(own, "right")) / 2
    band_of = (ranks * _BANDS / len(stated)).astype(int)
    return [stated[band_of == band] for band in np.unique(band_of)[::-1]]
