"""Text -> token ids inside a model's chat template, with the user's text kept as text."""

import re
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from ots.backends.process import quiet_import
from ots.backends.tree import Tokens
from ots.errors import OtsError, first_line

_SLOT = "OTS-MESSAGE"
# Some templates print today's date, which would change the prompt, and so the answers, daily.
_FIXED_DATE = datetime(2025, 1, 1)
# A template can be given no function, so this goes before it, and hides transformers' own.
_DATE_MACRO = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code, part in fixed_date %}{% set date.text = date.text.replace(code, part) %}"
    "{% endfor %}{{ date.text }}{% endmacro %}\n"
)
_DATE_CODES = [f"%{flag}{code}" for code in "aAbBcdDeFHIjmMpSTUwWxXyYzZ" for flag in ("", "-")]


class Chat:
    """One user turn and the opening of the reply: `head + message + tail`."""

    def __init__(self, folder: Path) -> None:
        with quiet_import():
            from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self.pretrained, self._tokenizer = tokenizer, tokenizer.backend_tokenizer
            self.has_template = bool(tokenizer.chat_template)
            self.head, self.tail = _frame(tokenizer) if self.has_template else _bare(tokenizer)
        except Exception as error:  # Tokenizer files and templates fail in many ways.
            raise OtsError(
                f"Cannot use the tokenizer in {folder} ({first_line(error)}). "
                "Fetch the model again, or choose another."
            ) from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.longest_token = max(map(len, self._tokenizer.get_vocab()))
        # Every added token counts, since some (Qwen3's </think>) are not flagged as special.
        controls = [re.escape(text) for text in tokenizer.get_added_vocab() if text[1:].strip()]
        self._control = re.compile(f"(?={'|'.join(controls)})" if controls else "(?!)")

    def encode(self, before: str, untrusted: str, after: str = "") -> Tokens:
        """Tokenise the three as one text. Only `before` and `after` can hold control tokens."""
        text = before + untrusted + after
        # A cut after its first character leaves a control token's text, but not the token.
        cuts = [len(before) + match.start() + 1 for match in self._control.finditer(untrusted)]
        pieces = [text[start:stop] for start, stop in pairwise([0, *cuts, len(text)])]
        return tuple(
            token
            for piece in pieces
            for token in self._tokenizer.encode(piece, add_special_tokens=False).ids
        )

    def decode(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))


def _frame(tokenizer: Any) -> tuple[str, str]:
    template = tokenizer.get_chat_template()
    dated = "strftime_now" in template
    # No system message: some templates reject one. The template alone supplies any BOS.
    rendered = tokenizer.apply_chat_template(
        [{"role": "user", "content": _SLOT}],
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
        chat_template=_DATE_MACRO + template if dated else template,
        fixed_date=[(code, _FIXED_DATE.strftime(code)) for code in _DATE_CODES if dated],
    )
    if rendered.count(_SLOT) != 1:
        raise ValueError("its chat template does not print the user's message exactly once")
    head, tail = rendered.split(_SLOT)
    if tail.rfind("<think>") > tail.rfind("</think>"):
        tail = tail.rstrip() + "\n\n</think>\n\n"
    return head, tail


def _bare(tokenizer: Any) -> tuple[str, str]:
    adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
    return (tokenizer.bos_token if adds_bos else ""), ""
