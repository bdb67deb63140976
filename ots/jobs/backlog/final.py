"""The labels that people have already given in a backlog, for the column `NAME_final`."""

from contextlib import suppress
from typing import Any

from ots.errors import OtsError
from ots.jobs.backlog.subjects import Subject, option_words
from ots.tables.cells import INTEGER, cell_text, folded, label_key, label_text
from ots.tables.labels import marks_no_label, only_item
from ots.tables.rows import Row, Rows
from ots.tables.scheme import Options, Scheme


class GivenLabels:
    """One question's label column. `words` are its answers, in the labels' own type."""

    def __init__(self, subject: Subject, rows: Rows, words: list[Any]) -> None:
        self._column = subject.asked.label_at
        self._scheme = Scheme(subject.question.type, Options.of(subject.answers), None)
        self._as_asked = {
            label_key(word): at for at, word in enumerate(option_words(subject.question))
        }
        class_names = rows.table.class_names.get(self._column) or []
        self._class_of = {str(number): name for number, name in enumerate(class_names)}
        # A column has one type, so a single label that does not fit turns it into text.
        self.type = type(words[0])
        if self.type is not str and not all(map(self._fits_type, rows)):
            self.type = str
        self._words: list[Any] = subject.answers if self.type is str else words

    def final(self, row: Row, automated: int | None) -> Any:
        """The person's label, or else the `automated` option, or else None."""
        label = self._label(row)
        if isinstance(label, str):  # It is no option, and stays as it was typed.
            return self.type(label)
        option = automated if label is None else label
        return None if option is None else self._words[option]

    def _fits_type(self, row: Row) -> bool:
        label = self._label(row)
        return not isinstance(label, str) or (self.type is int and bool(INTEGER.fullmatch(label)))

    def _label(self, row: Row) -> int | str | None:
        """An option's index, the text of a label that is no option, or None for no label."""
        cell = row.values.get(self._column)
        text = label_text(cell)
        if self._option(text) is None:
            with suppress(OtsError):  # Several labels in a cell are kept as they stand.
                text = only_item(cell, text, row.place)
        if (option := self._option(text)) is not None:
            return option
        if not text or marks_no_label(text):
            return None
        return text if INTEGER.fullmatch(text) else cell_text(cell)

    def _option(self, label: str) -> int | None:
        for name in (self._class_of.get(label), label):
            if name and (found := self._scheme.find(label_text(name))) is not None:
                return found
        return None if INTEGER.fullmatch(label) else self._as_asked.get(folded(label))
