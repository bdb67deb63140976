"""The kinds of source. A model record's `backend` is the tag that tells them apart."""

from typing import Literal

from ots.backends.models import ModelIdentity

Kind = Literal["local", "server", "columns", "encoder"]

COLUMNS, ENCODER = "columns", "sentence-transformers"
NO_MODEL = "none"  # As a model's name, it asks for the encoder alone.
KINDS: dict[str, Kind] = {
    "mlx": "local",
    "torch": "local",
    "http": "server",
    "openai": "server",
    COLUMNS: "columns",
    ENCODER: "encoder",
}


def kind_of(model: ModelIdentity) -> Kind:
    return KINDS[model.backend]
