"""Refuse what `evaluate` cannot do, before any model works."""

from collections.abc import Mapping
from os import PathLike
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from ots.errors import OtsError
from ots.jobs.evaluate.describe import check_can_fit
from ots.jobs.evaluate.evidence import HeadSetting
from ots.learn.folds import FOLDS
from ots.questions import Orders, parse_questions, question_fingerprint
from ots.tables.asked import Asked, LabelsAre, Probability
from ots.tables.examples import Task

Risk = Annotated[float, Field(gt=0, lt=1)]
Miss = Annotated[float, Field(gt=0, le=1)] | Literal["auto"]
Count = Annotated[int, Field(ge=0)]


class _Values(BaseModel, strict=True):
    risk: Risk
    miss: Miss
    tolerance: Count
    head: HeadSetting
    examples: Count
    seed: Count
    orders: Orders | None
    limit: int | None
    labels_are: LabelsAre


def check_values(**values: object) -> None:
    try:
        _Values.model_validate(
            {key: each.item() if hasattr(each, "item") else each for key, each in values.items()}
        )
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        allowed = ", or ".join(
            each["msg"].removeprefix("Input should be ")
            for each in error.errors()
            if each["loc"][0] == key
        )
        raise OtsError(f"{key} is {values[str(key)]!r}. It should be {allowed}.") from None


def as_asked(
    questions: Mapping[str, object],
    probabilities: Mapping[str, Probability] | None,
    labels_are: LabelsAre,
) -> dict[str, Asked]:
    if (
        isinstance(questions, Mapping)
        and questions
        and all(isinstance(each, Asked) for each in questions.values())
    ):
        return {name: each for name, each in questions.items() if isinstance(each, Asked)}
    parsed, given = parse_questions(questions), probabilities or {}
    if not isinstance(given, Mapping) or given.keys() - parsed.keys():
        raise OtsError(
            f"probabilities maps the label columns {list(parsed)} to a noul's P(yes) column, or to "
            'each option\'s column: {"refund": "p_refund", "team": {"billing": "p_billing", ...}}.'
        )
    return {
        name: Asked.of(each, name, given.get(name), labels_are=labels_are)
        for name, each in parsed.items()
    }


def check_model(model: object) -> None:
    if not isinstance(model, str | PathLike):
        raise OtsError(f"model is a {type(model).__name__}. Pass a hub id, a folder or an Engine.")


def check_source(
    asked: Mapping[str, Asked], *, has_model: bool, head: HeadSetting, encoder: bool
) -> None:
    for name, each in asked.items():
        if has_model and each.probability:
            raise OtsError(
                f"{name!r} has both a model and probabilities to answer it. Use model=columns "
                "(in Python, no model), or leave the probabilities out."
            )
        if not (has_model or each.probability):
            raise OtsError(
                f"Nothing answers {name!r}. Give a model, or name the columns with its "
                "probabilities: task.probability=COLUMN (in Python, probabilities=)."
            )
    if encoder and head == "never":
        raise OtsError("An encoder only feeds the head, and head is never. Leave one of them out.")
    if not has_model:
        check_head(head, has_states=False, encoder=encoder)


def check_head(head: HeadSetting, has_states: bool, *, encoder: bool) -> None:
    if not has_states and (head == "only" or (head == "always" and not encoder)):
        raise OtsError(
            f"head={head} needs hidden states, and only a local model gives them. Use one, or set "
            "head=auto and encoder=sentence-transformers/all-mpnet-base-v2."
        )


def check_tasks(
    tasks: Mapping[str, Task],
    orders: Orders | None,
    *,
    miss: float | str,
    tolerance: int,
    head: HeadSetting,
    encoder: bool,
    calibrators: bool,
) -> None:
    """`orders` is None where no model is asked."""
    if tolerance and not any(task.type == "score" for task in tasks.values()):
        raise OtsError("tolerance counts levels, and only a score has them. Leave it at 0.")
    if head == "only" and calibrators:
        raise OtsError(
            "head=only reads no probabilities for a calibrator to correct. Use head=auto."
        )
    asking: dict[str, str] = {}
    for name, task in tasks.items():
        check_can_fit(task, FOLDS)
        question = task.only_question
        if task.type == "score" and tolerance >= max(map(len, task.options)) - 1:
            raise OtsError(
                f"With tolerance={tolerance}, no answer to {name!r} could be wrong. Lower it."
            )
        if not task.has_documents and (encoder or head == "only"):
            raise OtsError(
                "A head from an encoder or head=only needs a document. Name its column in state."
            )
        if not question and head == "only":
            raise OtsError(
                "head=only needs one question for all rows, and these each have their own. Use "
                "head=auto."
            )
        if not question and task.type != "noul" and miss not in ("auto", 1):
            raise OtsError(
                "miss needs the same options in every row, and these each have their own. Leave "
                "it at auto."
            )
        if (
            question
            and orders
            and (twin := asking.setdefault(question_fingerprint(question, orders), name)) != name
        ):
            raise OtsError(
                f"{twin!r} and {name!r} ask the very same question, and a calibration holds one "
                "answer to it. Reword one, or run them apart."
            )
