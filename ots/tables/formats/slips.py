"""Notice quoting slips that still parse, by how a row differs from the file's other rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

_MOST_VALUES = 1000  # A column.
_LONGEST_VALUE = 100
_DIGIT = re.compile(r"\d")
_STARTS_WITH_AMOUNT = re.compile(r"\d+,\d")
_ENDS_WITH_AMOUNT = re.compile(r"\d,\d+$")


class Profile:
    """How many values the rows have, and which short values each column holds."""

    def __init__(self, separator: str, header_width: int) -> None:
        self._separator, self._header_width = separator, header_width
        self._widths: Counter[int] = Counter()
        self._values: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)  # Width, column.
        self._spaced_rows = self._usual_width = 0
        self._shapes: dict[int, set[str]] = {}  # By column, as they are needed.

    def extend(self, rows: Iterable[Sequence[str]]) -> None:
        for cells in rows:
            self._add(cells)
        widths = self._widths
        self._usual_width = max(widths, key=lambda width: (widths[width], -width), default=0)
        self._shapes.clear()

    def _add(self, cells: Sequence[str]) -> None:
        self._widths[len(cells)] += 1
        self._spaced_rows += any(cell.startswith(" ") for cell in cells[1:])
        for at, cell in enumerate(cells[: self._header_width]):
            seen = self._values[len(cells), at]
            if cell in seen or (len(seen) < _MOST_VALUES and len(cell) <= _LONGEST_VALUE):
                seen[cell] += 1

    def swallows_rows(self, cells: Sequence[str]) -> bool:
        """Whether a value's line breaks mostly stand between one row's end and another's start."""
        for at, cell in enumerate(cells):
            lines = [line for line in re.split(r"[\r\n]+", cell) if line]
            signs = [self._signs_of_new_row(*pair, at) for pair in pairwise(lines)]
            if sum(signs) >= 2 and 2 * sum(map(bool, signs)) > len(signs):
                return True
        return False

    def spills(self, cells: Sequence[str], at: int) -> bool:
        """Whether the text at `at` seems to run on into the next column."""
        if len(cells) <= max(self._usual_width, at + 1):
            return False
        after = cells[at + 1]
        if not after.strip() or self._likeness(after, at + 1):
            return False
        if len(cells) > self._header_width:
            return True
        # It may be a note that most rows lack. But a comma in prose has a space after it.
        return after.startswith(" ") and 2 * self._spaced_rows < self._widths.total()

    def _signs_of_new_row(self, before: str, after: str, at: int) -> int:
        to_end = max(self._usual_width - 1 - at, 0)
        end = before.rsplit(self._separator, to_end)[1:]
        start = after.split(self._separator, at)[:-1]
        if len(end) < to_end or len(start) < at:
            return 0
        if self._separator == ",":  # The comma of 1,500 separates nothing.
            start = [] if at == 1 and _STARTS_WITH_AMOUNT.match(after) else start
            end = [] if to_end == 1 and _ENDS_WITH_AMOUNT.search(before[-30:]) else end
        columns = [*enumerate(start), *enumerate(end, at + 1)]
        return sum(self._likeness(cell, column) for column, cell in columns if cell.strip())

    def _likeness(self, cell: str, at: int) -> int:
        """2 for a value that the column repeats, 1 for one that it has or is shaped like."""
        values = self._values.get((self._usual_width, at), Counter())
        if at not in self._shapes:
            self._shapes[at] = {_DIGIT.sub("9", value) for value in values}
        return min(values[cell], 2) or int(_DIGIT.sub("9", cell) in self._shapes[at])
