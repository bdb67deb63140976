"""Find the wanted columns in a header, and the header among a grid's first rows."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ots.errors import OtsError
from ots.tables.cells import cell_text, header_key, is_blank, listed, quoted

HEADER_SEARCH_ROWS = 50
FIRST_SAMPLE_REMEDY = "If you have no labels yet, draw some rows to label with {first_sample}."
LABEL_STUDIO_REMEDY = (
    "If this is Label Studio's full JSON export, export as JSON-MIN or CSV instead: those give "
    "the text and the label a column each."
)


class Column(NamedTuple):
    setting: str | None  # As in `ots.naming`. None for one that nobody asked for.
    names: tuple[str, ...]  # The first of these that exists is used.


def named(setting: str, name: str | None) -> Column:
    """A column that the user may leave unnamed."""
    return Column(setting, () if name is None or name == "" else (name,))


def locate(
    header: Sequence[object],
    columns: Sequence[Column],
    name: str,
    optional: Collection[Column] = (),
) -> dict[Column, int]:
    keys, positions = [header_key(cell) for cell in header], {}
    for column in columns:
        present = [wanted for wanted in column.names if header_key(wanted) in keys]
        if present:
            if column.setting and keys.count(header_key(present[0])) > 1:
                raise OtsError(f"{name} has two columns named {present[0]!r}.", "Rename one.")
            positions[column] = keys.index(header_key(present[0]))
        elif column not in optional:
            raise _missing(column, header, name)
    return positions


def _missing(column: Column, header: Sequence[object], name: str) -> OtsError:
    found = [text for text in map(cell_text, header) if text]
    remedies = ["Add or rename the column.", f"Or choose one of those with {{{column.setting}}}."]
    if {"data", "annotations"} <= set(found):
        remedies.append(LABEL_STUDIO_REMEDY)
    elif column.setting == "label":
        remedies.append(FIRST_SAMPLE_REMEDY)
    return OtsError(
        f"{name} has no column {' or '.join(map(quoted, column.names))}. Its columns are: "
        f"{listed(found) or 'none'}.",
        *remedies,
    )


def find_header(
    top: Sequence[Sequence[object]], columns: Sequence[Column]
) -> tuple[tuple[int, int], int]:
    """How well the best of a grid's first rows serves as its header, and that row's index."""
    fits = [(_count_found(row, columns), sum(not is_blank(cell) for cell in row)) for row in top]
    if not fits:
        return (0, 0), 0
    found, widest = max(fits)
    # A header may leave one column unnamed, so a slightly wider row below does not displace it.
    enough = (found, min(widest, max(2, widest - 1)))
    return (found, widest), next(index for index, fit in enumerate(fits) if fit >= enough)


def _count_found(header: Sequence[object], columns: Sequence[Column]) -> int:
    keys = {header_key(cell) for cell in header}
    asked_for = [column for column in columns if column.setting]
    return sum(any(header_key(name) in keys for name in column.names) for column in asked_for)
