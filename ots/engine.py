"""The public engine: a state and typed questions in, calibrated answers out."""

import logging
from collections.abc import Callable, Mapping
from functools import cache
from os import PathLike, fspath
from typing import Self

import numpy as np

from ots.answers import Answer, Response, Usage
from ots.backends.models import find_model
from ots.errors import OtsError, RequestError
from ots.questions import Content, Orders, as_text, clean_state, parse_questions
from ots.reading.batching import Batching
from ots.reading.budget import Budget
from ots.reading.reader import Reader
from ots.reading.readout import LOW_RAW_MASS, Item, Readout
from ots.rules.apply import build_answer
from ots.rules.encoders import Encoders
from ots.rules.heads import Features, SourceName
from ots.rules.matching import Rules, check_compatible, head_warning
from ots.rules.merging import Calibrations, load_calibrations
from ots.rules.records import Correction
from ots.rules.rule import Rule
from ots.rules.stored import EncoderUsed

_log = logging.getLogger(__name__)

DEFAULT_MODEL = "Qwen/Qwen3-0.6B"

# A document is far from those that a correction saw when it is this many times longer or shorter.
_FAR_LONGER = 2
_FAR_SHORTER = 4


class Engine:
    """Answers noul, choice and score questions from a local model's logits.

    `model` is a Hugging Face hub id or a folder. One engine may be shared between threads. Short
    requests that wait are read together: with `batching="auto"` only where that changes no bit of
    an answer, with "always" also where it changes the rounding, and with "never" nowhere.
    `memory_limit_gb` is only a hint to MLX: the token limits are what guards memory.
    `tune_process=False` leaves the process's allocator, environment variables and MLX's cache
    limit alone, at some cost in speed. `close`, or a `with`, frees the model.
    """

    def __init__(
        self,
        model: str | PathLike[str] = DEFAULT_MODEL,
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
        found = find_model(fspath(model), revision, backend, dtype)
        if fitted:
            check_compatible(fitted, found.identity, orders)
            if found.reading_fix and fitted.wording is None:  # Only the first files lack it.
                _log.warning(
                    "The calibration comes from a version of ots that may have misread this "
                    "checkpoint's position settings. Fit it again."
                )
        self._identity, self._name = found.identity, found.identity.name
        self._orders: Orders = orders
        self._rules = Rules(fitted) if fitted else None
        self._encoders = Encoders(fitted.corrections if fitted else [])
        self._reader = Reader(found, budget, memory_limit_gb, tune_process=tune_process)
        try:
            self._reader.load(batching)
            self._encoders.load()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the model. A request that is still running raises `OtsError`, as later ones do."""
        self._reader.close()
        self._encoders.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def orders(self) -> Orders:
        return self._orders

    @property
    def model(self) -> str:
        """The hub id or folder, as it was given."""
        return self._name

    def batches(self) -> bool:
        """Whether requests that wait are read together.

        Under "auto" a trial of about 1,500 tokens decides, now or when two requests first wait.
        """
        return self._reader.batches()

    def ask(
        self,
        state: Content,
        questions: Mapping[str, object],
        *,
        cancelled: Callable[[], bool] | None = None,
    ) -> Response:
        """Answer each named question about `state`, which is text, an object or an array.

        A question is a `Noul`, `Choice` or `Score`, or the same as a dictionary. `cancelled` is
        polled between forward passes; once it returns true, the call raises `OtsError`.
        """
        if not isinstance(state, str | dict | list):
            raise RequestError(
                f"The state is of type {type(state).__name__}. Pass text, a dict or a list.",
                location=("state",),
            )
        text = as_text(clean_state(state))
        asked = parse_questions(questions)
        rules = [self._rules.find(each) if self._rules else None for each in asked.values()]
        items = [Item(text, question, self._orders, name) for name, question in asked.items()]
        items = [
            rule.reading(item) if rule else item for item, rule in zip(items, rules, strict=True)
        ]
        plans = self._reader.plan(items)
        readouts, peak_mb = self._reader.read_request(plans, cancelled)

        state_tokens = plans[0].state_tokens
        embed = cache(lambda encoder: self._encoders.encode(encoder, [text]))
        answers, warnings = {}, []
        for item, readout, rule in zip(items, readouts, rules, strict=True):
            features = _features(rule, readout, embed)
            answers[item.name] = build_answer(item.question, readout, rule, features)
            warnings += self._warnings(item, answers[item.name], rule, state_tokens)
        question_tokens = sum(plan.question_tokens for plan in plans)
        usage = Usage(
            input_tokens=state_tokens + question_tokens,
            output_tokens=0,
            state_tokens=state_tokens,
            question_tokens=question_tokens,
            request_peak_mb=round(peak_mb, 1),
        )
        return Response(
            model=self._name, answers=answers, usage=usage, x_warnings=list(dict.fromkeys(warnings))
        )

    def _warnings(self, item: Item, answer: Answer, rule: Rule | None, tokens: int) -> list[str]:
        warnings: list[str | None] = []
        # A head reads the hidden states, wherever the model's own probability went.
        if (
            answer.raw_mass is not None
            and answer.raw_mass < LOW_RAW_MASS
            and not (rule and rule.head)
        ):
            warnings.append(
                f"The format did not land for {item.name!r}: the model put only "
                f"{answer.raw_mass:.1%} of its probability on the offered answers."
            )
        if rule:
            warnings += [
                _length_warning(rule.correction, tokens),
                head_warning(rule.head, self._identity),
            ]
        elif self._rules and self._rules.has_kind(item.question):
            warnings.append(
                f"The answer to {item.name!r} is raw: the calibration was fitted for a "
                f"{item.question.type} with other words or options. Ask that question "
                "exactly, or fit this one."
            )
        return [warning for warning in warnings if warning]


def _features(
    rule: Rule | None, readout: Readout, embed: Callable[[EncoderUsed], np.ndarray]
) -> Features:
    features: dict[SourceName, np.ndarray] = {}
    if readout.states is not None:
        features["states"] = readout.states[None]
    if rule and rule.head and rule.head.encoder:
        features["encoder"] = embed(rule.head.encoder)
    return features


def _length_warning(correction: Correction, tokens: int) -> str | None:
    seen = correction.fitted_on.document_tokens
    if seen is None or seen.shortest / _FAR_SHORTER <= tokens <= seen.longest * _FAR_LONGER:
        return None
    return (
        f"This document has {tokens:,} tokens, and the {correction.type} calibration saw lengths "
        f"of {seen.shortest:,} to {seen.longest:,}. It may not hold here: fit it on documents "
        "like this one."
    )
