"""A learner that is refitted after every round of labels, and answers one table's rows alone.

It stacks a kernel ridge with the head's discriminant. The kernel makes it more accurate than a
head, and it is many times as fast to fit. It keeps the labelled rows' vectors, so it is not saved.
"""

import numpy as np

from ots.arrays import Features, Flags, Floats, Indices, Singles, normalise
from ots.learn.dataset import FOLDS, folds
from ots.learn.linear import MOST_BIASES, Scaling, discriminant, fit_stack, solve
from ots.stats.picking import likeness

_COMPONENTS = 384  # Of each source.
_PENALTY = 0.2
_MOST_EXAMPLES = 2500  # The kernel takes the latest, which are the hardest. This bounds its time.
_ROWS_AT_ONCE = 4096
_DISCRIMINANT_WEIGHT, _OWN_SHARE = 1.5, 0.1
_TIE_BREAK = 1e-3  # Where the stack has learnt nothing yet, the kernel still ranks the rows.


class QuickLearner:
    """`of_options` are the features of the options' names, which count as examples."""

    def __init__(self, features: Features, of_options: Features) -> None:
        sources = []
        for name in sorted(features.keys() & {"encoder", "states"}):
            scaling = Scaling.of(own := features[name])
            probe = scaling.probe(scaling.directions(own, _COMPONENTS)[0])
            parts = [own, of_options[name]] if of_options else [own]
            sources.append(np.concatenate(list(map(probe.logits, parts))))
        joined = np.hstack(sources)
        joined /= np.linalg.norm(joined, axis=1, keepdims=True) + 1e-12
        self.vectors, self._names = np.split(joined, [len(own)])
        self._logits = features.get("logits")

    def answer(self, rows: Indices, labels: Indices, picked: Flags, options: int) -> Floats | None:
        """Every row's log-probabilities, from the `labels` of some `rows`, if there are any."""
        if not len(rows) + len(self._names):
            return None
        if options == 1:
            return np.zeros((len(self.vectors), 1))
        scores = self._scores(rows, labels, options, np.arange(len(self.vectors)))
        some = scores[:_ROWS_AT_ONCE]
        spreads = (some - some.mean(axis=2, keepdims=True)).std(axis=(0, 2)) + 1e-9
        weights = np.diag(1 / spreads)
        weights[1, 1] *= _DISCRIMINANT_WEIGHT
        if options > MOST_BIASES:  # With few rows an option, a fixed mixture beats a fitted one.
            weights = np.vstack([weights[:2].sum(axis=0), weights[2:]])
        ranking, scores = scores[:, 0] / spreads[0], weights @ scores
        if len(rows) < 2 * FOLDS:
            return normalise(scores.sum(axis=1).astype(float))
        rows, labels = rows[-_MOST_EXAMPLES:], labels[-_MOST_EXAMPLES:]
        held_out = np.empty((len(rows), *scores.shape[1:]))
        for held in folds(rows, 0, strata=labels if options == 2 else None):
            unseen = self._scores(rows[~held], labels[~held], options, rows[held])
            held_out[held] = weights @ unseen
        if options <= MOST_BIASES:
            # Later picks were made in the light of a picked row, so it looks worse held out than a
            # new row would. With two options, the estimated error was then six times too high.
            held_out += _OWN_SHARE * picked[-len(rows) :, None, None] * (scores[rows] - held_out)
        return normalise(fit_stack(held_out, labels).apply(scores) + _TIE_BREAK * ranking)

    def _scores(self, rows: Indices, labels: Indices, options: int, asked: Indices) -> Singles:
        """Asked rows x parts x options."""
        examples = np.concatenate([self.vectors[rows], self._names])
        labels = np.concatenate([labels, np.arange(len(self._names))])
        directions, _ = discriminant(examples, labels, options)
        examples, labels = examples[-_MOST_EXAMPLES:], labels[-_MOST_EXAMPLES:]
        targets = np.eye(options, dtype=np.float32)[labels]
        weights = solve(likeness(examples, examples), _PENALTY, targets)
        scores = np.empty((len(asked), 2 + (self._logits is not None), options), np.float32)
        for start in range(0, len(asked), _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            scores[block, 0] = likeness(self.vectors[asked[block]], examples) @ weights
            scores[block, 1] = self.vectors[asked[block]] @ directions
        if self._logits is not None:  # The model was not offered a class that was added since.
            added = options - self._logits.shape[1]
            scores[:, 2] = np.pad(self._logits[asked], ((0, 0), (0, added)), "mean")
        return scores
