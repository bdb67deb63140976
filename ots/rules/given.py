"""Apply a calibration to probabilities that the caller brings."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from ots.arrays import Floats
from ots.errors import OtsError
from ots.questions import Content, as_text, clean_state, option_names
from ots.rules.encoders import Encoders
from ots.rules.records import Correction
from ots.rules.rule import Decisions, Rule

_SUM_SLACK = 0.2  # As wide as a table's reader ever allows for rounding.


def decide_given(
    corrections: list[Correction],
    probabilities: Any,
    name: str | None,
    documents: Sequence[Content] | None,
) -> Decisions:
    correction = _chosen(corrections, name)
    shares = _as_matrix(probabilities, correction)
    question, width = correction.own_question, shares.shape[1]
    names = (
        option_names(question)
        if question
        else ["no", "yes"]
        if correction.type == "noul"
        else list(map(str, range(width)))
    )
    if width != len(names):
        raise OtsError(
            f"Each row needs {len(names)} probabilities, in the order {names}, and has {width}."
        )
    with np.errstate(divide="ignore"):
        logprobs = np.log(shares)
    rule = Rule(correction)
    if not (rule.head and rule.head.encoder) or rule.head.states:
        return rule.decide(logprobs, names)
    if documents is None or isinstance(documents, str) or len(documents) != len(shares):
        raise OtsError(
            "This calibration's head reads the text too. Pass documents=, one for each row."
        )
    with closing(Encoders([correction])) as encoders:
        texts = [as_text(clean_state(document)) for document in documents]
        return rule.decide(logprobs, names, {"encoder": encoders.encode(rule.head.encoder, texts)})


def _chosen(corrections: list[Correction], name: str | None) -> Correction:
    named = {each.origin.label if each.origin else each.type: each for each in corrections}
    if name in named:
        return named[name]
    if name is None and len(corrections) == 1:
        return corrections[0]
    raise OtsError(f"Say which question these probabilities answer: name= is one of {list(named)}.")


def _as_matrix(probabilities: Any, correction: Correction) -> Floats:
    origin = correction.origin
    if hasattr(probabilities, "columns") and origin and (wanted := origin.probability):
        columns = [wanted] if isinstance(wanted, str) else [wanted[each] for each in origin.answers]
        by_text = {str(column): column for column in probabilities.columns}
        if missing := [column for column in columns if column not in by_text]:
            raise OtsError(
                f"The probabilities have no column {missing[0]!r}. Add it, or pass an array."
            )
        probabilities = probabilities[[by_text[column] for column in columns]]
    try:
        shares = np.array(probabilities, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise OtsError(
            f"The probabilities are not all numbers ({error}). Convert them first."
        ) from None
    if correction.type == "noul" and shares.shape[1:] in ((), (1,)):
        shares = np.column_stack([1 - shares, shares])
    if shares.ndim != 2:
        raise OtsError("Pass the probabilities as rows x options: a list of lists, or an array.")
    totals = shares.sum(axis=1)
    sound = ((shares >= 0) & (shares <= 1)).all(axis=1) & (np.abs(totals - 1) < _SUM_SLACK)
    if not sound.all():
        raise OtsError(
            f"Row {sound.argmin()} does not hold probabilities from 0 to 1 that add up to 1. "
            "Mend it, or leave it out."
        )
    return np.asarray(shares / totals[:, None])
