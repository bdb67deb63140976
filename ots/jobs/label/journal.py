"""The journal: every label and check of one column, in SQLite. docs/formats.md describes it.

Labels are only ever appended, and each write has reached the disk when its method returns.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from ots.certify.columns import Check
from ots.errors import OtsError

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"otsL")
_TABLES = f"""
BEGIN;
CREATE TABLE about (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE labels (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, document TEXT NOT NULL,
    action TEXT NOT NULL, label TEXT, stage TEXT, guess TEXT
);
CREATE TABLE checks (
    id INTEGER PRIMARY KEY, terms TEXT NOT NULL, frozen TEXT NOT NULL,
    stopped INTEGER, asked INTEGER
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

Label = str | int | float | bool
Stage = Literal["random", "cover", "doubt", "check"]


class Entry(NamedTuple):
    label: Label | None  # As it was given. None is a skip.
    stage: Stage  # Why the document was asked.
    guess: str | None = None  # The model's answer at the time, if it was asked for its doubt.


class Attempt(NamedTuple):
    terms: str  # A hash of the rows and the settings that it was begun for.
    check: Check
    stopped: int | None = None  # After how many draws it was given up,
    asked: int | None = None  # and how many documents had then been asked.


class Journal:
    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database, self.name = database, name
        self._histories: dict[str, list[Entry]] = {}
        self.spellings: dict[Label | None, None] = {}  # Every label, in the order of first use.
        with self._writing():
            self._prepare()
            self.about = dict(database.execute("SELECT key, value FROM about"))
            query = "SELECT document, action, label, stage, guess FROM labels ORDER BY id"
            for document, action, label, *rest in database.execute(query):
                entry = Entry(json.loads(label or "null"), *rest)
                self._replay(document, None if action == "undo" else entry)
            query = "SELECT terms, frozen, stopped, asked FROM checks ORDER BY id"
            self.attempts = [
                Attempt(terms, Check.model_validate_json(frozen), *rest)
                for terms, frozen, *rest in database.execute(query)
            ]

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Journal"]:
        """For one process at a time. Others may still read the file."""
        with ExitStack() as stack:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(f"{path.resolve()}.lock", blocking=False))
                database = sqlite3.connect(path, check_same_thread=False)
            except Timeout:
                raise OtsError(
                    f"The journal {path} is in use by another run.",
                    "Use that run's page, or stop it first.",
                ) from None
            except (OSError, sqlite3.Error) as error:
                raise _unusable(str(path), error) from None
            yield cls(stack.enter_context(closing(database)), str(path))

    def _prepare(self) -> None:
        def ask(query: str) -> int:
            return int(self._database.execute(query).fetchone()[0])

        self._database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
        if not ask("SELECT count(*) FROM sqlite_master"):
            self._database.executescript(_TABLES)
        if ask("PRAGMA application_id") != _APPLICATION:
            raise _unusable(self.name, "it is a database of another program")
        if (version := ask("PRAGMA user_version")) > FORMAT_VERSION:
            raise OtsError(
                f"The journal {self.name} has format version {version}, and this ots reads up to "
                f"{FORMAT_VERSION}. Upgrade ots."
            )

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except (sqlite3.Error, ValueError) as error:
            raise _unusable(self.name, str(error).splitlines()[0]) from None

    def _replay(self, document: str, entry: Entry | None) -> None:
        self.spellings.setdefault(entry.label if entry else None)
        history = self._histories.pop(document, [])
        self._histories[document] = [*history, entry] if entry else history[:-1]

    @property
    def entries(self) -> dict[str, Entry]:
        """What stands for each document, with the one that changed last at the end."""
        return {document: history[-1] for document, history in self._histories.items() if history}

    @property
    def undone(self) -> list[str]:
        """The documents whose only label was taken back, the latest first."""
        return [document for document, history in reversed(self._histories.items()) if not history]

    def add(self, entries: Mapping[str, Entry | None]) -> None:
        """None takes back a document's latest entry."""
        query = "INSERT INTO labels (document, action, label, stage, guess) VALUES (?, ?, ?, ?, ?)"
        with self._writing() as database:
            for document, entry in entries.items():
                if entry is None:
                    database.execute(query, (document, "undo", None, None, None))
                elif entry.label is None:
                    database.execute(query, (document, "skip", *entry))
                else:
                    label = json.dumps(entry.label, ensure_ascii=False)
                    database.execute(query, (document, "label", label, *entry[1:]))
        for document, entry in entries.items():
            self._replay(document, entry)

    def note(self, **about: str) -> None:
        with self._writing() as database:
            database.executemany("INSERT OR REPLACE INTO about VALUES (?, ?)", about.items())
        self.about |= about

    def begin(self, terms: str, check: Check) -> None:
        with self._writing() as database:
            query = "INSERT INTO checks (terms, frozen) VALUES (?, ?)"
            database.execute(query, (terms, check.model_dump_json()))
        self.attempts.append(Attempt(terms, check))

    def give_up(self, stopped: int, asked: int) -> None:
        with self._writing() as database:
            query = "UPDATE checks SET stopped = ?, asked = ? WHERE stopped IS NULL"
            database.execute(query, (stopped, asked))
        self.attempts[-1] = self.attempts[-1]._replace(stopped=stopped, asked=asked)


def _unusable(name: str, why: object) -> OtsError:
    return OtsError(
        f"Cannot use {name} as the journal ({why}).",
        "Check its permissions and the free space, or name another file with {journal}.",
    )
