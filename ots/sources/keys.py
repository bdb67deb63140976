"""What an item is stored under."""

import hashlib
import json
from collections.abc import Sequence

from ots.questions import as_text, question_fingerprint
from ots.reading.prompt import states_digest, word_states
from ots.reading.readout import Item


def text_key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]


def item_keys(items: Sequence[Item]) -> list[bytes]:
    """All that an item contributes to its readout. Gold labels and row ids play no part."""
    fingerprints: dict[int, str] = {}
    digest, keys = states_digest(), []
    for item in items:
        state, question = item.document, item.question
        if item.wants == "states":  # Another prompt, without the options: a new label is a hit.
            asked = json.dumps([digest, word_states(question).body])
        elif item.extent.reading == "document":  # Every question shares it.
            asked = digest
        else:
            if id(question) not in fingerprints:
                fingerprints[id(question)] = question_fingerprint(question, "written")
            mode = item.orders if question.type == "choice" else ""
            asked = f"{fingerprints[id(question)]} {mode}"
        if item.extent.stops_early:
            asked = f"{item.extent.reading} {item.extent.eighths} {asked}"
        text = f"{asked} {isinstance(state, str)} {as_text(state)}"
        keys.append(text_key(f"{text_key(item.preface).hex()} {text}" if item.preface else text))
    return keys
