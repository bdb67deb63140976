"""The methods that can ship, simplest first. A new one is a `Learner` and a line in the table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ots.learn import calibrators
from ots.learn.calibrators import Fitter
from ots.learn.dataset import Dataset
from ots.learn.folds import cross_fit
from ots.learn.heads import HeadLearner
from ots.learn.learner import Fitted, Learner
from ots.learn.panels import PanelLearner
from ots.questions import QuestionType
from ots.rules.corrections import Correction
from ots.rules.scorer import MethodName, Scorer
from ots.stats.metrics import Sample, signal_scores

_CLEARLY_REVERSED = -3  # Standard errors.


@dataclass(frozen=True)
class Corrector:
    """Fits a correction to the source's own logits."""

    method: MethodName
    fitter: Fitter

    def fit(self, rows: Dataset, seed: int) -> Fitted:
        raw = rows.answered(rows.features["logits"])
        correction = self._correction(raw)
        scorer = Scorer(
            type=rows.type,
            # A bias or a curve that was learnt on one question says nothing about another.
            question=rows.question if correction.bias or correction.knots else None,
            method=self.method,
            scale=correction.scale,
            bias=dict(zip(rows.options, correction.bias, strict=True)) if correction.bias else {},
            knots=list(correction.knots),
        )
        return Fitted(scorer, cross_fit(self.fitter, raw.logprobs, raw, seed))

    def _correction(self, raw: Sample) -> Correction:
        return self.fitter(raw.logprobs, raw.labels)


class Platt(Corrector):
    def _correction(self, raw: Sample) -> Correction:
        """What ships turns the model's ranking round only on clear evidence."""
        correction = super()._correction(raw)
        doubtful = correction.scale <= 0 or len(set(raw.labels)) < 2
        if doubtful and signal_scores(raw)[1] > _CLEARLY_REVERSED:
            return calibrators.fit_gentle_slope(raw.logprobs, raw.labels)
        return correction


def _content_free(rows: Dataset) -> Learner | None:
    if rows.content_free is None:
        return None
    return Corrector("content_free", calibrators.content_free_fitter(rows.content_free))


def _bias(rows: Dataset) -> Learner | None:
    return (
        Corrector("bias", calibrators.fit_bias) if rows.question and rows.type != "noul" else None
    )


# From the rows to the learner, or to None where it does not apply.
CORRECTIONS: dict[MethodName, Callable[[Dataset], Learner | None]] = {
    "none": lambda _: Corrector("none", calibrators.fit_nothing),
    "content_free": _content_free,
    "temperature": lambda _: Corrector("temperature", calibrators.fit_temperature),
    "platt": lambda rows: Platt("platt", calibrators.fit_platt) if rows.type == "noul" else None,
    "bias": _bias,
    "isotonic": lambda rows: Corrector(
        "isotonic", partial(calibrators.fit_isotonic, is_noul=rows.type == "noul")
    ),
}


def learners_for(rows: Dataset) -> dict[str, Learner]:
    learners: dict[str, Learner] = {}
    if "logits" in rows.features:
        for name, make in CORRECTIONS.items():
            if learner := make(rows):
                learners[name] = learner
    if "answers" in rows.features:
        learners["answers"] = PanelLearner()
    if rows.vectors:
        learners["head"] = HeadLearner()
    return learners


def standard_correction(kind: QuestionType) -> Corrector:
    """The one that is bound to no one question, and so can be carried elsewhere."""
    if kind == "noul":
        return Platt("platt", calibrators.fit_platt)
    return Corrector("temperature", calibrators.fit_temperature)
