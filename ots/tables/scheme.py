"""One set of options: the question that it makes, and which option a label means."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from ots.errors import OtsError
from ots.questions import Question, QuestionType, parse_question
from ots.tables.cells import INTEGER, cell_text, folded, label_key, listed, quoted

_NO_YES = dict.fromkeys(["no", "n", "false", "f", "0"], 0) | dict.fromkeys(
    ["yes", "y", "true", "t", "1", "+1"], 1
)


_JOINT = re.compile(r"\S ?[,;|#] ?\S")


class Options(NamedTuple):
    described: Mapping[str, Any]  # Each name with its description, or None.
    written: list[str]  # The names as they were listed, with any repeats.
    letters: Mapping[str, str]  # Labels that stand for names, as in A: a kettle.

    @classmethod
    def of(cls, options: Mapping[str, Any] | Iterable[str]) -> Self:
        written = list(options)
        return cls(options if isinstance(options, Mapping) else dict.fromkeys(written), written, {})

    @property
    def has_numbers(self) -> bool:
        return any(INTEGER.fullmatch(label_key(name)) for name in self.written)


class Scheme:
    """A label may be a position if the first one's number is given, and a name if `by_name`."""

    def __init__(
        self, kind: QuestionType, options: Options, first: int | None, *, by_name: bool = True
    ) -> None:
        self._kind, self._first = kind, first
        self.names = names = list(options.described)
        if kind == "noul":
            if len(names) != 2:
                raise OtsError(
                    f"A noul has two labels, and was given {listed(names)}.",
                    "Name two with {noul_labels}, the one for no first.",
                )
            if _starts_with_yes(names):
                names.reverse()
        self._options = {name: options.described[name] for name in names}
        self._by_name = {label_key(name): index for index, name in enumerate(names)}
        if len(self._by_name) < len(names):
            raise OtsError(
                f"Two options differ only in case or spaces: {listed(names)}. Rename one."
            )
        if kind == "noul":
            self._by_name = _NO_YES | self._by_name
        index_of = {name: index for index, name in enumerate(names)}
        self._index = dict(self._by_name) if by_name else {}
        if first is not None:
            numbered = enumerate(options.written, first)
            self._index |= {str(number): index_of[name] for number, name in numbered}
        self._index |= {label_key(key): index_of[name] for key, name in options.letters.items()}
        if kind == "score" and len(set(map(cell_text, self._levels()))) < len(options.written):
            levels = self._levels() if len(names) == len(options.written) else options.written
            raise OtsError(f"Two levels of the score are the same: {listed(levels)}. Reword one.")

    def question(self, instructions: str, place: str) -> Question:
        criteria: object = self._options
        if self._kind == "noul":
            no, yes = self._options.values()
            criteria = {"false": no, "true": yes} if no or yes else None
        elif self._kind == "score":
            criteria = self._levels()
        wire = {"type": self._kind, "instructions": instructions, "criteria": criteria}
        return parse_question(wire, place)

    @property
    def spellings(self) -> dict[str, int]:
        """Each option's name, and whatever else a label may call it."""
        return self._by_name | self._index

    def named(self, name: object) -> int | None:
        return self._by_name.get(label_key(name))

    def find(self, label: str) -> int | None:
        key = folded(label)
        return self._index.get(key, self._index.get(without_stop(key)))

    def index(self, label: str, place: str) -> int:
        if (index := self.find(label)) is not None:
            return index
        remedies = ["Correct the label.", *self._ways_to_accept(label)]
        if _JOINT.search(label):
            remedies.append("If a row can have several labels, use {multi}.")
        raise OtsError(
            f"{place}: the label {quoted(label)} is not one of {listed(self.names)}.", *remedies
        )

    def _ways_to_accept(self, label: str) -> list[str]:
        if self._kind == "noul":
            return [
                "Or name the two labels with {noul_labels}, the one for no first.",
                "With more than two, set {type=choice}.",
            ]
        if re.fullmatch(r"0\d+", label):
            return ["Or, in {options}, put quotes around codes that start with 0: ['010', '020']."]
        if INTEGER.fullmatch(label):
            return [
                "Or say how the numbers count the options: {labels_are=indices} (from 0) or "
                "{labels_are=positions} (from 1).",
                "Or say in {options} what each number means: {1:low,2:medium,3:high}.",
            ]
        return ["Or add it to {options}."]

    def written(self, spellings: Mapping[int, str]) -> list[str]:
        """Each option as the labels spell it, and those that no row has in the same manner."""
        names = self.names
        if self._first is not None and all(map(INTEGER.fullmatch, spellings.values())):
            names = [str(self._first + index) for index in range(len(names))]
        return [spellings.get(index, name) for index, name in enumerate(names)]

    def _levels(self) -> list[Any]:
        return [
            name if not text else text if INTEGER.fullmatch(name) else f"{name}: {cell_text(text)}"
            for name, text in self._options.items()
        ]


def without_stop(key: str) -> str:
    """A label without the punctuation that ends a sentence or a list's item."""
    return key.rstrip(".,;: ") or key


def means_yes_or_no(name: str) -> bool:
    return label_key(name) in _NO_YES


def _starts_with_yes(names: list[str]) -> bool:
    keys = list(map(label_key, names))
    if keys == ["1", "-1"]:
        return True
    if not all(map(means_yes_or_no, keys)):  # Beside a 2, a 1 does not mean yes.
        keys = ["" if INTEGER.fullmatch(key) else key for key in keys]
    return _NO_YES.get(keys[0]) == 1 or _NO_YES.get(keys[1]) == 0
