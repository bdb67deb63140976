"""Documents of an exact length, and short distinct questions to ask of them."""

from itertools import cycle, islice, product

from experiments.resources import DATA_DIR
from ots.backends.models import LocalModel
from ots.prompting.tokenising import Chat

_VERBS = [
    "mention",
    "describe",
    "praise",
    "explain",
    "blame",
    "name",
    "list",
    "question",
    "compare",
    "dismiss",
]
_SUBJECTS = [
    "weather",
    "food",
    "money",
    "music",
    "travel",
    "animals",
    "sport",
    "school",
    "work",
    "health",
]
_MANNERS = [
    "",
    *(
        f" {word}"
        for word in [
            "twice",
            "often",
            "first",
            "last",
            "briefly",
            "clearly",
            "fairly",
            "again",
            "directly",
        ]
    ),
]


def document(model: LocalModel, tokens: int, skip: int = 0) -> str:
    chat = Chat(model.folder)
    filler = chat.encode("", (DATA_DIR / "filler.txt").read_text(encoding="utf-8"))
    ids = list(islice(cycle(filler), skip, skip + tokens))
    return str(chat.pretrained.backend_tokenizer.decode(ids, skip_special_tokens=False))


def questions(count: int) -> list[str]:
    """Up to 1,000. Neighbours differ in their verb, so that they share few tokens."""
    return [
        f"Does the writer {verb} {subject}{manner} in this text?"
        for manner, subject, verb in islice(product(_MANNERS, _SUBJECTS, _VERBS), count)
    ]
