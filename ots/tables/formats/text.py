"""The lines of a text file."""

from collections.abc import Iterator
from pathlib import Path

from ots.errors import OtsError, first_line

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
