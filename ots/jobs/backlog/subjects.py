"""What a calibration asks of new rows, and in which columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ots.errors import OtsError
from ots.questions import Question, Score, as_text, option_names, parse_question
from ots.rules.file import Calibration
from ots.rules.matching import Rules
from ots.rules.origin import Origin
from ots.rules.rule import Rule
from ots.sources.kinds import kind_of
from ots.tables.asked import Asked
from ots.tables.cells import header_key, listed

Names = str | Sequence[str] | None

_LABEL, _STATE = "label", "text"  # A task's defaults, for a file that names no columns.


@dataclass(frozen=True)
class Subject:
    """One question. `name` is its label column, and `answers` how that writes each option."""

    name: str
    question: Question
    rule: Rule
    answers: list[str]
    origin: Origin | None

    @property
    def asked(self) -> Asked:
        if not self.origin:
            return Asked.of(self.question, self.name)
        return Asked(
            self.question.type,
            (self.name,),
            options=dict.fromkeys(self.answers),
            probability=self.origin.probability,
            ready=self.question,
        )


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def subjects_of(
    calibration: Calibration, label: Names, question: object, options: Sequence[str] | None
) -> list[Subject]:
    """`label` chooses among the questions or, with a new name for each, renames them."""
    if question is not None:
        subjects = [_given(calibration, question, options)]
    elif options:
        raise OtsError("Options belong to a question. Give its wording too, with --question.")
    else:
        subjects = list(map(_own, calibration.corrections))
    if not subjects:
        raise OtsError("The calibration holds no correction. Use one written by ots-run.")
    if kind_of(calibration.model) == "columns" and not all(each.origin for each in subjects):
        raise OtsError(
            "The calibration does not say which columns hold this question's probabilities. "
            "In Python, pass them to Calibration.load(path).apply(probabilities)."
        )

    wanted, names = as_list(label), [each.name for each in subjects]
    known = {header_key(each.name): each for each in subjects}
    if wanted and len(known) == len(subjects) and all(header_key(w) in known for w in wanted):
        return [known[key] for key in dict.fromkeys(map(header_key, wanted))]
    final = wanted or names
    if len(final) != len(subjects) or len(set(map(header_key, final))) < len(final):
        raise OtsError(
            f"The calibration's questions have the label columns {listed(names)}. With --label "
            "(label= in Python), choose among those, or give each question in turn its own column."
        )
    return [replace(each, name=name) for each, name in zip(subjects, final, strict=True)]


def _own(rule: Rule) -> Subject:
    if not (question := rule.own_question):
        raise OtsError(
            f"The calibration does not say which {rule.type} it was fitted on. Give the "
            "wording with --question, and a choice's or a score's options with --option, once "
            "for each (question= in Python)."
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
            "Give --option once for each option of a choice or level of a score, and never for a "
            "noul. Use a calibration for that one type of question."
        )
    kind = kinds.pop()
    criteria = {"noul": None, "choice": dict.fromkeys(options), "score": list(options)}[kind]
    return {"type": kind, "instructions": wording, "criteria": criteria}


def _subject(question: Question, rule: Rule, origin: Origin | None) -> Subject:
    if origin:
        return Subject(origin.label, question, rule, origin.answers, origin)
    return Subject(_LABEL, question, rule, _option_words(question), None)


def _option_words(question: Question) -> list[str]:
    if isinstance(question, Score):
        return list(map(as_text, question.criteria))
    return option_names(question)


def state_columns(subjects: Sequence[Subject], state: Names) -> list[str]:
    if state is not None:
        return as_list(state)
    named = {tuple(each.origin.state) for each in subjects if each.origin}
    if len(named := named - {()} or named) > 1:
        raise OtsError(
            "The questions were fitted on different document columns "
            f"({' and '.join(listed(list(each)) for each in sorted(named))}). Name this file's "
            "with --state (state= in Python), or apply one calibration at a time."
        )
    return list(named.pop()) if named else [_STATE]
