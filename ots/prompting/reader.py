"""Items -> raw readouts: plan the prompts, then run them on the model's own thread."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from ots.arrays import Floats, log_total
from ots.backends import joint, load_backend
from ots.backends.base import Backend, Found
from ots.backends.joint import Part
from ots.backends.models import LocalModel, ModelIdentity
from ots.backends.process import measure_memory, release_memory, tune_allocator
from ots.backends.tree import PrefixTree, Query, StatesQuery, Tokens
from ots.prompting.budget import Budget
from ots.prompting.continuations import CONTEXT_NOTE, ContinuationReader, Continuations
from ots.prompting.long_lists import choose_finalists, final_orders, merge_rounds
from ots.prompting.model_thread import Batchable, Cancelled, ModelThread
from ots.prompting.planning import Plan, Planner
from ots.prompting.prompt import CONTENT_FREE_STATE, word_question, word_states
from ots.prompting.readout import Item, Readout
from ots.prompting.rotations import Order, average_rotations, reorder
from ots.prompting.tokenising import Branch, Chat, PromptTokeniser
from ots.questions import Noul

Batching = Literal["auto", "always", "never"]
Group = tuple[Tokens, list[Branch]]  # A document, and what is asked of it.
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
        self.model = model
        self._memory_limit_gb, self._tune_process = memory_limit_gb, tune_process
        if tune_process:
            tune_allocator(model.identity)  # Before the tokenizer, which imports torch.
        chat = Chat(model.folder)
        self._tokeniser = PromptTokeniser(chat)
        self._continuations = ContinuationReader(chat.pretrained, model.context_tokens, budget)
        self._planner = Planner(self._tokeniser, budget, model)
        self.template = self._tokeniser.template
        self._loaded: list[Backend] = []  # The thread empties it, and must not refer to `self`.
        self._thread = ModelThread(last=partial(_unload, self._loaded, model.identity))
        self._longest_shared = 0.0  # The longest prompt that may share a pass with other requests.
        self._batches: bool | None = False  # None until a trial has decided.
        self._cancelled: Cancelled = lambda: False
        self._content_free = lru_cache(maxsize=32)(self._score_without_document)

    @property
    def backend(self) -> Backend:
        if not self._loaded:
            self._thread.check_open()
            self._loaded.append(
                load_backend(self.model, self._memory_limit_gb, tune_process=self._tune_process)
            )
        return self._loaded[0]

    def load(self, batching: Batching = "never") -> None:
        """Load the weights and run them once, so that no request has to wait for either."""
        branch = self._tokeniser.branch(word_question(Noul()))
        self._thread.run(lambda _: self._score_without_document(branch))
        if batching != "never" and (longest := joint.longest_prompt(self.backend)):
            self._longest_shared, self._batches = longest, True if batching == "always" else None

    def batches(self) -> bool:
        """Whether requests that wait are read together."""
        return self._thread.run(lambda _: self._may_batch())

    def _may_batch(self) -> bool:
        """Under `auto`, requests share a pass only if that moves no bit of an answer."""
        if self._batches is None:
            self._batches = False  # It stays so if the trial fails.
            self._batches = joint.is_exact(self.backend, self._tokeniser.preamble)
        return self._batches

    def close(self) -> None:
        """Stop any work, free the weights and end the model's thread."""
        self._thread.close()
        self._content_free.cache_clear()

    def plan(self, items: Sequence[Item], *, one_request: bool = True) -> list[Plan]:
        """Tokenise, and check every limit. The total is a limit on one request alone."""
        self._thread.check_open()
        return self._planner.plan(items, one_request=one_request)

    @property
    def notes(self) -> dict[str, str]:
        """What a report needs to know of the model when its answers come from the store."""
        return {"template": self.template, CONTEXT_NOTE: str(self._continuations.context_tokens)}

    def check_rows(self, items: Sequence[Item]) -> None:
        if isinstance(items[0].question, Continuations):
            self._continuations.check(items)
        else:
            self.plan(items, one_request=False)

    def read_rows(self, items: Sequence[Item]) -> list[Readout]:
        """One batch of a table's rows, which are all of one kind."""
        if isinstance(items[0].question, Continuations):
            read = self._continuations.read
            return self._thread.run(lambda cancelled: read(self.backend, items, cancelled))
        return self.read(self.plan(items, one_request=False))[0]

    def read(self, plans: Sequence[Plan], cancelled: Cancelled | None = None) -> Read:
        return self._thread.run(partial(self._read_measured, plans), cancelled)

    def read_request(self, plans: Sequence[Plan], cancelled: Cancelled | None = None) -> Read:
        """As `read`, but short requests that wait for the model share a pass."""
        if not (part := self._as_part(plans)):
            return self.read(plans, cancelled)
        request = plans, part
        share = Batchable(part.trunk, part.tokens / joint.PASS_TOKENS, request, self._read_batch)
        return self._thread.run(lambda _: self._read_parts([request])[0], cancelled, share)

    def _as_part(self, plans: Sequence[Plan]) -> Part | None:
        """A short request is read in this form even when alone, so no load changes its answer."""
        preamble, longest = self._preamble(plans), self._longest_shared
        roughly = sum(map(len, {plan.document for plan in plans})) - len(preamble)
        roughly += sum(branch.tokens for plan in plans for branch in plan.branches)
        # Questions share their first words, so only the tree can tell. This spares a large one.
        if not longest or roughly > 2 * joint.SHORT_TOKENS or any(p.is_long_list for p in plans):
            return None
        queries, probes = _prompts(plans)
        if any(prompt.length > longest for prompts in (queries, probes) for prompt in prompts):
            return None
        part = Part(PrefixTree(queries, probes), preamble)
        return part if 1 < part.tokens <= joint.SHORT_TOKENS else None

    def _read_batch(self, requests: list[tuple[Sequence[Plan], Part]]) -> list[Read] | None:
        return self._read_parts(requests) if self._may_batch() else None

    def _read_parts(self, requests: list[tuple[Sequence[Plan], Part]]) -> list[Read]:
        backend, stop = self.backend, measure_memory(self.model.identity)
        try:
            found = joint.read_jointly(backend, [part for _, part in requests])
        finally:
            peak = stop() / 1e6
        return [
            (self._readouts(plans, own), peak)
            for (plans, _), own in zip(requests, found, strict=True)
        ]

    def _read_measured(self, plans: Sequence[Plan], cancelled: Cancelled) -> Read:
        backend, stop = self.backend, measure_memory(self.model.identity)
        self._cancelled = cancelled
        try:
            found = backend.read(*_prompts(plans), self._preamble(plans), cancelled)
            readouts = self._readouts(plans, found)
        finally:
            peak, self._cancelled = stop() / 1e6, lambda: False
        return readouts, peak

    def _readouts(self, plans: Sequence[Plan], found: Found) -> list[Readout]:
        """From the first round's numbers. A long list has its second round here."""
        groups = [(plan.document, plan.branches) for plan in plans]
        probed = [index for index, plan in enumerate(plans) if plan.probe]
        first, states = _by_option(groups, found[0]), dict(zip(probed, found[1], strict=True))
        names = {
            index: choose_finalists(
                plan.item.question, first[index][0], self._content_free(plan.branches[0])
            )
            for index, plan in enumerate(plans)
            if plan.is_long_list
        }
        finals = {at: final_orders(names[at][1], plans[at].item.orders) for at in names}
        menus = [self._menus(plans[index], orders) for index, orders in finals.items()]
        scores = score_branches(self.backend, menus, self._preamble(plans), self._cancelled)
        second = dict(zip(finals, scores, strict=True))

        readouts = []
        for index, plan in enumerate(plans):
            if not plan.branches:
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
        return plan.document, [self._tokeniser.branch(wording) for wording in wordings]

    def _score_without_document(self, branch: Branch) -> Floats:
        group = self._tokeniser.document(CONTENT_FREE_STATE), [branch]
        (scores,) = score_branches(self.backend, [group], self._tokeniser.preamble, self._cancelled)
        return np.asarray(scores[0])


def _unload(loaded: list[Backend], model: ModelIdentity) -> None:
    while loaded:
        loaded.pop().close()
    release_memory(model.backend, model.device)


def score_branches(
    backend: Backend,
    groups: Sequence[Group],
    preamble: Tokens,
    cancelled: Cancelled = lambda: False,
) -> list[Floats]:
    """One tree for them all. Each group gets branches x options, summed over spellings."""
    return _by_option(groups, backend.read(_queries(groups), (), preamble, cancelled)[0])


def _prompts(plans: Sequence[Plan]) -> tuple[list[Query], list[StatesQuery]]:
    queries = _queries([(plan.document, plan.branches) for plan in plans])
    return queries, [plan.probe for plan in plans if plan.probe]


def _queries(groups: Sequence[Group]) -> list[Query]:
    return [
        query for document, branches in groups for b in branches for query in b.queries(document)
    ]


def _by_option(groups: Sequence[Group], logprobs: Floats) -> list[Floats]:
    scores = iter(logprobs)

    def options(branch: Branch) -> list[float]:
        return [np.logaddexp.reduce([next(scores) for _ in option]) for option in branch.labels]

    return [np.array([options(branch) for branch in branches]) for _, branches in groups]
