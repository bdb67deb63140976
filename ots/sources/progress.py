"""A progress bar, and one early line that says how long the rest will take."""

import logging
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from time import monotonic

from tqdm import tqdm

from ots.errors import Message

_TIMED_SECONDS = 2  # Of work, before the pace is trusted.
_WORTH_SAYING_SECONDS = 5
_LONG_SECONDS = 180

_log = logging.getLogger(__name__)


class Progress(AbstractContextManager["Progress"]):
    """`faster` are remedies for a long wait. The bar appears after `delay` seconds."""

    def __init__(
        self, total: int, title: str, unit: str, faster: Sequence[str] = (), delay: float = 0
    ) -> None:
        self._title, self._faster = title, faster
        self._total, self.done, self._timed = total, 0, 0
        self._started: float | None = None
        self.has_forecast = False
        self._bar = tqdm(
            total=total,
            desc=title,
            unit=unit,
            mininterval=0.2 if sys.stderr.isatty() else 15,  # In a log, each refresh is a line.
            miniters=1,  # Stored rows come in thousands, and would hide the slow ones after them.
            smoothing=0.1,
            delay=delay,
        )

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def skip(self, count: int) -> None:
        """For what took no work, and so says nothing of the pace."""
        self.done += count
        self._bar.update(count)

    def advance(self, count: int) -> None:
        if self._started is None:  # The first batch had to wait for the model to load.
            self._started = monotonic()
            self._bar.unpause()
            self.skip(count)
            return
        self.skip(count)
        self._timed += count
        seconds = monotonic() - self._started
        if not self.has_forecast and self._timed and seconds >= _TIMED_SECONDS:
            self.has_forecast = True
            self._forecast((self._total - self.done) * seconds / self._timed)

    def _forecast(self, seconds: float) -> None:
        line = f"{self._title}: at this pace, the rest will take about {duration(seconds)}."
        if seconds >= _LONG_SECONDS and self._faster:
            _log.warning(Message(line, *self._faster))
        elif seconds >= _WORTH_SAYING_SECONDS:
            tqdm.write(line, file=sys.stderr)


def duration(seconds: float) -> str:
    """To two figures, in the largest unit of which there are about two."""
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{float(f'{seconds / size:.2g}'):g} {unit}"
    return f"{float(f'{seconds:.2g}'):g} seconds"
