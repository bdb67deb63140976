"""The public engine: a state and typed questions in, calibrated answers out."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from os import PathLike, fspath
from typing import Any, Self, TypeVar

from ots.answers import Answer, Response, Usage
from ots.backends.models import LocalModel, find_model
from ots.batch import Batch, Example
from ots.errors import OtsError, RequestError
from ots.prompting.budget import Budget
from ots.prompting.model_thread import CLOSED, Cancelled
from ots.prompting.reader import Batching, Reader
from ots.prompting.readout import LOW_RAW_MASS, Item, Readout
from ots.questions import Content, Noul, Question, as_text, clean_state, parse_questions
from ots.rules.featurizer import Featurizer
from ots.rules.file import Calibration
from ots.rules.matching import (
    Calibrations,
    Rules,
    check_compatible,
    find_fitted,
    head_warning,
    load_calibrations,
)
from ots.rules.predictor import Predictor, build_answers
from ots.rules.rule import Rule
from ots.settings import Orders
from ots.sources.collect import Collected
from ots.sources.local import LocalSource
from ots.sources.source import NO_MODEL, kind_of

_log = logging.getLogger(__name__)

DEFAULT_MODEL = "Qwen/Qwen3-0.6B"

# A document is far from those that a correction saw when it is this many times longer or shorter.
_FAR_LONGER = 2
_FAR_SHORTER = 4
_LONGEST_TOKEN = 100  # Characters, in any sentence encoder.
_BATCH_TOKENS = 4096  # Enough to fill a model's passes. Other requests wait while they are read.
_Result = TypeVar("_Result")


class Engine:
    """Answers noul, choice and score questions from a local model's logits.

    `model` is a Hugging Face hub id or a folder. By default it is the calibration's model, at the
    revision that was calibrated, and without a calibration it is Qwen3-0.6B. If the calibration's
    rules read a sentence encoder alone, a model is loaded only if you name one, and not until
    another question is asked. `dtype="auto"` is the calibration's, if this machine runs that well.
    One engine may be shared between threads. Short requests that wait are read together: with
    `batching="auto"` only where that changes no bit of an answer, with "always" also where it
    changes the rounding, and with "never" nowhere.
    `memory_limit_gb` is only a hint to MLX: the token limits are what guards memory.
    `tune_process=False` leaves the process's allocator, environment variables and MLX's cache
    limit alone, at some cost in speed. `close`, or a `with`, frees the model.
    """

    def __init__(
        self,
        model: str | PathLike[str] | None = None,
        *,
        revision: str | None = None,
        backend: str = "auto",
        dtype: str = "auto",
        orders: Orders = "balanced",
        calibration: Calibrations | None = None,
        max_state_tokens: int = Budget.max_state_tokens,
        max_question_tokens: int = Budget.max_question_tokens,
        max_resident_tokens: int = Budget.max_resident_tokens,
        max_total_tokens: int = Budget.max_total_tokens,
        memory_limit_gb: float | None = None,
        tune_process: bool = True,
        batching: Batching = "auto",
    ) -> None:
        if orders not in ("balanced", "written"):
            raise OtsError(f"Unknown orders {orders!r}. Use balanced or written.")
        if batching not in ("auto", "always", "never"):
            raise OtsError(f"Unknown batching {batching!r}. Use auto, always or never.")
        budget = Budget(
            max_state_tokens, max_question_tokens, max_resident_tokens, max_total_tokens
        )
        fitted = None if calibration is None else load_calibrations(calibration)
        self.orders: Orders = orders
        self._budget, self._batching = budget, batching
        self._rules = Rules(fitted) if fitted else None
        self._own_questions = self._rules.questions if self._rules else {}
        self._new_reader: Callable[[], Reader] | None = None  # None without a language model.
        self._loaded: Reader | None = None
        self._lock, self._is_closed = threading.Lock(), False
        rules = fitted.corrections if fitted else []
        answers_alone = bool(rules) and not any(rule.reads_model for rule in rules)
        if fitted and kind_of(fitted.model) == "encoder":
            answers_alone = True
        if model == NO_MODEL and not answers_alone:
            raise OtsError(
                "With no language model, only a calibration whose rules read a sentence encoder "
                "alone can answer. Give one that was fitted with model=none, or name a model."
            )
        if fitted and answers_alone and model in (None, NO_MODEL):
            self.model = fitted.model.name
        else:
            own = fitted.model if fitted and kind_of(fitted.model) == "local" else None
            self.model = fspath(model or (own.name if own else DEFAULT_MODEL))
            is_own = own is not None and own.name == self.model
            find = cache(partial(_find, self.model, revision, backend, dtype, fitted, orders))
            if not (answers_alone and is_own):
                find()  # Any other model is checked against the calibration at once.
            self._new_reader = lambda: Reader(
                find(), budget, memory_limit_gb, tune_process=tune_process
            )
        self._featurizer = Featurizer()
        self._predictor = Predictor(rules, orders, self._featurizer)
        try:
            # Where no rule needs the model, it waits for a question that has no rule.
            if not answers_alone:
                self._reader()
            for encoder in self._predictor.encoders:  # So that no request has to wait for one.
                encoder.collect([Item("A first text.", Noul())], "a first text", progress=False)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the model. A request that is still running raises `OtsError`, as later ones do."""
        with self._lock:
            self._is_closed = True
        if self._loaded:
            self._loaded.close()
        self._featurizer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def batches(self) -> bool:
        """Whether requests that wait are read together.

        Under "auto" a trial of about 1,500 tokens decides, now or when two requests first wait.
        """
        return self._loaded is not None and self._loaded.batches()

    def ask(
        self,
        state: Content,
        questions: Mapping[str, object] | None = None,
        *,
        cancelled: Cancelled | None = None,
    ) -> Response:
        """Answer each named question about `state`, which is text, an object or an array.

        A question is a `Noul`, `Choice` or `Score`, or the same as a dictionary. With no questions,
        it asks the calibration's own, which are named after their label columns. `cancelled` is
        polled between forward passes; once it returns true, the call raises `OtsError`.
        """
        asked = parse_questions(self._own_questions if questions is None else questions)
        return self._answer([_document(state)], asked, cancelled)[0]

    def ask_many(
        self,
        states: Iterable[Content],
        questions: Mapping[str, object] | None = None,
        *,
        cancelled: Cancelled | None = None,
    ) -> list[Response]:
        """As `ask` for each of the states, but faster, since they are read in batches.

        If one of them cannot be answered, the error gives its index before any is read.
        """
        if isinstance(states, str | Mapping) or hasattr(states, "columns"):
            raise RequestError("Pass a list or a column of documents. For one, use ask.")
        asked = parse_questions(self._own_questions if questions is None else questions)
        documents = _for_each(_document, list(states))
        return self._answer(documents, asked, cancelled) if documents else []

    def _answer(
        self, documents: list[Content], asked: dict[str, Question], cancelled: Cancelled | None
    ) -> list[Response]:
        if self._is_closed:
            raise OtsError(CLOSED)
        found = {
            name: self._rules.find(each) if self._rules else None for name, each in asked.items()
        }
        rules = {name: found[name] or Rule.raw(each, self.orders) for name, each in asked.items()}
        request = None
        if self._new_reader and any(rule.reads_model for rule in rules.values()):
            request = _Request(self._reader(), cancelled)
        else:
            self._check_without_model(documents, found)
        batches = (Batch([Example(d, asked[name], name) for d in documents]) for name in asked)
        predictions = self._predictor.decide(
            list(zip(rules.values(), batches, strict=True)), model=request
        )
        responses = [
            Response(model=self.model, answers={}, usage=usage, x_warnings=[])
            for usage in (request.usages if request else [Usage.of() for _ in documents])
        ]
        for (name, question), prediction in zip(asked.items(), predictions, strict=True):
            for at, answer in enumerate(build_answers(question, rules[name], prediction)):
                response = responses[at]
                warnings = self._warnings(name, question, answer, found[name], response.usage)
                if at in prediction.withheld and rules[name].threshold:
                    warnings.append(f"{name!r} needs a person: {prediction.withheld[at]}.")
                response.answers[name] = answer
                response.x_warnings = list(dict.fromkeys(response.x_warnings + warnings))
        return responses

    def as_source(self) -> LocalSource:
        """The engine's own weights and limits, for `evaluate`, `predict` and `audit` to share."""
        return LocalSource(self._reader().model, reader=self._reader())

    def _reader(self) -> Reader:
        """The model is found and loaded when it is first needed."""
        if not self._new_reader:
            raise OtsError("This engine has no language model to share. Leave the model out.")
        with self._lock:
            if not self._loaded:
                if self._is_closed:
                    raise OtsError(CLOSED)
                with ExitStack() as on_failure:
                    reader = on_failure.enter_context(closing(self._new_reader()))
                    reader.load(self._batching)
                    on_failure.pop_all()
                self._loaded = reader
            return self._loaded

    def _check_without_model(
        self, documents: list[Content], rules: Mapping[str, Rule | None]
    ) -> None:
        for name, rule in rules.items():
            if not rule:
                raise RequestError(
                    f"The calibration has no rule for the question {name!r}, and there is no "
                    "language model to ask. Ask a question that it was fitted on.",
                    location=("questions", name),
                )
        texts = map(as_text, documents)
        fewest_tokens = [max(len(text.split()), len(text) // _LONGEST_TOKEN) for text in texts]
        _for_each(partial(self._budget.check_state, None, at_least=True), fewest_tokens)

    def _warnings(
        self, name: str, question: Question, answer: Answer, rule: Rule | None, usage: Usage
    ) -> list[str]:
        warnings: list[str | None] = []
        # A head reads the hidden states, wherever the model's own probability went.
        mass = None if rule and rule.head else answer.raw_mass
        if mass is not None and mass < LOW_RAW_MASS:
            warnings.append(
                f"The format did not land for {name!r}: the model put only "
                f"{mass:.1%} of its probability on the offered answers."
            )
        if rule and rule.reads_model and self._loaded:
            warnings += [
                _length_warning(rule, usage.state_tokens),
                head_warning(rule.head, self._loaded.model.identity),
            ]
        elif not rule and self._rules and self._rules.has_kind(question):
            warnings.append(
                f"The answer to {name!r} is raw: the calibration was fitted for a "
                f"{question.type} with other words or options. Ask that question "
                "exactly, or fit this one."
            )
        return [warning for warning in warnings if warning]


class _Request:
    """The model's part of one call, and what each document cost."""

    def __init__(self, reader: Reader, cancelled: Cancelled | None) -> None:
        self._reader, self._cancelled = reader, cancelled
        self.usages: list[Usage] = []

    def collect_each(
        self, lists: Sequence[Sequence[Item]], what: str, **_: object
    ) -> list[Collected]:
        waiting = deque(_for_each(self._reader.plan, list(zip(*lists, strict=True))))
        readouts: list[Readout] = []
        while waiting:
            batch, room = [], _BATCH_TOKENS
            while waiting and room > 0:
                plans = waiting.popleft()
                tokens = plans[0].state_tokens, sum(plan.question_tokens for plan in plans)
                batch.append((plans, tokens))
                room -= sum(tokens)
            together = [plan for plans, _ in batch for plan in plans]
            read, peak_mb = self._reader.read_request(together, self._cancelled)
            readouts += read
            self.usages += [Usage.of(*tokens, peak_mb) for _, tokens in batch]
        return [Collected.of(readouts[at :: len(lists)]) for at in range(len(lists))]


def _document(state: object) -> Content:
    if not isinstance(state, str | dict | list):
        raise RequestError(
            f"The state is of type {type(state).__name__}. Pass text, a dict or a list.",
            location=("state",),
        )
    as_text(document := clean_state(state))  # It refuses what is not JSON.
    return document


def _for_each(function: Callable[[Any], _Result], by_document: Sequence[Any]) -> list[_Result]:
    results: list[_Result] = []
    try:
        results.extend(map(function, by_document))
    except RequestError as error:
        if len(by_document) > 1:
            error.cause = f"states[{len(results)}]: {error.cause}"
        raise
    return results


def _find(
    name: str,
    revision: str | None,
    backend: str,
    dtype: str,
    fitted: Calibration | None,
    orders: Orders,
) -> LocalModel:
    if not fitted:
        return find_model(name, revision, backend, dtype)
    own_backend, own_dtype = (None if each == "auto" else each for each in (backend, dtype))
    found = find_fitted(fitted.model, name, revision, own_backend, own_dtype)
    check_compatible(fitted, found.identity, orders)
    if found.reading_fix and fitted.wording is None:  # Only the first files lack it.
        _log.warning(
            "The calibration comes from a version of ots that may have misread this "
            "checkpoint's position settings. Fit it again."
        )
    return found


def _length_warning(rule: Rule, tokens: int) -> str | None:
    seen = rule.fitted_on.document_tokens
    if seen is None or seen.shortest / _FAR_SHORTER <= tokens <= seen.longest * _FAR_LONGER:
        return None
    return (
        f"This document has {tokens:,} tokens, and the {rule.type} calibration saw lengths "
        f"of {seen.shortest:,} to {seen.longest:,}. It may not hold here: fit it on documents "
        "like this one."
    )
