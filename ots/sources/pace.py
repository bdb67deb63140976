"""How fast a source worked. The store keeps it, so that a rerun can still cost a backlog."""

from typing import NamedTuple, Self

_NOTE = "pace"


class Pace(NamedTuple):
    seconds: float = 0.0
    work: float = 0.0  # As `ots.sources.work` counts it.

    @classmethod
    def taken_from(cls, notes: dict[str, str]) -> Self:
        """It leaves the other notes."""
        return cls(*map(float, notes.pop(_NOTE, "").split()))

    def as_note(self) -> dict[str, str]:
        return {_NOTE: f"{self.seconds:.6f} {self.work:.1f}"}

    def plus(self, seconds: float, work: float) -> "Pace":
        return Pace(self.seconds + seconds, self.work + work)

    def seconds_for(self, work: float) -> float | None:
        """None if nothing was timed."""
        return work * self.seconds / self.work if self.work else None
