"""What every format's reader is asked for, and what it gives: a header and a stream of rows."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ots.errors import OtsError
from ots.tables.cells import is_blank
from ots.tables.columns import SAMPLE_AT, Column, Fields, headless_columns, locate

MAX_ROWS = 1_000_000
MAX_FILE_BYTES = 250_000_000
BATCH_ROWS = 1024

_Item = TypeVar("_Item")
PlacedCells = tuple[str, list[Any]]  # A place such as "row 12", and a cell for each column.


class Wanted(NamedTuple):
    columns: Sequence[Column]
    optional: Collection[Column]  # Those of the columns that may be absent.
    fields: Fields
    whole: bool  # Every column is needed, and the rows are passed on, not held.

    def locate(self, header: Sequence[object], name: str) -> dict[Column, int]:
        found = locate(header, self.columns, name, self.optional)
        if SAMPLE_AT in self.columns:
            headless = headless_columns(header).items()
            found |= {column: at for column, at in headless if at not in found.values()}
        return found

    def check_rows(self, name: str, count: int) -> None:
        if count > MAX_ROWS and not self.whole:
            raise OtsError(
                f"{name} has over {MAX_ROWS:,} rows, which is the limit. Use a sample of it."
            )


@dataclass
class RawTable:
    name: str
    header: list[Any]
    positions: dict[Column, int]
    records: Callable[[], Iterator[PlacedCells]]  # Each call starts from the first row.
    left_out: Counter[str] = field(default_factory=Counter)  # Lines that are no rows, once read.
    is_grid: bool = False  # Typed by hand: rows may be spacers, and "1" is no different from 1.
    class_names: dict[Column, list[str]] = field(default_factory=dict)
    arrow_types: dict[int, Any] = field(default_factory=dict)
    arrow_metadata: dict[bytes, bytes] | None = None
    has_bom: bool = False
    respelt: Sequence[tuple[Column, int]] = ()  # More positions, where objects differ in a key.

    def pick(self, cells: Sequence[Any]) -> dict[Column, Any]:
        """The wanted columns' values."""
        values = {column: cells[at] for column, at in self.positions.items()}
        for column, at in self.respelt:
            if values[column] is None:
                values[column] = cells[at]
        return values


def in_blocks(
    items: Iterable[_Item], size: Callable[[_Item], int], most: int
) -> Iterator[list[_Item]]:
    """Each block ends once its items' sizes add up to `most`."""
    block, total = [], 0
    for item in items:
        block.append(item)
        total += size(item)
        if total >= most:
            yield block
            block, total = [], 0
    if block:
        yield block


def count_above(rows: Sequence[Sequence[Any]]) -> Counter[str]:
    """The rows above a grid's header, by kind."""
    return Counter("blank" if all(map(is_blank, row)) else "above the header" for row in rows)


def check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OtsError(
            f"{name} holds {size / 1e6:,.0f} MB (uncompressed), and the limit is "
            f"{MAX_FILE_BYTES / 1e6:,.0f} MB. Keep fewer rows or columns."
        )


def empty(name: str) -> OtsError:
    return OtsError(f"{name} has no usable rows (it is empty). Check that it is the right file.")
