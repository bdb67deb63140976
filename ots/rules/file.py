"""`calibration.json`: what was fitted, on what, and for which model."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, model_validator

from ots.backends.models import ModelIdentity
from ots.drafts import replacing
from ots.errors import OtsError
from ots.questions import Content, Orders
from ots.rules.given import decide_given
from ots.rules.records import Correction
from ots.rules.rule import Decisions
from ots.rules.stored import Record, added

# A file says 2 only if a reader of version 1 would apply it wrongly.
FORMAT_VERSION = 2


class Calibration(Record):
    """Corrections and thresholds that the harness fitted for one model and prompt."""

    format_version: int = 1
    model: ModelIdentity
    prompt_version: int
    wording: str | None = added()
    orders: Orders
    corrections: list[Correction]

    @model_validator(mode="after")
    def _states_the_version_that_it_needs(self) -> Self:
        if self.format_version < FORMAT_VERSION and any(
            each.needs_version_2 for each in self.corrections
        ):
            self.__dict__["format_version"] = FORMAT_VERSION
        return self

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        remedy = "Use a calibration.json written by ots-run or ots-calibrate."
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
        except (OSError, ValueError) as error:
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
            raise OtsError(
                f"{path} is not a calibration ({where}: {first['msg']}). {remedy}"
            ) from None

    def save(self, path: str | PathLike[str]) -> None:
        with replacing(Path(path)) as draft:
            draft.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def apply(
        self,
        probabilities: Any,
        name: str | None = None,
        documents: Sequence[Content] | None = None,
    ) -> Decisions:
        """Correct new probabilities from the system that this was fitted on.

        They are a noul's P(yes) for each row, rows x options, or a DataFrame with the columns that
        were fitted. `name` picks one of several questions. A head needs the `documents` too.
        """
        return decide_given(self.corrections, probabilities, name, documents)
