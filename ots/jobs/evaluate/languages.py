"""Which sentence encoder `encoder=auto` takes: the English one, unless the documents need more."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from ots.questions import Content, as_text

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_SAMPLE, _CHARACTERS = 500, 300  # A document's opening, since a footer may be in another language.
# A short text can look like any language. At these odds, no English tuning row was mistaken.
_ODDS_AGAINST_ENGLISH = 30
_FOREIGN_SHARE = 0.05
_NO_WORD = re.compile(r"[!-~]*[0-9@#/_][!-~]*")  # Links, handles and codes are in no language.


def need_for_other_languages(documents: Iterable[Content]) -> str | None:
    """What to tell the user, if the English encoder will not do."""
    openings = sorted({_opening(document) for document in documents})
    sample = random.Random(0).sample(openings, min(len(openings), _SAMPLE))
    found = Counter(filter(None, map(_foreign_language, sample)))
    if not found or found.total() < _FOREIGN_SHARE * len(sample):
        return None
    codes = ", ".join(code for code, _ in found.most_common(3))
    return (
        f"About {found.total() / len(sample):.0%} of the documents are in other languages than "
        f"English ({codes}), so the encoder is {MULTILINGUAL_ENCODER}."
    )


def _opening(document: Content) -> str:
    parts = document.values() if isinstance(document, dict) else [document]
    return " ".join(as_text(part)[:_CHARACTERS] for part in parts)


def _foreign_language(text: str) -> str | None:
    words = dict.fromkeys(_NO_WORD.sub(" ", text).split())  # A repeated word is no more evidence.
    ranked = _identifier().rank(" ".join(words))
    language, chance = ranked[0]
    # zxx is the code for what is no language.
    is_foreign = language != "zxx" and chance > _ODDS_AGAINST_ENGLISH * dict(ranked)["en"]
    return language if is_foreign else None


@cache
def _identifier() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
