"""The settings of an evaluation, whether they came as keywords or as config keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, ValidationError

from ots.errors import OtsError
from ots.questions import Orders
from ots.rules.promises import Certify, Limit, Miss
from ots.tables.cells import label_text

HeadSetting = Literal["auto", "always", "only", "never"]
Effort = Literal["auto", "full"]

AUTO_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _with_text_keys(miss: object) -> object:
    """Labels may be numbers or booleans."""
    if isinstance(miss, Mapping):
        return {label_text(label): share for label, share in miss.items()}
    return miss


class Settings(BaseModel):
    """`ots.naming` has each one's config key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    risk: Limit
    miss: Annotated[Miss | Literal["auto"], BeforeValidator(_with_text_keys)]
    tolerance: NonNegativeInt
    certify: Certify
    unfamiliar: float = Field(ge=0, le=0.5)
    head: HeadSetting
    encoder: str | None  # A hub id, a folder, or "auto".
    examples: NonNegativeInt
    orders: Orders
    effort: Effort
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
                dict.fromkeys(
                    each["msg"].removeprefix("Input should be ")
                    for each in error.errors()
                    if each["loc"][0] == key
                )
            )
            raise OtsError(f"{key} is {keywords[str(key)]!r}. It should be {allowed}.") from None
