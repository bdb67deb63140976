"""Choose the one rule that is certified, described, saved and served."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ots.arrays import Floats, Indices
from ots.certify.promises import Promise
from ots.certify.shortlists import shortlist_cut
from ots.certify.thresholds import Certificate, certify, fitting_groups, split_rows
from ots.learn.selection import HEAD, Method, Sample, fit_to_ship, recommend
from ots.reading.prompt import is_long_list
from ots.tables.examples import Task


class Part(NamedTuple):
    """A fit for one kind of question. Long lists have a scale, and so a fit, of their own."""

    long_list: bool
    fit: Any
    rows: Indices  # Those that it was fitted on.


@dataclass(frozen=True)
class Shipment:
    method: str
    best: str  # What all the rows would choose.
    parts: list[Part]
    logprobs: Floats  # The rule's answer to every row.
    certificate: Certificate | None
    shortlist_cut: float | None
    head_options: int | None  # As the split was told.
    # Whether the rule is the certificate's. If not, it is fitted on every row.
    keeps_promises: bool

    @property
    def min_probability(self) -> float | None:
        return (
            self.certificate.min_probability if self.certificate and self.keeps_promises else None
        )

    @property
    def held_rows(self) -> Indices:
        return (
            self.certificate.split.held_rows
            if self.certificate and self.keeps_promises
            else np.arange(0)
        )


def ship(
    task: Task,
    sample: Sample,
    methods: Mapping[str, Method],
    held_out: Mapping[str, Floats],
    promise: Promise,
    seed: int,
) -> Shipment:
    # A promise or a head is for one question, and rows that each ask their own have none.
    fixed = task.only_question is not None
    methods = {name: each for name, each in methods.items() if fixed or name != HEAD}
    best = recommend({name: held_out[name] for name in methods}, sample, seed)
    head_options = sample.logprobs.shape[1] if HEAD in methods else None
    # Picked rows are the hard ones, and a rule that saw only those would do worse on the rest.
    # Rows that merely had a say in the examples are random, and serve as the usual share.
    hard = 0 if task.preface else len(np.unique(task.groups[task.picked]))
    fit_groups = hard + fitting_groups(task.group_count - hard, promise.risk, head_options)
    split = split_rows(task.groups, fit_groups, seed, task.picked)
    certificate = cut = None
    if split:
        certificate = certify(methods, sample, split, promise, seed)
        if task.type != "noul":
            cut = shortlist_cut(
                certificate.logprobs[split.test_rows], sample.labels[split.test_rows], promise.risk
            )

    long = np.array([is_long_list(row.question) for row in task.examples])
    # A promise holds only with the rule that was fitted without the rows that tested it.
    if fixed and certificate and (certificate.min_probability is not None or cut is not None):
        parts = [Part(bool(long[0]), certificate.fit, certificate.split.fit_rows)]
        return Shipment(
            certificate.method,
            best,
            parts,
            certificate.logprobs,
            certificate,
            cut,
            head_options,
            True,
        )
    parts, logprobs = [], np.empty_like(sample.logprobs)
    for kind in np.unique(long):
        rows = np.flatnonzero(long == kind)
        own = methods[best].take(rows)
        parts.append(Part(bool(kind), fit_to_ship(own, sample.take(rows)), rows))
        logprobs[rows] = parts[-1].fit.apply(own.inputs)
    return Shipment(best, best, parts, logprobs, certificate, cut, head_options, False)
