"""What the harness needs of a model."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any

from ots.arrays import FeatureName
from ots.backends.models import ModelIdentity
from ots.errors import BudgetError
from ots.reading.readout import Item, Readout
from ots.sources.keys import item_keys

Batch = list[Item]
# A server says that a document is too long only when it gets there.
Results = Generator[tuple[int, list[Readout] | BudgetError], None, None]


class Bounded(Readout):
    """A readout in which a log-probability is only an upper bound."""

    __slots__ = ()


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

    def check(self, batch: Batch) -> None:  # noqa: B027
        """Refuse what cannot be read, before any of it is. Past a limit, raise `BudgetError`."""

    @abstractmethod
    def read(self, batches: Sequence[Batch], notes: dict[str, str]) -> Results:
        """Yield each batch's index and readouts, in any order, and keep `notes` up to date."""

    def close(self) -> None:  # noqa: B027
        """Let go of the model. A later `read` loads it again."""
