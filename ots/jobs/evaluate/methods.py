"""The methods that can be shipped, simplest first. A new one is a function and a line here."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ots.jobs.evaluate.evidence import Evidence
from ots.learn import calibrators
from ots.learn.calibrators import Fitter
from ots.learn.heads import HeadFitter
from ots.learn.selection import HEAD, Method
from ots.questions import QuestionType

# From the evidence to a correction's fitter, or to None where it does not apply.
CORRECTIONS: dict[str, Callable[[Evidence], Fitter | None]] = {
    "none": lambda _: calibrators.fit_nothing,
    "content_free": lambda seen: (
        None if seen.content_free is None else calibrators.content_free_fitter(seen.content_free)
    ),
    "temperature": lambda _: calibrators.fit_temperature,
    "platt": lambda seen: calibrators.fit_platt if seen.task.type == "noul" else None,
    "bias": lambda seen: (
        calibrators.fit_bias if seen.task.type != "noul" and seen.task.only_question else None
    ),
    "isotonic": lambda seen: partial(calibrators.fit_isotonic, is_noul=seen.task.type == "noul"),
}


def methods_for(evidence: Evidence) -> dict[str, Method]:
    methods, task = {}, evidence.task
    for name, fitter_for in CORRECTIONS.items():
        if evidence.has_logits and (fitter := fitter_for(evidence)):
            methods[name] = Method(fitter, evidence.logprobs)
    if evidence.features:
        head = HeadFitter(
            evidence.features,
            evidence.logprobs,
            task.groups,
            task.type == "score",
            evidence.name_features,
        )
        methods[HEAD] = Method(head, np.arange(len(task.examples)))
    return methods


def standard_method(kind: QuestionType) -> str:
    """The correction that is bound to no one question, and so can be carried elsewhere."""
    return "platt" if kind == "noul" else "temperature"
