"""What the formats' readers and writers share."""

import base64
import datetime
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from ots.errors import OtsError, first_line
from ots.tables.source import RawTable

_REMEDIES = (
    'Save the file in the UTF-8 encoding (in Excel: "CSV UTF-8").',
    "Or name its encoding, such as {encoding=cp1252} for Excel's plain CSV in Western Europe and "
    "the Americas, or {encoding=utf-16} for its Unicode Text.",
)


def lines_of(path: Path, encoding: str | None) -> Iterator[str]:
    """With their line ends as they are."""
    encoding, number = str(encoding or "UTF-8"), 0
    try:
        # Bad bytes are kept until their line is known: the decoder works on larger blocks.
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            for number, line in enumerate(file, 1):
                line.encode()
                yield line.removeprefix("\ufeff") if number == 1 else line
    except LookupError:
        raise OtsError(
            f"There is no text encoding {encoding!r}.",
            "Use one of Python's names, such as utf-8, cp1252 or utf-16.",
        ) from None
    except UnicodeEncodeError as error:
        found = error.object[error.start : error.start + 12].encode(errors="surrogateescape")
        raise OtsError(
            f"{path.name}, line {number}: the bytes {found!r} are not {encoding}.", *_REMEDIES
        ) from None
    except UnicodeError as error:
        raise OtsError(
            f"{path.name} is not {encoding} ({first_line(error)}).", *_REMEDIES
        ) from None


WriteRow = Callable[[Sequence[Any]], None]


class Layout(NamedTuple):
    """What is known of an output before its first row."""

    table: RawTable  # The input.
    added: Mapping[str, Any]  # Each further column's type.
    header: list[Any]  # Of both.
    row_count: int
    longest_text: tuple[int, str]  # As Excel counts, and its place.
    verbatim: bool  # CSV and TSV get nothing that a spreadsheet would need.
    options: Mapping[str, Sequence[str]]  # By their label column, for a sheet's drop-down lists.


def as_json(value: Any) -> Any:
    """The value itself if JSON has its type, and otherwise text."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {as_written(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def as_written(value: Any) -> str:
    """For a place that holds only text. Half of a surrogate pair becomes its escape."""
    if (value := as_json(value)) is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def excel_length(text: str) -> int:
    return len(text.encode("utf-16-le", errors="surrogatepass")) // 2


def write_sheet_text(sheet: Any, row: int, column: int, text: str) -> None:
    if text.startswith("<r>"):  # XlsxWriter would take it for its own markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)


def distinct_names(header: Sequence[Any]) -> list[str]:
    """A repeated name gets a number, as in pandas: note, note.1."""
    names = list(map(as_written, header))
    taken, repeats = set(names), dict[str, int]()
    for at, name in enumerate(names):
        if name in repeats:
            while names[at] in taken:
                repeats[name] += 1
                names[at] = f"{name}.{repeats[name]}"
            taken.add(names[at])
        repeats.setdefault(name, 0)
    return names
