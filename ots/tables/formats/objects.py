"""JSON Lines, and JSON that holds one array of objects."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from ots.errors import OtsError, first_line
from ots.tables.cells import header_key, quoted
from ots.tables.columns import locate
from ots.tables.formats.common import Layout, WriteRow, as_json, distinct_names, lines_of
from ots.tables.source import PlacedCells, RawTable, Wanted, check_size, empty

_BLANK = object()


def read_lines(path: Path, wanted: Wanted) -> RawTable:
    remedy = "Write one object on each line, or name a file that holds one array .json."

    def objects() -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(lines_of(path, wanted.fields.encoding), 1):
            text = line.rstrip()
            yield f"line {number}", _parse(path, text, number, remedy) if text else _BLANK

    return _source(path.name, objects, wanted)


def read_array(path: Path, wanted: Wanted) -> RawTable:
    check_size(path.name, path.stat().st_size)
    remedy = "Write one array of objects, or name a file with one object a line .jsonl."
    if not (text := "".join(lines_of(path, wanted.fields.encoding))).strip():
        raise empty(path.name)
    content = _parse(path, text, 1, remedy)
    if isinstance(content, dict):  # An export often wraps its rows: {"count": 2, "data": [...]}.
        arrays = [value for value in content.values() if isinstance(value, list)]
        content = arrays[0] if len(arrays) == 1 else None
    if not isinstance(content, list):
        raise OtsError(f"{path.name} does not hold exactly one array of rows. {remedy}")
    return _source(path.name, lambda: ((f"row {n}", o) for n, o in enumerate(content, 1)), wanted)


def _parse(path: Path, text: str, first: int, remedy: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        raise OtsError(
            f"{path.name}, line {first + error.lineno - 1}: not valid JSON near {near!r} "
            f"({error.msg}). {remedy}"
        ) from None
    except (RecursionError, ValueError) as error:
        raise OtsError(f"{path.name}, line {first}: {first_line(error)}. {remedy}") from None


def _source(
    name: str, objects: Callable[[], Iterable[tuple[str, Any]]], wanted: Wanted
) -> RawTable:
    """Objects may differ in their keys. A column is missing only if none of them has it."""
    refuse_twins = lru_cache(maxsize=256)(
        lambda keys: locate(keys, wanted.columns, name, wanted.columns)
    )
    keys: dict[str, Any] = {}
    blank = count = 0
    for place, record in objects():
        if record is _BLANK:
            blank += 1
            continue
        if not isinstance(record, dict):
            raise OtsError(f"{name}, {place}: {quoted(record)} is not an object. Write one a row.")
        wanted.check_rows(name, count := count + 1)
        refuse_twins(tuple(record))
        keys |= record
    if not count:
        raise empty(name)
    plain = {key: header_key(key) for key in keys}
    wanted.locate(list({short: key for key, short in plain.items()}.values()), name)
    spellings = {
        column: [key for one in map(header_key, column.names) for key in keys if plain[key] == one]
        for column in wanted.columns
    }
    header = [key for key in keys if wanted.whole or any(key in own for own in spellings.values())]

    def records() -> Iterator[PlacedCells]:
        for place, record in objects():
            if record is not _BLANK:
                yield place, list(map(record.get, header))

    positions = {column: header.index(own[0]) for column, own in spellings.items() if own}
    respelt = [(column, header.index(key)) for column, own in spellings.items() for key in own[1:]]
    return RawTable(name, header, positions, records, Counter(blank=blank), respelt=respelt)


@contextmanager
def write_lines(path: Path, layout: Layout) -> Iterator[WriteRow]:
    names = distinct_names(layout.header)

    def write_row(cells: Sequence[Any]) -> None:
        record = dict(zip(names, map(as_json, cells), strict=True))
        file.write(json.dumps(record, ensure_ascii=False) + "\n")

    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        yield write_row
