"""The results of the order and length studies."""

from pydantic import Field

from ots.records import Record
from ots.results.common import Results
from ots.stats.bootstrap import UNDEFINED, Estimate, NoiseFloor

CONFIDENT = 0.9


class Stability(Record):
    flip_rate: Estimate
    spread: Estimate
    winner_stability: Estimate
    confident_share: Estimate
    accuracy: Estimate
    log_loss: Estimate
    confident_flip_rate: Estimate
    unsure_flip_rate: Estimate = UNDEFINED


class OrderPart(Record):
    items: int
    written: Stability
    balanced: Stability
    balanced_minus_written: dict[str, Estimate]


class Positions(Record):
    items: int
    shares: list[Estimate]


class WorstCase(Record):
    id: str
    tag: str | None
    question: str | None
    options: list[str]
    first_option: list[int]
    probabilities: list[list[float]]


class OrderResults(OrderPart, Results):
    by_tag: dict[str, OrderPart]
    positions: Positions
    worst_cases: list[WorstCase] = Field(min_length=1)

    def figures(self) -> dict[str, Stability]:
        return {"written": self.written, "balanced": self.balanced}


class Signal(Record):
    separation: Estimate
    auc: Estimate


class Length(Signal):
    tokens: int
    ece: Estimate
    ece_floor: NoiseFloor
    minus_unpadded: Signal
    by_position: dict[str, Signal]


class LengthResults(Results):
    lengths: list[Length] = Field(min_length=1)

    def figures(self) -> dict[str, Length]:
        return {f"{row.tokens} tokens": row for row in self.lengths}
