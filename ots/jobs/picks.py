"""Remember in the store which rows `--pick` chose, so that losing a column loses nothing.

Each round is one small file of hashes, and holds no text.
"""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from ots.batch import PICKED, RANDOM, Mark
from ots.questions import Content, as_text
from ots.records import Record
from ots.settings import Folder
from ots.sources.parts import KEY, Parts, checked_bytes
from ots.tables.cells import header_key
from ots.tables.columns import SAMPLE_COLUMN
from ots.tables.groups import link_rows, same_text
from ots.tables.probabilities import ProbabilityColumns
from ots.tables.spec import ColumnSource
from ots.tables.task import Task

# No round picks a document twice. One that comes more often than this is common in its own right,
# and to leave it out would hide its errors.
_MOST_COPIES = 3
_COARSE_DECIMALS = 3
_SATURATED = 0.999


class Round(Record):
    nanoseconds: int
    fitted_on: str  # Tells the calibration that chose the rows from a later one.
    marks: dict[str, Mark]  # By key.


class PickStore:
    def __init__(self, cache_dir: str | PathLike[str]) -> None:
        folder = Path(cache_dir).expanduser() / "picks" / "v1"
        self._parts = Parts(folder, ".json", _keys_in, _read)

    def remember(self, marks: Iterable[tuple[str, Mark]], fitted_on: str) -> None:
        by_key: dict[str, Mark] = {}
        for key, mark in marks:
            if key and by_key.get(key) != RANDOM:
                by_key[key] = mark
        chosen = Round(nanoseconds=time.time_ns(), fitted_on=fitted_on, marks=by_key)
        self._parts.write(chosen.model_dump_json().encode())

    def recall(self, keys: Iterable[str]) -> dict[str, list[Round]]:
        """The rounds that chose each of them, from first to last."""
        wanted = list(set(keys) - {""})
        rounds = self._parts.holding(list(map(bytes.fromhex, wanted)))
        found: dict[str, list[Round]] = {}
        for each, _, places in sorted(rounds, key=lambda held: held[0].nanoseconds):
            for key in (wanted[at] for at in places):
                found.setdefault(key, []).append(each)
        return found


def _read(path: Path) -> Round:
    return Round.model_validate_json(checked_bytes(path))


def _keys_in(path: Path) -> pa.Array:
    return pa.array(list(map(bytes.fromhex, _read(path).marks)), KEY)


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).digest()[: KEY.byte_width].hex()


def document_key(document: Content) -> str:
    text = same_text(as_text(document))
    return key_of("document", text) if text else ""


def name_key(name: str) -> str:
    """For a value of the column ots_row."""
    return key_of("name", name) if name else ""


def probability_keys(source: ColumnSource | None, given: Sequence[Any]) -> list[str]:
    """Probabilities tell rows apart only if they have many digits. Otherwise a key is empty."""
    columns = source.columns if isinstance(source, ProbabilityColumns) else []
    given = [row or (1.0,) for row in given]
    if not columns or all(round(p, _COARSE_DECIMALS) == p for row in given for p in row):
        return [""] * len(given)
    names = sorted(header_key(column.names[0]) for column in columns)
    # Saving and reading a file may change the last digits.
    return [
        key_of(names, [round(p, 10) for p in row]) if max(row) <= _SATURATED else ""
        for row in given
    ]


def with_remembered_picks(task: Task, cache_dir: Folder) -> Task:
    """The task with the marks that its table has lost, and a note if any of them is `picked`."""
    rows = task.examples
    if task.has_documents:
        keys = [document_key(row.document) for row in rows]
    else:
        by_shares = probability_keys(task.spec.given, [row.given for row in rows])
        keys = [name_key(row.name) or key for row, key in zip(rows, by_shares, strict=True)]
    copies, known = Counter(keys), PickStore(cache_dir).recall(keys)
    marks = {key: own[-1].marks[key] for key, own in known.items() if copies[key] <= _MOST_COPIES}
    marks |= {
        key: RANDOM for row, key in zip(rows, keys, strict=True) if key and row.mark == RANDOM
    }
    marked = [
        row if row.mark or key not in marks else row._replace(mark=marks[key])
        for row, key in zip(rows, keys, strict=True)
    ]
    if not task.has_documents:
        # Two chosen rows with one key are one row that was chosen, or pasted, twice.
        pairs = zip(marked, keys, strict=True)
        chosen = [key if row.mark else "" for row, key in pairs]
        if any(key and count > 1 for key, count in Counter(chosen).items()):
            groups = link_rows(len(rows), [[str(row.group) for row in rows], chosen])
            marked = [row._replace(group=at) for row, at in zip(marked, groups, strict=True)]
    notes = list(task.notes)
    if lost := sum(row.mark == PICKED for row in marked) - int(task.picked.sum()):
        notes.append(
            f"The store remembers that {lost:,} of the rows were picked, though the column "
            f"{SAMPLE_COLUMN} does not say so. They count as picked. If they are here by a random "
            f"draw, or because every row was labelled, write {RANDOM} in that column."
        )
    return replace(task, examples=marked, notes=tuple(notes))
