"""A scorer, and the answers on which its promises are tested: those of a cross or of a split.

The cross fits on every row, and tests each group on the answer of a fit that left it out. That is
no finite-sample theorem: it rests on the fit changing little when a fold is left out. In a split,
one part of the groups chooses and fits the rule, and the other only tests it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ots.arrays import Flags, Floats, Indices, numbered
from ots.learn.dataset import FOLDS, Dataset, Fitted, Learner
from ots.learn.learners import recommend
from ots.rules.scorer import Scorer
from ots.settings import Certify


class Trial(NamedTuple):
    certify: Certify
    scorer: Scorer
    own: Floats  # The scorer's answer to every row.
    unseen: Floats  # Every row's answer from a fit without its group. These are what is tested.
    fit_rows: Indices
    plan_rows: Indices  # Those that order the thresholds, and show which classes would be lost.
    held_rows: Indices  # Every row of the groups that certify.
    test_rows: Indices  # One of each of those groups: a binomial test needs independent rows.

    @property
    def shown(self) -> Floats:
        """The answers that the results give as the rule's."""
        return self.unseen if self.certify == "cross" else self.own


def one_of_each_group(rows: Indices, groups: Indices, random: np.random.Generator) -> Indices:
    shuffled = random.permutation(rows)
    return np.asarray(shuffled[np.unique(groups[shuffled], return_index=True)[1]])


_FEWEST_GROUPS = 60


def why_unstable(fitted: Fitted) -> str | None:
    """A correction has a handful of parameters, and is also tested on its own answers."""
    if not fitted.scorer.head:
        return None
    sizes = np.unique(fitted.rows.groups, return_counts=True)[1]
    if len(sizes) < _FEWEST_GROUPS:
        return f"a head on only {len(sizes)} independent rows changes much when a few are left out"
    if 2 * sizes.max() > sizes.sum():
        return "one group holds most of the rows, so a head without it is another head"
    return None


def cross_trial(fitted: Fitted, fit_only: Flags, seed: int) -> Trial | None:
    """None if every row may only fit. A picked row takes no random row of its group with it."""
    rows, held = fitted.rows, np.flatnonzero(~fit_only)
    if not len(held):
        return None
    tested = one_of_each_group(held, rows.groups, np.random.default_rng([seed, 1]))
    own, everything = fitted.scorer.logprobs(rows.features), np.arange(len(rows.labels))
    return Trial("cross", fitted.scorer, own, fitted.held_out, everything, tested, held, tested)


FIT_SHARE = 1 / 4  # For a correction. In simulation, a third left too few rows for the test.
# A head leaves the test rows enough for so many errors at `risk`, and at least such a share.
# With few options it learns quickly, and a rare class needs the rows. With many it is hungry.
_TEST_OF_FEW_OPTIONS, _TEST_OF_MANY_OPTIONS = (15, 0.5), (10, 0.3)
_MANY_OPTIONS = 10
_MOST_FOR_A_HEAD = 4000  # Past this, further rows gain more in the test than in the fit.
# On so few rows, the usual bar would often pass over a rule that is badly needed.
_ONE_STANDARD_ERROR = 0.16
_HEAD_DOUBT = 0.05
_ISOTONIC_GROUPS = 250  # With fewer, the curve wins only by luck, and has few steps.


class Split(NamedTuple):
    fit_rows: Indices
    held_rows: Indices  # Every row of the other groups.
    test_rows: Indices  # One of each of those groups.


def fitting_groups(groups: int, risk: float, head_options: int | None = None) -> int:
    """From the sizes alone. `head_options` is the number of options, if a head competes."""
    quarter = round(groups * FIT_SHARE)
    if head_options is None:
        return quarter
    errors, share = _TEST_OF_MANY_OPTIONS if head_options > _MANY_OPTIONS else _TEST_OF_FEW_OPTIONS
    tested = round(max(errors / risk, groups * share))
    return max(quarter, min(groups - tested, _MOST_FOR_A_HEAD))


def split_rows(
    groups: Indices, fit_groups: int, seed: int, fit_only: Flags | None = None
) -> Split | None:
    """None when there are too few groups. The groups of `fit_only` rows are the first to fit."""
    random = np.random.default_rng([seed, 1])
    group_of = numbered(groups)
    ranks = random.permutation(group_of.max() + 1)
    if fit_only is not None:
        ranks[group_of[fit_only]] = -1
        fit_groups = max(fit_groups, int((ranks < 0).sum()))
        ranks = np.argsort(np.argsort(ranks, kind="stable"))
    if not FOLDS <= fit_groups < len(ranks):
        return None
    fitting = ranks[group_of] < fit_groups
    held = np.flatnonzero(~fitting)
    return Split(np.flatnonzero(fitting), held, one_of_each_group(held, group_of, random))


def best_fit(learners: Mapping[str, Learner], part: Dataset, seed: int) -> Fitted:
    """The method is chosen on the fitting part alone."""
    enough_for_a_curve = len(set(part.groups)) >= _ISOTONIC_GROUPS
    fits = {
        name: learn(part, seed)
        for name, learn in learners.items()
        if name != "isotonic" or enough_for_a_curve
    }
    held_out = {name: fit.held_out for name, fit in fits.items()}
    return fits[recommend(held_out, part, seed, _ONE_STANDARD_ERROR, _HEAD_DOUBT)]


def split_trial(fitted: Fitted, rows: Dataset, split: Split) -> Trial:
    """`fitted` saw the split's fitting part of `rows`."""
    scorer = fitted.scorer
    own = scorer.logprobs(rows.features)
    unseen = own.copy()
    # A head is all but perfect on the rows that it was fitted on, and a correction is not.
    if scorer.head:
        unseen[split.fit_rows] = fitted.held_out
    return Trial("split", scorer, own, unseen, split.fit_rows, *split)
