"""`Calibration`, which calibration.json holds: what was fitted, on what, and for which model."""

import json
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import PositiveInt, ValidationError, model_validator

from ots.arrays import Floats
from ots.backends.models import ModelIdentity
from ots.batch import Batch, Example
from ots.drafts import replacing
from ots.errors import OtsError
from ots.prompting.readout import FULL
from ots.questions import Content, clean_state, option_names
from ots.records import Record, added
from ots.rules.featurizer import Featurizer
from ots.rules.predictor import Predictor
from ots.rules.rule import Decisions, Rule
from ots.rules.scorer import names_of_options
from ots.settings import Orders
from ots.sources.rounding import sum_to_one
from ots.sources.source import KINDS, kind_of

# A file states a later version only if a reader of an earlier one would apply it wrongly.
FORMAT_VERSION = 4


class Calibration(Record):
    """The rules that the harness fitted for one model and prompt."""

    format_version: PositiveInt = 1
    model: ModelIdentity
    prompt_version: int
    wording: str | None = added()
    orders: Orders
    corrections: list[Rule]

    @model_validator(mode="after")
    def _states_the_version_that_it_needs(self) -> Self:
        needed = max(map(_version_needed, self.corrections), default=1)
        self.__dict__["format_version"] = max(self.format_version, needed)
        return self

    @model_validator(mode="after")
    def _rules_fit_the_model(self) -> Self:
        if self.model.backend not in KINDS:
            raise ValueError(f"model.backend must be one of {', '.join(KINDS)}")
        kind = kind_of(self.model)
        for rule in self.corrections:
            if rule.panel and kind != "columns":
                raise ValueError("a panel goes with model=columns, and with no other")
            reads_probabilities = kind == "columns" and not rule.panel
            if rule.origin and reads_probabilities != bool(rule.origin.probability):
                raise ValueError("origin.probability goes with model=columns, and with no other")
            if "states" in rule.needs and kind != "local":
                raise ValueError("only a local model gives the states that this rule needs")
            if "logits" in rule.needs and kind == "encoder":
                raise ValueError("an encoder gives no logits for this rule to correct")
        return self

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        remedy = "Use a calibration.json written by ots-run or ots-calibrate."
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise OtsError(f"Cannot read the calibration {path} ({error}). {remedy}") from None
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise OtsError(
                f"{path} has format version {version}, and this ots reads up to "
                f"{FORMAT_VERSION}. Upgrade ots."
            )
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the file"
            why = first["msg"].removeprefix("Value error, ")
            raise OtsError(f"{path} is not a calibration ({where}: {why}). {remedy}") from None

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """A file that ots did not write, or that has changed since, is replaced only if `force`."""
        with replacing(Path(path), force=force) as draft:
            draft.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def apply(
        self,
        probabilities: Any,
        name: str | None = None,
        documents: Sequence[Content] | None = None,
    ) -> Decisions:
        """Correct new probabilities from the system that this was fitted on.

        They are a noul's P(yes) for each row, rows x options, or a DataFrame with the columns that
        were fitted. `name` picks one of several questions. A rule with an encoder needs the
        `documents` too.
        """
        rule = _chosen(self.corrections, name)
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
            raise OtsError(
                "This calibration reads the text too. Pass documents=, one for each row."
            )
        pairs = zip(map(clean_state, documents), map(tuple, shares.tolist()), strict=True)
        batch = Batch([Example(document, given=given) for document, given in pairs], has_documents)
        with Featurizer() as featurizer:
            (found,) = Predictor([rule], "balanced", featurizer).decide([(rule, batch)])
        return found.decisions


def _version_needed(rule: Rule) -> int:
    threshold, systems = rule.threshold, rule.origin.systems if rule.origin else None
    if (
        rule.orders
        or rule.bare
        or rule.cutoff
        or (rule.encoder and (rule.encoder.boilerplate or rule.encoder.prefix is not None))
        or (rule.gate and rule.gate.stops_quotes)
        or (systems and any(each.scale for each in systems.columns))
    ):
        return 4
    if rule.panel or rule.extent not in (None, FULL) or (rule.origin and rule.origin.multi):
        return 3
    by_class = threshold and (threshold.held_back or isinstance(threshold.miss, dict))
    if rule.gate or by_class or (threshold and threshold.risk == 1):
        return 3
    if rule.head or rule.preface or (threshold and threshold.tolerance):
        return 2
    return 1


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
