"""`calibration.json`: what was fitted, on what, and for which model."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import PositiveInt, ValidationError, model_validator

from ots.backends.models import ModelIdentity
from ots.drafts import replacing
from ots.errors import OtsError
from ots.prompting.readout import FULL
from ots.questions import Content
from ots.records import Record, added
from ots.rules.given import decide_given
from ots.rules.rule import Decisions, Rule
from ots.settings import Orders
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
        return decide_given(self.corrections, probabilities, name, documents)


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
    if rule.gate or (
        threshold
        and (threshold.held_back or threshold.risk == 1 or isinstance(threshold.miss, dict))
    ):
        return 3
    if rule.head or rule.preface or (threshold and threshold.tolerance):
        return 2
    return 1
