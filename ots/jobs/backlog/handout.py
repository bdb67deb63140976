"""Rows for a person to label: all their cells, empty label columns, and how each was chosen."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ots.errors import OtsError
from ots.tables.rows import Row, Rows
from ots.tables.samples import SAMPLE_COLUMN
from ots.tables.write import Destination, write_rows

if TYPE_CHECKING:
    import pandas as pd


class Chosen(NamedTuple):
    row: Row
    cells: dict[str, str]  # For the columns that say how it was chosen.


def check_draw(count: int, random_share: float, seed: int) -> None:
    if not isinstance(count, int | np.integer) or count < 1 or seed < 0:
        raise OtsError("pick is a number of rows, 1 or more, and seed is 0 or more.")
    if not 0 <= random_share <= 1:
        raise OtsError(f"The random share is {random_share}. Give a number from 0 to 1.")


class Handout:
    """`labels` has each label column's options, if known. `own` say how a row was chosen."""

    def __init__(
        self, rows: Rows, count: int, labels: Mapping[str, Sequence[str]], own: Sequence[str]
    ) -> None:
        self.rows, self.count, self.labels, self.own = rows, int(count), labels, own
        self.found = {name: rows.find(name) for name in [*labels, *own]}
        self.added: dict[str, type] = {name: str for name, at in self.found.items() if at is None}

    def write(self, choose: Callable[[], list[Chosen]], output: Destination) -> list[str]:
        """Returns the rows' marks. The output is checked before `choose` does any work."""
        added = {name: at for at, name in enumerate(self.added, len(self.rows.header))}
        count = min(self.count, self.rows.count)
        with write_rows(output, self.rows, self.added, count, self.labels) as write:
            for row, own in (chosen := choose()):
                cells: list[Any] = [*row.cells, *[None] * len(self.added)]
                for name, value in own.items():
                    found = self.found[name]
                    cells[added[name] if found is None else found] = value
                write(cells)
        return [each.cells[SAMPLE_COLUMN] for each in chosen]

    def frame(self, chosen: list[Chosen], data: object) -> "pd.DataFrame":
        """What `write` would write, under the index that the rows have in `data`."""
        import pandas as pd

        positions = [each.row.position for each in chosen]
        if isinstance(data, pd.DataFrame):
            frame = data.iloc[positions].copy()
        else:
            frame = pd.DataFrame([each.row.cells for each in chosen], positions, self.rows.header)
        for name in self.added:
            frame[name] = None
        for name in self.own:
            at = self.found[name]
            frame[name if at is None else frame.columns[at]] = [each.cells[name] for each in chosen]
        return frame
