"""Which requests may share a forward pass, and whether they do."""

from collections.abc import Sequence
from typing import Literal

from ots.backends import Backend
from ots.backends.joint import SHORT_TOKENS, Part, is_exact, longest_prompt
from ots.backends.tree import PrefixTree, Tokens
from ots.prompting.planning import Plan

Batching = Literal["auto", "always", "never"]


class Batcher:
    """Under `auto`, requests share a pass only if that moves no bit of an answer."""

    def __init__(self, backend: Backend, batching: Batching, preamble: Tokens) -> None:
        self._longest = 0 if batching == "never" else longest_prompt(backend)
        self._preamble = preamble
        self._allowed = None if batching == "auto" and self._longest else bool(self._longest)

    def allowed(self, backend: Backend) -> bool:
        """Call it on the model's thread: the first call may run the model."""
        if self._allowed is None:
            self._allowed = False  # It stays so if the trial fails.
            self._allowed = is_exact(backend, self._preamble)
        return self._allowed

    def part(self, plans: Sequence[Plan], preamble: Tokens) -> Part | None:
        """The request as a part of a pass, if it is short.

        It is read in that form even when alone, so that its answer is the same under any load.
        """
        documents = {plan.document for plan in plans}
        roughly = sum(map(len, documents)) - len(preamble)
        roughly += sum(reading.tokens for plan in plans for reading in plan.readings)
        # Questions share their first words, so only the tree can tell. This spares a large one.
        if not self._longest or roughly > 2 * SHORT_TOKENS or any(p.is_long_list for p in plans):
            return None
        queries = [q for plan in plans for r in plan.readings for q in r.queries(plan.document)]
        probes = [plan.probe for plan in plans if plan.probe]
        if any(
            prompt.length > self._longest for prompts in (queries, probes) for prompt in prompts
        ):
            return None
        part = Part(PrefixTree(queries, probes), preamble)
        return part if 1 < part.tokens <= SHORT_TOKENS else None
