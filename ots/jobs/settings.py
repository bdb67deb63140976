"""The settings of an evaluation, whether they came as keywords or as config keys."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from ots.errors import OtsError
from ots.questions import Orders
from ots.rules.promises import Miss, Risk

HeadSetting = Literal["auto", "always", "only", "never"]

AUTO_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Settings(BaseModel):
    """`ots.naming` has each one's config key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    risk: Risk
    miss: Miss | Literal["auto"]
    tolerance: NonNegativeInt
    head: HeadSetting
    encoder: str | None  # A hub id, a folder, or "auto".
    examples: NonNegativeInt
    orders: Orders
    seed: NonNegativeInt
    text: bool  # Whether the report may quote rows.
    cache_dir: Path

    @classmethod
    def of_keywords(cls, **keywords: object) -> Self:
        """Unlike a config file, Python can say exactly which type it means."""
        plain = {
            key: each.item() if hasattr(each, "item") else each for key, each in keywords.items()
        }
        if isinstance(plain["cache_dir"], str):
            plain["cache_dir"] = Path(plain["cache_dir"])
        try:
            return cls.model_validate(plain, strict=True)
        except ValidationError as error:
            key = error.errors()[0]["loc"][0]
            allowed = ", or ".join(
                each["msg"].removeprefix("Input should be ")
                for each in error.errors()
                if each["loc"][0] == key
            )
            raise OtsError(f"{key} is {keywords[str(key)]!r}. It should be {allowed}.") from None
