"""Find the model that a calibration was fitted on, and open a predictor with it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import fspath
from typing import Any, Literal, TypedDict

from ots.backends.models import ModelIdentity
from ots.batch import Example
from ots.engine import Engine
from ots.errors import OtsError
from ots.prompting.budget import Budget
from ots.prompting.prompt import CONTENT_FREE_STATE
from ots.rules.featurizer import Featurizer
from ots.rules.file import Calibration
from ots.rules.matching import check_compatible, find_fitted, head_warning
from ots.rules.predictor import Predictor
from ots.settings import Folder, Settings
from ots.sources.choosing import Server, check_model
from ots.sources.cluster import Cluster, local_source
from ots.sources.local import DEFAULT_BUDGET
from ots.sources.source import NO_MODEL, Source, kind_of
from ots.tables.spec import QuestionSpec

_log = logging.getLogger(__name__)
_OF_SERVER = ("concurrency", "timeout")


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


@contextmanager
def open_predictor(
    calibration: Calibration, specs: Sequence[QuestionSpec], options: ModelOptions
) -> Iterator[Predictor]:
    if unknown := options.keys() - ModelOptions.__annotations__.keys():
        raise OtsError(f"There is no keyword {min(unknown)!r}. See docs/backlog.md.")
    rules, source = [each.saved_rule for each in specs], None
    if any(rule.reads_model for rule in rules) and (source := _source(calibration.model, options)):
        check_compatible(calibration, source.identity, calibration.orders)
        for text in filter(None, {head_warning(rule.head, source.identity) for rule in rules}):
            _log.warning("%s", text)
    with Featurizer(source, options.get("cache_dir", Settings.cache_dir)) as featurizer:
        if featurizer.model and kind_of(calibration.model) == "server":
            # A fit stored its answer to an empty document, which the server must give again.
            empty = Example(CONTENT_FREE_STATE, place="an empty document")
            items = [rule.recipe(calibration.orders).item(empty) for rule in rules]
            featurizer.model.look_up(items)
        yield Predictor(rules, calibration.orders, featurizer)


def _source(fitted: ModelIdentity, options: ModelOptions) -> Source | None:
    kind, model, url = kind_of(fitted), options.get("model"), options.get("url")
    if kind == "columns" and (model or url):
        raise OtsError(
            "The calibration was fitted on columns of probabilities, and holds for no model. "
            "Leave the model out, and keep those columns in the file."
        )
    if kind not in ("local", "server"):
        if url or model not in (None, NO_MODEL):
            raise OtsError(
                f"The calibration was made with the encoder {fitted.name} alone, and reads no "
                "language model. Leave the model out."
            )
        return None
    if isinstance(model, Engine):
        return model.as_source()
    if isinstance(model, Server):  # Where it is unfit for the calibration, the check says why.
        return _server(fitted, model) if kind == "server" else model.source()
    if model is not None:
        check_model(model)
    if kind == "server":
        limits: dict[str, Any] = {key: value for key, value in options.items() if key in _OF_SERVER}
        return _server(fitted, Server(url or "", fspath(model) if model else None, **limits))
    if url:
        raise OtsError(
            f"The calibration was fitted on the local model {fitted.name}, and does not hold "
            "for a server's answers. Leave out the URL, or fit one on that server."
        )
    name = fspath(model or fitted.name)
    try:
        found = find_fitted(fitted, name, None, options.get("backend"), options.get("dtype"))
    except OtsError as error:
        if model or fitted.revision:
            raise
        raise OtsError(
            f"{error.cause} The calibration was fitted on the folder {fitted.name}.",
            "Say where that is now with {model}.",
        ) from None
    return local_source(found, None, options.get("budget", DEFAULT_BUDGET), options.get("cluster"))


def _server(fitted: ModelIdentity, given: Server) -> Source:
    """A file that came from somebody else must not decide where documents and a key are sent."""
    name, _, fitted_at = fitted.name.rpartition(" at ")
    if not given.url:
        raise OtsError(
            f"The calibration was fitted on {name}, from the server at {fitted_at}.",
            "Give that server's URL with {url}.",
        )
    protocol: Literal["openai", "http"] = "http" if fitted.backend == "http" else "openai"
    own = replace(given, name=given.name or name, protocol=protocol, revision=fitted.revision)
    return own.source()
