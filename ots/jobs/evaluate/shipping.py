"""Choose the one rule that is certified, described, saved and served."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ots.arrays import Floats, Indices
from ots.certify.split import fitting_groups, split_rows, split_trial
from ots.certify.thresholds import Certificate, certify
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.export import as_rule, origin_of
from ots.learn.learner import Learner
from ots.learn.selection import HEAD, recommend
from ots.reading.prompt import is_long_list
from ots.rules.promises import Promise
from ots.rules.rule import Rule


@dataclass(frozen=True)
class Shipment:
    # What is saved. Where rows ask both short and long lists, each kind has its own rule.
    rules: list[Rule]
    best: str  # The method that all the rows would choose.
    answers: Floats  # The rule's, to every row.
    certificate: Certificate | None
    head_options: int | None  # As the split was told.

    @property
    def method(self) -> str:
        return self.rules[0].method

    @property
    def keeps_promises(self) -> bool:
        """Whether the rule is the certificate's. If not, it is fitted on every row."""
        return self.certificate is not None and self.rules[0] is self.certificate.rule

    @property
    def held_rows(self) -> Indices:
        if self.certificate and self.keeps_promises:
            return self.certificate.trial.held_rows
        return np.arange(0)


def ship(
    evidence: Evidence,
    learners: Mapping[str, Learner],
    held_out: Mapping[str, Floats],
    promise: Promise,
    seed: int,
    group: str | None,
) -> Shipment:
    task, rows = evidence.task, evidence.dataset
    # A promise or a head is for one question, and rows that each ask their own have none.
    learners = {name: each for name, each in learners.items() if rows.question or name != HEAD}
    best = recommend({name: held_out[name] for name in learners}, rows, seed)
    head_options = len(rows.options) if HEAD in learners else None
    # Picked rows are the hard ones, and a rule that saw only those would do worse on the rest.
    # Rows that merely had a say in the examples are random, and serve as the usual share.
    hard = 0 if task.preface else len(np.unique(task.groups[task.picked]))
    fit_groups = hard + fitting_groups(task.group_count - hard, promise.risk, head_options)
    certificate = None
    if split := split_rows(task.groups, fit_groups, seed, task.picked):
        trial = split_trial(learners, rows, split, seed)
        origin = origin_of(task, trial.answers[trial.held_rows], group)
        rule = as_rule(evidence, trial.scorer, trial.fit_rows, origin)
        certificate = certify(rule, trial, rows, promise)
        # A promise holds only with the rule that was fitted without the rows that tested it.
        if rows.question and (certificate.rule.threshold or certificate.rule.shortlist):
            return Shipment([certificate.rule], best, trial.answers, certificate, head_options)

    long = np.array([is_long_list(row.question) for row in task.examples])
    rules, answers = [], np.empty(rows.offered.shape)
    for kind in np.unique(long):
        own = np.flatnonzero(long == kind)
        scorer = learners[best].fit_to_ship(rows.take(own), seed).scorer
        rules.append(as_rule(evidence, scorer, own, origin_of(task, held_out[best], group)))
        answers[own] = scorer.logprobs(rows.take(own).features)
    return Shipment(rules, best, answers, certificate, head_options)
