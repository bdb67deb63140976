"""The base of everything that is saved as JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def added(description: str | None = None) -> Any:
    """A key that earlier files lack. It is left out where it is not set."""
    return Field(None, exclude_if=lambda value: value is None, description=description)
