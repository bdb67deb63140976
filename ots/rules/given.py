"""Apply a calibration to probabilities that the caller brings."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ots.arrays import Floats
from ots.batch import Batch, Example
from ots.errors import OtsError
from ots.questions import Content, clean_state, option_names
from ots.rules.featurizer import Featurizer
from ots.rules.predictor import Predictor
from ots.rules.rule import Decisions, Rule
from ots.rules.scorer import names_of_options
from ots.sources.rounding import sum_to_one


def decide_given(
    rules: list[Rule], probabilities: Any, name: str | None, documents: Sequence[Content] | None
) -> Decisions:
    rule = _chosen(rules, name)
    if rule.panel:
        raise OtsError(
            "This calibration reads other systems' answers, and not probabilities. "
            "Pass a table with their columns to predict, or to ots-predict."
        )
    shares = _as_matrix(probabilities, rule)
    options = names_of_options(rule.type, rule.own_question, shares.shape[1])
    if shares.shape[1] != len(options):
        raise OtsError(
            f"Each row needs {len(options)} probabilities, in the order {options}, and has "
            f"{shares.shape[1]}."
        )
    if "states" in rule.needs:
        raise OtsError(
            "This calibration needs each document's states, as its own model gives them. "
            "Use ots-predict, or Engine."
        )
    has_documents = "encoder" in rule.needs
    if not has_documents:
        documents = [""] * len(shares)
    elif documents is None or isinstance(documents, str) or len(documents) != len(shares):
        raise OtsError("This calibration reads the text too. Pass documents=, one for each row.")
    pairs = zip(map(clean_state, documents), map(tuple, shares.tolist()), strict=True)
    batch = Batch([Example(document, given=given) for document, given in pairs], has_documents)
    with Featurizer() as featurizer:
        return Predictor([rule], "balanced", featurizer).decide([(rule, batch)])[0].decisions


def _chosen(rules: list[Rule], name: str | None) -> Rule:
    named = {each.origin.label if each.origin else each.type: each for each in rules}
    if name in named:
        return named[name]
    if name is None and len(rules) == 1:
        return rules[0]
    raise OtsError(f"Say which question these probabilities answer: name= is one of {list(named)}.")


def _column_names(rule: Rule, headings: Collection[str]) -> list[str]:
    """A frame's columns go by the names that were fitted, or else by the options' names."""
    origin, question, fitted = rule.origin, rule.own_question, []
    if origin and (wanted := origin.probability):
        fitted = [wanted] if isinstance(wanted, str) else [wanted[each] for each in origin.answers]
    names = [fitted, origin.answers if origin else [], option_names(question) if question else []]
    return next((each for each in names if each and set(each) <= set(headings)), fitted)


def _as_matrix(probabilities: Any, rule: Rule) -> Floats:
    if hasattr(probabilities, "columns"):
        by_text = {str(column): column for column in probabilities.columns}
        if columns := _column_names(rule, by_text):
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
    if rule.type == "noul" and shares.shape[1:] in ((), (1,)):
        shares = np.column_stack([1 - shares, shares])
    if shares.ndim != 2:
        raise OtsError("Pass the probabilities as rows x options: a list of lists, or an array.")
    sound = ((shares >= 0) & (shares <= 1)).all(axis=1) & sum_to_one(shares)
    if not sound.all():
        raise OtsError(
            f"Row {sound.argmin()} does not hold probabilities from 0 to 1 that add up to 1. "
            "Mend it, or leave it out."
        )
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
