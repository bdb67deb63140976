"""The methods that can ship, simplest first, and the choice among them."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ots.arrays import Floats
from ots.learn import calibrators
from ots.learn.calibrators import Fitter
from ots.learn.dataset import Dataset, Fitted, Learner, cross_fit
from ots.learn.heads import fit_head
from ots.learn.judges import fit_panel
from ots.questions import QuestionType
from ots.rules.scorer import MethodName, Scorer
from ots.stats.bootstrap import Bootstrap
from ots.stats.metrics import log_losses, signal_scores

HEAD = "head"
_DOUBT = 0.025
# One sure error can hide a large lead in log loss, and a head loses little where it is not needed.
_HEAD_DOUBT = 0.3
_CLEARLY_REVERSED = -3  # Standard errors.


class Corrector(NamedTuple):
    """Fits a correction to the source's own logits."""

    method: MethodName
    fitter: Fitter

    def fit(self, rows: Dataset, seed: int) -> Fitted:
        raw = rows.answered(rows.features["logits"])
        correction = self.fitter(raw.logprobs, raw.labels)
        # What ships turns the model's ranking round only on clear evidence.
        doubtful = self.method == "platt" and (correction.scale <= 0 or len(set(raw.labels)) < 2)
        if doubtful and signal_scores(raw)[1] > _CLEARLY_REVERSED:
            correction = calibrators.fit_gentle_slope(raw.logprobs, raw.labels)
        scorer = Scorer(
            type=rows.type,
            # A bias or a curve that was learnt on one question says nothing about another.
            question=rows.question if correction.bias or correction.knots else None,
            method=self.method,
            scale=correction.scale,
            bias=dict(zip(rows.options, correction.bias, strict=True)) if correction.bias else {},
            knots=list(correction.knots),
        )
        return Fitted(rows, scorer, cross_fit(self.fitter, raw.logprobs, raw, seed))


def correctors_for(rows: Dataset) -> dict[str, Corrector]:
    """Those that apply to these rows."""
    if "logits" not in rows.features:
        return {}
    fitters: dict[MethodName, Fitter] = {"none": calibrators.fit_nothing}
    if rows.content_free is not None:
        fitters["content_free"] = calibrators.content_free_fitter(rows.content_free)
    fitters["temperature"] = calibrators.fit_temperature
    if rows.type == "noul":
        fitters["platt"] = calibrators.fit_platt
    elif rows.question:
        fitters["bias"] = calibrators.fit_bias
    fitters["isotonic"] = partial(calibrators.fit_isotonic, is_noul=rows.type == "noul")
    return {name: Corrector(name, fitter) for name, fitter in fitters.items()}


def learners_for(rows: Dataset) -> dict[str, Learner]:
    learners: dict[str, Learner] = {name: each.fit for name, each in correctors_for(rows).items()}
    if "judgements" in rows.features:
        learners["answers"] = fit_panel
    if rows.vectors:
        learners[HEAD] = fit_head
    return learners


def standard_correction(kind: QuestionType) -> Corrector:
    """The one that is bound to no one question, and so can be carried elsewhere."""
    if kind == "noul":
        return Corrector("platt", calibrators.fit_platt)
    return Corrector("temperature", calibrators.fit_temperature)


def recommend(
    held_out: Mapping[str, Floats],
    rows: Dataset,
    seed: int,
    doubt: float = _DOUBT,
    head_doubt: float = _HEAD_DOUBT,
) -> str:
    """The head if it is probably better than every correction, and else the simplest good one.

    That is the first of `held_out` whose log loss is not clearly above the best correction's. One
    is clearly above another if it matches it in no more than `doubt` of the resamples. A head that
    does not clearly beat the labels' shares may have learnt nothing, so it must be clearly better.
    """
    bootstrap = Bootstrap(rows.groups, seed)
    losses = {name: log_losses(held_out[name], rows.labels) for name in held_out}
    draws = bootstrap.draw({name: bootstrap.mean(each) for name, each in losses.items()})
    head = draws.pop(HEAD, None)
    if not draws:
        return HEAD
    best = min(draws.values(), key=lambda drawn: drawn[0])
    if head is not None:
        has_signal = has_learnt(held_out[HEAD], rows, seed, doubt)
        if np.mean(best <= head) <= (head_doubt if has_signal else min(doubt, head_doubt)):
            return HEAD
    return next(name for name in draws if np.mean(draws[name] <= best) > doubt)


def has_learnt(held_out: Floats, rows: Dataset, seed: int, doubt: float) -> bool:
    """Whether these answers clearly beat guessing from the labels' shares, in log loss."""
    guessing = -np.log(np.bincount(rows.labels)[rows.labels] / len(rows.labels))
    bootstrap = Bootstrap(rows.groups, seed)
    gains = bootstrap.draw({"gain": bootstrap.mean(guessing - log_losses(held_out, rows.labels))})
    return bool(np.mean(gains["gain"] <= 0) <= doubt)
