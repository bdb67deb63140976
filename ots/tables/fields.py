"""Where a table's rows stand, and which columns describe a row whatever is asked of it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ots.tables.columns import Column, named

Names = str | Sequence[str] | None


class Fields(NamedTuple):
    document: Names = "text"  # Several columns make an object. With None, there is no document.
    group: str | None = None
    id: str | None = None
    tag: str | None = None
    sheet: str | None = None
    encoding: str | None = None  # Of a text file. None is UTF-8.

    @property
    def document_at(self) -> list[Column]:
        return [Column("state", (name,)) for name in as_list(self.document)]

    @property
    def group_at(self) -> Column:
        return named("group", self.group)

    @property
    def id_at(self) -> Column:
        return named("id", self.id)

    @property
    def tag_at(self) -> Column:
        return named("tag", self.tag)

    @property
    def columns(self) -> list[Column]:
        return [*self.document_at, self.group_at, self.id_at, self.tag_at]


def as_list(names: Names) -> list[str]:
    """A frame's columns may be named by numbers."""
    if names is None:
        return []
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [str(names)]
    return list(map(str, names))
