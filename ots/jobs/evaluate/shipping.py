"""Fit every method, and choose the one rule that is certified, described, saved and served."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.certify.cross import cross_trial, why_unstable
from ots.certify.split import fitting_groups, split_rows, split_trial
from ots.certify.thresholds import Certificate, certify
from ots.certify.trial import Trial
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.export import as_rule, origin_of
from ots.jobs.evaluate.promising import guards_classes, promise_for
from ots.jobs.settings import Settings
from ots.learn.folds import FOLDS
from ots.learn.gates import fit_gate
from ots.learn.learner import Fitted
from ots.learn.learners import learners_for
from ots.learn.selection import HEAD, recommend
from ots.questions import as_text
from ots.reading.prompt import is_long_list
from ots.rules.promises import Certify
from ots.rules.rule import Rule


@dataclass(frozen=True)
class Shipment:
    # What is saved. Where rows ask both short and long lists, each kind has its own rule.
    rules: list[Rule]
    answers: Floats  # The rule's, to every row. Under the cross, they are held out.
    certificate: Certificate | None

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
    def held_rows(self) -> Indices:
        """Those whose `answers` certified the rule, or would have."""
        if self.certificate and (self.keeps_promises or self.certificate.trial.certify == "cross"):
            return self.certificate.trial.held_rows
        return np.arange(0)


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
        self._crossed = cache(self._cross)

    def ship(self) -> Shipment:
        evidence, rows, fitted = self._evidence, self.rows, self.fits[self.best]
        certificate = self.certificate_at(self.promise.risk)
        if (
            rows.question
            and certificate
            and (certificate.rule.threshold or certificate.rule.shortlist)
        ):
            return Shipment([certificate.rule], certificate.trial.shown, certificate)
        origin = origin_of(evidence.task, fitted.held_out, self._group)
        long = np.array([is_long_list(row.question) for row in evidence.task.examples])
        rules, answers = [], np.empty(rows.offered.shape)
        for kind in np.unique(long):
            own = np.flatnonzero(long == kind)
            if len(own) < len(long):
                fitted = self._learners[self.best].fit(rows.take(own), self._settings.seed)
            rules.append(as_rule(evidence, fitted.scorer, own, origin))
            if self.certify == "cross":
                answers[own] = fitted.held_out
            else:
                answers[own] = fitted.scorer.logprobs(rows.take(own).features)
        return Shipment(rules, answers, certificate)

    def certificate_at(self, risk: float) -> Certificate | None:
        """What a run with this risk certifies. None where too few rows could test anything."""
        task, promise = self._evidence.task, self.promise.model_copy(update={"risk": risk})
        tried = self._crossed() if self.certify == "cross" else self._split(risk)
        if not tried:
            return None
        rule, trial, withheld = tried
        guard = guards_classes(task, self._settings, promise)
        return certify(rule, trial, self.rows, promise, withheld, guard=guard)

    def tested_groups(self, groups: int) -> int:
        """Of so many random groups, how many would certify."""
        if self._settings.certify == "cross":
            return groups
        return groups - self._fitting_groups(groups, self.promise.risk)

    def _fitting_groups(self, groups: int, risk: float) -> int:
        return fitting_groups(
            groups, risk, len(self.rows.options) if HEAD in self._learners else None
        )

    def _cross(self) -> tuple[Rule, Trial, Flags] | None:
        task, seed = self._evidence.task, self._settings.seed
        trial = cross_trial(self.fits[self.best], self.rows, task.fit_only, seed)
        return self._with_gate(trial, trial.held_rows) if trial else None

    def _split(self, risk: float) -> tuple[Rule, Trial, Flags] | None:
        task, seed = self._evidence.task, self._settings.seed
        # Picked rows are the hard ones, and a rule that saw only those would do worse on the rest.
        # Rows that merely had a say in the examples are random, and serve as the usual share.
        hard = len(np.unique(task.groups[task.picked]))
        fit_groups = hard + self._fitting_groups(task.group_count - hard, risk)
        if not (split := split_rows(task.groups, fit_groups, seed, task.fit_only)):
            return None
        trial = split_trial(self._learners, self.rows, split, seed)
        drawn = trial.fit_rows[~task.picked[trial.fit_rows]]
        return self._with_gate(trial, drawn)

    def _with_gate(self, trial: Trial, ordinary: Indices) -> tuple[Rule, Trial, Flags]:
        """The trial's rule, and the rows that its gate stops. The gate learns from `ordinary`."""
        task, rows, settings = self._evidence.task, self.rows, self._settings
        origin = origin_of(task, trial.unseen[trial.held_rows], self._group)
        rule = as_rule(self._evidence, trial.scorer, trial.fit_rows, origin)
        enough = len(np.unique(rows.groups[ordinary])) >= FOLDS
        if not (settings.unfamiliar and rows.question and rows.vectors and enough):
            return rule, trial, np.zeros(len(rows.labels), bool)
        texts = [as_text(row.document) for row in task.examples]
        gate, withheld = fit_gate(rows, texts, ordinary, settings.unfamiliar, settings.seed)
        return rule.model_copy(update={"gate": gate}), trial, withheld
