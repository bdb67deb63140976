"""Token limits, checked before any compute."""

from dataclasses import dataclass, fields

from ots.errors import BudgetError, OtsError

LIMIT_HELP = {
    "max_state_tokens": "the most tokens in a document",
    "max_question_tokens": "the most tokens in one question with its options",
    "max_resident_tokens": "the most tokens in a document and its longest question together",
    "max_total_tokens": "the most tokens in a document and all its questions together",
}


@dataclass(frozen=True)
class Budget:
    max_state_tokens: int = 8_000
    max_question_tokens: int = 6_000
    max_resident_tokens: int = 12_000
    max_total_tokens: int = 200_000

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) < 1:
                raise OtsError(f"{field.name} is {value}. Set it to 1 or more.")

    def check_state(self, place: str | None, tokens: int, *, at_least: bool = False) -> None:
        what = f"{place}: the document" if place else "The state"
        self._check(what, tokens, "max_state_tokens", "Shorten it", ("state",), at_least)

    def check_question(self, name: str, tokens: int, *, at_least: bool = False) -> None:
        what, where = f"Question {name!r}", ("questions", name)
        self._check(what, tokens, "max_question_tokens", "Shorten it", where, at_least)

    def check_resident(self, name: str, tokens: int) -> None:
        what, where = f"The state with question {name!r}", ("questions", name)
        self._check(what, tokens, "max_resident_tokens", "Shorten either", where, False)

    def check_total(self, tokens: int) -> None:
        remedy = "Send fewer questions at a time"
        self._check("The request", tokens, "max_total_tokens", remedy, ("questions",), True)

    def _check(
        self, what: str, tokens: int, key: str, remedy: str, where: tuple[str, ...], at_least: bool
    ) -> None:
        if tokens > (limit := getattr(self, key)):
            count = f"at least {tokens:,}" if at_least else f"{tokens:,}"
            excess = f"{count} tokens, and the limit is {limit:,}"
            raise BudgetError(
                f"{what} has {excess}.",
                f"{remedy}, or raise the limit ({{{key}}}).",
                excess=excess,
                location=where,
            )


def check_context(name: str, tokens: int, context: int | None) -> None:
    if context is not None and tokens > context:
        excess = f"{tokens:,} tokens, and the model's context is {context:,}"
        raise BudgetError(
            f"The prompt for question {name!r} has {excess}.",
            "Shorten the state or the question, or use a model that reads more.",
            excess=excess,
            location=("questions", name),
        )
