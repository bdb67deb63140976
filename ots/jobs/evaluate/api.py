"""`evaluate`, and the one path from a job to its results, for Python and for the command."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, wraps
from inspect import signature
from typing import Any, Literal, ParamSpec, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError

from ots.engine import Engine
from ots.errors import OtsError, worded_for
from ots.jobs.evaluate.custom import Calibrator, Metric, check_custom
from ots.jobs.evaluate.evidence import gather
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.evaluate.job import Job, OpenSource, check_can_fit, check_tasks
from ots.jobs.evaluate.multi import study_labels
from ots.jobs.evaluate.prefaces import with_examples
from ots.jobs.evaluate.result import Evaluation
from ots.jobs.evaluate.study import study
from ots.prompting.budget import Budget
from ots.questions import parse_labelled_questions
from ots.settings import KEYS, Folder, Settings
from ots.sources.choosing import Checkpoint, Server, check_model
from ots.sources.cluster import Cluster
from ots.sources.local import DEFAULT_BUDGET
from ots.sources.source import NO_MODEL
from ots.tables.columns import Fields
from ots.tables.spec import LabelsAre, QuestionSpec

Columns = str | Sequence[str | None] | None
ByLabel = Mapping[str, Columns] | Columns  # A lone question needs no naming.
_Keywords = ParamSpec("_Keywords")
_Call = TypeVar("_Call", bound="Call")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Call(Settings, Fields):
    """The arguments of `evaluate`, which describes them, and of `estimate`."""

    data: Any
    questions: Mapping[str, object]
    _: KW_ONLY
    model: Folder | Engine | Server | None = None
    probabilities: Any = None
    answers: ByLabel = None
    confidence: ByLabel = None
    raters: ByLabel = None
    options: Mapping[str, Sequence[object]] | None = None
    limit: int | None = None
    labels_are: LabelsAre = "auto"
    name: str | None = None
    credit: str | None = None
    revision: str | None = None
    backend: str = "auto"
    dtype: str = "auto"
    budget: Budget = DEFAULT_BUDGET
    cluster: Cluster | None = None
    calibrators: Mapping[str, Calibrator] | None = None
    metrics: Mapping[str, Metric] | None = None

    def job(self) -> Job:
        settings = Settings(**{name: self._checked(name) for name in KEYS})
        check_custom("calibrator", self.calibrators or {})
        check_custom("metric", self.metrics or {})
        source: OpenSource | Literal["columns", "none"]
        model, orders = self.model, self.orders
        if model is None or model == NO_MODEL:
            in_columns = self.probabilities is not None or self.answers is not None
            source = "columns" if in_columns and model is None else "none"
        elif isinstance(model, Engine):
            source, orders = model.as_source, orders or model.orders
        elif isinstance(model, Server):
            source, orders = model.source, orders or model.usual_orders
        else:
            check_model(model)
            own = self.revision, self.backend, self.dtype, self.budget, self.cluster
            source = Checkpoint(model, None, *own).source
        return Job(
            self.data,
            self._specs(),
            self,
            source,
            replace(settings, orders=orders),
            self._checked("limit"),
            self.name,
            self.credit,
            self.calibrators or {},
            self.metrics or {},
        )

    def _checked(self, name: str) -> Any:
        """Unlike a config file, Python can say exactly which type it means."""
        value = getattr(self, name)
        try:
            plain = value.item() if hasattr(value, "item") else value  # From NumPy.
            return _validator(name).validate_python(plain, strict=True)
        except ValidationError as error:
            allowed = (each["msg"].removeprefix("Input should be ") for each in error.errors())
            should = ", or ".join(dict.fromkeys(allowed))
            raise OtsError(f"{name} is {value!r}. It should be {should}.") from None

    def _specs(self) -> dict[str, QuestionSpec]:
        questions = parse_labelled_questions(self.questions)
        by_label = {name: self._by_label(name, list(questions)) for name in _BY_LABEL}
        return {
            label: QuestionSpec.of(
                question,
                label,
                labels_are=self._checked("labels_are"),
                **{name: given.get(label) for name, given in by_label.items()},
            )
            for label, question in questions.items()
        }

    def _by_label(self, keyword: str, labels: list[str]) -> Mapping[str, Any]:
        given, meaning = getattr(self, keyword), _BY_LABEL[keyword]
        is_bare = len(labels) == 1 and keyword != "options" and not isinstance(given, Mapping)
        if given is None or is_bare:
            given = dict.fromkeys(labels, given)
        if not isinstance(given, Mapping) or given.keys() - set(labels):
            raise OtsError(f"{keyword} maps the label columns {labels} to {meaning}.")
        for columns in given.values() if meaning == _COLUMNS else ():
            names = columns if isinstance(columns, list | tuple) else [columns]
            if not all(isinstance(name, str | int | None) for name in names):
                raise OtsError(
                    f"{keyword} holds a {type(columns).__name__} in place of columns' names.",
                    "Put the values in the table, and give the names of their columns.",
                )
        return given


_COLUMNS = "a column, or a list of columns"
_BY_LABEL = dict.fromkeys(["answers", "confidence", "raters"], _COLUMNS) | {
    "probabilities": "a noul's P(yes) column, or to each option's column: "
    '{"refund": "p_refund", "team": {"billing": "p_billing", ...}}',
    "options": 'a noul\'s two labels, the one for no first: {"refund": ["nein", "ja"]}',
}


@cache
def _validator(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(Call, include_extras=True)[name])


def taking(
    call: Callable[_Keywords, _Call],
) -> Callable[[Callable[[_Call], _Result]], Callable[_Keywords, _Result]]:
    """Turn a function of a `call` into a public one, which takes the call's own arguments."""

    def decorate(work: Callable[[_Call], _Result]) -> Callable[_Keywords, _Result]:
        keywords = signature(call).replace(return_annotation=signature(work).return_annotation)

        @wraps(work)
        def public(*arguments: _Keywords.args, **named: _Keywords.kwargs) -> _Result:
            keywords.bind(*arguments, **named)  # Its TypeError names no internal function.
            with worded_for("evaluate"):
                return work(call(*arguments, **named))

        vars(public)["__signature__"] = keywords  # For help() and notebooks.
        return public

    return decorate


@taking(Call)
def evaluate(call: Call) -> Evaluation:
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
    return run(call.job())


def run(job: Job) -> Evaluation:
    tasks = with_examples(job.load(), job.settings)
    for task in tasks.values():
        check_can_fit(task)
    check_tasks(job, tasks)
    with job.featurizer() as featurizer:
        gathered, finished = gather(job, tasks, featurizer), {}
        for key, spec in job.specs.items():
            if spec.is_multi:
                own = [each for each in gathered.values() if each.task.spec.label[0] in spec.label]
                finished[key] = study_labels(own, spec, job)
            else:
                finished[key] = study(gathered[key], job, featurizer)
    rules = [rule for each in finished.values() for rule in each.rules]
    return Evaluation(finished, as_calibration(next(iter(gathered.values())), rules), job)
