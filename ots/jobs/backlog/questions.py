"""What a calibration asks of new rows, and in which columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ots.errors import OtsError
from ots.questions import as_text, parse_question
from ots.rules.file import Calibration
from ots.rules.matching import Rules
from ots.rules.rule import Rule
from ots.sources.source import kind_of
from ots.tables.cells import header_key, listed
from ots.tables.columns import Column, Fields, Names, as_list
from ots.tables.judges import JudgeColumns
from ots.tables.probabilities import ProbabilityColumns
from ots.tables.schema import LabelSchema, Options, option_words
from ots.tables.spec import ColumnSource, QuestionSpec, noul_labels

# By label column, a noul's two labels. A bare list serves every noul, or gives a wording's options.
GivenOptions = Mapping[str, Sequence[str]] | Sequence[str] | None
# By label column. A lone question needs no naming.
GivenRaters = Mapping[str, Names] | Names
_LABEL = "label"  # A task's default, for a file that names no column.


def saved_specs(
    calibration: Calibration, label: Names, question: object, options: GivenOptions
) -> list[QuestionSpec]:
    """`label` chooses among the questions or, with a new name for each, renames them."""
    rules = calibration.corrections
    only_nouls = all(rule.type == "noul" for rule in rules)
    if isinstance(question, str) and not (only_nouls or isinstance(options, Mapping)):
        rules, options = [_rule_for(calibration, question, options)], None
    elif question is not None:
        rules = [_rule_for(calibration, question, None)]
    if not rules:
        raise OtsError("The calibration holds no correction.", "Use one written by ots-run.")
    specs = list(map(_spec_of, rules))
    if kind_of(calibration.model) == "columns" and not all(rule.origin for rule in rules):
        raise OtsError(
            "The calibration does not say which columns hold this question's probabilities. "
            "In Python, pass them to Calibration.load(path).apply(probabilities)."
        )
    specs = _chosen(specs, label)
    return _with_labels(specs, options) if options else specs


def _spec_of(rule: Rule, words: list[str] | None = None) -> QuestionSpec:
    """The rule's own question is asked, in whatever order a caller listed the options."""
    if not (question := rule.own_question):
        raise OtsError(
            f"The calibration does not say which {rule.type} it was fitted on.",
            "Give the wording with {question}, and any options or levels with {noul_labels}.",
        )
    origin = rule.origin
    given: ColumnSource | None = None
    words = words or (origin.answers if origin else option_words(question))
    if origin and origin.systems:
        given = JudgeColumns(origin.systems)
    elif origin and isinstance(columns := origin.probability, dict):
        given = ProbabilityColumns(
            dict(zip(words, map(columns.__getitem__, origin.answers), strict=True))
        )
    elif origin and origin.probability:
        given = ProbabilityColumns(origin.probability)
    part = origin.multi if origin else None
    return QuestionSpec(
        question.type,
        (part.column if part else origin.label if origin else _LABEL,),
        options=None
        if question.type == "noul" and words == ["no", "yes"]
        else dict.fromkeys(words),
        given=given,
        ready=question,
        part=part,
        rule=rule,
    )


def by_label_column(specs: Sequence[QuestionSpec]) -> list[list[QuestionSpec]]:
    """Each question alone, but the labels of a multi together."""
    columns: dict[object, list[QuestionSpec]] = {}
    for at, each in enumerate(specs):
        columns.setdefault((each.label, *each.part.written) if each.part else at, []).append(each)
    return list(columns.values())


def _chosen(specs: list[QuestionSpec], label: Names) -> list[QuestionSpec]:
    columns = by_label_column(specs)
    wanted, names = as_list(label), [own[0].label[0] for own in columns]
    known = dict(zip(map(header_key, names), columns, strict=True))
    if wanted and len(known) == len(columns) and all(header_key(w) in known for w in wanted):
        return [each for key in dict.fromkeys(map(header_key, wanted)) for each in known[key]]
    final = wanted or names
    if len(final) != len(columns) or len(set(map(header_key, final))) < len(final):
        raise OtsError(
            f"The calibration's questions have the label columns {listed(names)}.",
            "With {label}, choose among those, or give each question in turn its own column.",
        )
    return [
        replace(
            each, label=(name,), part=each.part and each.part.model_copy(update={"column": name})
        )
        for own, name in zip(columns, final, strict=True)
        for each in own
    ]


def _with_labels(
    specs: list[QuestionSpec], options: Mapping[str, Sequence[str]] | Sequence[str]
) -> list[QuestionSpec]:
    nouls = [each.name for each in specs if each.type == "noul" and not each.part]
    given = options if isinstance(options, Mapping) else dict.fromkeys(nouls, options)
    if not given or not set(map(header_key, given)) <= set(map(header_key, nouls)):
        raise OtsError(
            f"Only a noul's two labels can be named, and the nouls are: {listed(nouls) or 'none'}.",
            "Correct {noul_labels}. To give another question's options, add its wording with "
            "{question}.",
        )
    words = {
        header_key(name): LabelSchema("noul", Options.of(noul_labels(pair, name))).names
        for name, pair in given.items()
    }
    return [
        replace(_spec_of(each.saved_rule, words[key]), label=each.label)
        if (key := header_key(each.name)) in words
        else each
        for each in specs
    ]


def _rule_for(calibration: Calibration, given: object, options: Sequence[str] | None) -> Rule:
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
    return rule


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


def with_raters(specs: Sequence[QuestionSpec], raters: GivenRaters) -> list[QuestionSpec]:
    names = [each.name for each in specs]
    if not isinstance(raters, Mapping):
        if raters is not None and len(specs) > 1:
            raise OtsError(
                f"The calibration has the questions {listed(names)}, and the raters can be those "
                "of only one.",
                "Choose it with {label}.",
            )
        raters = {names[0]: raters}
    given = {header_key(name): tuple(as_list(columns)) for name, columns in raters.items()}
    if given.keys() - set(map(header_key, names)):
        raise OtsError(
            f"There are raters for {listed(list(raters))}, and the questions are {listed(names)}.",
            "In {raters}, map a question's label column to its raters' columns.",
        )
    return [replace(each, raters=given.get(header_key(each.name), ())) for each in specs]


def with_documents(
    fields: Fields, calibration: Calibration, specs: Sequence[QuestionSpec]
) -> tuple[Fields, list[Column]]:
    """With the calibration's document columns if it names none, and those that may be absent."""
    rules = [each.saved_rule for each in specs]
    named = {tuple(rule.origin.state) for rule in rules if rule.origin}
    if fields.state is None and len(named := named - {()} or named) > 1:
        raise OtsError(
            "The questions were fitted on different document columns "
            f"({' and '.join(listed(list(each)) for each in sorted(named))}).",
            "Name this file's with {state}, or apply one calibration at a time.",
        )
    if fields.state is not None:
        return fields, []
    fields = replace(fields, state=named.pop() if named else Fields.state)
    is_needed = kind_of(calibration.model) != "columns" or any(rule.encoder for rule in rules)
    return fields, [] if is_needed else fields.document_at
