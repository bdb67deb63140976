"""Errors and warnings that name the cause and the remedy, fit to show without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ots.naming import FrontEnd, word_remedy

_front_end: ContextVar[FrontEnd | None] = ContextVar("front_end", default=None)


class Message:
    """`cause` is shown as it is, so it may quote the user. For `remedies`, see `ots.naming`.

    Log one as a warning, and it names the flags, keys or keywords of whatever was called.
    """

    def __init__(self, cause: str, *remedies: str) -> None:
        self.cause, self.remedies = cause, remedies
        self.front_end = _front_end.get()

    def worded(self, front_end: FrontEnd | None) -> str:
        remedies = (word_remedy(remedy, front_end) for remedy in self.remedies)
        return " ".join(filter(None, [self.cause, *remedies]))

    def __str__(self) -> str:
        return self.worded(self.front_end)


class OtsError(Message, Exception):
    """Something that the caller can put right."""

    def at(self, place: str) -> "OtsError":
        """The same error, with where in the data it arose."""
        return OtsError(f"{place}: {self.cause}", *self.remedies)


class RequestError(OtsError):
    """A document or question that cannot be answered; `location` is its path in the request."""

    def __init__(self, cause: str, *remedies: str, location: tuple[str | int, ...] = ()) -> None:
        super().__init__(cause, *remedies)
        self.location = location


class BudgetError(RequestError):
    """A prompt past a token limit or the model's context. `excess` says how far, of any row."""

    def __init__(
        self, cause: str, *remedies: str, excess: str = "", location: tuple[str | int, ...] = ()
    ) -> None:
        super().__init__(cause, *remedies, location=location)
        self.excess = excess


class NoStatesError(OtsError):
    """The model's architecture does not show its hidden states."""


class CancelledError(OtsError):
    """Work was dropped because nobody waits for it any more."""


@contextmanager
def worded_for(front_end: FrontEnd) -> Iterator[None]:
    """Errors and warnings name their settings as this front end does. The outermost wins."""
    outer = _front_end.set(_front_end.get() or front_end)
    try:
        yield
    except OtsError as error:
        error.front_end = front_end
        raise
    finally:
        _front_end.reset(outer)


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
