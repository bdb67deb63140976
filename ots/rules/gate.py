"""The part of a rule that knows a row unlike the labelled ones. It holds no row's vector."""

import re
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from ots.arrays import Features, Flags, Floats
from ots.errors import OtsError
from ots.records import Record, added
from ots.rules.head import EncoderUsed, Probe, StatesUsed, VectorName
from ots.rules.promises import Fraction

# What is left where text was lost or never given: a spreadsheet's error, a placeholder, or only
# punctuation, digits and replacement characters around question marks.
_JUNK = re.compile(
    r"#(n/a|ref!|value!|div/0!|name\?|num!|null!|spill!|calc!|error!)"
    r"|[(\[<]?(n/a|n\.a\.|na|nan|null|nil|none|undefined|blank|empty|deleted|removed)[)\]>.]?"
    r"|[\s!-/:-@\[-`{-~\ufffd\u2010-\u2015\u2026]*"
    r"|(?=.*[?\ufffd]{3})[\s!-@\[-`{-~\ufffd]*",
    re.IGNORECASE | re.DOTALL,
)


# Where a reply or a forwarded message starts to quote an older one.
_QUOTATION = re.compile(
    r"^\s*(>|&gt;)+ ?\S|<blockquote|\[quote\b"
    r"|\b(wrote|écrit|escribió|scritto|escreveu) ?:|\b(schrieb|schreef|skrev) [^\n]{1,150}:$"
    r"|\b(original|forwarded|previous|earlier|quoted) (message|request|e-?mail|text) ?(:|--)"
    r"|\bursprüngliche nachricht|\bmessage d.origine|\bmensaje original"
    r"|^\W*(from|von|de) ?: .*\n\W*(sent|date|to|gesendet|datum|envoyé|enviado) ?: ",
    re.IGNORECASE | re.MULTILINE,
)


def is_quoting(text: str) -> bool:
    return bool(_QUOTATION.search(text))


def is_junk(text: str) -> bool:
    return bool(_JUNK.fullmatch(text))


def familiarity(probe: Probe, vectors: np.ndarray) -> Floats:
    """How much of each vector lies in the labelled rows' main directions, from 0 to 1."""
    return np.asarray(np.square(probe.logits(vectors), dtype=float).sum(axis=1))


class Gate(Record):
    share: Fraction  # Of rows like the labelled ones, about so many are stopped.
    states: StatesUsed | None
    encoder: EncoderUsed | None
    probe: Probe
    min_familiarity: float
    min_characters: NonNegativeInt
    max_characters: NonNegativeInt
    stops_junk: bool
    stops_quotes: bool | None = added()  # A vector cannot tell the new request from the old one.

    @property
    def source(self) -> VectorName:
        return "encoder" if self.encoder else "states"

    def unfamiliar(self, features: Features, texts: Sequence[str]) -> Flags:
        vectors = features[self.source][:, :1] if self.encoder else features[self.source]
        if list(vectors.shape[1:]) != self.probe.centre.shape:
            raise OtsError(f"The calibration's gate does not fit its {self.source}. Fit it again.")
        return self.stops(familiarity(self.probe, vectors), texts)

    def stops(self, familiarities: Floats, texts: Sequence[str]) -> Flags:
        """Only what is particular to a text counts, here and in its familiarity."""
        texts = [self.encoder.parts_of(text)[0] for text in texts] if self.encoder else texts
        lengths = np.array([len(text) for text in texts])
        stopped = (lengths < self.min_characters) | (lengths > self.max_characters)
        if self.stops_junk:
            stopped |= np.array(list(map(is_junk, texts)))
        if self.stops_quotes:
            stopped |= np.array(list(map(is_quoting, texts)))
        return np.asarray(stopped | (familiarities < self.min_familiarity))

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.states) == bool(self.encoder):
            raise ValueError("a gate reads either states or an encoder")
        return self
