"""`evaluate`: Python's keywords to a job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from inspect import signature
from os import PathLike, fspath
from typing import Any, Literal, ParamSpec, TypeVar, get_args

from ots.engine import Engine
from ots.errors import OtsError, worded_for
from ots.jobs.evaluate.custom import Calibrator, Metric, check_custom
from ots.jobs.evaluate.job import Job, OpenSource
from ots.jobs.evaluate.result import Evaluation
from ots.jobs.evaluate.running import run
from ots.jobs.settings import Effort, HeadSetting, Settings
from ots.questions import Orders, parse_labelled_questions
from ots.reading.budget import Budget
from ots.rules.promises import Certify
from ots.sources.choosing import Checkpoint, Server, check_model
from ots.sources.cluster import Cluster
from ots.sources.kinds import NO_MODEL
from ots.sources.local import DEFAULT_BUDGET
from ots.tables.asked import Asked, LabelsAre
from ots.tables.fields import Fields, as_list
from ots.tables.systems import systems_of

Folder = str | PathLike[str]
Columns = str | Sequence[str | None] | None
ByLabel = Mapping[str, Columns] | Columns  # A lone question needs no naming.
_Keywords = ParamSpec("_Keywords")
_Result = TypeVar("_Result")


def job_of(
    data: Any,
    questions: Mapping[str, object],
    *,
    state: str | Sequence[str] | None = "text",
    model: Folder | Engine | Server | None = None,
    probabilities: Any = None,
    answers: ByLabel = None,
    confidence: ByLabel = None,
    raters: ByLabel = None,
    options: Mapping[str, Sequence[object]] | None = None,
    group: str | None = None,
    id: str | None = None,
    tag: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    limit: int | None = None,
    labels_are: LabelsAre = "auto",
    name: str | None = None,
    credit: str | None = None,
    risk: float = 0.05,
    miss: float | Mapping[Any, float] | Literal["auto"] = "auto",
    tolerance: int = 0,
    certify: Certify = "cross",
    unfamiliar: float = 0.01,
    head: HeadSetting = "auto",
    encoder: Folder | None = "auto",
    examples: int = 0,
    seed: int = 0,
    orders: Orders | None = None,
    effort: Effort = "auto",
    revision: str | None = None,
    backend: str = "auto",
    dtype: str = "auto",
    budget: Budget = DEFAULT_BUDGET,
    cluster: Cluster | None = None,
    text: bool = True,
    cache_dir: Folder = ".ots_cache",
    calibrators: Mapping[str, Calibrator] | None = None,
    metrics: Mapping[str, Metric] | None = None,
) -> Job:
    """The keywords of `evaluate`, which describes them, and of `estimate`."""
    settings = Settings.of_keywords(
        risk=risk,
        miss=miss,
        tolerance=tolerance,
        certify=certify,
        unfamiliar=unfamiliar,
        head=head,
        encoder=fspath(encoder) if isinstance(encoder, PathLike) else encoder,
        examples=examples,
        orders=orders or _usual_orders(model),
        effort=effort,
        seed=seed,
        text=bool(text),
        cache_dir=fspath(cache_dir) if isinstance(cache_dir, PathLike) else cache_dir,
    )
    check_custom("calibrator", calibrators or {})
    check_custom("metric", metrics or {})
    source: OpenSource | Literal["columns", "none"]
    if model is None or model == NO_MODEL:
        in_columns = probabilities is not None or answers is not None
        source = "columns" if in_columns and model is None else "none"
    elif isinstance(model, Engine):
        source = model.as_source
    elif isinstance(model, Server):
        source = model.source
    else:
        check_model(model)
        source = Checkpoint(model, None, revision, backend, dtype, budget, cluster).source
    asked = _asked(
        questions, {} if probabilities is None else probabilities, options or {}, labels_are
    )
    return Job(
        data,
        _with_judges(asked, answers, confidence, raters),
        Fields(state, group, id, tag, sheet, encoding),
        source,
        settings,
        limit=limit,
        name=name,
        credit=credit,
        calibrators=calibrators or {},
        metrics=metrics or {},
    )


def taking_keywords_of(
    make_job: Callable[_Keywords, Job],
) -> Callable[[Callable[[Job], _Result]], Callable[_Keywords, _Result]]:
    """Turn a function of a job into a public one, which takes the arguments of `make_job`."""

    def decorate(work: Callable[[Job], _Result]) -> Callable[_Keywords, _Result]:
        keywords = signature(make_job).replace(return_annotation=signature(work).return_annotation)

        @wraps(work)
        def public(*arguments: _Keywords.args, **named: _Keywords.kwargs) -> _Result:
            keywords.bind(*arguments, **named)  # Its TypeError names no internal function.
            with worded_for("evaluate"):
                return work(make_job(*arguments, **named))

        vars(public)["__signature__"] = keywords  # For help() and notebooks.
        return public

    return decorate


@taking_keywords_of(job_of)
def evaluate(job: Job) -> Evaluation:
    """Measure the answers to each question, learn from the labels, and certify a threshold.

    `data` is a DataFrame, a file's path or a `datasets.Dataset`. `questions` maps each label column
    to a `Noul` (a yes/no question), a `Choice` or a `Score`, or to a `Multi` if a row can have
    several labels. The answers come from one of these:

    - `model`, which reads the text in the column `state`: a hub id, a folder, an `Engine` or a
      `Server`;
    - `probabilities`, which maps each label column to a noul's P(yes) column, to each option's
      column, or to an array;
    - `answers`, which maps each label column to the column of another system's answers, or to a
      list of such columns, and `confidence`, which does the same for their confidences;
    - with none of these, a classifier that is trained on the sentence encoder `encoder` alone.

    `raters` maps a question to the columns of several people's labels, whose majority is its label.
    `options` names a noul's two labels where they are not yes and no: `{"refund": ["nein", "ja"]}`.
    The other keywords are the config keys of the same names. Only the store in `cache_dir` is
    written. Whatever the caller can put right raises `OtsError`.

    Example:
        >>> from ots import Noul
        >>> from ots.evaluation import evaluate
        >>> questions = {"refund": Noul(instructions="Does the customer ask for money back?")}
        >>> result = evaluate("data/tickets.csv", questions, state="message")
        >>> print(result.verdict)  # How much can be automated at 5% error.
        >>> result.save("outputs/refund")  # The report, and calibration.json for `predict`.
    """
    return run(job)


def _usual_orders(model: object) -> Orders:
    if isinstance(model, Engine):
        return model.orders
    # A System One server is measured as it serves.
    return "written" if isinstance(model, Server) and model.protocol == "http" else "balanced"


def _with_judges(
    asked: Mapping[str, Asked], answers: ByLabel, confidence: ByLabel, raters: ByLabel
) -> dict[str, Asked]:
    def by_label(keyword: str, given: ByLabel) -> Mapping[str, Any]:
        if given is None or (len(asked) == 1 and not isinstance(given, Mapping)):
            given = dict.fromkeys(asked, given)
        if not isinstance(given, Mapping) or given.keys() - asked.keys():
            raise OtsError(
                f"{keyword} maps the label columns {list(asked)} to a column, or a list of columns."
            )
        for columns in given.values():
            names = columns if isinstance(columns, list | tuple) else [columns]
            if not all(isinstance(name, str | int | None) for name in names):
                raise OtsError(
                    f"{keyword} holds a {type(columns).__name__} in place of columns' names.",
                    "Put the values in the table, and give the names of their columns.",
                )
        return given

    said, sure = by_label("answers", answers), by_label("confidence", confidence)
    people = by_label("raters", raters)
    return {
        name: replace(
            one,
            systems=systems_of(name, said.get(name), sure.get(name)),
            raters=tuple(as_list(people.get(name))),
        )
        for name, one in asked.items()
    }


def _asked(
    questions: Mapping[str, object],
    probabilities: Any,
    options: Mapping[str, Sequence[object]],
    labels_are: LabelsAre,
) -> dict[str, Asked]:
    parsed = parse_labelled_questions(questions)
    if len(parsed) == 1 and not isinstance(probabilities, Mapping):
        probabilities = dict.fromkeys(parsed, probabilities)  # A lone question needs no naming.
    if labels_are not in get_args(LabelsAre):
        allowed = ", ".join(map(repr, get_args(LabelsAre)))
        raise OtsError(f"labels_are is {labels_are!r}. It should be one of {allowed}.")
    if not isinstance(probabilities, Mapping) or probabilities.keys() - parsed.keys():
        raise OtsError(
            f"probabilities maps the label columns {list(parsed)} to a noul's P(yes) column, or to "
            'each option\'s column: {"refund": "p_refund", "team": {"billing": "p_billing", ...}}.'
        )
    if not isinstance(options, Mapping) or options.keys() - parsed.keys():
        raise OtsError(
            f"options maps the label columns {list(parsed)} to a noul's two labels, the one for no "
            'first: {"refund": ["nein", "ja"]}.'
        )
    return {
        name: Asked.of(
            question,
            name,
            probabilities.get(name),
            labels_are=labels_are,
            options=options.get(name),
        )
        for name, question in parsed.items()
    }
