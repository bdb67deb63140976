"""Write outputs so that each is there whole or not at all, and never in place of the user's work.

Files are written into a hidden draft folder beside their places, and then renamed. A record in each
folder gives the name, writer and SHA-256 of what ots wrote there. Its lines are only appended, and
before the file takes its place, so neither a kill nor another command can make it forget a file.
"""

import filecmp
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from ots.errors import OtsError

RECORD_FILE = ".ots-outputs"
DRAFT_PREFIX = ".ots-draft-"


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


@contextmanager
def replacing(path: Path, writer: str = "save", *, force: bool = False) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if all goes well."""
    path = path.expanduser().resolve()  # A link stays a link.
    with draft_in(path.parent) as draft:
        yield draft / path.name
        Outputs(path.parent, writer, force).publish(draft)


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """An empty folder, locked for as long as it is in use. Those of dead processes are cleared."""
    folder.mkdir(parents=True, exist_ok=True)
    for left in {path.with_suffix("") for path in folder.glob(f"{DRAFT_PREFIX}*")}:
        with suppress(OSError), _holding(left, wait=False):  # Times out if its process is alive.
            pass
    with _holding(draft := folder / f"{DRAFT_PREFIX}{uuid.uuid4().hex[:12]}", wait=True):
        draft.mkdir()
        yield draft


@contextmanager
def _holding(draft: Path, *, wait: bool) -> Iterator[None]:
    """Lock a draft, and remove it afterwards. The system frees a dead process's lock."""
    lock = draft.with_suffix(".lock")
    with FileLock(lock, blocking=wait):
        try:
            yield
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            with suppress(OSError):
                lock.unlink()


@dataclass(frozen=True)
class Outputs:
    """The files that one `writer` puts in a folder. It may replace only its own, untouched.

    `force` lets it replace any file but its `inputs`.
    """

    folder: Path
    writer: str
    force: bool = False
    inputs: Collection[Path] = ()

    def check(self, names: Iterable[str | Path], draft: Path | None = None) -> None:
        """Refuse if one of these may not be replaced by its namesake in `draft`, or by any file."""
        taken = []
        for name in names:
            path = self.folder / name
            if not os.path.lexists(path):
                continue
            if path.is_dir():
                raise OtsError(f"{path} is a folder.", "Move it, or name another output.")
            if self._is_input(path):
                raise OtsError(
                    f"{path} is the input, and saving would replace the data.",
                    "Name another output.",
                )
            is_free = self.force or is_untouched(path, self.writer)
            if not (is_free or _loses_nothing(path, draft and draft / name)):
                taken.append(path)
        if taken:
            raise OtsError(
                " ".join(map(self._why_kept, taken)),
                "Nothing was replaced. Move that away, or name another output.",
                "To replace it, add {force}.",
            )

    def publish(self, draft: Path, stale: Collection[Path] = (), index: str | None = None) -> None:
        """Move the draft's files into place, and remove those of `stale` that are ours.

        An old file named `index` goes first and a new one comes last, so that it is never found
        beside the files of another draft.
        """
        files = (path for path in draft.rglob("*") if path.is_file() and path.name != RECORD_FILE)
        names = sorted(file.relative_to(draft) for file in files)
        names.sort(key=lambda name: name.name == index)
        for name in names:
            with (draft / name).open("r+b") as file:
                os.fsync(file.fileno())
        targets = [self.folder / name for name in names]
        self.check(names, draft)  # The folder may have changed while the job ran.
        # Inner folders go first, since the outer vouch for them.
        for inner in sorted({name.parent for name in names}, reverse=True):
            (self.folder / inner).mkdir(parents=True, exist_ok=True)
            own = (draft / name for name in names if name.parent == inner)
            record(self.folder / inner, [entry_for(file, self.writer) for file in own])

        ours = (path for path in stale if path not in targets and is_untouched(path, self.writer))
        unwanted = [path for path in ours if not self._is_input(path)]
        for path in [*targets, *unwanted]:
            if path.name == index:
                path.unlink(missing_ok=True)
        for path in unwanted:
            path.unlink(missing_ok=True)
        for name in names:
            (draft / name).replace(self.folder / name)
        for folder in {path.parent for path in stale}:
            self._remove_if_empty(folder)

    def _remove_if_empty(self, folder: Path) -> None:
        """An inner folder's record goes with the last file that it names."""
        while self.folder in folder.parents:
            with suppress(OSError):
                if not any((folder / entry.name).exists() for entry in recorded(folder)):
                    (folder / RECORD_FILE).unlink(missing_ok=True)
                folder.rmdir()
            folder = folder.parent

    def _is_input(self, path: Path) -> bool:
        return path.exists() and any(each.exists() and path.samefile(each) for each in self.inputs)

    def _why_kept(self, path: Path) -> str:
        if self.writer in writers_of(path):
            return f"{path} was changed after ots wrote it."
        return f"{path} exists, and is not known as this command's own output."


def _loses_nothing(old: Path, new: Path | None) -> bool:
    if not old.is_file():
        return False
    if old.stat().st_size == 0:  # Such as a temporary file that was made to be written to.
        return True
    return new is not None and filecmp.cmp(old, new, shallow=False)
