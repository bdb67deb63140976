"""Tell whether a server read the whole of a prompt, from its count of the prompt's tokens.

Ollama drops a message that is over its context, or cuts the prompt to a fixed length, and answers
all the same. Either way its count no longer grows with the prompt. That needs no guess at how many
tokens a text should have.
"""

from collections.abc import Callable

# Two, since a server that counts only uncached tokens may repeat one count by chance.
_ADDITIONS = (" a b", " c d e f")
# Some versions cut to half the context, so a whole prompt may have the count of a cut one. The cut
# one then has twice the tokens.
_ABOUT_AS_LONG = 1.25
_MOST_WORDS_PER_TOKEN = 10


class CutPrompts:
    """Remembers the counts of whole prompts, so that most replies need no further request."""

    def __init__(self) -> None:
        self._whole_characters: dict[tuple[str, int], int] = {}

    def was_cut(
        self, prompt: str, prefill: str, tokens: int, count: Callable[[str], int | None]
    ) -> bool:
        """`tokens` is the server's count for `prompt`, and `count` asks for that of another."""
        if len(prompt) <= _ABOUT_AS_LONG * self._whole_characters.get((prefill, tokens), 0):
            return False
        if all(count(prompt + addition) == tokens for addition in _ADDITIONS):
            far_too_few = len(prompt.split()) > _MOST_WORDS_PER_TOKEN * tokens
            # One count for every prompt, however short, is only a placeholder.
            if far_too_few or count("a") != tokens:
                return True
        self._whole_characters[prefill, tokens] = len(prompt)
        return False
