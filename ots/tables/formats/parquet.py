"""Parquet."""

import datetime
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from ots.errors import OtsError, first_line
from ots.tables.formats.common import Layout, WriteRow, as_written, distinct_names
from ots.tables.frames import open_arrow
from ots.tables.source import BATCH_ROWS, RawTable, Wanted, check_size

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def read(path: Path, wanted: Wanted) -> RawTable:
    def batches(columns: list[str] | None) -> Iterator[Any]:
        size = 0
        with _opened(path) as file:
            for batch in file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
                if not wanted.whole:
                    check_size(path.name, size := size + batch.nbytes)
                yield batch

    with _opened(path) as file:
        wanted.check_rows(path.name, file.metadata.num_rows)
        return open_arrow(path.name, file.schema_arrow, batches, wanted)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        # By default a whole group of rows is read ahead, and that may be the whole file.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise OtsError(
            f"{path.name} is not readable Parquet ({first_line(error)}). Export it again."
        ) from None


@contextmanager
def write(path: Path, layout: Layout) -> Iterator[WriteRow]:
    """A column's type may show only in its last row, so the rows wait in a scratch file."""
    own = map(layout.table.arrow_types.get, range(len(layout.table.header)))
    added = (
        _ARROW_TYPES.get(kind) or pa.list_(_ARROW_TYPES[get_args(kind)[0]])
        for kind in layout.added.values()
    )
    columns = list(map(_TypedColumn, [*own, *added]))
    rows: list[Sequence[Any]] = []

    def put_aside() -> None:
        batch = list(zip(*rows, strict=True))
        for column, values in zip(columns, batch, strict=True):
            column.see(values)
        pickle.dump(batch, scratch)
        rows.clear()

    def write_row(cells: Sequence[Any]) -> None:
        if len(rows) == 4 * BATCH_ROWS:
            put_aside()
        rows.append(tuple(cells))

    with tempfile.TemporaryFile(dir=path.parent) as scratch:
        yield write_row
        if rows:
            put_aside()
        end = scratch.tell()
        scratch.seek(0)
        fields = zip(distinct_names(layout.header), (c.type() for c in columns), strict=True)
        schema = pa.schema(fields, layout.table.arrow_metadata)
        try:
            with pq.ParquetWriter(path, schema) as writer:
                while scratch.tell() < end:
                    arrays = list(map(_TypedColumn.array, columns, pickle.load(scratch)))
                    writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))
        except pa.ArrowException as error:
            raise OtsError(
                f"Parquet cannot hold these rows ({first_line(error)}). Write .jsonl instead."
            ) from None


class _TypedColumn:
    """The one type that holds all of a column's values: the given one, their own, or else text."""

    def __init__(self, given: Any) -> None:
        self._given, self._inferred = given, pa.null()  # None once the values disagree.
        self._kinds: set[type] = set()
        self._has_long_integer = False

    def see(self, values: Sequence[Any]) -> None:
        if self._given is not None:
            return
        self._kinds |= {type(value) for value in values if value is not None}
        self._has_long_integer |= any(type(v) is int and abs(v) > 2**53 for v in values)
        if self._inferred is not None:
            try:
                schemas = [pa.schema({"": t}) for t in (self._inferred, pa.array(values).type)]
                self._inferred = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            except (pa.ArrowException, OverflowError, TypeError, ValueError):
                self._inferred = None

    def type(self) -> Any:
        if self._given is not None:
            return self._given
        if self._kinds == {datetime.date, datetime.datetime}:  # A sheet gives midnight as a date.
            return pa.timestamp("us")
        numbers = self._kinds == {int, float} and not self._has_long_integer
        if (len(self._kinds) == 1 or numbers) and self._inferred is not None:
            # Parquet has no way to write an object without keys.
            return pa.string() if "struct<>" in str(self._inferred) else self._inferred
        return pa.string()

    def array(self, values: Sequence[Any]) -> Any:
        kind = self.type()
        if kind == pa.string():
            values = [None if value is None else as_written(value) for value in values]
        elif pa.types.is_timestamp(kind):
            values = [
                datetime.datetime.combine(v, datetime.time()) if type(v) is datetime.date else v
                for v in values
            ]
        return pa.array(values, kind)
