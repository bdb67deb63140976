"""Documents, or another system's probabilities -> each question's decisions."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from os import PathLike
from typing import NamedTuple, Self, TypedDict

import numpy as np

from ots.arrays import Floats
from ots.backends.models import ModelIdentity
from ots.engine import Engine
from ots.errors import OtsError
from ots.jobs.backlog.subjects import Subject
from ots.jobs.evaluate.checks import check_model
from ots.questions import Content, canonical_order, option_names
from ots.reading.budget import Budget
from ots.reading.readout import Item
from ots.rules.encoders import check_encoder
from ots.rules.file import Calibration
from ots.rules.heads import SourceName
from ots.rules.matching import COLUMNS, check_compatible, head_warning
from ots.sources.choosing import source_for
from ots.sources.cluster import Cluster
from ots.sources.collect import Collected, Collector
from ots.sources.encoder import EncoderSource
from ots.sources.local import DEFAULT_BUDGET, LocalSource
from ots.sources.source import Source

_log = logging.getLogger(__name__)

Folder = str | PathLike[str]


class Reading(TypedDict, total=False):
    """Where the model is, and how to run it. What is left out comes from the calibration."""

    model: Folder | Engine | None
    url: str | None
    backend: str | None
    dtype: str | None
    cache_dir: Folder
    budget: Budget
    cluster: Cluster | None
    concurrency: int
    timeout: float


class Case(NamedTuple):
    """One question about one row."""

    place: str
    document: Content
    probabilities: tuple[float, ...] | None


class Answers(NamedTuple):
    """A row for each case. Options are indices, as the question lists them."""

    probabilities: Floats
    picks: np.ndarray
    automated: np.ndarray
    shortlists: list[list[int]] | None
    tokens: list[int | None]
    unreadable: dict[int, str]  # These rows' other values mean nothing.


def needs_documents(calibration: Calibration, subjects: Sequence[Subject]) -> bool:
    return calibration.model.backend != COLUMNS or any(each.rule.head for each in subjects)


class Answerer:
    """The model and the encoders stay up from one `answer` to the next."""

    def __init__(
        self, calibration: Calibration, subjects: Sequence[Subject], reading: Reading
    ) -> None:
        if unknown := reading.keys() - Reading.__annotations__.keys():
            raise OtsError(f"There is no keyword {min(unknown)!r}. See docs/backlog.md.")
        self._subjects, self._orders, self._open = subjects, calibration.orders, ExitStack()
        cache_dir = reading.get("cache_dir", ".ots_cache")
        self._model: Collector | None = None
        if calibration.model.backend != COLUMNS:
            source = _source(calibration.model, reading)
            check_compatible(calibration, source.identity, calibration.orders)
            for text in {head_warning(each.rule.head, source.identity) for each in subjects}:
                if text:
                    _log.warning("%s", text)
            self._model = self._open.enter_context(Collector(source, cache_dir))
        elif reading.get("model") or reading.get("url"):
            raise OtsError(
                "The calibration was fitted on columns of probabilities, and holds for no model. "
                "Leave the model out, and keep those columns in the file."
            )
        self._encoders = {}
        for used in {each.rule.head.encoder for each in subjects if each.rule.head}:
            if used:
                encoder = EncoderSource(used.name, used.revision)
                check_encoder(used, encoder.identity.weights)
                self._encoders[used] = self._open.enter_context(Collector(encoder, cache_dir))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def answer(
        self, cases: Sequence[Sequence[Case]], what: str, advance: Callable[[int], object]
    ) -> list[Answers]:
        """`cases` has a list for each subject. A document is encoded once for all its questions."""
        items = [
            [
                each.rule.reading(Item(case.document, each.question, self._orders, case.place))
                for case in own
            ]
            for each, own in zip(self._subjects, cases, strict=True)
        ]
        flat, read = [item for own in items for item in own], None
        if self._model and flat:
            read = self._model.collect(flat, what, progress=advance, skip_unreadable=True)
        answers, start = [], 0
        for subject, own, own_items in zip(self._subjects, cases, items, strict=True):
            part = read.take(slice(start, start := start + len(own))) if read else None
            answers.append(self._decide(subject, own, own_items, part, what))
            if not read:
                advance(len(own))
        return answers

    def _decide(
        self,
        subject: Subject,
        cases: Sequence[Case],
        items: list[Item],
        read: Collected | None,
        what: str,
    ) -> Answers:
        rule, written = subject.rule, option_names(subject.question)
        rows, unreadable = len(cases), read.unreadable if read else {}
        if len(unreadable) == rows:
            nothing = np.zeros(rows, int)
            shares = np.zeros((rows, len(written)))
            return Answers(shares, nothing, nothing > 0, [[]] * rows, [None] * rows, unreadable)

        features: dict[SourceName, np.ndarray] = {}
        if read:
            logprobs = np.array([each.logprobs for each in read.readouts])
            if read.states is not None:
                features["states"] = read.states
        else:
            with np.errstate(divide="ignore"):
                logprobs = np.log([case.probabilities or () for case in cases])
        if rule.head and rule.head.encoder:
            vectors = self._encoders[rule.head.encoder].collect(items, what, progress=False).states
            assert vectors is not None
            features["encoder"] = vectors

        # In canonical order, as the server decides: ties and rounding then fall the same way.
        order = canonical_order(subject.question)
        decided = rule.decide(logprobs[:, order], [written[at] for at in order], features)
        index = {name: at for at, name in enumerate(written)}
        return Answers(
            decided.probabilities[:, np.argsort(order)],
            np.array([index[name] for name in decided.answers]),
            np.zeros(rows, bool) if decided.automatable is None else decided.automatable,
            None
            if decided.shortlists is None
            else [[index[name] for name in names] for names in decided.shortlists],
            [each.state_tokens for each in read.readouts] if read else [None] * rows,
            unreadable,
        )


def _source(fitted: ModelIdentity, reading: Reading) -> Source:
    model = reading.get("model")
    if isinstance(model, Engine):
        return LocalSource.borrowing(model._reader)
    if model is not None:
        check_model(model)

    def source(backend: str, dtype: str) -> Source:
        return source_for(
            fitted,
            model=model,
            url=reading.get("url"),
            backend=backend,
            dtype=dtype,
            budget=reading.get("budget", DEFAULT_BUDGET),
            cluster=reading.get("cluster"),
            concurrency=reading.get("concurrency", 4),
            timeout=reading.get("timeout", 60),
        )

    backend, dtype = reading.get("backend"), reading.get("dtype")
    try:
        found = source(backend or "auto", dtype or "auto")
    except OtsError as error:
        if model or reading.get("url") or fitted.revision or fitted.device == "remote":
            raise
        raise OtsError(
            f"{error} The calibration was fitted on the folder {fitted.name}: say where that is "
            "now with --model (model= in Python)."
        ) from None
    if fitted.device == "remote":
        return found
    # What was certified is what runs, unless this machine would only emulate it.
    if not backend and found.identity.backend != fitted.backend:
        with suppress(OtsError):  # It is not installed.
            if (own := source(fitted.backend, dtype or "auto")).identity.device == fitted.device:
                found = own
    here = found.identity
    if not dtype and here.dtype != fitted.dtype and _runs_well(fitted.dtype, here):
        return source(here.backend, fitted.dtype)
    return found


def _runs_well(dtype: str, automatic: ModelIdentity) -> bool:
    """For a dtype other than the one that `auto` chose."""
    return (
        dtype == "float32"
        or automatic.device == "metal"
        or (automatic.device, dtype) == ("cuda", "float16")
    )
