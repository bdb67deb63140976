"""Any OpenAI-style server as a model: vLLM, llama.cpp, Ollama, LM Studio and the like."""

import json
import math
import re
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import openai
from pydantic import BaseModel, Field, ValidationError

from ots.arrays import log_total
from ots.errors import OtsError
from ots.questions import Question, as_text, option_names
from ots.reading.prompt import JOINT, OPENING, PROMPT_VERSION, word_question, wording_digest
from ots.reading.readout import Item, Readout
from ots.reading.rotations import average_rotations, reading_orders, reorder
from ots.sources import one_token
from ots.sources.calls import CallError, ServerSource, Session
from ots.sources.source import Batch, Bounded

# The first is the most that OpenAI's protocol, and vLLM by default, allow. Some servers allow less.
LIST_LENGTHS: tuple[int, ...] = (20, 10, 5)

_DRAWS = 8
_UNKNOWN = -9000  # Servers write -9999, or the lowest float, for a value that they do not have.
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_THINKING = re.compile(r"\W*[<\[◁].*(think|thought|reason|channel)", re.IGNORECASE)
_FEWER_OPTIONS = "Ask among fewer options, or use a local model."


class _Token(BaseModel):
    token: str
    logprob: float | None = Field(None, le=1e-3)


class _Position(_Token):
    top_logprobs: list[_Token] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Choice(BaseModel):
    message: dict[str, Any] | None = None
    logprobs: _Logprobs | None = None


class _Reply(BaseModel):
    """The `openai` package checks nothing that it receives."""

    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)


class OpenAiSource(ServerSource):
    backend = "openai"
    key_variable = "OPENAI_API_KEY"
    first_alone = True

    def __init__(
        self,
        url: str,
        *,
        name: str,
        revision: str | None = None,
        concurrency: int = 4,
        timeout: float = 60,
    ) -> None:
        if not name:
            raise OtsError("Set model.name to the server's name for the model.")
        super().__init__(url, name, revision, concurrency, timeout)
        self.determinants |= {
            "backend": self.backend,
            "prompt_version": PROMPT_VERSION,
            "wording": wording_digest(),
            "reading_version": one_token.READING_VERSION,
        }
        # What the server turns out to take, and to give.
        self._lengths, self._takes_extras, self._longest_list = LIST_LENGTHS, True, 0

    @staticmethod
    def _base(url: str) -> str:
        base = url.rstrip("/").removesuffix("/chat/completions")
        return base if urlsplit(base).path else f"{base}/v1"

    def check(self, batch: Batch) -> None:
        for item in batch:
            options = len(option_names(item.question))
            if options > LIST_LENGTHS[0]:
                raise OtsError(
                    f"{item.name} has {options} options, and an OpenAI-style server lists at most "
                    f"{LIST_LENGTHS[0]} tokens. {_FEWER_OPTIONS}"
                )

    def _client(self, key: str) -> openai.OpenAI:
        return openai.OpenAI(base_url=self._url, api_key=key, timeout=self._timeout, max_retries=0)

    def _read_batch(self, session: Session, batch: Batch) -> list[Readout]:
        asked: dict[str, one_token.Shares] = {}  # The order study shows one menu many times.

        def shares(item: Item, shown: Question) -> one_token.Shares:
            if (menu := item.preface + shown.model_dump_json()) not in asked:
                asked[menu] = self._ask(session, item, shown)
            return asked[menu]

        readouts = []
        for item in batch:
            orders = reading_orders(item.question, item.orders)
            parts = [shares(item, reorder(item.question, order)) for order in orders]
            shown = np.array([part.logprobs for part in parts])
            logprobs, spread = average_rotations(shown, orders)
            total = min(np.logaddexp.reduce(log_total(shown), axis=None) - math.log(len(parts)), 0)
            readouts.append(
                (Bounded if any(part.bounded for part in parts) else Readout)(
                    logprobs=(logprobs + total).tolist(),
                    raw_mass=float(np.mean([part.mass for part in parts])),
                    order_spread=spread if len(parts) > 1 else None,
                )
            )
        return readouts

    def _ask(self, session: Session, item: Item, question: Question) -> one_token.Shares:
        wording = word_question(question)
        prompt = item.preface + OPENING + as_text(item.document) + JOINT + wording.body
        replies: list[tuple[str, one_token.Listed]] = []

        def list_after(opening: str) -> one_token.Listed:
            # llama.cpp drops the list when it happens to sample part of a character.
            for _ in range(_DRAWS):
                reply = self._reply(session, prompt, wording.prefill + opening)
                if reply.choices[0].logprobs or "\ufffd" not in str(reply.choices[0].message):
                    break
            tokens = self._tokens(reply.choices[0], len(wording.labels))
            replies.append((reply.model or self.title, tokens))
            return tokens

        shares = one_token.read_options(question, list_after)
        model, first = replies[0]
        if not shares.mass and "answered_by" not in session.notes:
            likeliest = max(first.tokens, key=lambda token: token[1])[0]
            raise OtsError(
                f"{self.title} opens its first reply, to {item.name}, with {likeliest!r}, and no "
                "offered answer is among its likeliest tokens. It may be thinking first. Use an "
                "instruction-tuned model, with thinking turned off in the server."
            )
        session.answered_by(model)
        return shares

    def _reply(self, session: Session, prompt: str, prefill: str) -> _Reply:
        messages = [{"role": "user", "content": prompt}]
        messages += [{"role": "assistant", "content": prefill}] if prefill else []
        extras = {**_NO_THINKING, **(_CONTINUE if prefill else {})}
        while True:
            lengths, with_extras = self._lengths, self._takes_extras
            try:
                return self._send(session, messages, lengths[0], extras if with_extras else {})
            except CallError as error:
                refusal = str(error) if error.status in (400, 422) else ""
                if with_extras and any(field in refusal for field in extras):
                    self._takes_extras = False  # They are no part of OpenAI's own protocol.
                elif "logprobs" in refusal.lower() and len(lengths) > 1:
                    self._lengths = lengths[1:]
                else:
                    raise

    def _send(
        self, session: Session, messages: list[dict[str, str]], length: int, extras: dict[str, Any]
    ) -> _Reply:
        def request() -> bytes:
            try:
                response = session.client.chat.completions.with_raw_response.create(
                    model=self.title,
                    messages=messages,
                    max_tokens=1,
                    logprobs=True,
                    top_logprobs=length,
                    # Some servers report probabilities after sampling's settings have bent them.
                    temperature=1,
                    top_p=1,
                    extra_body=extras,
                )
            except openai.APIStatusError as error:
                raise CallError(str(error), error.status_code, error.response.headers) from None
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

    def _tokens(self, choice: _Choice, options: int) -> one_token.Listed:
        first = choice.logprobs.content[0] if choice.logprobs and choice.logprobs.content else None
        entries = (first and first.top_logprobs) or []
        known = [(e.token, e.logprob) for e in entries if e.logprob is not None]
        known = [(token, value) for token, value in known if value > _UNKNOWN]
        message = choice.message or {}
        opening = max(known, key=lambda token: token[1])[0] if known else message.get("content")
        thoughts = message.get("reasoning_content") or message.get("reasoning") or ""
        if str(thoughts).strip() or _THINKING.match(str(opening)):
            raise OtsError(
                f"{self.title} starts by thinking, so its first token is no answer. Turn thinking "
                "off in the server, or use a model that answers at once."
            )
        if not first or not known:
            raise OtsError(
                f"The server at {self._url} sends no log-probabilities (top_logprobs) for "
                f"{self.title}. Turn them on, or use vLLM, llama.cpp or a local model."
            )
        self._longest_list = max(self._longest_list, len(entries))
        if self._longest_list < options:
            raise OtsError(
                f"The question has {options} options, and the server at {self._url} lists only "
                f"{self._longest_list} tokens (top_logprobs). {_FEWER_OPTIONS}"
            )
        return one_token.listed(known, first.token)
