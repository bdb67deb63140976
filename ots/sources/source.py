"""What the harness needs of a model, the kinds there are, and the keys of what they read."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Literal

from ots.arrays import FeatureName
from ots.backends.models import ModelIdentity
from ots.errors import BudgetError
from ots.prompting.continuations import WORDING, Continuations
from ots.prompting.prompt import states_digest, word_states
from ots.prompting.readout import Item, Readout
from ots.questions import as_text, question_fingerprint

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


def text_key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]


def item_keys(items: Sequence[Item]) -> list[bytes]:
    """All that an item contributes to its readout. Gold labels and row ids play no part."""
    fingerprints: dict[int, str] = {}
    digest, keys = states_digest(), []
    for item in items:
        state, question = item.document, item.question
        if isinstance(question, Continuations):
            state, asked = "", json.dumps([WORDING, question.requests])
        elif item.wants == "states":  # Another prompt, without the options: a new label is a hit.
            asked = json.dumps([digest, word_states(question).body])
        elif item.extent.reading == "document":  # Every question shares it.
            asked = digest
        else:
            if id(question) not in fingerprints:
                fingerprints[id(question)] = question_fingerprint(question, "written")
            mode = item.orders if question.type == "choice" else ""
            asked = f"{fingerprints[id(question)]} {mode}"
        if item.bare:
            asked = f"bare {asked}"
        if item.extent.stops_early:
            asked = f"{item.extent.reading} {item.extent.eighths} {asked}"
        text = f"{asked} {isinstance(state, str)} {as_text(state)}"
        keys.append(text_key(f"{text_key(item.preface).hex()} {text}" if item.preface else text))
    return keys


Items = list[Item]
# A server says that a document is too long only when it gets there.
Results = Generator[tuple[int, list[Readout] | BudgetError], None, None]


class Source(ABC):
    title: str
    identity: ModelIdentity
    # All that the source contributes to a readout. It names the folder in the store.
    determinants: dict[str, Any]
    # A source gives logits, or one kind of vectors, or both. Readouts hold the vectors as states.
    gives: tuple[FeatureName, ...] = ("logits",)
    # Roughly how many tokens to put in a batch. A document's questions stay together regardless.
    batch_tokens = 0

    def keys(self, items: Sequence[Item]) -> list[bytes]:
        """Equal for two items that this source reads alike."""
        return item_keys(items)

    def check(self, batch: Items) -> None:  # noqa: B027
        """Refuse what cannot be read, before any of it is. Past a limit, raise `BudgetError`."""

    def check_unchanged(self, stored: Mapping[bytes, Readout], items: Mapping[bytes, Item]) -> None:  # noqa: B027
        """Refuse if it answers otherwise now. Only a server can, with its identity the same."""

    @abstractmethod
    def read(self, batches: Sequence[Items], notes: dict[str, str]) -> Results:
        """Yield each batch's index and readouts, in any order, and keep `notes` up to date."""

    def close(self) -> None:  # noqa: B027
        """Let go of the model. A later `read` loads it again."""


def opaque_identity(name: str, backend: str, device: str, revision: str | None) -> ModelIdentity:
    """Of a system whose files cannot be seen."""
    unknown = dict.fromkeys(["weights", "tokenizer", "dtype"], "unknown")
    return ModelIdentity(name=name, revision=revision, backend=backend, device=device, **unknown)


def columns_identity(title: str) -> ModelIdentity:
    return opaque_identity(title, COLUMNS, "none", None)
