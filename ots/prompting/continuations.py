"""Options that are scored as continuations of a given text, exactly as lm-eval scores them.

No wording or chat template of ours is added, and control tokens in the text count as such.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ots.backends.base import Backend
from ots.backends.tree import Query, StatesQuery, Tokens
from ots.errors import OtsError
from ots.prompting.budget import Budget
from ots.prompting.readout import Item, Readout
from ots.questions import Choice

# In the store's keys and in calibration.json. Change it for any change that moves an answer.
WORDING = "lm-eval-1"
CONTEXT_NOTE = "context_tokens"
PARAGRAPH = "\n\n"

_USUAL_CONTEXT = 2048  # What lm-eval assumes where neither the model nor its tokenizer says.
_NO_LIMIT = 1e29  # A tokenizer without a limit states a larger one than this.


class Continuations(Choice):
    """Each option has a context and a continuation. The row's document is not read."""

    opening: str  # Begins every context, and other rows' too, so it is held and computed once.
    endings: tuple[tuple[str, str], ...]  # The rest of each option's context, and its continuation.

    @property
    def requests(self) -> list[tuple[str, str]]:
        return [(self.opening + rest, continuation) for rest, continuation in self.endings]


def last_paragraph(context: str) -> str:
    """Usually the row's own question, since a blank line follows each example."""
    return context.rstrip().rpartition(PARAGRAPH)[2]


class _Planned(NamedTuple):
    queries: list[Query]
    probe: StatesQuery
    tokens: int  # Of the longest prompt, before it was cut.


class ContinuationReader:
    def __init__(self, tokenizer: Any, context_tokens: int | None, budget: Budget) -> None:
        self._tokenizer, self._budget = tokenizer, budget
        stated = tokenizer.model_max_length
        self.context_tokens = context_tokens or (stated if stated < _NO_LIMIT else _USUAL_CONTEXT)
        has_bos = tokenizer.bos_token_id is not None
        self._start = tokenizer.bos_token_id if has_bos else tokenizer.eos_token_id

    def check(self, items: Sequence[Item]) -> None:
        """A token holds a byte or more, so only a long prompt has to be tokenised for this."""
        for item in items:
            requests = _question(item).requests
            size = max(len("".join(request).encode()) for request in requests)
            if size >= self._budget.max_resident_tokens:
                self._plan(item)

    def read(
        self, backend: Backend, items: Sequence[Item], cancelled: Callable[[], bool]
    ) -> list[Readout]:
        """The items share their opening. The backend keeps it from one call to the next."""
        plans = list(map(self._plan, items))
        queries = [query for plan in plans for query in plan.queries]
        wanted = [item.wants == "both" for item in items]
        probes = [plan.probe for plan, is_wanted in zip(plans, wanted, strict=True) if is_wanted]
        opening = self._encode(_question(items[0]).opening.rstrip())
        found = backend.read(queries, probes, opening, cancelled)
        logprobs, states = iter(found[0].tolist()), iter(found[1])
        return [
            Readout(
                [next(logprobs) for _ in plan.queries],
                state_tokens=plan.tokens,
                vectors=next(states) if is_wanted else None,
            )
            for plan, is_wanted in zip(plans, wanted, strict=True)
        ]

    def _plan(self, item: Item) -> _Planned:
        requests = _question(item).requests
        contexts = {text: self._encode(text.rstrip()) for text in dict(requests)}
        whole = [self._query(*request, contexts[request[0]]) for request in requests]
        queries = [self._cut(query, item.name) for query in whole]
        self._budget.check_resident(item.name, max(query.length for query in queries))
        first = queries[0].prefix
        own = len(self._encode(last_paragraph(requests[0][0]), with_special=False))
        probe = StatesQuery(first, ((),), range(max(len(first) - own, 0), len(first)))
        return _Planned(queries, probe, max(query.length for query in whole))

    def _query(self, context: str, continuation: str, before: Tokens) -> Query:
        """`before` lacks the white space that ends the context, which goes to the continuation."""
        if context:
            return Query(before, (), self._encode(context + continuation)[len(before) :])
        label = self._encode(continuation, with_special=False)
        return Query((self._start,), (), label[1:] if label[:1] == (self._start,) else label)

    def _cut(self, query: Query, place: str) -> Query:
        """What does not fit is dropped from the left. The study counts such rows in a note."""
        if not (query.prefix and 0 < len(query.label) <= self.context_tokens):
            raise OtsError(
                f"{place}: a context has {len(query.prefix):,} tokens and its option "
                f"{len(query.label):,}. Each needs one or more, and an option at most the "
                f"model's {self.context_tokens:,}.",
                "Correct the task, or use another model.",
            )
        return query._replace(prefix=query.prefix[max(query.length - self.context_tokens, 0) :])

    def _encode(self, text: str, *, with_special: bool = True) -> Tokens:
        """A text that itself begins with the start token gets no second one."""
        special = with_special and not text.startswith(self._tokenizer.decode(self._start))
        return tuple(self._tokenizer.encode(text, add_special_tokens=special, verbose=False))


def _question(item: Item) -> Continuations:
    assert isinstance(item.question, Continuations)
    return item.question
