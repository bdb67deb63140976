"""The sentence encoders that a calibration's heads need."""

from collections.abc import Iterable, Sequence

import numpy as np

from ots.backends.sentences import SentenceEncoder
from ots.errors import OtsError
from ots.rules.records import Correction
from ots.rules.stored import EncoderUsed


class Encoders:
    def __init__(self, corrections: Iterable[Correction]) -> None:
        used = {each.head.encoder for each in corrections if each.head and each.head.encoder}
        self._encoders = {each: SentenceEncoder(each.name, each.revision) for each in used}
        for each, encoder in self._encoders.items():
            check_encoder(each, encoder.identity.weights)

    def load(self) -> None:
        for used in self._encoders:
            self.encode(used, ["A first text."])

    def encode(self, used: EncoderUsed, texts: Sequence[str]) -> np.ndarray:
        """Rows x one block x width."""
        return np.asarray(self._encoders[used].encode(texts)[:, None])

    def close(self) -> None:
        for encoder in self._encoders.values():
            encoder.close()


def check_encoder(used: EncoderUsed, weights: str) -> None:
    if weights != used.weights:
        raise OtsError(
            f"The calibration's head was fitted with other weights than the encoder {used.name} "
            "has now. Put that encoder back, or fit the calibration again."
        )
