"""Items -> raw readouts: plan the prompts, then run them on the model's own thread."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from ots.arrays import Floats, log_total
from ots.backends import Backend, load_backend, release_memory, tune_allocator
from ots.backends.joint import PASS_TOKENS, Found, Part, read_jointly
from ots.backends.models import LocalModel, ModelIdentity
from ots.backends.tree import Query, Tokens
from ots.prompting.batching import Batcher, Batching
from ots.prompting.budget import Budget
from ots.prompting.chat import Chat
from ots.prompting.long_lists import choose_finalists, final_orders, merge_rounds
from ots.prompting.model_thread import Batchable, Cancelled, ModelThread
from ots.prompting.planning import Plan, Planner
from ots.prompting.prompt import (
    CONTENT_FREE_STATE,
    word_question,
    word_states,
)
from ots.prompting.readout import Item, Readout
from ots.prompting.rotations import Order, average_rotations, reorder
from ots.prompting.tokenising import PromptTokeniser, QuestionTokens
from ots.questions import Noul

Group = tuple[Tokens, list[QuestionTokens]]  # A document, and what is asked of it.
Read = tuple[list[Readout], float]  # A readout for each plan, and the peak memory in megabytes.


class Reader:
    def __init__(
        self,
        model: LocalModel,
        budget: Budget,
        memory_limit_gb: float | None = None,
        *,
        tune_process: bool = True,
    ) -> None:
        self._model, self._budget = model, budget
        self._memory_limit_gb, self._tune_process = memory_limit_gb, tune_process
        if tune_process:
            tune_allocator(model.identity)  # Before the tokenizer, which imports torch.
        self._tokeniser = PromptTokeniser(Chat(model.folder))
        self._planner = Planner(self._tokeniser, budget, model)
        self.template = self._tokeniser.template
        self._loaded: list[Backend] = []  # The thread empties it, and must not refer to `self`.
        self._thread = ModelThread(last=partial(_unload, self._loaded, model.identity))
        self._batcher: Batcher | None = None
        self._cancelled: Cancelled = lambda: False
        self._content_free = lru_cache(maxsize=32)(self._score_without_document)

    @property
    def model(self) -> LocalModel:
        return self._model

    @property
    def budget(self) -> Budget:
        return self._budget

    @property
    def backend(self) -> Backend:
        if not self._loaded:
            self._thread.check_open()
            self._loaded.append(
                load_backend(self._model, self._memory_limit_gb, tune_process=self._tune_process)
            )
        return self._loaded[0]

    def load(self, batching: Batching = "never") -> None:
        """Load the weights and run them once, so that no request has to wait for either."""
        reading = self._tokeniser.reading(word_question(Noul()))
        self._thread.run(lambda _: self._score_without_document(reading))
        self._batcher = Batcher(self.backend, batching, self._tokeniser.preamble)

    def batches(self) -> bool:
        """Whether requests that wait are read together."""
        return self._thread.run(lambda _: self._may_batch())

    def _may_batch(self) -> bool:
        return bool(self._batcher and self._batcher.allowed(self.backend))

    def close(self) -> None:
        """Stop any work, free the weights and end the model's thread."""
        self._thread.close()
        self._content_free.cache_clear()

    def plan(self, items: Sequence[Item], *, one_request: bool = True) -> list[Plan]:
        """Tokenise, and check every limit. The total is a limit on one request alone."""
        self._thread.check_open()
        return self._planner.plan(items, one_request=one_request)

    def read(self, plans: Sequence[Plan], cancelled: Cancelled | None = None) -> Read:
        return self._thread.run(partial(self._read_measured, plans), cancelled)

    def read_request(self, plans: Sequence[Plan], cancelled: Cancelled | None = None) -> Read:
        """As `read`, but short requests that wait for the model share a pass."""
        part = self._batcher and self._batcher.part(plans, self._preamble(plans))
        if not part:
            return self.read(plans, cancelled)
        request = plans, part
        share = Batchable(part.trunk, part.tokens / PASS_TOKENS, request, self._read_batch)
        return self._thread.run(lambda _: self._read_parts([request])[0], cancelled, share)

    def _read_batch(self, requests: list[tuple[Sequence[Plan], Part]]) -> list[Read] | None:
        return self._read_parts(requests) if self._may_batch() else None

    def _read_parts(self, requests: list[tuple[Sequence[Plan], Part]]) -> list[Read]:
        meter = self.backend.memory_meter()
        try:
            found = read_jointly(self.backend, [part for _, part in requests])
        finally:
            peak = meter.stop()
        return [
            (self._readouts(plans, own), peak)
            for (plans, _), own in zip(requests, found, strict=True)
        ]

    def _read_measured(self, plans: Sequence[Plan], cancelled: Cancelled) -> Read:
        meter, self._cancelled = self.backend.memory_meter(), cancelled
        try:
            queries = _queries([(plan.document, plan.readings) for plan in plans])
            probes = [plan.probe for plan in plans if plan.probe]
            found = self.backend.read(queries, probes, self._preamble(plans), cancelled)
            readouts = self._readouts(plans, found)
        finally:
            peak, self._cancelled = meter.stop(), lambda: False
        return readouts, peak

    def _readouts(self, plans: Sequence[Plan], found: Found) -> list[Readout]:
        """From the first round's numbers. A long list has its second round here."""
        groups = [(plan.document, plan.readings) for plan in plans]
        probed = [index for index, plan in enumerate(plans) if plan.probe]
        first, states = _by_option(groups, found[0]), dict(zip(probed, found[1], strict=True))
        names = {
            index: choose_finalists(
                plan.item.question, first[index][0], self._content_free(plan.readings[0])
            )
            for index, plan in enumerate(plans)
            if plan.is_long_list
        }
        finals = {index: final_orders(plans[index].item, names[index][1]) for index in names}
        menus = [self._menus(plans[index], orders) for index, orders in finals.items()]
        second = dict(zip(finals, self._score(menus, self._preamble(plans)), strict=True))

        readouts = []
        for index, plan in enumerate(plans):
            if not plan.readings:
                kept = states[index][plan.item.extent.blocks]
                readouts.append(Readout([], None, None, plan.state_tokens, kept))
                continue
            if plan.orders:
                shown = first[index]
                logprobs, spread = average_rotations(shown, plan.orders)
            else:
                shown = second[index]
                logprobs, spread = merge_rounds(names[index][0], shown, finals[index])
            mass = float(np.exp(log_total(shown)).mean())
            readouts.append(
                Readout(
                    logprobs=(logprobs + np.log(max(mass, np.finfo(float).tiny))).tolist(),
                    raw_mass=min(mass, 1.0),
                    order_spread=spread if len(shown) > 1 else None,
                    state_tokens=plan.state_tokens,
                    vectors=states.get(index),
                )
            )
        return readouts

    def _preamble(self, plans: Sequence[Plan]) -> Tokens:
        """Kept between calls, so that a task's examples, or its question, are computed once."""
        prefaces = {plan.item.preface for plan in plans}
        preface = prefaces.pop() if len(prefaces) == 1 else ""
        if not plans or any(plan.item.wants != "states" for plan in plans):
            return self._tokeniser.opening(preface)
        return self._tokeniser.states_frame(word_states(plans[0].item.question, preface))[0]

    def _menus(self, plan: Plan, orders: list[Order]) -> Group:
        wordings = [word_question(reorder(plan.item.question, order)) for order in orders]
        return plan.document, [self._tokeniser.reading(wording) for wording in wordings]

    def _score_without_document(self, reading: QuestionTokens) -> Floats:
        return np.asarray(
            self._score([(self._tokeniser.document(CONTENT_FREE_STATE), [reading])])[0][0]
        )

    def _score(self, groups: Sequence[Group], preamble: Tokens = ()) -> list[Floats]:
        return score_readings(
            self.backend, groups, preamble or self._tokeniser.preamble, self._cancelled
        )


def _unload(loaded: list[Backend], model: ModelIdentity) -> None:
    while loaded:
        loaded.pop().close()
    release_memory(model.backend, model.device)


def score_readings(
    backend: Backend,
    groups: Sequence[Group],
    preamble: Tokens,
    cancelled: Callable[[], bool] = lambda: False,
) -> list[Floats]:
    """One tree for them all. Each group gets readings x options, summed over spellings."""
    return _by_option(groups, backend.score(_queries(groups), preamble, cancelled))


def _queries(groups: Sequence[Group]) -> list[Query]:
    return [
        query for document, readings in groups for r in readings for query in r.queries(document)
    ]


def _by_option(groups: Sequence[Group], logprobs: Floats) -> list[Floats]:
    scores = iter(logprobs)

    def options(reading: QuestionTokens) -> list[float]:
        return [np.logaddexp.reduce([next(scores) for _ in option]) for option in reading.labels]

    return [np.array([options(reading) for reading in readings]) for _, readings in groups]
