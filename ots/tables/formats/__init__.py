"""The file formats, by suffix. A new one is a module here and a line in `FORMATS`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ots.errors import OtsError
from ots.tables.formats import delimited, objects, parquet, workbook
from ots.tables.formats.common import Layout, WriteRow
from ots.tables.source import RawTable, Wanted, check_size


class Format(NamedTuple):
    read: Callable[[Path, Wanted], RawTable]
    write: Callable[[Path, Layout], AbstractContextManager[WriteRow]] | None = None


FORMATS = {
    ".csv": Format(delimited.read, partial(delimited.write, separator=",")),
    ".tsv": Format(delimited.read, partial(delimited.write, separator="\t")),
    ".txt": Format(delimited.read),
    ".xlsx": Format(workbook.read, workbook.write),
    ".jsonl": Format(objects.read_lines, objects.write_lines),
    ".ndjson": Format(objects.read_lines, objects.write_lines),
    ".json": Format(objects.read_array),
    ".parquet": Format(parquet.read, parquet.write),
}


def open_file(path: Path, wanted: Wanted) -> RawTable:
    try:
        if not path.is_file():
            raise OtsError(f"There is no file {path.absolute()}. Check the data file's path.")
        if path.suffix.lower() not in FORMATS:
            raise OtsError(f"Cannot read {path.name}. Save it as one of {', '.join(FORMATS)}.")
        if not wanted.whole:
            check_size(path.name, path.stat().st_size)
        return FORMATS[path.suffix.lower()].read(path, wanted)
    except OSError as error:
        raise OtsError(
            f"Cannot read {path} ({error.strerror or error}). Check its permissions, and close it "
            "in other programs."
        ) from None
