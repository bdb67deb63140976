"""Write an input's rows with more columns, so that the file appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ots.drafts import Outputs, draft_in
from ots.errors import OtsError
from ots.tables.formats import FORMATS
from ots.tables.formats.common import Layout, WriteRow
from ots.tables.rows import Rows


class Destination(NamedTuple):
    path: Path
    force: bool = False  # It may replace a file that is not an untouched output.
    verbatim: bool = False  # A CSV or TSV file gets no apostrophes or BOM for a spreadsheet's sake.


@contextmanager
def write_rows(
    output: Destination,
    rows: Rows,
    added: Mapping[str, Any],
    count: int | None = None,
    options: Mapping[str, Sequence[str]] | None = None,
) -> Iterator[WriteRow]:
    """Gives a function that takes one row: the input's cells, then the added ones.

    An added column is of str, int, float or bool, or of a list such as `list[str]`. `count` is the
    number of rows, if only some of the input's will be written. `options` are those of each label
    column, which a sheet offers in a drop-down list if it has that column.
    """
    path, force = output.path.expanduser(), output.force
    writers = {suffix: form.write for suffix, form in FORMATS.items() if form.write}
    if not (writer := writers.get(path.suffix.lower())):
        raise OtsError(f"Cannot write {path.name}. End its name with one of {', '.join(writers)}.")
    check_new_columns(rows, added)
    header = [*rows.header, *added]
    count, longest_text = (rows.count, rows.longest_text) if count is None else (count, (0, ""))
    layout = Layout(rows.table, added, header, count, longest_text, output.verbatim, options or {})

    def checked(cells: Sequence[Any]) -> None:
        if len(cells) != len(header):
            raise ValueError(f"{len(cells)} cells for {len(header)} columns")
        with _blaming(path):
            write_row(cells)

    target = Path(os.path.realpath(path)) if path.is_symlink() else path  # A link stays a link.
    outputs = Outputs(target.parent, "predict", force, [rows.path] if rows.path else [])
    with ExitStack() as cleanup, ExitStack() as writing:
        with _blaming(path):
            outputs.check([target.name])
            draft = cleanup.enter_context(draft_in(target.parent))
            write_row = writing.enter_context(writer(draft / target.name, layout))
        yield checked
        with _blaming(path):
            writing.close()
            outputs.publish(draft)


def check_new_columns(rows: Rows, added: Iterable[str]) -> None:
    for name in added:
        if rows.has_name(name):
            raise OtsError(f"{rows.name} already has a column {name!r}.", "Rename or remove it.")


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OtsError(
            f"Cannot write {path} ({error.strerror or error}). Check the folder's permissions and "
            "free space, and close the file in other programs."
        ) from None
