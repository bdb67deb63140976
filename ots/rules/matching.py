"""Where calibrations apply: to which model, to which questions, and several as one."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike

from ots.backends.models import LocalModel, ModelIdentity, find_model
from ots.errors import OtsError
from ots.prompting.continuations import WORDING
from ots.prompting.prompt import PROMPT_VERSION, is_long_list, states_digest, wording_digest
from ots.questions import Question, as_text, question_fingerprint
from ots.rules.file import Calibration
from ots.rules.head import Head
from ots.rules.rule import Rule
from ots.settings import Orders
from ots.sources.source import kind_of


def check_compatible(calibration: Calibration, model: ModelIdentity, orders: Orders) -> None:
    """Refuse another model or prompt. Another backend or float type is close enough."""
    fitted = calibration.model
    refit = "Fit it again with ots-run or ots-calibrate"
    if kind_of(fitted) == "encoder":
        raise OtsError(
            f"The calibration was made with the encoder {fitted.name} alone, and reads no language "
            f"model. Leave out the model, {model.name}."
        )
    if kind_of(fitted) != "local" and fitted.backend != model.backend:
        raise OtsError(
            f"The calibration was made for the answers of {fitted.name}, not for {model.name}. "
            f"{refit}, or apply it to those answers with ots-predict."
        )
    if fitted.weights != model.weights:
        raise OtsError(
            f"The calibration was made for {_describe(fitted)}, not for {_describe(model)}. "
            f"{refit}, or use that model."
        )
    if fitted.tokenizer != model.tokenizer:
        raise OtsError(
            f"The calibration was made for {fitted.name} with another tokenizer or chat template "
            f"than {model.name} has. {refit}."
        )
    if calibration.prompt_version != PROMPT_VERSION:
        raise OtsError(
            f"The calibration was made for prompt version {calibration.prompt_version}, and this "
            f"ots uses version {PROMPT_VERSION}. {refit}."
        )
    used = [rule.states for rule in calibration.corrections if rule.states]
    if calibration.wording not in (None, wording_digest()) or any(
        states.digest != states_digest() for states in used
    ):
        raise OtsError(f"The calibration was made with another wording of the prompt. {refit}.")
    if calibration.orders != orders and any(c.type == "choice" for c in calibration.corrections):
        raise OtsError(
            f"The calibration was made with {calibration.orders} option orders, not {orders}. "
            f"{refit}, or set orders to {calibration.orders}."
        )


def _describe(model: ModelIdentity) -> str:
    return f"{model.name} ({model.quantisation or 'unquantised'}, weights {model.weights[:12]})"


def find_fitted(
    fitted: ModelIdentity, name: str, revision: str | None, backend: str | None, dtype: str | None
) -> LocalModel:
    """What was certified is what runs, unless told otherwise or this machine runs it badly."""
    revision = revision or (fitted.revision if fitted.name == name else None)
    found = find_model(name, revision, backend or "auto", dtype or "auto")
    if not backend and found.identity.backend != fitted.backend:
        with suppress(OtsError):  # It is not installed.
            own = find_model(name, revision, fitted.backend, dtype or "auto")
            found = own if own.identity.device == fitted.device else found
    device = found.identity.device
    is_native = device == "metal" or (device, fitted.dtype) == ("cuda", "float16")
    if dtype or not (is_native or fitted.dtype == "float32"):
        return found
    return replace(found, identity=found.identity.model_copy(update={"dtype": fitted.dtype}))


def head_warning(head: Head | None, model: ModelIdentity) -> str | None:
    """A head magnifies rounding more than a correction does."""
    if not (head and (fitted := head.states)):
        return None
    is_exact = model.dtype == "float32"
    if fitted.dtype == model.dtype and (fitted.backend == model.backend or is_exact):
        return None
    return (
        f"A head was fitted with {fitted.backend} in {fitted.dtype}, and runs with {model.backend} "
        f"in {model.dtype}. Its probabilities move a little, so an answer near the threshold may "
        "cross it. Set the same backend and dtype to have exactly what was certified."
    )


class Rules:
    """Finds the rule for a question: its own, or else the one for its type.

    A rule asks its own question, word for word, so it also serves one that was typed a little
    differently. `questions` are the rules' own, by the names of their label columns.
    """

    def __init__(self, calibration: Calibration) -> None:
        self._orders = calibration.orders
        self._own: dict[str, Rule] = {}
        self._alike: dict[str, Rule] = {}
        self._general: dict[tuple[str, bool], Rule] = {}
        self._kinds = {(rule.type, rule.long_list) for rule in calibration.corrections}
        self.questions: dict[str, Question] = {}
        for number, rule in enumerate(calibration.corrections, 1):
            if question := rule.own_question:
                self._own.setdefault(question_fingerprint(question, self._orders), rule)
                self._alike.setdefault(_loosely(question), rule)
                name = rule.origin.label if rule.origin else "label"
                self.questions[f"{name}_{number}" if name in self.questions else name] = question
            if rule.question is None:
                self._general.setdefault((rule.type, rule.long_list), rule)

    def find(self, question: Question) -> Rule | None:
        own = self._own.get(question_fingerprint(question, self._orders))
        if own := own or self._alike.get(_loosely(question)):
            return own
        general = self._general.get((question.type, is_long_list(question)))
        return general.lent_to(question, self._orders) if general else None

    def has_kind(self, question: Question) -> bool:
        return (question.type, is_long_list(question)) in self._kinds


def _loosely(question: Question) -> str:
    """Alike in spite of case, spacing and final punctuation in its instructions."""
    plain = " ".join(as_text(question.instructions).casefold().split()).rstrip(" .?!:")
    return question_fingerprint(question.model_copy(update={"instructions": plain}), "balanced")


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
    if any(file.wording == WORDING for file in files):
        raise OtsError(
            "The calibration was fitted on an lm-eval benchmark, whose prompt no other command "
            "asks with. Fit one on a table of your own rows, with ots-run task=file."
        )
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
