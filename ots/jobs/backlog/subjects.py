"""What a calibration asks of new rows, and in which columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ots.errors import OtsError
from ots.questions import Question, Score, as_text, option_names, parse_question
from ots.rules.file import Calibration
from ots.rules.matching import Rules
from ots.rules.origin import MultiPart, Origin
from ots.rules.panel import Said, as_answers
from ots.rules.predictor import Cases
from ots.rules.rule import Rule
from ots.sources.kinds import kind_of
from ots.tables.asked import Asked, noul_labels
from ots.tables.cells import header_key, listed
from ots.tables.columns import Column
from ots.tables.examples import Example
from ots.tables.fields import Fields, Names, as_list
from ots.tables.rows import Row
from ots.tables.scheme import Options, Scheme

# By label column, a noul's two labels. A bare list serves every noul, or gives a wording's options.
GivenOptions = Mapping[str, Sequence[str]] | Sequence[str] | None

_LABEL, _STATE = "label", "text"  # A task's defaults, for a file that names no columns.


@dataclass(frozen=True)
class Subject:
    """One question. `name` is its label column, and `answers` how that writes each option."""

    name: str
    question: Question
    rule: Rule
    answers: list[str]
    origin: Origin | None
    raters: tuple[str, ...] = ()  # In an audit, the columns whose majority is the label.

    @property
    def part(self) -> MultiPart | None:
        """Set where this is one of the labels of a column, whose name is then `column`."""
        return self.origin.multi if self.origin else None

    @property
    def column(self) -> str:
        return self.part.column if self.part else self.name

    @property
    def label_columns(self) -> list[str]:
        """Where people write their labels: one column for each rater, if it was fitted so."""
        return (self.origin and self.origin.raters) or [self.column]

    def in_column(self, column: str) -> "Subject":
        if not (self.origin and self.part):
            return replace(self, name=column)
        part = self.part.model_copy(update={"column": column})
        return replace(self, name=part.name, origin=self.origin.model_copy(update={"multi": part}))

    @cached_property
    def asked(self) -> Asked:
        probability = self.origin.probability if self.origin else None
        if self.origin and isinstance(probability, dict):  # The answers may have been renamed.
            pairs = zip(self.answers, self.origin.answers, strict=True)
            probability = {now: probability[then] for now, then in pairs}
        is_usual = self.question.type == "noul" and self.answers == option_names(self.question)
        return Asked(
            self.question.type,
            (self.column,),
            options=None if is_usual else dict.fromkeys(self.answers),
            probability=probability,
            systems=self.origin.systems if self.origin else None,
            raters=self.raters,
            ready=self.question,
            part=self.part,
        )

    def cases(
        self,
        rows: Sequence[Row | Example],
        probabilities: Iterable[tuple[float, ...] | None],
        said: Sequence[tuple[Said, ...]],
    ) -> Cases:
        """`probabilities` are the rows' own, if there are any. A None among them is skipped."""
        given = [shares for shares in probabilities if shares]
        places, documents = [row.place for row in rows], [row.document or "" for row in rows]
        return Cases(
            self.rule,
            self.question,
            places,
            documents,
            np.array(given) if given else None,
            as_answers(said) if any(said) else None,
        )

    def cases_of(self, rows: Sequence[Example]) -> Cases:
        return self.cases(rows, (row.probabilities for row in rows), [row.said for row in rows])


def subjects_of(
    calibration: Calibration, label: Names, question: object, options: GivenOptions
) -> list[Subject]:
    """`label` chooses among the questions or, with a new name for each, renames them."""
    only_nouls = all(rule.type == "noul" for rule in calibration.corrections)
    if question is None:
        subjects = list(map(_own, calibration.corrections))
    elif isinstance(question, str) and not (only_nouls or isinstance(options, Mapping)):
        subjects, options = [_given(calibration, question, options)], None
    else:
        subjects = [_given(calibration, question, None)]
    if not subjects:
        raise OtsError("The calibration holds no correction.", "Use one written by ots-run.")
    if kind_of(calibration.model) == "columns" and not all(each.origin for each in subjects):
        raise OtsError(
            "The calibration does not say which columns hold this question's probabilities. "
            "In Python, pass them to Calibration.load(path).apply(probabilities)."
        )
    subjects = _chosen(subjects, label)
    return _with_labels(subjects, options) if options else subjects


def by_column(subjects: Sequence[Subject]) -> list[list[Subject]]:
    """Each question alone, but the labels of a multi together."""
    columns: dict[object, list[Subject]] = {}
    for at, each in enumerate(subjects):
        key = (each.column, *each.part.written) if each.part else at
        columns.setdefault(key, []).append(each)
    return list(columns.values())


def _chosen(subjects: list[Subject], label: Names) -> list[Subject]:
    columns = by_column(subjects)
    wanted, names = as_list(label), [own[0].column for own in columns]
    known = dict(zip(map(header_key, names), columns, strict=True))
    if wanted and len(known) == len(columns) and all(header_key(w) in known for w in wanted):
        return [each for key in dict.fromkeys(map(header_key, wanted)) for each in known[key]]
    final = wanted or names
    if len(final) != len(columns) or len(set(map(header_key, final))) < len(final):
        raise OtsError(
            f"The calibration's questions have the label columns {listed(names)}.",
            "With {label}, choose among those, or give each question in turn its own column.",
        )
    pairs = zip(columns, final, strict=True)
    return [each.in_column(name) for own, name in pairs for each in own]


def _with_labels(
    subjects: list[Subject], options: Mapping[str, Sequence[str]] | Sequence[str]
) -> list[Subject]:
    nouls = [each.name for each in subjects if each.question.type == "noul" and not each.part]
    given = options if isinstance(options, Mapping) else dict.fromkeys(nouls, options)
    if not given or not set(map(header_key, given)) <= set(map(header_key, nouls)):
        raise OtsError(
            f"Only a noul's two labels can be named, and the nouls are: {listed(nouls) or 'none'}.",
            "Correct {noul_labels}. To give another question's options, add its wording with "
            "{question}.",
        )
    labels = {
        header_key(name): Scheme("noul", Options.of(noul_labels(pair, name)), None).names
        for name, pair in given.items()
    }
    return [
        replace(each, answers=labels.get(header_key(each.name), each.answers)) for each in subjects
    ]


def _own(rule: Rule) -> Subject:
    if not (question := rule.own_question):
        raise OtsError(
            f"The calibration does not say which {rule.type} it was fitted on.",
            "Give the wording with {question}, and any options or levels with {noul_labels}.",
        )
    return _subject(question, rule, rule.origin)


def _given(calibration: Calibration, given: object, options: Sequence[str] | None) -> Subject:
    if isinstance(given, str):
        own = [each.own_question for each in calibration.corrections]
        same = [each for each in own if each and as_text(each.instructions) == given]
        given = same[0] if same and not options else _worded(calibration, given, options or ())
    question = parse_question(given, "question")
    if not (rule := Rules(calibration).find(question)):
        raise OtsError(
            f"The calibration has no correction for this {question.type}. Leave the question "
            "out, to ask the one that it was fitted on."
        )
    origin = rule.origin
    return _subject(question, rule, origin if origin and origin.question == question else None)


def _worded(calibration: Calibration, wording: str, options: Sequence[str]) -> object:
    kinds = {
        each.type for each in calibration.corrections if (each.type != "noul") == bool(options)
    }
    if len(kinds) != 1:
        raise OtsError(
            "The wording and its options fit no one type of question in the calibration.",
            "Name each option of a choice or level of a score with {noul_labels}, and use a "
            "calibration for that one type of question.",
        )
    kind = kinds.pop()
    criteria = {"noul": None, "choice": dict.fromkeys(options), "score": list(options)}[kind]
    return {"type": kind, "instructions": wording, "criteria": criteria}


def _subject(question: Question, rule: Rule, origin: Origin | None) -> Subject:
    if origin:
        return Subject(origin.label, question, rule, origin.answers, origin)
    return Subject(_LABEL, question, rule, option_words(question), None)


def option_words(question: Question) -> list[str]:
    if isinstance(question, Score):
        return list(map(as_text, question.criteria))
    return option_names(question)


def with_documents(
    fields: Fields, subjects: Sequence[Subject], *, needed: bool
) -> tuple[Fields, list[Column]]:
    """With the calibration's document columns if it names none, and which of them may be absent."""
    if fields.document is not None:
        return fields._replace(document=as_list(fields.document)), []
    named = {tuple(each.origin.state) for each in subjects if each.origin}
    if len(named := named - {()} or named) > 1:
        raise OtsError(
            "The questions were fitted on different document columns "
            f"({' and '.join(listed(list(each)) for each in sorted(named))}).",
            "Name this file's with {state}, or apply one calibration at a time.",
        )
    fields = fields._replace(document=named.pop() if named else [_STATE])
    return fields, [] if needed else fields.document_at
