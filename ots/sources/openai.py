"""An OpenAI-style server as a model, such as llama.cpp, Ollama or mlx_lm.server."""

import json
import math
import re
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import openai
from pydantic import AliasPath, BaseModel, Field, ValidationError
from tokenizers.decoders import ByteLevel

from ots.arrays import log_total
from ots.errors import BudgetError, OtsError
from ots.prompting.prompt import PROMPT_VERSION, word_document, word_question, wording_digest
from ots.prompting.readout import Item, Readout
from ots.prompting.rotations import as_shown, average_rotations
from ots.questions import Question, as_text, option_names
from ots.sources import one_token
from ots.sources.calls import CallError, ServerSource, Session
from ots.sources.choosing import Server
from ots.sources.source import Items

# The first is the most that OpenAI's protocol allows. Some servers allow less.
LIST_LENGTHS: tuple[int, ...] = (20, 10, 5)

_DRAWS = 8
_UNKNOWN = -9000  # Servers write -9999, or the lowest float, for a value that they do not have.
# A server may refuse any of these groups of fields, and is then asked without it.
_OPTIONAL: dict[str, dict[str, Any]] = {
    "no reasoning": {"reasoning_effort": "none"},
    "no thinking": {"chat_template_kwargs": {"enable_thinking": False}},
    "continue": {"continue_final_message": True, "add_generation_prompt": False},
    "greedy": {"temperature": 0},
}
_THINKING = re.compile(r"\W*[<\[◁].*(think|thought|reason|channel)", re.IGNORECASE)
# Two, since a server that counts only uncached tokens may repeat one count by chance.
_ADDITIONS = (" a b", " c d e f")
# Some versions cut to half the context, so a whole prompt may have the count of a cut one. The cut
# one then has twice the tokens.
_ABOUT_AS_LONG = 1.25
_MOST_WORDS_PER_TOKEN = 10
_FEWER_OPTIONS = "Ask among fewer options, or use a local model."


class _Token(BaseModel):
    token: str
    logprob: float | None = Field(None, le=1e-3)
    bytes: Any = None
    top_logprobs: list["_Token"] | None = None

    @property
    def text(self) -> str:
        """mlx_lm.server lists the vocabulary's own pieces, such as `Ġfall` and `▁fall`."""
        if self.bytes is not None:
            return self.token
        decoded: str = ByteLevel().decode([self.token])
        # A letter such as é or č in plain text decodes to no text at all.
        if "\ufffd" not in decoded and decoded.replace("\n", "").isprintable():
            return decoded.replace("▁", " ")
        return self.token.replace("▁", " ")


def _at(key: str, *inner: str | int) -> Any:
    return Field(None, validation_alias=AliasPath(key, *inner))


class _Reply(BaseModel):
    """The `openai` package checks nothing that it receives."""

    model: str | None = None
    choices: list[dict[str, Any]] = Field(min_length=1)
    prompt_tokens: int | None = _at("usage", "prompt_tokens")
    positions: list[_Token] | None = _at("choices", 0, "logprobs", "content")
    message: dict[str, Any] | None = _at("choices", 0, "message")

    @property
    def content(self) -> str:
        return str((self.message or {}).get("content") or "")

    @property
    def thoughts(self) -> str:
        message = self.message or {}
        return str(message.get("reasoning_content") or message.get("reasoning") or "").strip()

    @property
    def lost_its_list(self) -> bool:
        """Ollama lists nothing with the end of a turn, nor llama.cpp with part of a character."""
        if self.positions or self.thoughts:
            return False
        return not self.content or "\ufffd" in self.content


class OpenAiSource(ServerSource):
    key_variable = "OPENAI_API_KEY"
    sent_alone = 1

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self.determinants |= {
            "backend": server.protocol,
            "prompt_version": PROMPT_VERSION,
            "wording": wording_digest(),
            "reading_version": one_token.READING_VERSION,
        }
        # What the server turns out to take, and to give.
        self._lengths, self._longest_list = LIST_LENGTHS, 0
        self._refused: set[str] = set()
        # The characters of a whole prompt, by its prefill and tokens. It spares most checks.
        self._read_whole: dict[tuple[str, int], int] = {}

    @staticmethod
    def _base(url: str) -> str:
        base = url.rstrip("/").removesuffix("/chat/completions")
        return base if urlsplit(base).path else f"{base}/v1"

    def check(self, batch: Items) -> None:
        for item in batch:
            options = len(option_names(item.question))
            if options > LIST_LENGTHS[0]:
                raise OtsError(
                    f"{item.name} has {options} options, and an OpenAI-style server lists at most "
                    f"{LIST_LENGTHS[0]} tokens.",
                    _FEWER_OPTIONS,
                )

    def _client(self, key: str) -> openai.OpenAI:
        timeout = self._server.timeout
        return openai.OpenAI(base_url=self._url, api_key=key, timeout=timeout, max_retries=0)

    def _read_batch(self, session: Session, batch: Items) -> list[Readout]:
        asked: dict[str, Readout] = {}  # The order study shows one menu many times.

        def read(item: Item, shown: Question) -> Readout:
            if (menu := item.preface + shown.model_dump_json()) not in asked:
                asked[menu] = self._ask(session, item, shown)
            return asked[menu]

        readouts = []
        for item in batch:
            views = as_shown(item.question, item.orders)
            parts = [read(item, question) for question in views.values()]
            shown = np.array([part.logprobs for part in parts])
            logprobs, spread = average_rotations(shown, list(views))
            total = min(np.logaddexp.reduce(log_total(shown), axis=None) - math.log(len(parts)), 0)
            readouts.append(
                Readout(
                    logprobs=(logprobs + total).tolist(),
                    raw_mass=float(np.array([part.raw_mass for part in parts]).mean()),
                    order_spread=spread if len(parts) > 1 else None,
                    bounded=any(part.bounded for part in parts),
                )
            )
        return readouts

    def _ask(self, session: Session, item: Item, question: Question) -> Readout:
        wording = word_question(question, bare=item.bare)
        document, joint = word_document(as_text(item.document), bare=item.bare)
        prompt = item.preface + document + joint + wording.body
        options = len(wording.labels)
        replies: list[tuple[str, one_token.Listed]] = []

        def reply_after(opening: str, tokens: int = 1) -> _Reply:
            prefill = wording.prefill + opening
            reply = self._reply(session, prompt, prefill, tokens)
            self._check_read_whole(session, item, prompt, prefill, reply)
            for _ in range(_DRAWS):
                if reply.lost_its_list:
                    reply = self._reply(session, prompt, prefill, tokens, greedy=False)
            return reply

        def list_after(opening: str) -> one_token.Listed:
            # A template may trim the begun reply, so the model writes a last space for itself.
            trimmed = opening.rstrip()
            spaces = opening[len(trimmed) :]
            reply = reply_after(trimmed, tokens=len(spaces) + 1)
            listed = self._listed(reply, 0, options)
            replies.append((reply.model or self.title, listed))
            if not spaces:
                return listed
            written = [position.text for position in reply.positions or ()]
            for at in range(1, len(written)):
                if "".join(written[:at]) == spaces:
                    return self._listed(reply, at, options)
            with_spaces = self._listed(reply_after(opening), 0, options)
            one_token.check_not_trimmed(listed, with_spaces)
            return with_spaces

        readout = one_token.read_options(question, list_after)
        model, first = replies[0]
        if not readout.raw_mass and "answered_by" not in session.notes:
            raise OtsError(
                f"{self.title} opens its first reply, to {item.name}, with {first.likeliest[0]!r}, "
                "and no offered answer is among its likeliest tokens. It may be thinking first.",
                "Use an instruction-tuned model, with thinking turned off in the server.",
            )
        session.answered_by(model)
        return readout

    def _check_read_whole(
        self, session: Session, item: Item, prompt: str, prefill: str, reply: _Reply
    ) -> None:
        """Ollama drops a message that is over its context, or cuts the prompt, and still answers.

        Either way its count of tokens no longer grows with the prompt. To see that needs no guess
        at how many tokens a text should have.
        """

        def count(other: str) -> int | None:
            try:
                return self._reply(session, other, prefill).prompt_tokens
            except CallError as error:
                if error.too_long:  # It refuses what it cannot hold, and so cuts nothing.
                    return None
                raise

        tokens = reply.prompt_tokens
        if not tokens or len(prompt) <= _ABOUT_AS_LONG * self._read_whole.get((prefill, tokens), 0):
            return
        stands_still = all(count(prompt + addition) == tokens for addition in _ADDITIONS)
        far_too_few = len(prompt.split()) > _MOST_WORDS_PER_TOKEN * tokens
        # One count for every prompt, however short, is only a placeholder.
        if stands_still and (far_too_few or count("a") != tokens):
            excess = f"{len(prompt):,} characters, and the server read only {tokens:,} tokens"
            raise BudgetError(
                f"{item.name} is too long for the server at {self._url}, which cut it short: the "
                f"prompt has {excess}.",
                "Shorten it, or raise the server's context (in Ollama, OLLAMA_CONTEXT_LENGTH).",
                excess=excess,
            )
        self._read_whole[prefill, tokens] = len(prompt)

    def _reply(
        self, session: Session, prompt: str, prefill: str, tokens: int = 1, *, greedy: bool = True
    ) -> _Reply:
        messages = [{"role": "user", "content": prompt}]
        wanted = ["no reasoning", "no thinking"]
        if prefill:
            messages.append({"role": "assistant", "content": prefill})
            wanted.append("continue")
        if greedy:
            wanted.append("greedy")
        while True:
            lengths = self._lengths
            groups = [group for group in wanted if group not in self._refused]
            # A server's own defaults for sampling may bend the probabilities that it lists.
            fields = {
                "max_tokens": tokens,
                "top_logprobs": lengths[0],
                "temperature": 1,
                "top_p": 1,
            }
            for group in groups:
                fields |= _OPTIONAL[group]
            try:
                return self._send(session, messages, fields)
            except CallError as error:
                if error.status not in (400, 422):
                    raise
                refusal = str(error).lower()
                named = [g for g in groups if any(field in refusal for field in _OPTIONAL[g])]
                if named:
                    self._refused.add(named[0])
                elif "logprobs" in refusal and len(lengths) > 1:
                    self._lengths = lengths[1:]
                elif "no reasoning" in groups and not error.too_long:
                    self._refused.add("no reasoning")  # Its value is refused in many wordings.
                else:
                    raise

    def _send(
        self, session: Session, messages: list[dict[str, str]], fields: dict[str, Any]
    ) -> _Reply:
        def request() -> bytes:
            try:
                response = session.client.chat.completions.with_raw_response.create(
                    model=self.title, messages=messages, logprobs=True, extra_body=fields
                )
            except openai.APIStatusError as error:
                # Its own text leaves out a reason that is not in OpenAI's form, as mlx_lm's is not.
                cause = f"status {error.status_code}: {error.body or error.response.reason_phrase}"
                raise CallError(cause, error.status_code, error.response.headers) from None
            except openai.APIError as error:
                raise CallError(str(error)) from None
            return bytes(response.content)

        try:
            return _Reply.model_validate(json.loads(session.call(request)))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise CallError(f"its reply is no chat completion: {where}: {first['msg']}") from None
        except ValueError:
            raise CallError("its reply is not JSON") from None

    def _listed(self, reply: _Reply, at: int, options: int) -> one_token.Listed:
        """What was listed for the reply's token number `at`."""
        entries = (reply.positions[at].top_logprobs or []) if reply.positions else []
        known = [(e.text, e.logprob) for e in entries if e.logprob is not None]
        known = [(token, value) for token, value in known if value > _UNKNOWN]
        opening = max(known, key=lambda token: token[1])[0] if known else reply.content
        if reply.thoughts or _THINKING.match(opening):
            raise OtsError(
                f"{self.title} starts by thinking, so its first token is no answer.",
                "Turn thinking off in the server, or use a model that answers at once.",
            )
        if reply.lost_its_list:
            raise OtsError(
                f"{self.title} keeps replying with no text, and the server at {self._url} then "
                "sends no log-probabilities.",
                "Check the model's chat template, or use llama.cpp or a local model.",
            )
        if not (known and reply.positions):
            raise OtsError(
                f"The server at {self._url} sends no log-probabilities (top_logprobs) for "
                f"{self.title}.",
                "Turn them on, or use llama.cpp, Ollama or a local model.",
            )
        self._longest_list = max(self._longest_list, len(entries))
        if self._longest_list < options:
            raise OtsError(
                f"The question has {options} options, and the server at {self._url} lists only "
                f"{self._longest_list} tokens (top_logprobs).",
                _FEWER_OPTIONS,
            )
        return one_token.listed(known, reply.positions[at].text)
