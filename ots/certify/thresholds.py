"""Certify a rule's threshold by learn-then-test.

Thresholds are tested in falling order from a planned start, with exact binomial tests, up to the
first failure. On a split, the chance of passing one that breaks the promise is then at most
1 - CONFIDENCE, for the rule and the threshold together.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.certify import counting
from ots.certify.audits import chance_of_so_many
from ots.certify.counting import AUTO_MISS, LEVELS, Count, Outcomes, count_both_ways, outcomes
from ots.certify.planning import Outlook, candidate_thresholds, outlook
from ots.certify.trials import Trial
from ots.learn.dataset import Dataset
from ots.rules.promises import CONFIDENCE, ClassCount, Promise, Threshold, count_by_class
from ots.rules.rule import Rule
from ots.stats.bootstrap import effective_count
from ots.stats.metrics import signal_scores

_GAP = 1e-3  # Of what is left to certainty. A row that is served alone is rounded differently.
_ROUNDING = 1e-6
_CLEAR_SIGNAL = 3.5  # Standard errors.
# The risks at which a cross may be entered: fine enough that little is lost between two of them.
_ENTRY_RISKS = np.concatenate(
    [
        np.arange(1, 10) / 1e4,
        np.arange(1, 10) / 1e3,
        np.arange(2, 20) / 200,
        np.arange(10, 101) / 100,
    ]
)


class Certificate(NamedTuple):
    """It is blank until `certify` has tested it."""

    rule: Rule  # The trial's scorer, with the promises that passed.
    trial: Trial
    withheld: Flags  # The rows that its gate stops.
    outcomes: Outcomes | None = None  # Of the threshold, on every row's unseen answer.
    fails_only_by_row: bool = False  # Whether one would have passed had each group counted once.


def certify(blank: Certificate, rows: Dataset, promise: Promise, *, guard: bool) -> Certificate:
    """With `guard`, an answer that swallows another class is held back."""
    test, trial = _Test(blank, rows, promise, guard=guard), blank.trial
    passed, found = test.last_to_pass(by_row=True), None
    if passed is None:
        rule = blank.rule.model_copy(update={"gate": None})  # Every row goes to a person anyway.
    else:
        found = outcomes(test.candidate(passed), trial.unseen, rows.labels, blank.withheld)
        held = found.take(trial.held_rows)
        by_class = count_by_class(rows.options, rows.labels[trial.held_rows], *held)
        rule = test.candidate(passed, float(found.automated[trial.test_rows].mean()), by_class)
    if rows.type != "noul" and promise.risk < 1:
        rule = counting.with_shortlist(rule, trial, rows, promise)
    only_by_row = passed is None and test.last_to_pass(by_row=False) is not None
    return blank._replace(rule=rule, outcomes=found, fails_only_by_row=only_by_row)


def walk(start: int, stop: int, passes: Callable[[int], bool]) -> int | None:
    """The last to pass before the first that fails."""
    last = None
    for at in range(start, stop):
        if not passes(at):
            break
        last = at
    return last


class Floors(NamedTuple):
    """They hold back an answer that swallows another class, and leave the others alone."""

    by_answer: Floats  # The selection score that each answer needs. It may be above 1.
    by_class: Floats  # The highest floor that each class's errors set.


def floors_against_loss(
    selection_scores: Floats, predicted: Indices, wrong: np.ndarray, labels: Indices, options: int
) -> Floors:
    """A class is being lost if clearly more than `AUTO_MISS` of its rows get a wrong answer.

    Those answers must then be surer than all but the few surest of its errors.
    """
    floors = Floors(*np.zeros((2, options)))
    for option, rows in enumerate(np.bincount(labels, minlength=options)):
        lost = np.flatnonzero(wrong & (labels == option))
        if chance_of_so_many(len(lost), rows, AUTO_MISS) > 1 - CONFIDENCE:
            continue
        allowed = max(int(counting.most_errors(np.array([rows]), AUTO_MISS)[0]), 0)
        stopped = lost[np.argsort(-selection_scores[lost], kind="stable")[allowed:]]
        above = selection_scores[stopped] + _GAP * (1 - selection_scores[stopped]) + _ROUNDING
        np.maximum.at(floors.by_answer, predicted[stopped], above)
        floors.by_class[option] = above.max()
    return floors


def _plan(
    blank: Certificate, rows: Dataset, promise: Promise, guard: bool
) -> tuple[Outlook, Floors]:
    """All that is fixed before the first test."""
    rule, trial = blank.rule, blank.trial
    unseen, own = (rows.answered(each).take(trial.plan_rows) for each in (trial.unseen, trial.own))
    predicted, options = rule.decide(unseen.logprobs).predicted, rows.options
    scores = promise.selection_scores(np.exp(unseen.logprobs), predicted, options)
    floors = Floors(*np.zeros((2, len(options))))
    if guard:
        # Rows that tie get one probability from the rule, and several from the folds.
        own_scores = promise.selection_scores(np.exp(own.logprobs), predicted, options)
        highest = np.maximum(scores, own_scores)
        wrong = promise.wrong(predicted, unseen.labels)
        floors = floors_against_loss(highest, predicted, wrong, unseen.labels, len(options))
    possible = (scores >= floors.by_answer[predicted]) & ~blank.withheld[trial.plan_rows]
    # A correction's thresholds lie between its own values, and so split no tie.
    planned = unseen if rule.head else own
    view = outlook(planned, options, promise, possible, from_errors=trial.certify == "split")
    if trial.certify == "cross" and possible.any():  # The last must let every tested row in.
        view.thresholds[-1] = min(view.thresholds[-1], candidate_thresholds(scores[possible])[-1])
    return view, floors


class _Test:
    """The candidates are the rule with each of the plan's thresholds, by their places."""

    def __init__(self, blank: Certificate, rows: Dataset, promise: Promise, *, guard: bool) -> None:
        self._rule, self._trial, self._withheld = blank.rule, blank.trial, blank.withheld
        self._rows, self._promise = rows, promise
        self._outlook, self._floors = _plan(blank, rows, promise, guard)
        self._miss = promise.miss_limits(rows.options)
        self._counts = cache(self._count)

    def candidate(
        self, at: int, coverage: float = 0, by_class: dict[str, ClassCount] | None = None
    ) -> Rule:
        least = float(np.clip(self._outlook.thresholds[at], 0, 1))
        floors = zip(self._rows.options, self._floors.by_answer.tolist(), strict=True)
        held_back = {name: floor if floor <= 1 else None for name, floor in floors if floor > least}
        threshold = Threshold(
            **dict(self._promise),
            question=self._rows.question,
            min_probability=least,
            coverage=coverage,
            by_class=by_class,
            certified_on_groups=len(self._trial.test_rows),
            certify=self._trial.certify,
            held_back=held_back or None,
        )
        return self._rule.model_copy(update={"threshold": threshold})

    def last_to_pass(self, *, by_row: bool) -> int | None:
        trial, rows, risk = self._trial, self._rows, self._promise.risk
        # Automating a few rows at random would keep a promise about classes too.
        about_classes = self._promise.miss is not None or self._floors.by_answer.any()
        tested = rows.answered(trial.unseen).take(trial.test_rows)
        if about_classes and signal_scores(tested).max() < _CLEAR_SIGNAL:
            return None

        def passes(at: int, limit: float = risk) -> bool:
            counts = (each for both in self._counts(at) for each in (both if by_row else both[:1]))
            return all(each.p_value(limit, self._miss) <= LEVELS[trial.certify] for each in counts)

        tests = float(len(trial.test_rows))
        if by_row:
            tests = min(tests, effective_count(rows.clusters[trial.held_rows]))
        if trial.certify == "split":
            start = self._outlook.start_for_other_rows(risk, tests, len(trial.plan_rows))
            return walk(start, len(self._outlook.thresholds), passes)
        # A start that passes at a lower risk stays open, so more risk never automates less.
        starts = {
            each: self._outlook.start_for_these_rows(each, tests, LEVELS["cross"])
            for each in _ENTRY_RISKS[risk >= _ENTRY_RISKS]
        }
        entered = [start for each, start in starts.items() if passes(start, each)]
        return walk(max(entered), len(self._outlook.thresholds), passes) if entered else None

    def _count(self, at: int) -> list[tuple[Count, Count]]:
        rule, trial, rows = self.candidate(at), self._trial, self._rows
        unseen = outcomes(rule, trial.unseen, rows.labels, self._withheld)
        by_group, by_row = count_both_ways(unseen, trial, rows)
        if trial.certify == "split":
            return [(by_group, by_row)]
        # A floor sits just above errors that were seen, so the next such error may clear it.
        extra = int((self._floors.by_class > self._outlook.thresholds[at]).sum())
        cautious = by_group.with_more_errors(extra), by_row.with_more_errors(extra)
        # The folds may split rows that tie, and the rule that ships takes all of them or none.
        own = outcomes(rule, trial.own, rows.labels, self._withheld)
        return [cautious, count_both_ways(own, trial, rows)]
