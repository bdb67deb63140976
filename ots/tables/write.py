"""Write an input's rows with more columns, so that the file appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, get_args
from zipfile import ZipFile, is_zipfile

from ots.drafts import Outputs, draft_in
from ots.errors import OtsError
from ots.ownership import writers_of
from ots.tables.cells import header_key, is_blank
from ots.tables.fields import Fields
from ots.tables.formats import FORMATS
from ots.tables.formats.output import Layout, WriteRow
from ots.tables.rows import Rows
from ots.tables.samples import ROW_COLUMN, SAMPLE_COLUMN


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
    if path.suffix.lower() not in writers:
        raise OtsError(f"Cannot write {path.name}. End its name with one of {', '.join(writers)}.")
    layout = _layout(rows, added, count, output.verbatim, options or {})

    def checked(cells: Sequence[Any]) -> None:
        if len(cells) != len(layout.header):
            raise ValueError(f"{len(cells)} cells for {len(layout.header)} columns")
        try:
            write_row(cells)
        except OSError as error:
            raise _cannot_write(path, error) from None

    target = Path(os.path.realpath(path)) if path.is_symlink() else path  # A link stays a link.
    outputs = Outputs(target.parent, "predict", force, [rows.path] if rows.path else [])
    as_inherited = replace(outputs, inherited=[target])
    with ExitStack() as cleanup, ExitStack() as writing:
        try:
            may_be_ours = not force and _looks_unrecorded(target, layout, added)
            (as_inherited if may_be_ours else outputs).check([target.name])
            draft = cleanup.enter_context(draft_in(target.parent))
            partial = draft / target.name
            write_row = writing.enter_context(writers[path.suffix.lower()](partial, layout))
        except OSError as error:
            raise _cannot_write(path, error) from None
        yield checked
        try:
            writing.close()
            is_ours = may_be_ours and _same_content(target, partial)
            (as_inherited if is_ours else outputs).publish(draft)
        except OSError as error:
            raise _cannot_write(path, error) from None


def _looks_unrecorded(path: Path, layout: Layout, added: Iterable[str]) -> bool:
    """Whether this may be the same job's output from version 0.1.0, which kept no record.

    Only the finished job can tell for sure, and its readouts are stored if it is the same.
    """
    if not path.is_file() or writers_of(path):
        return False
    try:
        old = Rows(path, Fields(None), whole=True)
    except OtsError:
        return False
    if old.header != layout.header or old.count != layout.row_count:
        return False
    if SAMPLE_COLUMN not in old.header:
        return True
    # Picked rows have empty columns to type labels into.
    labels = [old.header.index(name) for name in added if name not in (SAMPLE_COLUMN, ROW_COLUMN)]
    return all(is_blank(row.cells[at]) for row in old for at in labels)


def _same_content(old: Path, new: Path) -> bool:
    if new.suffix.lower() == ".xlsx":  # Its cells do not show notes, or other sheets.
        return is_zipfile(old) and _workbook_parts(old) == _workbook_parts(new)
    # As text, because NaN is not equal to itself.
    before, after = (
        (repr(row.cells) for row in Rows(path, Fields(None), whole=True)) for path in (old, new)
    )
    return all(one == other for one, other in zip_longest(before, after))


def _workbook_parts(path: Path) -> dict[str, int]:
    """Each part's checksum, but for the one that says when the workbook was written."""
    with ZipFile(path) as book:
        parts = book.infolist()
    return {part.filename: part.CRC for part in parts if part.filename != "docProps/core.xml"}


def check_new_columns(rows: Rows, added: Iterable[str]) -> None:
    for name in added:
        if header_key(name) in map(header_key, rows.header):
            raise OtsError(f"{rows.name} already has a column {name!r}.", "Rename or remove it.")


def _layout(
    rows: Rows,
    added: Mapping[str, Any],
    count: int | None,
    verbatim: bool,
    options: Mapping[str, Sequence[str]],
) -> Layout:
    import pyarrow as pa

    check_new_columns(rows, added)
    arrow = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    types = {
        at: arrow[kind] if kind in arrow else pa.list_(arrow[get_args(kind)[0]])
        for at, kind in enumerate(added.values(), len(rows.header))
    }
    header = [*rows.header, *added]
    offered = {header_key(name): names for name, names in options.items() if names}
    return Layout(
        header,
        rows.count if count is None else count,
        rows.longest_text if count is None else (0, ""),
        rows.table.arrow_types | types,
        rows.table.arrow_metadata,
        rows.table.has_bom,
        verbatim,
        {at: offered[key] for at, key in enumerate(map(header_key, header)) if key in offered},
    )


def _cannot_write(path: Path, error: OSError) -> OtsError:
    return OtsError(
        f"Cannot write {path} ({error.strerror or error}). Check the folder's permissions and "
        "free space, and close the file in other programs."
    )
