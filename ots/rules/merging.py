"""Several calibrations of one model as one."""

from collections import Counter
from collections.abc import Sequence
from os import PathLike

from ots.errors import OtsError
from ots.questions import as_text, question_fingerprint
from ots.rules.file import Calibration
from ots.rules.rule import Rule
from ots.sources.kinds import kind_of

OneCalibration = Calibration | str | PathLike[str]
Calibrations = OneCalibration | Sequence[OneCalibration]


def load_calibrations(given: Calibrations) -> Calibration:
    """Merge them, or refuse: none ever silently wins over another."""
    each = [given] if isinstance(given, Calibration | str | PathLike) else list(given)
    if not each:
        raise OtsError("The list of calibrations is empty. Give the path of a calibration.json.")
    files = [one if isinstance(one, Calibration) else Calibration.load(one) for one in each]
    names = [
        f"calibration {at}" if isinstance(one, Calibration) else str(one)
        for at, one in enumerate(each, 1)
    ]
    return files[0] if len(files) == 1 else merge(files, names)


def merge(files: Sequence[Calibration], names: Sequence[str]) -> Calibration:
    first = files[0]
    orders = {file.orders for file in files if any(c.type == "choice" for c in file.corrections)}
    wordings = {file.wording for file in files if file.wording}
    if max(len(orders), len(wordings), len(set(map(_reader, files)))) > 1:
        raise OtsError(
            f"{' and '.join(names)} differ in their model, prompt or option orders, so they cannot "
            "be merged. Fit them with the same."
        )
    merged = first.model_copy(
        update={"orders": min(orders, default=first.orders), "wording": min(wordings, default=None)}
    )
    corrections = [
        (name, each) for file, name in zip(files, names, strict=True) for each in file.corrections
    ]
    kept: dict[object, tuple[str, Rule]] = {}
    for name, each in corrections:
        other, earlier = kept.setdefault(_subject(each, merged), (name, each))
        if earlier != each:
            question = each.own_question
            what = repr(as_text(question.instructions)) if question else f"every {each.type}"
            raise OtsError(
                f"{other} and {name} each hold a correction for {what}. Give only one of them."
            )
    return Calibration.model_validate(
        dict(merged) | {"corrections": apart([each for _, each in kept.values()])}
    )


def apart(corrections: list[Rule]) -> list[Rule]:
    """Where several would each apply to a whole type, bind each to its own question."""
    general = Counter((each.type, each.long_list) for each in corrections if not each.question)
    return [
        each.model_copy(update={"question": each.own_question})
        if general[each.type, each.long_list] > 1
        else each
        for each in corrections
    ]


def _reader(file: Calibration) -> object:
    model = file.model
    server = (model.name, model.revision) if kind_of(model) == "server" else None
    return model.weights, model.tokenizer, kind_of(model), server, file.prompt_version


def _subject(rule: Rule, file: Calibration) -> object:
    if kind_of(file.model) == "columns" and rule.origin:
        return rule.origin.label
    if question := rule.own_question:
        return question_fingerprint(question, file.orders)
    return rule.type, rule.long_list
