"""One question's answers and labels -> the test of each of its promises."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from ots.arrays import Flags, Indices
from ots.batch import NO_LABEL
from ots.certify import audits
from ots.certify.counting import AUTO_MISS
from ots.certify.trials import one_of_each_group
from ots.questions import Noul
from ots.results.audit import Check, ClassAudit, CountedOn, LostClass
from ots.rules.predictor import Prediction
from ots.rules.promises import count_by_class
from ots.tables.task import Task


class Claim(NamedTuple):
    """At most `limit` of the rows `among` are `faults`. A blank label is taken at its worst."""

    promise: Literal["risk", "miss", "shortlist"]
    option: str | None
    limit: float
    confidence: float
    at_certification: float | None
    among: Flags
    faults: Flags
    part: float = 1  # Of its promise's false alarms. The classes divide theirs.


class Checker:
    """An audit's rows with their answers. Some rows have no label, or one that is no option."""

    def __init__(self, task: Task, prediction: Prediction) -> None:
        self.task, self.prediction = task, prediction
        self._rule, self._decided = task.spec.saved_rule, prediction.decisions
        self.question, self.automated = task.spec.ready or Noul(), prediction.automated
        self._words, rows = task.spec.saved_schema.names, task.examples
        self._names = [*self._words, *dict.fromkeys(row.new_class for row in rows if row.new_class)]
        number = {name: at for at, name in enumerate(self._names)}
        new = np.array([number.get(row.new_class, NO_LABEL) for row in rows], int)
        self._labels = np.where(task.labels == NO_LABEL, new, task.labels)
        self.labelled = self._labels != NO_LABEL
        self._is_option = self.labelled & (self._labels < len(self._words))
        self._groups = task.groups
        # As in certifying: a text that comes again is a row of its own, and a customer is not.
        self._clusters = self._groups if task.group_column else np.arange(len(rows))
        predicted, threshold = self._decided.predicted, self._rule.threshold
        wrong = threshold.wrong(predicted, self._labels) if threshold else predicted != self._labels
        self.wrong = wrong | ~self._is_option
        options = self._decided.options
        self._miss_limits = threshold.miss_limits(options) if threshold else np.ones(len(options))
        self._claims = [*self._threshold_claims(), *self._shortlist_claims()]
        self.promise_count = len({claim.promise for claim in self._claims})

    def one_of_each_group(self, rows: Indices, seed: int) -> Indices:
        """A row without a label stands for its group only where no other can."""
        random, own = np.random.default_rng(seed), self.labelled[rows]
        blank = rows[~np.isin(self._groups[rows], self._groups[rows[own]])]
        return np.concatenate(
            [one_of_each_group(part, self._groups, random) for part in (rows[own], blank)]
        )

    def checks(self, rows: Indices, on: CountedOn, false_alarms: float) -> list[Check]:
        """`false_alarms` is each promise's share."""
        return [self._check(each, rows, on, false_alarms * each.part) for each in self._claims]

    def by_class(self, rows: Indices) -> dict[str, ClassAudit]:
        """Each option, and then each new class."""
        threshold, rows = self._rule.threshold, rows[self.labelled[rows]]
        certified = (threshold.by_class if threshold else None) or {}
        options = map(certified.get, self._decided.options)
        before = dict(zip(self._words, options, strict=True))
        found = self._labels, self.automated, self.wrong, self._decided.predicted
        counts = count_by_class(self._names, *(each[rows] for each in found))
        return {
            name: ClassAudit(
                now=now,
                missed=audits.exact_share(now.missed, now.rows),
                at_certification=before.get(name),
            )
            for name, now in counts.items()
        }

    def lost_classes(self, *samples: Indices) -> dict[str, LostClass]:
        """Those that no promise covers, and that some sample clearly shows automated away."""
        covered, lost = set(np.flatnonzero(self._miss_limits < 1)), {}
        missed = self.automated & self.wrong
        for rows in samples:
            for label in sorted(set(self._labels[rows[missed[rows]]]) - covered - {NO_LABEL}):
                own = rows[self._labels[rows] == label]
                errors = int(missed[own].sum())
                chance = audits.chance_in_clusters(errors, self._clusters[own], AUTO_MISS)
                if chance <= audits.FALSE_ALARMS:
                    lost[self._names[label]] = LostClass(rows=len(own), missed=errors)
        return lost

    def _check(self, claim: Claim, rows: Indices, on: CountedOn, false_alarms: float) -> Check:
        def weighed(some: Indices) -> audits.Weighed:
            return audits.weigh(claim.faults[some], self._clusters[some], claim.limit)

        at_worst = rows[claim.among[rows]]
        counted = at_worst[self.labelled[at_worst]]
        found = weighed(counted)
        verdict, unlabelled = found.verdict(claim.confidence, false_alarms), None
        if verdict == "holds" and not weighed(at_worst).holds(claim.confidence):
            verdict, unlabelled = "too few rows to tell", len(at_worst) - len(counted)
        return Check(
            promise=claim.promise,
            option=claim.option,
            limit=claim.limit,
            confidence=claim.confidence,
            on=on,
            rows=len(counted),
            errors=int(claim.faults[counted].sum()),
            rate=audits.exact_share(found.errors, found.rows),
            at_certification=claim.at_certification,
            p_value=found.chance,
            broken_below=false_alarms,
            verdict=verdict,
            independent_rows=found.rows if found.rows < len(counted) else None,
            unlabelled=unlabelled,
        )

    def _threshold_claims(self) -> Iterator[Claim]:
        if not (threshold := self._rule.threshold):
            return
        before, confidence = threshold.by_class or {}, threshold.confidence
        if threshold.risk < 1:
            counts = before.values()
            rate = _share(sum(c.missed for c in counts), sum(c.automated for c in counts))
            yield Claim("risk", None, threshold.risk, confidence, rate, self.automated, self.wrong)
        options, limits = self._decided.options, self._miss_limits
        promised = np.flatnonzero(limits < 1)
        for at in promised:
            missed = self.automated & threshold.wrong(self._decided.predicted, np.array(at))
            then = before.get(options[at])
            yield Claim(
                "miss",
                self._names[at],
                float(limits[at]),
                confidence,
                _share(then.missed, then.rows) if then else None,
                among=(self._labels == at) | (~self.labelled & missed),
                faults=missed,
                part=1 / len(promised),
            )

    def _shortlist_claims(self) -> Iterator[Claim]:
        """A shortlist promises to hold the right option, so it says nothing of a new class."""
        shortlist, listed = self._rule.shortlist, self._decided.listed
        if not shortlist or listed is None:
            return
        unlisted, known = np.asarray(~listed.all(axis=1)), self._is_option
        unlisted[known] = ~listed[known, self._labels[known]]
        yield Claim(
            "shortlist",
            None,
            shortlist.risk,
            shortlist.confidence,
            1 - shortlist.coverage,
            among=known | (~self.labelled & unlisted),
            faults=unlisted,
        )


def _share(count: int, rows: int) -> float | None:
    return count / rows if rows else None
