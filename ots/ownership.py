"""The record of what ots wrote in a folder, by which it tells its own files from the user's.

A line gives a file's name, its writer and its SHA-256. Lines are only ever appended, and before the
file takes its place, so neither a kill nor another command can make the record forget a file.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

RECORD_FILE = ".ots-outputs"


class Entry(NamedTuple):
    name: str
    writer: str
    sha256: str


def entry_for(file: Path, writer: str) -> Entry:
    with file.open("rb") as content:
        return Entry(file.name, writer, hashlib.file_digest(content, "sha256").hexdigest())


def recorded(folder: Path) -> set[Entry]:
    entries = set()
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for line in (folder / RECORD_FILE).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # A full disk may have cut a line short.
                entries.add(Entry(*json.loads(line)))
    return entries


def record(folder: Path, entries: Iterable[Entry]) -> None:
    new = sorted(set(entries) - recorded(folder))
    if not new:
        return
    # In a shared folder the record may be another account's. The file then counts as the user's.
    with suppress(PermissionError), (folder / RECORD_FILE).open("ab") as file:
        file.write("".join(f"\n{json.dumps(entry)}" for entry in new).encode())
        file.flush()
        os.fsync(file.fileno())


def writers_of(file: Path) -> set[str]:
    """Those who ever wrote a file of this name here, whatever it holds now."""
    return {entry.writer for entry in recorded(file.parent) if entry.name == file.name}


def is_untouched(file: Path, writer: str) -> bool:
    return (
        file.is_file()
        and writer in writers_of(file)
        and entry_for(file, writer) in recorded(file.parent)
    )
