"""A table's distinct documents, in an order that does not depend on that of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ots.arrays import Indices
from ots.batch import NO_LABEL
from ots.jobs.picks import document_key, key_of


@dataclass(frozen=True)
class Documents:
    keys: list[str]
    of_row: Indices
    shown_by: Indices  # The row that stands for each.
    given: Indices  # The file's own label, where all its labelled copies agree.
    rows: Indices  # Those that the file's labels do not fill. A document with none is not asked.
    given_rows: Indices  # The rest, by class.
    digest: str

    @classmethod
    def of(cls, texts: Sequence[str], labels: Indices, classes: Sequence[str]) -> Self:
        keys, of_row = np.unique(list(map(document_key, texts)), return_inverse=True)
        is_labelled = labels != NO_LABEL
        given = np.full(len(keys), NO_LABEL)
        given[of_row[is_labelled]] = labels[is_labelled]
        given[of_row[is_labelled & (labels != given[of_row])]] = NO_LABEL
        filled = np.where(is_labelled, labels, given[of_row])
        rows = np.bincount(of_row[filled == NO_LABEL], minlength=len(keys))
        order = np.lexsort((is_labelled, of_row))  # An unlabelled copy first.
        shown_by = order[np.unique(of_row[order], return_index=True)[1]]
        given_rows = np.bincount(filled[filled != NO_LABEL], minlength=len(classes))
        names = np.array([*classes, ""], object)[labels]
        digest = key_of(sorted(zip(keys[of_row].tolist(), names.tolist(), strict=True)))
        return cls(keys.tolist(), of_row, shown_by, given, rows, given_rows, digest)

    @cached_property
    def places(self) -> dict[str, int]:
        """Of those that may be asked."""
        return {self.keys[at]: at for at in np.flatnonzero(self.rows).tolist()}
