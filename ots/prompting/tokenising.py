"""Text -> token ids in a model's chat template: the document once, and each question apart."""

import re
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ots.backends.process import quiet_import
from ots.backends.tree import Query, StatesQuery, Tokens, shared_length
from ots.errors import OtsError, first_line
from ots.prompting.prompt import JOINT, MESSAGE_SLOT, OPENING, Wording, reply_opening, word_document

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
    """A user's turn, whose text stays text, and the reply's start: `head + message + tail`."""

    def __init__(self, folder: Path) -> None:
        with quiet_import():
            from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self.pretrained, self._tokenizer = tokenizer, tokenizer.backend_tokenizer
            self.head, self.tail = (
                _frame(tokenizer) if tokenizer.chat_template else _bare(tokenizer)
            )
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


class Branch(NamedTuple):
    """A question in one order of its options, and the token sequences that count for each."""

    suffix: Tokens
    labels: tuple[tuple[Tokens, ...], ...]

    def queries(self, prefix: Tokens) -> list[Query]:
        return [Query(prefix, self.suffix, label) for option in self.labels for label in option]

    @property
    def tokens(self) -> int:
        """What it adds to the document. A label's last token is only read, never computed."""
        return len(self.suffix) + sum(len(label) - 1 for option in self.labels for label in option)

    @property
    def depth(self) -> int:
        return len(self.suffix) + max(len(label) - 1 for option in self.labels for label in option)


class PromptTokeniser:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._joint = chat.encode(JOINT, "")
        self._framing_tokens = len(self.document(""))
        self.template = chat.head + MESSAGE_SLOT + chat.tail
        self.opening = lru_cache(maxsize=64)(self._opening)
        self.preamble = self.opening("")
        # A task asks the same question of many documents, and all questions share their labels.
        self.branch = lru_cache(maxsize=64)(self._branch)
        self.states_frame = lru_cache(maxsize=64)(self._states_frame)
        self._label = lru_cache(maxsize=1024)(self._encode_label)

    def document(self, text: str, preface: str = "", *, bare: bool = False) -> Tokens:
        document, joint = word_document(text, bare=bare)
        return self._chat.encode(self._chat.head, preface + document, joint)

    def _opening(self, preface: str) -> Tokens:
        """What stands before every document."""
        return self._chat.encode(self._chat.head, preface + OPENING)

    def probe(
        self, text: str, document: Tokens, branches: list[Branch], preface: str = ""
    ) -> StatesQuery:
        """The states that come with these branches."""
        own = _own_tokens(text, document, self.opening(preface), self._joint)
        return StatesQuery(document, tuple(branch.suffix for branch in branches), own)

    def lone_probe(self, text: str, wording: Wording) -> StatesQuery:
        """The states of a prompt that has the question first, and reads no logits."""
        closing = reply_opening(self._chat.tail, wording)
        prompt = self._chat.encode(self._chat.head, wording.body + text, closing)
        return StatesQuery(prompt, ((),), _own_tokens(text, prompt, *self.states_frame(wording)))

    def _states_frame(self, wording: Wording) -> tuple[Tokens, Tokens]:
        """What stands before the document, and after it."""
        closing = reply_opening(self._chat.tail, wording)
        return self._chat.encode(self._chat.head, wording.body), self._chat.encode(closing, "")

    def state_tokens(self, document: Tokens) -> int:
        return max(len(document) - self._framing_tokens, 0)

    def fewest_tokens(self, characters: int) -> int:
        """A bound that refuses an enormous text without tokenising it."""
        return characters // self._chat.longest_token

    def _branch(self, wording: Wording) -> Branch:
        opening = reply_opening(self._chat.tail, wording)
        tokens = self._chat.encode(JOINT, wording.body, opening)
        if tokens[: len(self._joint)] != self._joint:
            raise OtsError("This tokenizer joins a word to the colon after it. Use another model.")
        # Only the reply's opening can move a label's boundary. A full stop stands for the rest.
        labels = tuple(
            _disjoint([self._label("." + opening, spelling) for spelling in spellings])
            for spellings in wording.labels
        )
        return Branch(tokens[len(self._joint) :], labels)

    def _encode_label(self, before: str, label: str) -> Tokens:
        """The tokens that the label adds where it really stands."""
        context, whole = self._chat.encode(before, ""), self._chat.encode(before, label)
        if shared_length(context, whole) == len(context) < len(whole):
            return whole[len(context) :]
        return self._chat.encode("", label)  # It would merge backwards, but the prompt is fixed.


def _own_tokens(text: str, tokens: Tokens, before: Tokens, after: Tokens) -> range:
    """Where the document stands. A token that it shares with the frame counts as its own."""
    start = shared_length(tokens, before)
    stop = len(tokens) - shared_length(tokens[::-1], after[::-1])
    return range(start, max(start, stop) if text else start)


def _disjoint(labels: list[Tokens]) -> tuple[Tokens, ...]:
    """A label's probability includes that of any which continues it, so those are left out."""
    return tuple(
        label
        for label in dict.fromkeys(labels)
        if not any(other != label and label[: len(other)] == other for other in labels)
    )
