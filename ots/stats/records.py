"""The small typed records that statistics come in, and that results.json is made of."""

from ots.records import Record


class Estimate(Record):
    """A value with its 95% interval; None where the rows do not define one."""

    value: float | None
    low: float | None
    high: float | None

    def side(self, reference: float = 0.0) -> int:
        """1 if the whole interval is above the reference, -1 if it is below, and 0 for a tie."""
        if self.low is None or self.high is None:
            return 0
        margin = 1e-9  # Rounding noise between equal quantities is not a finding.
        return int(self.low > reference + margin) - int(self.high < reference - margin)

    @property
    def point(self) -> float:
        """The value, or NaN."""
        return float("nan") if self.value is None else self.value

    def without_interval(self) -> "Estimate":
        return Estimate(value=self.value, low=None, high=None)


UNDEFINED = Estimate(value=None, low=None, high=None)


class Share(Estimate):
    rows: int


class NoiseFloor(Record):
    mean: float
    high: float
