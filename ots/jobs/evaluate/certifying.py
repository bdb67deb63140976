"""Test each reading's promises, and choose the one rule that is described, saved and served."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.certify.planning import AUTOMATED_SLACK, about_as_good
from ots.certify.thresholds import Certificate, certify
from ots.certify.trials import Trial, best_fit, cross_trial, fitting_groups, split_rows, split_trial
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.export import as_rule
from ots.jobs.evaluate.fitting import fit_all
from ots.jobs.evaluate.job import guards_classes, promise_for
from ots.learn.dataset import FOLDS
from ots.learn.gates import fit_gate
from ots.learn.heads import fit_heads
from ots.learn.learners import HEAD
from ots.prompting.prompt import is_long_list
from ots.prompting.readout import FULL, Extent
from ots.rules.rule import Rule
from ots.rules.scorer import Scorer
from ots.settings import Certify, Settings


class Saved(NamedTuple):
    """What goes into calibration.json."""

    rules: list[Rule]  # Where rows ask both short and long lists, each kind has its own.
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
    def held_rows(self) -> Indices:
        """Those whose `answers` certified the rule, or would have."""
        if self.certificate and (self.keeps_promises or self.certificate.trial.certify == "cross"):
            return self.certificate.trial.held_rows
        return np.arange(0)


class Certifier:
    """It certifies at any risk, and remembers what it found. None is for too few rows to test."""

    def __init__(self, evidence: Evidence, settings: Settings) -> None:
        self.evidence, self.settings = evidence, settings
        self.fits = fit_all(evidence, settings)
        self.promise = promise_for(evidence.task, settings)
        self.certify: Certify = "split" if self.fits.why_split else settings.certify
        self._trials, self._blank = cache(self._trials_of), cache(self._with_gate)
        self.certificate = cache(self._certify)

    @cached_property
    def saved(self) -> Saved:
        """The rule that ships, at the risk that was asked for."""
        fits, risk, seed = self.fits, self.promise.risk, self.settings.seed
        whole = fits.readings[extent := self.cheapest(risk)]
        rows, found = whole.rows, self.certificate(extent, risk)
        if rows.question and found and (found.rule.threshold or found.rule.shortlist):
            same = whole if extent != FULL else fits.methods[found.rule.method]
            return Saved([found.rule], found.trial.shown, found, extent, same.held_out)
        long = np.array([is_long_list(row.question) for row in self.evidence.task.examples])
        rules, answers = [], np.empty(rows.offered.shape)
        for own in (np.flatnonzero(long == kind) for kind in np.unique(long)):
            part = rows.take(own)
            fitted = whole if len(own) == len(long) else fits.learners[fits.best](part, seed)
            rules.append(self.rule_of(fitted.scorer, extent, own, whole.held_out))
            is_cross = self.certify == "cross"
            answers[own] = fitted.held_out if is_cross else fitted.scorer.logprobs(part.features)
        return Saved(rules, answers, found, extent, whole.held_out)

    def automated(self, extent: Extent, risk: float) -> float:
        """The share that this reading certifies."""
        found = self.certificate(extent, risk)
        return found.rule.threshold.coverage if found and found.rule.threshold else 0

    def tested_groups(self, groups: int) -> int:
        """Of so many random groups, how many would certify."""
        if self.settings.certify == "cross":
            return groups
        return groups - self._usual_share(groups, self.promise.risk)

    def cheapest(self, risk: float) -> Extent:
        """The cheapest reading that does as well as the best. It must automate something."""
        if len(self.fits.readings) == 1 or not (trials := self._trials(self._fit_groups(risk))):
            return FULL
        promise = self.promise.model_copy(update={"risk": risk})
        good = about_as_good(trials, self.evidence.dataset, promise, self.settings.seed)
        if self.certify == "split":
            return next(iter(good), FULL)
        least = max(self.automated(FULL, risk) - AUTOMATED_SLACK, 0)
        return next((each for each in good if self.automated(each, risk) > least), FULL)

    def rule_of(self, scorer: Scorer, extent: Extent, fit_rows: Indices, unseen: Floats) -> Rule:
        """It makes no promise yet. `unseen` are its answers to rows that it did not see."""
        chosen = extent if len(self.fits.readings) > 1 else None
        return as_rule(self.evidence, scorer, fit_rows, unseen, chosen)

    def _usual_share(self, groups: int, risk: float) -> int:
        """Of so many random groups, how many a split fits on."""
        options = len(self.evidence.dataset.options)
        return fitting_groups(groups, risk, options if HEAD in self.fits.learners else None)

    def _certify(self, extent: Extent, risk: float) -> Certificate | None:
        if not self._trials(fit_groups := self._fit_groups(risk)):
            return None
        promise = self.promise.model_copy(update={"risk": risk})
        guard = guards_classes(self.evidence.task, self.settings, promise)
        return certify(self._blank(extent, fit_groups), self.evidence.dataset, promise, guard=guard)

    def planning_answers(self) -> Floats:
        """Held-out answers that may shape the rule. Under a split, they owe nothing to the test."""
        trial = self._trials(self._fit_groups(self.promise.risk)).get(FULL)
        if trial and trial.certify == "split":
            return trial.unseen[trial.fit_rows]
        return self.fits.readings[FULL].held_out

    def _fit_groups(self, risk: float) -> int | None:
        """How many groups a split fits on. The cross fits on all."""
        task = self.evidence.task
        # Picked rows are the hard ones, and a rule that saw only those would do worse on the rest.
        # Rows that merely had a say in the examples are random, and serve as the usual share.
        hard = len(np.unique(task.groups[task.picked]))
        usual = self._usual_share(task.group_count - hard, risk)
        return hard + usual if self.certify == "split" else None

    def _trials_of(self, fit_groups: int | None) -> dict[Extent, Trial]:
        task, seed, readings = self.evidence.task, self.settings.seed, self.fits.readings
        if fit_groups is None:
            trials = (cross_trial(fitted, task.fit_only, seed) for fitted in readings.values())
            return {extent: each for extent, each in zip(readings, trials, strict=True) if each}
        if not (split := split_rows(task.groups, fit_groups, seed, task.fit_only)):
            return {}
        *cheaper, full = (each.rows.take(split.fit_rows) for each in readings.values())
        fits = [*fit_heads(cheaper, seed), best_fit(self.fits.learners, full, seed)]
        return {
            extent: split_trial(fitted, readings[extent].rows, split)
            for extent, fitted in zip(readings, fits, strict=True)
        }

    def _with_gate(self, extent: Extent, fit_groups: int | None) -> Certificate:
        trial = self._trials(fit_groups)[extent]
        rows, share = self.fits.readings[extent].rows, self.settings.unfamiliar
        drawn = trial.fit_rows[~self.evidence.task.picked[trial.fit_rows]]
        ordinary = trial.held_rows if trial.certify == "cross" else drawn  # The gate learns these.
        rule = self.rule_of(trial.scorer, extent, trial.fit_rows, trial.unseen[trial.held_rows])
        withheld = np.zeros(len(rows.labels), bool)
        if rule.panel:
            reasons = rule.panel.withheld(rows.features["judgements"], reads_text=bool(rule.head))
            withheld[list(reasons)] = True
        if share and rows.question and rows.vectors and len(set(rows.groups[ordinary])) >= FOLDS:
            texts, seed = self.evidence.task.texts, self.settings.seed
            gate, stopped = fit_gate(rows, texts, ordinary, share, seed)
            return Certificate(rule.model_copy(update={"gate": gate}), trial, withheld | stopped)
        return Certificate(rule, trial, withheld)
