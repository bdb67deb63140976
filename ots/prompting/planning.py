"""Items -> their prompts as tokens, with every limit checked before any compute."""

from collections.abc import Sequence
from typing import NamedTuple

from ots.backends.models import LocalModel
from ots.backends.tree import StatesQuery, Tokens
from ots.prompting.budget import Budget, check_context
from ots.prompting.long_lists import largest_final
from ots.prompting.prompt import word_item, word_question, word_states
from ots.prompting.readout import Item
from ots.prompting.rotations import Order
from ots.prompting.tokenising import Branch, PromptTokeniser
from ots.questions import as_text


class Plan(NamedTuple):
    """An item as tokens, within budget.

    A long list has one branch here, and no orders yet. States alone have neither.
    """

    item: Item
    document: Tokens
    branches: list[Branch]
    orders: list[Order]
    state_tokens: int
    question_tokens: int
    probe: StatesQuery | None = None

    @property
    def is_long_list(self) -> bool:
        return bool(self.branches) and not self.orders


class Planner:
    def __init__(self, tokeniser: PromptTokeniser, budget: Budget, model: LocalModel) -> None:
        self._tokeniser, self._budget, self._model = tokeniser, budget, model

    def plan(self, items: Sequence[Item], *, one_request: bool = True) -> list[Plan]:
        """Tokenise, and check every limit. The total is a limit on one request alone."""
        tokeniser, budget = self._tokeniser, self._budget
        documents: dict[str, Tokens] = {}
        plans: list[Plan] = []
        total = 0
        for item in items:
            text, where = as_text(item.document), None if one_request else item.name
            if text not in documents:
                budget.check_state(where, tokeniser.fewest_tokens(len(text)), at_least=True)
                documents[text] = tokeniser.document(text)
                budget.check_state(where, tokeniser.state_tokens(documents[text]))
            make = self._plan_states if item.wants == "states" else self._plan_question
            plan = make(item, text, documents[text])
            if item.extent.stops_early:
                plan = _stopped_early(plan)
            total = (total if one_request else 0) + plan.question_tokens
            shares_document = not item.preface and item.wants != "states"
            if one_request and plans and not shares_document:
                total += plan.state_tokens
            budget.check_total(plan.state_tokens + total)
            plans.append(plan)
        return plans

    def _plan_question(self, item: Item, text: str, document: Tokens) -> Plan:
        tokeniser = self._tokeniser
        orders, wordings = word_item(item)
        labels = sum(len(option[0]) for option in wordings[0].labels)
        characters = len(item.preface + wordings[0].body) + labels
        self._budget.check_question(item.name, tokeniser.fewest_tokens(characters), at_least=True)
        branches = checked = [tokeniser.branch(wording) for wording in wordings]
        if not orders:  # The finalists are not known yet, so allow for the longest.
            final = largest_final(item.question, branches[0], item.orders)
            checked = branches + [tokeniser.branch(word_question(menu)) for menu in final]

        state_tokens, largest = tokeniser.state_tokens(document), max(b.tokens for b in checked)
        # The examples count as question.
        shown = len(tokeniser.opening(item.preface)) - len(tokeniser.preamble)
        if item.preface or item.bare:
            document = tokeniser.document(text, item.preface, bare=item.bare)
        deepest = len(document) + max(branch.depth for branch in checked)
        self._check(item.name, state_tokens, shown + largest, deepest)
        probe = None
        if item.wants == "both":
            probe = tokeniser.probe(text, document, branches, item.preface)
        question_tokens = shown + sum(branch.tokens for branch in checked)
        return Plan(item, document, branches, orders, state_tokens, question_tokens, probe)

    def _plan_states(self, item: Item, text: str, document: Tokens) -> Plan:
        tokeniser, wording = self._tokeniser, word_states(item.question, item.preface)
        characters = len(wording.body)
        self._budget.check_question(item.name, tokeniser.fewest_tokens(characters), at_least=True)
        probe, state_tokens = tokeniser.lone_probe(text, wording), tokeniser.state_tokens(document)
        question_tokens = sum(map(len, tokeniser.states_frame(wording)))
        self._check(item.name, state_tokens, question_tokens, probe.length)
        return Plan(item, probe.prefix, [], [], state_tokens, question_tokens, probe)

    def _check(self, name: str, state_tokens: int, question_tokens: int, prompt: int) -> None:
        self._budget.check_question(name, question_tokens)
        self._budget.check_resident(name, state_tokens + question_tokens)
        check_context(name, prompt, self._model.context_tokens)


def _stopped_early(plan: Plan) -> Plan:
    """The full plan's own tokens, cut short, so that the states are those of the full pass."""
    assert plan.probe
    extent, probe = plan.item.extent, plan.probe
    if extent.reading == "document":
        probe = probe._replace(prefix=probe.prefix[: probe.document.stop], suffixes=((),))
    probe = probe._replace(suffixes=probe.suffixes[:1], eighths=extent.eighths)
    after_document = probe.length - probe.document.stop
    return Plan(plan.item, plan.document, [], [], plan.state_tokens, after_document, probe)
