"""Fit every method, and choose the one rule that is certified, described, saved and served."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.certify.cross import cross_trial, why_unstable
from ots.certify.split import best_fit, fitting_groups, split_rows, split_trial
from ots.certify.thresholds import Certificate, certify
from ots.certify.thrift import AUTOMATED_SLACK, about_as_good, safe_without_a_test
from ots.certify.trial import Trial
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.export import as_rule, origin_of
from ots.jobs.evaluate.promising import guards_classes, promise_for
from ots.jobs.evaluate.readings import cheaper_readings
from ots.jobs.settings import Settings
from ots.learn.folds import FOLDS
from ots.learn.gates import fit_gate
from ots.learn.heads import fit_heads
from ots.learn.learner import Fitted
from ots.learn.learners import learners_for
from ots.learn.selection import HEAD, recommend
from ots.questions import as_text
from ots.reading.extent import FULL, Extent
from ots.reading.prompt import is_long_list
from ots.rules.promises import Certify
from ots.rules.rule import Rule


@dataclass(frozen=True)
class Shipment:
    # What is saved. Where rows ask both short and long lists, each kind has its own rule.
    rules: list[Rule]
    answers: Floats  # The rule's, to every row. Under the cross, they are held out.
    certificate: Certificate | None
    extent: Extent
    cross_fitted: Floats  # Every row's answer from a fit of the same method and reading without it.

    @property
    def method(self) -> str:
        return self.rules[0].method

    @property
    def keeps_promises(self) -> bool:
        """Whether the rule is the certificate's."""
        return self.certificate is not None and self.rules[0] is self.certificate.rule

    @property
    def is_split(self) -> bool:
        """Whether the rule was fitted on a part of the rows alone."""
        certificate = self.certificate if self.keeps_promises else None
        return certificate is not None and certificate.trial.certify == "split"

    @property
    def automated(self) -> Flags:
        """The rows whose unseen answers pass the certified threshold."""
        if self.certificate and self.certificate.outcomes:
            return self.certificate.outcomes.automated
        return np.zeros(len(self.answers), bool)

    @property
    def held_rows(self) -> Indices:
        """Those whose `answers` certified the rule, or would have."""
        if self.certificate and (self.keeps_promises or self.certificate.trial.certify == "cross"):
            return self.certificate.trial.held_rows
        return np.arange(0)


class _Tried(NamedTuple):
    """One reading's rule, ready for the test."""

    rule: Rule
    trial: Trial
    withheld: Flags  # The rows that its gate stops.


class Shipper:
    """Every choice that is made from one question's labels. `group` is the column of groups."""

    def __init__(self, evidence: Evidence, settings: Settings, group: str | None) -> None:
        self._evidence, self._settings, self._group = evidence, settings, group
        self.rows = rows = replace(evidence.dataset, named_groups=group is not None)
        learners = learners_for(rows)
        self.fits: Mapping[str, Fitted] = {
            name: learner.fit(rows, settings.seed) for name, learner in learners.items()
        }
        # A promise or a head is for one question, and rows that each ask their own have none.
        self._learners = {
            name: each for name, each in learners.items() if rows.question or name != HEAD
        }
        held_out = {name: self.fits[name].held_out for name in self._learners}
        self.best = recommend(held_out, rows, settings.seed)
        self.promise = promise_for(evidence.task, settings)
        self.why_split = None
        if settings.certify == "cross":
            self.why_split = why_unstable(self.fits[self.best], rows)
        self.certify: Certify = "split" if self.why_split else settings.certify
        cheaper = cheaper_readings(evidence, rows, settings)
        # Each reading's fit on all the rows, cheapest first. The full one has the best method.
        heads = zip(cheaper, fit_heads(list(cheaper.values()), settings.seed), strict=True)
        self.readings: dict[Extent, Fitted] = {
            extent: fitted
            for extent, fitted in heads
            if self.certify == "split" or not why_unstable(fitted, rows)
        } | {FULL: self.fits[self.best]}
        self._rows_as_read = cheaper | {FULL: rows}
        self._crossed, self._parted = cache(self._cross), cache(self._split)
        self.certificate_of = cache(self._certify)

    def ship(self) -> Shipment:
        evidence, extent = self._evidence, self._extent_at(self.promise.risk)
        rows, fitted = self._rows_as_read[extent], self.readings[extent]
        certificate = self.certificate_of(extent, self.promise.risk)
        if (
            rows.question
            and certificate
            and (certificate.rule.threshold or certificate.rule.shortlist)
        ):
            rule, shown = certificate.rule, certificate.trial.shown
            same = fitted if extent != FULL else self.fits[rule.method]
            return Shipment([rule], shown, certificate, extent, same.held_out)
        origin = origin_of(evidence.task, fitted.held_out, self._group)
        long = np.array([is_long_list(row.question) for row in evidence.task.examples])
        rules, answers = [], np.empty(rows.offered.shape)
        for kind in np.unique(long):
            own = np.flatnonzero(long == kind)
            if len(own) < len(long):
                fitted = self._learners[self.best].fit(rows.take(own), self._settings.seed)
            rules.append(as_rule(evidence, fitted.scorer, own, origin, self._recorded(extent)))
            if self.certify == "cross":
                answers[own] = fitted.held_out
            else:
                answers[own] = fitted.scorer.logprobs(rows.take(own).features)
        return Shipment(rules, answers, certificate, extent, self.readings[extent].held_out)

    def unpromised(self) -> tuple[Rule, Floats]:
        """One question's fit on every row, with no promise, and each row's held-out answer."""
        extent = self._extent_at(self.promise.risk)
        fitted, everything = self.readings[extent], np.arange(len(self.rows.labels))
        origin = origin_of(self._evidence.task, fitted.held_out, self._group)
        rule = as_rule(self._evidence, fitted.scorer, everything, origin, self._recorded(extent))
        return rule, fitted.held_out

    def certificate_at(self, risk: float) -> Certificate | None:
        """What a run with this risk certifies. None where too few rows could test anything."""
        return self.certificate_of(self._extent_at(risk), risk)

    def automated(self, extent: Extent, risk: float) -> float:
        """The share that this reading certifies."""
        certificate = self.certificate_of(extent, risk)
        return (
            threshold.coverage if certificate and (threshold := certificate.rule.threshold) else 0
        )

    def tested_groups(self, groups: int) -> int:
        """Of so many random groups, how many would certify."""
        if self._settings.certify == "cross":
            return groups
        return groups - self._fitting_groups(groups, self.promise.risk)

    def _fitting_groups(self, groups: int, risk: float) -> int:
        return fitting_groups(
            groups, risk, len(self.rows.options) if HEAD in self._learners else None
        )

    def _extent_at(self, risk: float) -> Extent:
        """The cheapest reading that does about as well as the best."""
        if len(self.readings) == 1 or not (tried := self._tried(risk)):
            return FULL
        promise, seed = self.promise.model_copy(update={"risk": risk}), self._settings.seed
        # A split's test stays exact only if the choice is made on the rows that fit.
        trial = tried[FULL].trial
        chosen_on = trial.held_rows if self.certify == "cross" else trial.fit_rows
        held_out = {extent: each.trial.unseen[chosen_on] for extent, each in tried.items()}
        rows, tests = self.rows.take(chosen_on), len(trial.test_rows)
        good = about_as_good(held_out, rows, promise, tests, seed)
        if self.certify == "cross":
            least = self.automated(FULL, risk) - AUTOMATED_SLACK
            return next((each for each in good if self.automated(each, risk) >= least), FULL)
        safe = safe_without_a_test(held_out, rows, promise, tests)
        return next((each for each in good if each in safe), FULL)

    def _recorded(self, extent: Extent) -> Extent | None:
        return extent if len(self.readings) > 1 else None

    def _certify(self, extent: Extent, risk: float) -> Certificate | None:
        if not (tried := self._tried(risk)):
            return None
        rule, trial, withheld = tried[extent]
        promise = self.promise.model_copy(update={"risk": risk})
        guard = guards_classes(self._evidence.task, self._settings, promise)
        return certify(rule, trial, self.rows, promise, withheld, guard=guard)

    def _tried(self, risk: float) -> dict[Extent, _Tried]:
        """Empty where too few rows could test anything."""
        return self._crossed() if self.certify == "cross" else self._parted(risk)

    def _cross(self) -> dict[Extent, _Tried]:
        task, seed, tried = self._evidence.task, self._settings.seed, {}
        for extent, fitted in self.readings.items():
            if trial := cross_trial(fitted, self._rows_as_read[extent], task.fit_only, seed):
                tried[extent] = self._with_gate(extent, trial, trial.held_rows)
        return tried

    def _split(self, risk: float) -> dict[Extent, _Tried]:
        task, seed = self._evidence.task, self._settings.seed
        # Picked rows are the hard ones, and a rule that saw only those would do worse on the rest.
        # Rows that merely had a say in the examples are random, and serve as the usual share.
        hard = len(np.unique(task.groups[task.picked]))
        fit_groups = hard + self._fitting_groups(task.group_count - hard, risk)
        if not (split := split_rows(task.groups, fit_groups, seed, task.fit_only)):
            return {}
        *cheaper, full = (self._rows_as_read[each].take(split.fit_rows) for each in self.readings)
        fits = [*fit_heads(cheaper, seed), best_fit(self._learners, full, seed)]
        drawn = split.fit_rows[~task.picked[split.fit_rows]]
        return {
            extent: self._with_gate(
                extent, split_trial(fitted, self._rows_as_read[extent], split), drawn
            )
            for extent, fitted in zip(self.readings, fits, strict=True)
        }

    def _with_gate(self, extent: Extent, trial: Trial, ordinary: Indices) -> _Tried:
        """The gate learns from the rows `ordinary`."""
        task, rows, settings = self._evidence.task, self._rows_as_read[extent], self._settings
        origin = origin_of(task, trial.unseen[trial.held_rows], self._group)
        rule = as_rule(self._evidence, trial.scorer, trial.fit_rows, origin, self._recorded(extent))
        unanswered = np.zeros(len(rows.labels), bool)
        if rule.panel:
            reasons = rule.panel.withheld(rows.features["answers"], reads_text=bool(rule.head))
            unanswered[list(reasons)] = True
        enough = len(np.unique(rows.groups[ordinary])) >= FOLDS
        if not (settings.unfamiliar and rows.question and rows.vectors and enough):
            return _Tried(rule, trial, unanswered)
        texts = [as_text(row.document) for row in task.examples]
        gate, withheld = fit_gate(rows, texts, ordinary, settings.unfamiliar, settings.seed)
        return _Tried(rule.model_copy(update={"gate": gate}), trial, withheld | unanswered)
