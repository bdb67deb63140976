"""A table's distinct documents, and what the file and the journal say of each."""

from collections.abc import Sequence

import numpy as np

from ots.arrays import Indices
from ots.batch import NO_LABEL
from ots.certify.columns import Standing
from ots.errors import OtsError
from ots.jobs.label.journal import Journal, Label
from ots.jobs.picks import document_key, key_of
from ots.questions import MAX_OPTIONS
from ots.tables.cells import INTEGER, folded, label_text, without_stop
from ots.tables.schema import LabelSchema


class Documents:
    """Their order does not depend on that of the rows."""

    def __init__(self, texts: Sequence[str], labels: Indices, schema: LabelSchema) -> None:
        keys, of_row = np.unique(list(map(document_key, texts)), return_inverse=True)
        self.keys, self.of_row, self.schema = keys.tolist(), of_row, schema
        is_labelled = labels != NO_LABEL
        self.given = np.full(len(keys), NO_LABEL)  # The file's label, if its copies agree on one.
        self.given[of_row[is_labelled]] = labels[is_labelled]
        self.given[of_row[is_labelled & (labels != self.given[of_row])]] = NO_LABEL
        filled = np.where(is_labelled, labels, self.given[of_row])
        self.given_rows = np.bincount(filled[filled != NO_LABEL], minlength=len(schema.names))
        self.rows = np.bincount(of_row[filled == NO_LABEL], minlength=len(keys))  # Still to fill.
        self.places = {self.keys[at]: at for at in np.flatnonzero(self.rows).tolist()}
        order = np.lexsort((is_labelled, of_row))  # An unlabelled copy stands for the others.
        self.shown_by = order[np.unique(of_row[order], return_index=True)[1]]
        names = np.array([*schema.names, ""], object)[labels]
        self.digest = key_of(sorted(zip(keys[of_row].tolist(), names.tolist(), strict=True)))


class Labels:
    """The journal at one moment."""

    def __init__(self, documents: Documents, journal: Journal) -> None:
        self._schema, self._added, places = documents.schema, dict[str, str](), documents.places
        entries = journal.entries
        self.entries = {places[key]: entry for key, entry in entries.items() if key in places}
        undone = (key for key, history in journal.histories.items() if not history)
        self.undone = [places[key] for key in undone if key in places]
        given = dict.fromkeys(entry.label for entry in entries.values())
        classes = {label: self.class_of(label, journal.name) for label in given}
        self.names = {key: classes[entry.label] for key, entry in entries.items()}
        own = [classes[entry.label] for entry in self.entries.values()]
        self.classes = list(dict.fromkeys([*self._schema.names, *filter(None, own)]))
        self.numbers = {name: at for at, name in enumerate(self.classes)}
        self.labels, self.is_open = documents.given.copy(), documents.rows > 0
        self.labels[list(self.entries)] = [self.numbers[name] if name else NO_LABEL for name in own]
        self.is_open[list(self.entries)] = False
        self.skipped_rows = int(documents.rows[~self.is_open & (self.labels == NO_LABEL)].sum())
        self.past = [Standing(each.check, self.names, each.stopped) for each in journal.attempts]
        is_checking = self.past and journal.attempts[-1].stopped is None
        self.standing = self.past.pop() if is_checking else None

    def class_of(self, label: Label | None, place: str) -> str | None:
        """A choice's label that is no option is a new class, in its first spelling."""
        text, schema = label_text(label), self._schema
        if label is None:
            return None
        is_count = INTEGER.fullmatch(text) and schema.names and not schema.options.has_numbers
        if schema.type != "choice" or is_count or schema.find(text) is not None:
            return schema.names[schema.index(text, place)]
        key = without_stop(folded(text))
        if key not in self._added and len(schema.names) + len(self._added) >= MAX_OPTIONS:
            raise OtsError(f"{place}: a choice has at most {MAX_OPTIONS} classes. Use one of them.")
        return self._added.setdefault(key, text)
