"""Documents, or another system's probabilities -> each question's decisions."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import compress
from os import PathLike
from typing import Self, TypedDict

from ots.backends.models import ModelIdentity
from ots.engine import Engine
from ots.errors import OtsError
from ots.jobs.backlog.subjects import Subject
from ots.reading.budget import Budget
from ots.rules.file import Calibration
from ots.rules.matching import check_compatible, dtype_for, head_warning
from ots.rules.predictor import Cases, Prediction, Predictor
from ots.rules.rule import Rule
from ots.sources.choosing import Server, check_model, source_for
from ots.sources.cluster import Cluster
from ots.sources.collect import Collector
from ots.sources.kinds import NO_MODEL, kind_of
from ots.sources.local import DEFAULT_BUDGET
from ots.sources.progress import Progress
from ots.sources.source import Source

_log = logging.getLogger(__name__)

Folder = str | PathLike[str]
CACHE_DIR = ".ots_cache"


class ModelOptions(TypedDict, total=False):
    """Where the model is, and how to run it. What is left out comes from the calibration."""

    model: Folder | Engine | Server | None
    url: str | None
    backend: str | None
    dtype: str | None
    cache_dir: Folder
    budget: Budget
    cluster: Cluster | None
    concurrency: int
    timeout: float


def needs_documents(calibration: Calibration, subjects: Sequence[Subject]) -> bool:
    return kind_of(calibration.model) != "columns" or any(each.rule.encoder for each in subjects)


class Answerer:
    """A predictor with the calibration's model, which stays up from one `answer` to the next."""

    def __init__(
        self,
        calibration: Calibration,
        subjects: Sequence[Subject],
        options: ModelOptions,
        open_source: Callable[[], Source] | None = None,
    ) -> None:
        """`open_source` gives the model that has just been fitted, so none is looked for."""
        if unknown := options.keys() - ModelOptions.__annotations__.keys():
            raise OtsError(f"There is no keyword {min(unknown)!r}. See docs/backlog.md.")
        self._open = ExitStack()
        self.cache_dir = cache_dir = options.get("cache_dir", CACHE_DIR)
        self._model: Collector | None = None
        self._rules = rules = [each.rule for each in subjects]
        self._faster = _shortcuts(calibration, rules)
        needs_model = any(rule.reads_model for rule in rules)
        find_source = open_source or partial(_model_source, calibration, options)
        if needs_model and (source := find_source()):
            check_compatible(calibration, source.identity, calibration.orders)
            for text in {head_warning(each.rule.head, source.identity) for each in subjects}:
                if text:
                    _log.warning("%s", text)
            self._model = self._open.enter_context(Collector(source, cache_dir))
        self._predictor = self._open.enter_context(Predictor(rules, calibration.orders, cache_dir))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def progress(self, rows: Sequence[int], title: str) -> Progress:
        """For so many rows of each question."""
        is_slow = self._model or any(rule.encoder for rule in self._rules)
        return Progress(self.timed(rows), title, "answer", self._faster, delay=0 if is_slow else 2)

    def timed(self, rows: Sequence[int]) -> int:
        """Of so many rows of each question, those that the slowest source reads."""
        if self._model:
            counted = [rule.reads_model for rule in self._rules]
        else:
            counted = [rule.encoder is not None for rule in self._rules]
        return sum(compress(rows, counted)) if any(counted) else sum(rows)

    def answer(self, asked: Sequence[Cases], what: str, progress: Progress) -> list[Prediction]:
        if self._model:
            read = partial(
                self._model.collect_each, what=what, progress=progress, skip_unreadable=True
            )
            return self._predictor.decide(asked, read)
        predictions = self._predictor.decide(asked, None, progress)
        if not any(rule.encoder for rule in self._rules):
            progress.advance(sum(len(cases.places) for cases in asked))
        return predictions


def _shortcuts(calibration: Calibration, rules: Sequence[Rule]) -> list[str]:
    """What would make a long prediction several times shorter."""
    if kind_of(calibration.model) not in ("local", "server"):
        return []
    if kind_of(calibration.model) == "local" and not all(rule.extent for rule in rules):
        return [
            "A calibration that is fitted with {refit_head=auto} and {refit_effort=auto} runs only "
            "as much of the model as a question needs, which is often several times less."
        ]
    if not any(rule.reads_model for rule in rules):
        return []
    return [
        "A calibration that is fitted with {refit_model=none} is many times as fast, but may "
        "automate less."
    ]


def _model_source(calibration: Calibration, options: ModelOptions) -> Source | None:
    kind, model = kind_of(calibration.model), options.get("model")
    if kind in ("local", "server"):
        return _source(calibration.model, options)
    if kind == "columns" and (model or options.get("url")):
        raise OtsError(
            "The calibration was fitted on columns of probabilities, and holds for no model. "
            "Leave the model out, and keep those columns in the file."
        )
    if options.get("url") or model not in (None, NO_MODEL):
        raise OtsError(
            f"The calibration was made with the encoder {calibration.model.name} alone, and reads "
            "no language model. Leave the model out."
        )
    return None


def _source(fitted: ModelIdentity, options: ModelOptions) -> Source:
    model = options.get("model")
    if isinstance(model, Engine):
        return model.as_source()
    if isinstance(model, Server):
        if kind_of(fitted) != "server":
            return model.source()  # The check of the calibration says why it does not fit.
        # The calibration knows the name, the protocol and the revision that it was fitted with.
        return source_for(
            fitted,
            model=model.name,
            url=model.url,
            concurrency=model.concurrency,
            timeout=model.timeout,
        )
    if model is not None:
        check_model(model)

    def source(backend: str, dtype: str) -> Source:
        return source_for(
            fitted,
            model=model,
            url=options.get("url"),
            backend=backend,
            dtype=dtype,
            budget=options.get("budget", DEFAULT_BUDGET),
            cluster=options.get("cluster"),
            concurrency=options.get("concurrency", 4),
            timeout=options.get("timeout", 60),
        )

    backend, dtype = options.get("backend"), options.get("dtype")
    try:
        found = source(backend or "auto", dtype or "auto")
    except OtsError as error:
        if model or options.get("url") or fitted.revision or kind_of(fitted) == "server":
            raise
        raise OtsError(
            f"{error.cause} The calibration was fitted on the folder {fitted.name}.",
            "Say where that is now with {model}.",
        ) from None
    if kind_of(fitted) == "server":
        return found
    if not backend and found.identity.backend != fitted.backend:
        with suppress(OtsError):  # It is not installed.
            if (own := source(fitted.backend, dtype or "auto")).identity.device == fitted.device:
                found = own
    here = found.identity
    if not dtype and (own_dtype := dtype_for(fitted, here)) != here.dtype:
        return source(here.backend, own_dtype)
    return found
