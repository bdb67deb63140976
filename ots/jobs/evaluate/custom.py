"""A user's own calibrators and metrics. They see probabilities, and their faults are explained."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, get_args

import numpy as np

from ots.arrays import Floats, Indices, normalise
from ots.errors import OtsError, first_line
from ots.report.words import METRICS
from ots.results.calibration import MethodScores
from ots.rules.head import VectorName
from ots.rules.scorer import MethodName

# Probabilities are rows x options, and labels index the options.
Calibrator = Callable[[Floats, Indices], Callable[[Floats], Any]]
Metric = Callable[[Floats, Indices], float]

_BASELINES = {"majority", "raw", "tfidf", "cheaper_head", "shipped"}
_TAKEN = {
    "calibrator": {*_BASELINES, *get_args(MethodName), *get_args(VectorName)},
    "metric": {*METRICS, *MethodScores.model_fields},
}


def check_custom(kind: str, given: object) -> None:
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and callable(each) for name, each in given.items()
    ):
        raise OtsError(f'{kind}s maps names to functions: {{"mine": my_{kind}}}.')
    if taken := _TAKEN[kind] & given.keys():
        raise OtsError(f"There is a {kind} named {min(taken)!r} already. Give yours another name.")


@contextmanager
def _blaming(what: str, shape: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The cause stays attached: it is the user's own code.
        raise OtsError(f"{what} failed ({first_line(error)}). It must {shape}.") from error


class _CustomFit(NamedTuple):
    name: str
    correct: Callable[[Floats], Any]

    def apply(self, logprobs: Floats) -> Floats:
        with _blaming(f"The calibrator {self.name!r}", _CALIBRATOR_SHAPE):
            shares = np.array(self.correct(np.exp(normalise(logprobs))), dtype=float)
            if logprobs.shape[1] == 2 and shares.ndim == 1:
                shares = np.column_stack([1 - shares, shares])
            if shares.shape != logprobs.shape or not ((shares >= 0) & np.isfinite(shares)).all():
                raise ValueError(
                    f"it gave an array of shape {shares.shape}, or a negative number or NaN"
                )
        # As scikit-learn does, so that one certain error leaves the log loss finite.
        logs = np.log(np.maximum(shares, np.finfo(float).eps))
        return normalise(np.where(np.isfinite(logprobs), logs, -np.inf))


_CALIBRATOR_SHAPE = (
    "take probabilities (rows x options) and labels, and return a function from probabilities to "
    "probabilities"
)


def as_fitter(name: str, calibrator: Calibrator) -> Callable[[Floats, Indices], _CustomFit]:
    def fit(logprobs: Floats, labels: Indices) -> _CustomFit:
        with _blaming(f"The calibrator {name!r}", _CALIBRATOR_SHAPE):
            return _CustomFit(name, calibrator(np.exp(normalise(logprobs)), labels))

    return fit


def as_measure(
    name: str, metric: Metric, logprobs: Floats, labels: Indices
) -> Callable[[Indices], float]:
    """The metric on any rows. A resample may leave it undefined, but all the rows may not."""
    shares = np.exp(logprobs)
    with _blaming(
        f"The metric {name!r}",
        "take probabilities (rows x options) and labels, and return a number",
    ):
        float(metric(shares.copy(), labels.copy()))

    def measure(rows: Indices) -> float:
        try:
            return float(metric(shares[rows], labels[rows]))
        except (ValueError, ArithmeticError):
            return np.nan

    return measure
