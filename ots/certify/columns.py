"""Check a whole column's errors by betting on rows that are drawn without replacement.

docs/labelling.md proves the promise, in the symbols that the comments here use.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, log_total
from ots.batch import NO_LABEL
from ots.certify.audits import chance_of_so_many
from ots.certify.counting import AUTO_MISS
from ots.records import Record
from ots.rules.promises import CONFIDENCE, Promise

STAKES = np.array([0.3, 0.5, 0.7, 0.9])


class Check(Record):
    """All that is fixed before the first row is drawn. The journal stores it."""

    promise: Promise  # Its `miss` names each class that has a limit.
    classes: list[str]
    given: list[int]  # By class, the rows that the file's own labels fill.
    documents: list[str]
    rows: list[int]  # By document, the other rows.
    answers: list[int]
    draws: list[int]  # The document of each row that nobody had been asked about, shuffled.
    expected: float  # The share of those that the model thought wrong.


class Limit(NamedTuple):
    losses: Floats  # Answers x labels. The last label is a skip.
    credits: Floats  # What a row adds to F once it is labelled.
    breaks_at: float  # m


def log_wealth(losses: Floats, total: float, rows: int) -> Floats:
    """Before any draw and after each, of the bet against a sum of `total` over so many rows."""
    means = (total - (losses.cumsum() - losses)) / (rows - np.arange(len(losses)))
    means = np.clip(means, 0, 1 - 1e-12)
    gains = np.log1p(np.outer((means - losses) / (1 - means), STAKES))
    return np.append(0.0, log_total(gains.cumsum(axis=0)) - np.log(len(STAKES)))


class Standing:
    """A check in the light of the latest `labels`, which go by document. None is a skip."""

    def __init__(self, check: Check, labels: Mapping[str, str | None], stopped: int | None) -> None:
        """One that was given up had `stopped` after so many draws."""
        self.check, self.rows, self.answers = check, np.array(check.rows), np.array(check.answers)
        self.classes = list(dict.fromkeys([*check.classes, *filter(None, labels.values())]))
        numbers = {name: at for at, name in enumerate([*self.classes, None])}
        self._skip = numbers[None]
        self._labels = np.array(
            [numbers[labels[key]] if key in labels else NO_LABEL for key in check.documents]
        )
        self.draws = np.array(check.draws, int)
        self.is_open = np.bincount(self.draws, minlength=len(self.rows)) > 0
        answered = np.append(self._labels[self.draws], NO_LABEL).argmin()
        self.drawn = self.draws[: answered if stopped is None else stopped]
        self.asked = int((self.rows[~self.is_open] > 0).sum()) + len(set(self.drawn))  # By its end.

        options = np.arange(self._skip)
        wrong = check.promise.wrong(options[:, None], options)
        self._wrong = np.column_stack([wrong, np.ones(self._skip)])
        # By class, its labelled rows, and the open rows whose answers would be right for it.
        self._claimed = np.bincount(self.answers[self.draws], None, self._skip) @ (1 - self._wrong)
        settled = ~self.is_open & (self._labels != NO_LABEL)
        self._claimed += np.bincount(self._labels[settled], self.rows[settled], self._skip + 1)
        self._claimed[: len(check.given)] += check.given

    @cached_property
    def limits(self) -> list[Limit]:
        """The risk's comes first.

        A class loses over `miss` of its rows if (1 - miss) x lost > miss x right, and the right
        ones are those claimed for it, less the false ones, which prove to be of another class.
        """
        promise, wrong, labels = self.check.promise, self._wrong, np.arange(self._skip + 1)
        unfilled = self.rows[~self.is_open & np.isin(self._labels, [NO_LABEL, self._skip])].sum()
        allowed = int(promise.risk * (self.rows.sum() + sum(self.check.given)) + 1e-9)
        limits = [Limit(wrong, wrong * (labels != self._skip), allowed - unfilled + 1)]
        for option, miss in enumerate(promise.miss_limits(self.classes)):
            if miss < 1:
                lost = np.outer(wrong[:, option], labels == option)
                false = np.outer(1 - wrong[:, option], labels != option)
                losses, most = (1 - miss) * lost + miss * false, max(miss, 1 - miss)
                limits.append(
                    Limit(losses / most, lost / most, miss * self._claimed[option] / most)
                )
        return limits

    def losses(self, limit: Limit) -> Floats:
        """Of the drawn rows. A label that has been undone is taken at its worst."""
        answers, labels = self.answers[self.drawn], self._labels[self.drawn]
        return np.where(labels == NO_LABEL, 1.0, limit.losses[answers, labels])

    @cached_property
    def log_wealths(self) -> Floats:
        """Limits x draws, against m. For the tightest limit alone, it is against m + F."""
        tightest = min(self.limits, key=lambda limit: limit.breaks_at)
        known = self.is_open & (self._labels != NO_LABEL)
        credit = tightest.credits[self.answers[known], self._labels[known]] @ self.rows[known]
        totals = (each.breaks_at + (credit if each is tightest else 0) for each in self.limits)
        pairs = zip(map(self.losses, self.limits), totals, strict=True)
        return np.array([log_wealth(*pair, len(self.draws)) for pair in pairs])

    def passes(self, log_alpha: float) -> bool:
        """Also where too few rows are open to break any limit, even if all of them are wrong."""
        is_certain = all(len(self.draws) < limit.breaks_at for limit in self.limits)
        return is_certain or bool(self.log_wealths.max(axis=1).min() >= -log_alpha)

    @cached_property
    def log_carry(self) -> float:
        """The log of what alpha is multiplied by, if this check is given up."""
        rows = len(self.draws)
        last = (log_wealth(self.losses(each), each.breaks_at, rows)[-1] for each in self.limits)
        return float(min(0.0, *last))

    @cached_property
    def swallowed(self) -> set[str]:
        """The classes that have clearly lost over `AUTO_MISS` of their rows."""
        drawn = np.unique(self.drawn)
        labels = self._labels[drawn]
        lost = labels[(self._wrong[self.answers[drawn], labels] > 0) & (labels != NO_LABEL)]
        rates = (self._claimed * AUTO_MISS / (1 - AUTO_MISS) / max(len(self.draws), 1)).clip(0, 1)
        level = (1 - CONFIDENCE) / len(self.classes)
        return {
            name
            for name, count, rate in zip(self.classes, np.bincount(lost), rates, strict=False)
            if count > 1 and chance_of_so_many(count, len(self.drawn), rate) <= level
        }
