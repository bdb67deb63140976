"""Typed questions in the wire shapes of `typesafe-sdk`, validated."""

import hashlib
import json
import unicodedata
import warnings
from collections.abc import Mapping
from itertools import groupby
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from ots.errors import RequestError
from ots.settings import Orders

MAX_OPTIONS = 255
MAX_LEVELS = 10
_SHORT_TEXT = 2_000

Content = str | dict[str, Any] | list[Any]
QuestionType = Literal["noul", "choice", "score"]


class _Question(BaseModel):
    model_config = ConfigDict(frozen=True)

    instructions: Content | None = None

    def __new__(cls, **fields: object) -> Self:
        # Only a call comes with fields. The wire ignores unknown ones, but here they are typos.
        if unknown := fields.keys() - cls.model_fields.keys():
            raise RequestError(
                f"{cls.__name__} has no argument {min(unknown)!r}. Use instructions and criteria."
            )
        return super().__new__(cls)


class NoulCriteria(BaseModel):
    """What counts as yes and what counts as no."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    true: Content | None = None
    false: Content | None = None


class Noul(_Question):
    """A yes/no question, or a statement to judge."""

    type: Literal["noul"] = "noul"
    criteria: NoulCriteria | None = None


class Choice(_Question):
    """Pick one option. `criteria` maps each name to a description, or to None."""

    type: Literal["choice"] = "choice"
    criteria: dict[str, Content | None] = Field(min_length=2, max_length=MAX_OPTIONS)


class Score(_Question):
    """Rate on a scale. `criteria` describes the levels, from level 0 upwards."""

    type: Literal["score"] = "score"
    criteria: list[Content] = Field(min_length=2, max_length=MAX_LEVELS)


class Multi(_Question):
    """Several labels may apply to a row, for `evaluate`. Each label becomes a yes/no question.

    `criteria` lists the labels, or maps each to a description or None. Without it, the labels are
    those in the data.
    """

    type: Literal["multi"] = "multi"
    criteria: dict[str | int, Content | None] | list[str | int] | None = None

    @property
    def options(self) -> dict[str, Content | None]:
        given = self.criteria or {}
        described = given if isinstance(given, dict) else dict.fromkeys(given)
        return {str(label): description for label, description in described.items()}

    def nouls(self) -> dict[str, Noul]:
        """Each label's question, as `Engine` and the server must ask it to use a calibration."""
        if not self.options:
            raise RequestError("This Multi names no labels. List them in its criteria.")
        return {
            label: noul_for_label(as_text(self.instructions), label, description)
            for label, description in self.options.items()
        }


def noul_for_label(instructions: str | None, label: str, description: Content | None) -> Noul:
    return Noul(
        instructions=f'{instructions or ""}\nDoes the label "{label}" apply?'.strip(),
        criteria=NoulCriteria(true=description) if description else None,
    )


Question = Annotated[Noul | Choice | Score, Field(discriminator="type")]
_QUESTION: TypeAdapter[Question] = TypeAdapter(Question)


def parse_question(question: object, name: str) -> Question:
    """Accept our question types, their wire dictionaries, and `typesafe-sdk`'s objects."""
    if isinstance(question, Noul | Choice | Score):
        return question
    if isinstance(question, Multi):
        raise RequestError(
            f"Question {name!r} is a Multi, which is asked as one yes/no question for each label. "
            "Pass the questions that its method nouls() returns.",
            location=("questions", name),
        )
    if isinstance(question, BaseModel):
        question = question.model_dump()
    elif isinstance(question, Mapping):
        for key in question:
            if key not in Noul.model_fields and not str(key).startswith("x_"):
                warnings.warn(
                    f"Question {name!r} has the unknown field {key!r}, which is ignored. "
                    "Use type, instructions and criteria.",
                    stacklevel=4,  # Whoever called the caller of parse_questions.
                )
    try:
        return _QUESTION.validate_python(question)
    except ValidationError as error:
        first = error.errors()[0]
        field = first["loc"][1:2]
        where = "".join(f", {part}" for part in field)
        raise RequestError(
            f"Question {name!r}{where}: {first['msg']}. A question is a noul, a choice with 2 to "
            f"{MAX_OPTIONS} options, or a score with 2 to {MAX_LEVELS} levels.",
            location=("questions", name, *field),
        ) from None


def parse_questions(questions: Mapping[str, object]) -> dict[str, Question]:
    if not isinstance(questions, Mapping) or not questions:
        raise RequestError(
            "There are no named questions. Pass a mapping of names to questions.",
            location=("questions",),
        )
    if not all(isinstance(name, str) for name in questions):
        raise RequestError("Question names must be text.", location=("questions",))
    return dict(zip(questions, map(parse_question, questions.values(), questions), strict=True))


def parse_labelled_questions(questions: Mapping[str, object]) -> dict[str, Question | Multi]:
    """As `parse_questions`, for label columns, which may also hold several labels a row."""
    if not isinstance(questions, Mapping):
        return dict(parse_questions(questions))
    multis = {name: multi for name, each in questions.items() if (multi := _as_multi(each, name))}
    # A stand-in keeps each multi's place, and has its name checked.
    return {**parse_questions({**questions, **dict.fromkeys(multis, Noul())}), **multis}


def _as_multi(question: object, name: str) -> Multi | None:
    if not (isinstance(question, Mapping) and question.get("type") == "multi"):
        return question if isinstance(question, Multi) else None
    try:
        return Multi(**question)
    except ValidationError:
        raise RequestError(
            f"Question {name!r} is a multi, so its instructions are text, and its criteria list "
            "its labels or map them to descriptions."
        ) from None


def option_names(question: Question) -> list[str]:
    """The outcomes as written, which is the order of every list of probabilities."""
    if isinstance(question, Noul):
        return ["no", "yes"]
    if isinstance(question, Choice):
        return list(question.criteria)
    return [str(level) for level in range(len(question.criteria))]


def canonical_order(question: Question) -> list[int]:
    """Indices of the options in an order that does not depend on how a choice was written."""
    names = option_names(question)
    if isinstance(question, Choice):
        return sorted(range(len(names)), key=names.__getitem__)
    return list(range(len(names)))


def as_text(content: Content | None) -> str:
    """Text as it is; an object or array as JSON."""
    if content is None:
        return ""
    try:
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(
            f"The request holds something that is not Unicode text or JSON ({error}). "
            "Convert or remove that value."
        ) from None
    return text


def clean_state(state: Content) -> Content:
    """A document as it is measured and as it is served: LF line ends, no outer space, NFC."""
    try:
        cleaned: Content = _clean(state)
    except RecursionError:
        raise RequestError(
            "The state is nested too deeply, or holds itself. Flatten it.", location=("state",)
        ) from None
    return cleaned


def is_blank_document(document: object) -> bool:
    """Whether there is nothing to read: white space, or an object or array of only that."""
    if isinstance(document, dict):
        document = list(document.values())
    if isinstance(document, list):
        return all(map(is_blank_document, document))
    return document is None or (isinstance(document, str) and not document.strip())


def _clean(value: Any) -> Any:
    if isinstance(value, str):
        return _composed(value.replace("\r\n", "\n").replace("\r", "\n").strip())
    if isinstance(value, dict):
        return dict(zip(value, map(_clean, value.values()), strict=True))
    return list(map(_clean, value)) if isinstance(value, list | tuple) else value


def _composed(text: str) -> str:
    if len(text) > _SHORT_TEXT and not unicodedata.is_normalized("NFC", text):
        # Python puts a run of accents in order in quadratic time, unless it is so already.
        apart = "".join(unicodedata.normalize("NFD", character) for character in text)
        runs = groupby(apart, lambda character: unicodedata.combining(character) > 0)
        text = "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)
    return unicodedata.normalize("NFC", text)


def question_fingerprint(question: Question, orders: Orders) -> str:
    """Equal for two questions exactly when the model is asked the same thing."""
    criteria: object
    if isinstance(question, Noul):
        sides = question.criteria or NoulCriteria()
        criteria = [as_text(sides.false), as_text(sides.true)]
    elif isinstance(question, Choice):
        options = [(name, as_text(text)) for name, text in question.criteria.items()]
        criteria = sorted(options) if orders == "balanced" else options
    else:
        criteria = [as_text(level) for level in question.criteria]
    described = json.dumps([question.type, as_text(question.instructions), criteria])
    return hashlib.sha256(described.encode()).hexdigest()
