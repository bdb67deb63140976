"""Check a whole column's errors by betting on rows that are drawn without replacement.

The promise: the chance that any check of a journal ever passes on a column that breaks one of its
limits is at most 1 - CONFIDENCE. A document's true label is the last one that the person gives it.

1. A check freezes the model's answers, and shuffles the rows that nobody has been asked about. A
   limit gives each of those rows a loss from 0 to 1. Their sum M is unknown but fixed. The column
   breaks the limit only if M >= m + F, where m is `breaks_at`, and F is what the person has put
   right since. A skipped row, or one of a class that was added later, simply has a loss.
2. Were the sum m, the next row's loss x would have the mean p = (m - losses seen) / rows left. A
   stake s multiplies the wealth W(m) by 1 + s (p - x) / (1 - p). So W(M) is a positive martingale
   that starts at 1, as is its mean over the stakes, and W(m) rises with m. A copy is a row like
   any other, whose label happens to be known before it is drawn.
3. A limit passes once W(m + F) has reached 1 / alpha. If it is broken, then M >= m + F, so W(M)
   has reached 1 / alpha too. That holds whatever F is, so rows may be labelled ahead of their turn.
4. All the limits must pass, and only one is credited with F. If one of the others has M >= m, a
   pass needs its W(M) to reach 1 / alpha. If none has, only the credited one can be broken. Either
   way the answers, as frozen, single out one martingale, and the limits need not share alpha.
5. A check that is given up multiplies alpha by the least W(m), or by 1 if that is less. This is at
   most the martingale of step 4, and where no limit has M >= m, nothing can be broken. So alpha
   times the current martingale is one supermartingale across all the checks, whatever is taught
   between them. It starts at 1 - CONFIDENCE, and a false pass takes it to 1. Ville's inequality
   bounds the chance of that by its start.

Every wealth, a past check's too, is computed afresh from the latest labels. A correction is
therefore as if the label had always been so, and an undone label as if it had not yet been given.
See Waudby-Smith and Ramdas (2020), "Confidence sequences for sampling without replacement".
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ots.arrays import Floats, Indices, log_total
from ots.batch import NO_LABEL
from ots.certify.audits import chance_of_so_many
from ots.certify.counting import AUTO_MISS
from ots.records import Record
from ots.rules.promises import CONFIDENCE, Promise

STAKES = np.array([0.3, 0.5, 0.7, 0.9])
_COST_OF_MIXING = 0.4  # The log of what the best stake would gain over their mean, roughly.


class Check(Record):
    """All that is fixed before the first row is drawn. The journal stores it."""

    promise: Promise
    classes: list[str]
    given: list[int]  # By class, the rows that the file's own labels fill.
    documents: list[str]
    rows: list[int]  # By document, the other rows.
    answers: list[int]
    draws: list[int]  # The document of each row that nobody had been asked about, shuffled.
    expected: float  # The share of those that the model thought wrong.

    @cached_property
    def places(self) -> dict[str, int]:
        return {key: at for at, key in enumerate(self.documents)}

    @cached_property
    def arrays(self) -> tuple[Indices, Indices, Indices]:
        return np.array(self.rows), np.array(self.answers), np.array(self.draws, int)


class Limit(NamedTuple):
    losses: Floats  # Answers x labels. The last label is a skip.
    credits: Floats  # What a row adds to F once it is labelled.
    breaks_at: float


def allowed_errors(risk: float, rows: int) -> int:
    return math.floor(risk * rows + 1e-9)


def log_wealth(losses: Floats, total: float, rows: int) -> Floats:
    """Before any draw and after each, of the bet against a sum of `total` over so many rows."""
    means = (total - (losses.cumsum() - losses)) / (rows - np.arange(len(losses)))
    means = np.clip(means, 0, 1 - 1e-12)
    gains = np.log1p(np.outer((means - losses) / (1 - means), STAKES))
    return np.append(0.0, log_total(gains.cumsum(axis=0)) - np.log(len(STAKES)))


def draws_needed(rate: Floats, rows: Floats, breaks_at: float, log_goal: float) -> Floats:
    """A forecast of the draws until the wealth reaches a goal, if their mean loss is `rate`."""
    rate, rows = np.asarray(rate)[..., None], np.asarray(rows)[..., None]
    draws = rows * np.geomspace(1e-4, 1, 120)
    mean = np.clip((breaks_at + rate * draws / 2) / (rows - draws / 2 + 1e-9), 1e-9, 1 - 1e-9)
    stake = np.clip(1 - rate / mean, 0, STAKES.max())
    growth = rate * np.log1p(-stake) + (1 - rate) * np.log1p(stake * mean / (1 - mean))
    enough = draws * growth >= log_goal + _COST_OF_MIXING
    return np.asarray(np.where(enough, draws, np.maximum(rows - breaks_at, 0)).min(axis=-1))


class Standing:
    """A check in the light of the latest `labels`, by document, where None is a skip.

    One that was given up had `stopped` after so many draws.
    """

    def __init__(
        self, check: Check, labels: Mapping[str, str | None], stopped: int | None = None
    ) -> None:
        self.check, (self.rows, self.answers, self.draws) = check, check.arrays
        added = (name for name in labels.values() if name is not None)
        self.classes = list(dict.fromkeys([*check.classes, *added]))
        self._skip = len(self.classes)
        numbers: dict[str | None, int] = {name: at for at, name in enumerate(self.classes)}
        self._labels = np.full(len(self.rows), NO_LABEL)
        for key in labels.keys() & check.places.keys():
            self._labels[check.places[key]] = numbers.get(labels[key], self._skip)
        self.is_open = np.bincount(self.draws, minlength=len(self.rows)) > 0
        if stopped is None:
            stopped = int(np.append(self._labels[self.draws], NO_LABEL).argmin())
        self.drawn = self.draws[:stopped]

    @cached_property
    def _wrong(self) -> Floats:
        options = np.arange(self._skip)
        wrong = self.check.promise.wrong(options[:, None], options)
        return np.column_stack([wrong, np.ones(self._skip)])

    @cached_property
    def _class_rows(self) -> Floats:
        """By class, its labelled rows, and the open rows whose answers would be right for it."""
        settled = ~self.is_open & (self._labels != NO_LABEL)
        rows = np.bincount(self._labels[settled], self.rows[settled], self._skip + 1).astype(float)
        rows[: len(self.check.given)] += self.check.given
        answered = np.bincount(self.answers[self.draws], minlength=self._skip)
        return np.asarray(rows + answered @ (1 - self._wrong))

    @cached_property
    def limits(self) -> list[Limit]:
        """The risk's comes first.

        A class loses over `miss` of its rows if (1 - miss) x lost > miss x right, and the right
        ones are `_class_rows` less those that prove to be of another class.
        """
        promise, wrong = self.check.promise, self._wrong
        unfilled = ~self.is_open & np.isin(self._labels, [NO_LABEL, self._skip])
        allowed = allowed_errors(promise.risk, self.rows.sum() + sum(self.check.given))
        is_label = np.arange(self._skip + 1) < self._skip
        limits = [Limit(wrong, wrong * is_label, allowed - self.rows[unfilled].sum() + 1)]
        for option, miss in enumerate(promise.miss_limits(self.classes)):
            if miss < 1:
                is_own, most = np.arange(self._skip + 1) == option, max(miss, 1 - miss)
                lost, false = (
                    np.outer(wrong[:, option], is_own),
                    np.outer(1 - wrong[:, option], ~is_own),
                )
                losses = ((1 - miss) * lost + miss * false) / most
                limits.append(Limit(losses, lost / most, miss * self._class_rows[option] / most))
        return limits

    def losses(self, limit: Limit) -> Floats:
        """Of the drawn rows. A label that has been undone is taken at its worst."""
        answers, labels = self.answers[self.drawn], self._labels[self.drawn]
        return np.where(labels == NO_LABEL, 1.0, limit.losses[answers, labels])

    def _total(self, values: Floats) -> float:
        """Over the open rows whose labels are now known, whether or not they have been drawn."""
        known = self.is_open & (self._labels != NO_LABEL)
        return float(values[self.answers[known], self._labels[known]] @ self.rows[known])

    @cached_property
    def targets(self) -> list[float]:
        """The sum that each limit bets against. The tightest is the one that is credited."""
        targets = [limit.breaks_at for limit in self.limits]
        tightest = int(np.argmin(targets))
        targets[tightest] += self._total(self.limits[tightest].credits)
        return targets

    @cached_property
    def log_wealths(self) -> Floats:
        """Limits x draws."""
        pairs = zip(map(self.losses, self.limits), self.targets, strict=True)
        return np.array([log_wealth(*pair, len(self.draws)) for pair in pairs])

    def passes(self, log_alpha: float) -> bool:
        """Also where too few rows are left to break any limit, even if all of them are wrong."""
        unknown = self.rows[self.is_open & (self._labels == NO_LABEL)].sum()
        is_certain = all(
            self._total(limit.losses - limit.credits) + unknown < limit.breaks_at
            for limit in self.limits
        )
        return is_certain or bool(self.log_wealths.max(axis=1).min() >= -log_alpha)

    @cached_property
    def log_carry(self) -> float:
        """The log of what alpha is multiplied by, if this check is given up."""
        rows = len(self.draws)
        last = (log_wealth(self.losses(each), each.breaks_at, rows)[-1] for each in self.limits)
        return float(min(0.0, *last))

    @cached_property
    def swallowed(self) -> set[str]:
        """The classes without a limit that have clearly lost over `AUTO_MISS` of their rows."""
        drawn = np.unique(self.drawn)
        labels = self._labels[drawn]
        lost = labels[(self._wrong[self.answers[drawn], labels] > 0) & (labels != NO_LABEL)]
        counts, level = np.bincount(lost, minlength=self._skip), (1 - CONFIDENCE) / self._skip
        rates = self._class_rows * AUTO_MISS / (1 - AUTO_MISS) / max(len(self.draws), 1)
        return {
            self.classes[at]
            for at in np.flatnonzero(self.check.promise.miss_limits(self.classes) == 1)
            if counts[at] > 1
            and chance_of_so_many(counts[at], len(self.drawn), min(rates[at], 1)) <= level
        }
