"""Learn how far to trust each of several systems, and their agreement.

It is one convex fit with fixed priors. Nothing is tuned on the labels, which keeps it stable.
"""

from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import ndtri

from ots.arrays import Floats, Indices, normalise, percentiles
from ots.learn.dataset import Dataset, Fitted, cross_fit
from ots.rules.judges import TERMS_A_SYSTEM, Combination, Curve, gaps_in, support
from ots.rules.scorer import Scorer
from ots.rules.stored import Array

# The standard deviations of the normal priors, in logits. A system's overall trust is nearly free,
# and what one particular answer adds to that is held close to 0.
_TRUST, _TERM, _BIAS, _ONE_ANSWER = 5.0, 1.0, 1.0, 0.5
_KNOTS = 21


def fit_panel(rows: Dataset, seed: int) -> Fitted:
    answers = rows.features["judgements"]
    fitter = partial(fit_combination, options=len(rows.options), ordered=rows.type == "score")
    panel = fitter(answers, rows.labels)
    scorer = Scorer(type=rows.type, question=rows.question, method="answers", panel=panel)
    return Fitted(rows, scorer, cross_fit(fitter, answers, rows, seed))


def fit_combination(
    answers: np.ndarray, labels: Indices, *, options: int, ordered: bool
) -> Combination:
    rows, systems = answers.shape
    curves = [_curve(own["confidence"][own["pick"] >= 0]) for own in answers.T]
    terms = support(answers, curves, options, ordered)
    count, targets = terms.shape[1], np.eye(options)[labels]
    # A row takes one line of each system's table, and the last line of all, which is the bias.
    lines = systems * (options + 1) + 1
    taken = np.where(answers["pick"] < 0, options, answers["pick"])
    taken = np.column_stack([taken + np.arange(systems) * (options + 1), np.full(rows, lines - 1)])
    places = np.arange(rows).repeat(systems + 1), taken.ravel()
    takes = csr_array((np.ones(taken.size), places), shape=(rows, lines))

    spreads = np.concatenate([np.full(count, _TERM), np.full(lines * options, _ONE_ANSWER)])
    spreads[: TERMS_A_SYSTEM * systems : TERMS_A_SYSTEM] = _TRUST
    spreads[-options:] = _BIAS

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logits = np.einsum("rto,t->ro", terms, parameters[:count])
        fitted = normalise(logits + takes @ parameters[count:].reshape(lines, options))
        misses, pull = np.exp(fitted) - targets, parameters / spreads**2
        value = parameters @ pull / 2 - fitted[np.arange(rows), labels].sum()
        slopes = np.append(np.einsum("rto,ro->t", terms, misses), takes.T @ misses) + pull
        return float(value / rows), slopes / rows

    best = minimize(loss, np.zeros(len(spreads)), jac=True, method="L-BFGS-B").x
    tables = best[count:-options].reshape(systems, options + 1, options)
    return Combination(
        curves=curves,
        ordered=ordered,
        weights=best[:count].tolist(),
        by_answer=Array.of(tables + best[-options:] / systems),
        gaps_seen=np.asarray(gaps_in(answers).any(axis=0)).tolist(),
    )


def _curve(confidences: Floats) -> Curve:
    """Each confidence's rank as a normal score, so that only their order matters."""
    stated = confidences[~np.isnan(confidences)]
    if not len(stated):
        return []
    knots = np.unique(np.quantile(stated, np.linspace(0, 1, _KNOTS), method="nearest"))
    scores = ndtri(np.clip(percentiles(knots, stated), 0.5 / _KNOTS, 1 - 0.5 / _KNOTS))
    return list(zip(knots.tolist(), scores.tolist(), strict=True))
