"""Errors and warnings that name the cause and the remedy, fit to show without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from ots.naming import FrontEnd, settings_in, word_remedy


class Message:
    """`cause` is shown as it is, so it may quote the user. For `remedies`, see `ots.naming`.

    Log one as a warning, and a command words it for its own flags or keys.
    """

    def __init__(self, cause: str, *remedies: str) -> None:
        self.cause, self.remedies = cause, remedies
        self.front_end: FrontEnd | None = None

    @property
    def settings(self) -> list[str]:
        """The names of the settings that could put it right."""
        return [name for remedy in self.remedies for name in settings_in(remedy)]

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
    """Errors that pass through name their settings as this front end does. The outermost wins."""
    try:
        yield
    except OtsError as error:
        error.front_end = front_end
        raise


def first_line(error: BaseException) -> str:
    """What a library's error says, short enough to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
