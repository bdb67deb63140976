"""One question's options, by name: how a label may spell each, and how each is written back."""

import copy
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple, Self

from ots.errors import OtsError
from ots.questions import Question, QuestionType, Score, as_text, option_names, parse_question
from ots.tables.cells import (
    INTEGER,
    cell_text,
    folded,
    from_json,
    label_key,
    label_text,
    listed,
    quoted,
    without_stop,
)

LabelType = Literal["bool", "int"]
_NO_YES = dict.fromkeys(["no", "n", "false", "f", "0"], 0) | dict.fromkeys(
    ["yes", "y", "true", "t", "1", "+1"], 1
)
_JOINT = re.compile(r"\S ?[,;|#] ?\S")


class Options(NamedTuple):
    """As the user lists them."""

    described: Mapping[str, Any]  # Each name with its description, or None.
    listed: list[str]  # The names, with any repeats.
    letters: Mapping[str, str]  # Labels that stand for names, as in A: a kettle.

    @classmethod
    def of(cls, options: Mapping[str, Any] | Iterable[str]) -> Self:
        names = list(options)
        return cls(options if isinstance(options, Mapping) else dict.fromkeys(names), names, {})

    @property
    def has_numbers(self) -> bool:
        return any(INTEGER.fullmatch(label_key(name)) for name in self.listed)

    @property
    def by_letter(self) -> dict[str, str]:
        return dict(self.letters or zip(ascii_uppercase, self.listed, strict=False))


class LabelSchema:
    """`names` are in the order of the question's options, and an index counts those.

    A label may be a number if that of the `first` option is given, and a name if `by_name`. Only
    a row's `own` options may differ in nothing but case.
    """

    def __init__(
        self,
        kind: QuestionType,
        options: Options,
        first: int | None = None,
        *,
        by_name: bool = True,
        own: bool = False,
    ) -> None:
        self.type, self.options, self._first = kind, options, first
        self.names = names = list(options.described)
        if kind == "noul" and len(names) != 2:
            raise OtsError(
                f"A noul has two labels, and was given {listed(names)}.",
                "Name two with {noul_labels}, the one for no first.",
            )
        if kind == "noul" and _starts_with_yes(names):
            names.reverse()
        self.written = {name: name for name in names}  # How the label column writes each.
        self.label_type: LabelType | None = None  # Where that column does not hold text.
        self._position = {name: index for index, name in enumerate(names)}
        keys = Counter(map(label_key, names))
        if len(keys) < len(names) and not own:
            raise OtsError(
                f"Two options differ only in case or spaces: {listed(names)}. Rename one."
            )
        # Where case tells two options apart, a label must have it right.
        self._by_name = {
            label_key(name) if keys[label_key(name)] == 1 else label_text(name): name
            for name in names
        }
        if kind == "noul":
            self._by_name = {word: names[side] for word, side in _NO_YES.items()} | self._by_name
        self._by_label = dict(self._by_name) if by_name else {}
        if first is not None:
            self._by_label |= {str(at): name for at, name in enumerate(options.listed, first)}
        self._by_label |= {label_key(letter): name for letter, name in options.letters.items()}
        if kind == "score" and len(set(map(cell_text, self._levels))) < len(options.listed):
            levels = self._levels if len(names) == len(options.listed) else options.listed
            raise OtsError(f"Two levels of the score are the same: {listed(levels)}. Reword one.")

    def question(self, instructions: str, place: str) -> Question:
        described = {name: self.options.described[name] for name in self.names}
        criteria: object = self._levels if self.type == "score" else described
        if self.type == "noul":
            no, yes = described.values()
            criteria = {"false": no, "true": yes} if no or yes else None
        wire = {"type": self.type, "instructions": instructions, "criteria": criteria}
        return parse_question(wire, place)

    def reordered(self, order: Sequence[int]) -> Self:
        """Its question lists the options so. Numbers and letters still count them as written."""
        other = copy.copy(self)
        other.names = [self.names[at] for at in order]
        other.written = {name: self.written[name] for name in other.names}
        other._position = {name: index for index, name in enumerate(other.names)}
        return other

    def spellings(self, *, letters: bool = False) -> dict[str, int]:
        """Each option's name, and whatever else a label may call it."""
        known = self._by_name | self._by_label
        if letters:
            known |= {label_key(letter): name for letter, name in self.options.by_letter.items()}
        return {spelling: self._position[name] for spelling, name in known.items()}

    def named(self, name: object) -> int | None:
        return self._look_up(label_text(name), self._by_name)

    def find(self, label: str) -> int | None:
        return self._look_up(label, self._by_label)

    def _look_up(self, label: str, names: Mapping[str, str]) -> int | None:
        key = folded(label)
        found = next(
            (names[each] for each in (label, key, without_stop(key)) if each in names), None
        )
        return None if found is None else self._position[found]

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
        if self.type == "noul":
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

    def write_like(self, labels: Sequence[tuple[int, str]], types: set[type]) -> None:
        """Write each option as these labels mostly do. `types` are those of their cells."""
        commonest = {at: text for (at, text), _ in reversed(Counter(labels).most_common())}
        words = self.names
        if self._first is not None and all(map(_is_whole, commonest.values())):
            words = [str(self._first + at) for at in range(len(words))]
        words = [commonest.get(at, word) for at, word in enumerate(words)]
        self.label_type = _label_type(types, words)
        for name, word in zip(self.names, words, strict=True):
            if self.label_type:
                word = label_key(word)
            elif str not in types and label_text(name) == word:  # A cell's 1.0 has become 1.
                word = name
            self.written[name] = word

    def values(self, types: set[type]) -> list[Any]:
        """Each option as a value of the label column. Where that is not known, `types` decide."""
        words = list(self.written.values())
        match self.label_type or _label_type(types, words):
            case "bool" if _label_type({bool}, words):
                return [folded(word) == "true" for word in words]
            case "int" if all(map(_is_whole, words)):
                return [int(label_text(word)) for word in words]
        return words

    @property
    def _levels(self) -> list[Any]:
        return [
            name if not text else text if INTEGER.fullmatch(name) else f"{name}: {cell_text(text)}"
            for name, text in self.options.described.items()
        ]


def _is_whole(word: str) -> bool:
    return bool(INTEGER.fullmatch(label_text(word)))


def _label_type(types: set[type], words: list[str]) -> LabelType | None:
    """Of a label column whose cells have these types, if it is not text and holds every word."""
    if types == {bool} and set(map(folded, words)) == {"false", "true"}:
        return "bool"
    # pandas turns whole numbers into floats when one is missing.
    return "int" if types and types <= {int, float} and all(map(_is_whole, words)) else None


def means_yes_or_no(name: str) -> bool:
    return label_key(name) in _NO_YES


def _starts_with_yes(names: list[str]) -> bool:
    keys = list(map(label_key, names))
    if keys == ["1", "-1"]:
        return True
    if not all(map(means_yes_or_no, keys)):  # Beside a 2, a 1 does not mean yes.
        keys = ["" if INTEGER.fullmatch(key) else key for key in keys]
    return _NO_YES.get(keys[0]) == 1 or _NO_YES.get(keys[1]) == 0


def option_words(question: Question) -> list[str]:
    if isinstance(question, Score):
        return list(map(as_text, question.criteria))
    return option_names(question)


def row_options(text: str, place: str) -> Options:
    options = from_json(text)
    if not options or not isinstance(options, list | dict):
        raise OtsError(
            f'{place}: the options {quoted(text)} are not JSON. Write ["first", "second"].'
        )
    if isinstance(options, dict) and ones_and_zeros(options):  # No description may give them away.
        options = options["choices"] if options.keys() == {"choices", "labels"} else list(options)
    if isinstance(options, list) and all(map(_is_lettered, options)):
        options = {key: [option[key] for option in options] for key in ("label", "text")}
    if not (_is_lettered(options) and all(isinstance(v, list) for v in options.values())):
        return Options.of(options if isinstance(options, dict) else map(cell_text, options))
    letters, names = (list(map(cell_text, options[key])) for key in ("label", "text"))
    if len(set(letters)) != len(letters) or len(letters) != len(names):
        raise OtsError(
            f"{place}: the options {quoted(text)} need one label of its own for each text."
        )
    return Options.of(names)._replace(letters=dict(zip(letters, names, strict=True)))


def ones_and_zeros(cell: Any) -> list[int] | None:
    """A 1 for each right option and a 0 for the others, in any of TruthfulQA's shapes.

    Those are [1, 0], {"choices": ["yes", "no"], "labels": [1, 0]}, and {"yes": 1, "no": 0}.
    """
    if isinstance(cell, dict):
        cell = cell["labels"] if cell.keys() == {"choices", "labels"} else list(cell.values())
    are_marks = isinstance(cell, list) and len(cell) > 1 and all(each in (0, 1) for each in cell)
    return cell if are_marks else None


def _is_lettered(options: Any) -> bool:
    """ARC's and CommonsenseQA's shape: {"label": ["A", "B"], "text": ["a lamp", "a kettle"]}."""
    return isinstance(options, dict) and options.keys() == {"label", "text"}
