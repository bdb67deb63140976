"""The journal: every label and check of one column, in SQLite. docs/formats.md describes it.

Labels are only ever appended, and each write has reached the disk when its method returns.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from ots.certify.columns import Check
from ots.errors import OtsError, first_line

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"otsL")
_TABLES = f"""BEGIN;
CREATE TABLE about (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE labels (id INTEGER PRIMARY KEY, document TEXT NOT NULL, label TEXT, guess TEXT);
CREATE TABLE checks (id INTEGER PRIMARY KEY, terms TEXT, frozen TEXT, stopped INTEGER);
PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"""

Label = str | int | float | bool


class Entry(NamedTuple):
    label: Label | None  # As it was given. None is a skip.
    guess: str | None  # The model's answer at the time, if it was picked for its doubt.


class Attempt(NamedTuple):
    terms: str  # A hash of the rows and the settings that it was begun for.
    check: Check
    stopped: int | None = None  # After how many draws it was given up.


class Journal:
    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database, self.name = database, name
        self.histories: dict[str, list[Entry]] = {}  # By document. It is empty if all is undone.
        with self._transaction() as run:
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            if not run("SELECT * FROM sqlite_master").fetchall():
                database.executescript(_TABLES)
            if run("PRAGMA application_id").fetchone() != (_APPLICATION,):
                raise ValueError("it is another program's database")
            if (version := run("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise OtsError(f"The journal {name} has the newer format {version}. Upgrade ots.")
            self.about = dict(run("SELECT key, value FROM about"))
            for _, document, label, guess in run("SELECT * FROM labels ORDER BY id"):
                self._replay(document, label and Entry(json.loads(label), guess))
            self.attempts = [
                Attempt(terms, Check.model_validate_json(frozen), stopped)
                for _, terms, frozen, stopped in run("SELECT * FROM checks ORDER BY id")
            ]

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Journal"]:
        """For one run at a time. Other programs may still read the file."""
        lock = path.resolve().parent / f".{path.resolve().name}.lock"
        with ExitStack() as stack:
            with _explained(str(path)):
                stack.enter_context(FileLock(lock, blocking=False))
                database = sqlite3.connect(path, check_same_thread=False)
            yield cls(stack.enter_context(closing(database)), str(path))

    @contextmanager
    def _transaction(self) -> Iterator[Callable[..., sqlite3.Cursor]]:
        with _explained(self.name), self._database:
            yield self._database.execute

    def _replay(self, document: str, entry: Entry | None) -> None:
        history = self.histories.get(document, [])
        self.histories[document] = [*history, entry] if entry else history[:-1]

    @property
    def entries(self) -> dict[str, Entry]:
        return {document: history[-1] for document, history in self.histories.items() if history}

    def add(self, entries: Mapping[str, Entry | None]) -> None:
        """None takes back a document's latest entry."""
        with self._transaction() as run:
            for document, entry in entries.items():
                cells = (json.dumps(entry.label), entry.guess) if entry else (None, None)
                run("INSERT INTO labels VALUES (NULL, ?, ?, ?)", (document, *cells))
        for document, entry in entries.items():
            self._replay(document, entry)

    def note(self, key: str, value: str) -> None:
        with self._transaction() as run:
            run("INSERT OR REPLACE INTO about VALUES (?, ?)", (key, value))
        self.about[key] = value

    def begin(self, terms: str, check: Check) -> None:
        with self._transaction() as run:
            run("INSERT INTO checks VALUES (NULL, ?, ?, NULL)", (terms, check.model_dump_json()))
        self.attempts.append(Attempt(terms, check))

    def give_up(self, stopped: int) -> None:
        with self._transaction() as run:
            run("UPDATE checks SET stopped = ? WHERE stopped IS NULL", (stopped,))
        self.attempts[-1] = self.attempts[-1]._replace(stopped=stopped)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise OtsError(f"The journal {name} is in use. Stop the other run first.") from None
    except (OSError, ValueError, sqlite3.Error) as error:
        raise OtsError(
            f"Cannot use {name} as the journal ({first_line(error)}).",
            "Check its permissions and the free space, or name another file with {journal}.",
        ) from None
