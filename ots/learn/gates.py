"""Fit the gate that sends rows unlike the labelled ones to a person. It uses no labels."""

from collections.abc import Sequence

import numpy as np

from ots.arrays import Flags, Floats, Indices
from ots.learn.dataset import Dataset, folds
from ots.learn.linear import Scaling
from ots.rules.gate import Gate, familiarity, is_junk, is_quoting
from ots.rules.head import Probe, VectorName

_MOST_DIRECTIONS = 64
_ROWS_A_DIRECTION = 4  # So that no row's own vector can be had back from the directions.
_FAINT = 0.01  # A direction with this share of the rows' mean square counts half.
_TAIL_ROWS = 10
_FAR_LONGER, _FAR_SHORTER = 2, 4


def fit_gate(
    rows: Dataset, texts: Sequence[str], fit_rows: Indices, share: float, seed: int
) -> tuple[Gate, Flags]:
    """The gate, and the rows that it would stop had it not seen them. `share` is its allowance."""
    source: VectorName = "encoder" if "encoder" in rows.features else "states"
    every = rows.features[source][:, :1] if source == "encoder" else rows.features[source]
    vectors = every[fit_rows]
    own = [rows.encoder.parts_of(texts[at])[0] if rows.encoder else texts[at] for at in fit_rows]
    most = int(np.clip(len(vectors) // _ROWS_A_DIRECTION, 1, _MOST_DIRECTIONS))
    unseen = np.empty(len(fit_rows))
    for held in folds(rows.groups[fit_rows], seed):
        unseen[held] = familiarity(_summary(vectors[~held], source, most), vectors[held])
    lengths = list(map(len, own))
    gate = Gate(
        share=share,
        states=rows.states if source == "states" else None,
        encoder=rows.encoder if source == "encoder" else None,
        probe=_summary(vectors, source, most),
        min_familiarity=_low_quantile(unseen, share),
        min_characters=min(lengths) // _FAR_SHORTER,
        max_characters=max(lengths) * _FAR_LONGER,
        # Where such rows are common, they are part of the job, and have labels of their own.
        stops_junk=bool(np.mean(list(map(is_junk, own))) <= share),
        stops_quotes=bool(np.mean(list(map(is_quoting, own))) <= share) or None,
    )
    scores = familiarity(gate.probe, every)
    scores[fit_rows] = unseen
    return gate, gate.stops(scores, texts)


def _low_quantile(values: Floats, share: float) -> float:
    """A new value falls below the k-th lowest of n with the chance k / (n + 1)."""
    ranked, rank = np.sort(values), share * (len(values) + 1)
    if rank >= 1:
        return float(ranked[round(rank) - 1])
    # So few rows show no such quantile, so their tail is carried on as an exponential one.
    gaps = np.diff(ranked[: _TAIL_ROWS + 1])
    return float(ranked[0] + np.log(rank) * np.mean(gaps * np.arange(1, len(gaps) + 1)))


def _summary(vectors: np.ndarray, source: VectorName, most: int) -> Probe:
    """The directions in which the rows mostly lie."""
    scaling = Scaling.of(vectors)
    if source == "encoder":  # What all the rows share is their topic, so it is not taken out.
        scaling = Scaling(np.zeros_like(scaling.centre), np.ones_like(scaling.spread))
    directions, squares = scaling.directions(vectors, most)
    return scaling.probe(directions * np.sqrt(squares / (squares + _FAINT)))
