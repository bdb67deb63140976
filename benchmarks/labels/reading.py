"""Read a set's rows with the model and the encoder, through the store, and time a row of each."""

import tempfile
import time
from dataclasses import replace
from typing import NamedTuple

from benchmarks.labels.sets import TEST_ROWS, LabelledSet
from ots.jobs.evaluate.evidence import Evidence, add_encoder, from_model
from ots.reading.prompt import is_long_list
from ots.sources.collect import Collector
from ots.sources.encoder import EncoderSource
from ots.sources.local import LocalSource
from ots.sources.source import Source

_WARMING_ROWS, _TIMED_ROWS = 2, 32


class Reading(NamedTuple):
    evidence: Evidence
    row_seconds: float


class Readings(NamedTuple):
    logits: Reading  # A long list's stop at the smallest size, for they take far longer.
    states: Reading
    with_encoder: Reading


def _row_seconds(source: Source, evidence: Evidence) -> float:
    """In a store of its own, so that a resumed run measures the same."""
    items = evidence.task.items(evidence.first.orders, evidence.first.wants)
    with tempfile.TemporaryDirectory() as empty:
        collector = Collector(source, empty)
        collector.collect(items[:_WARMING_ROWS], "warming", "new", progress=False)
        started = time.perf_counter()
        collector.collect(items[-_TIMED_ROWS:], "timing", "new", progress=False)
        return (time.perf_counter() - started) / _TIMED_ROWS


def read(labelled: LabelledSet, model: str, encoder: str, cache_dir: str) -> Readings:
    task, source, embedder = labelled.task, LocalSource(model), EncoderSource(encoder)
    long_list = is_long_list(task.examples[0].question)
    with Collector(source, cache_dir) as collector:
        found = from_model({"": task}, collector, "balanced", "only" if long_list else "always")[""]
        logits = states = Reading(found, _row_seconds(source, found))
        if long_list:
            fewer = replace(task, examples=task.examples[: TEST_ROWS + min(labelled.sizes)])
            found = from_model({"": fewer}, collector, "balanced", "never")[""]
            logits = Reading(found, _row_seconds(source, found))
    own = states.evidence
    both = replace(own)
    with Collector(embedder, cache_dir) as collector:
        add_encoder([both], collector)
        seconds = states.row_seconds + _row_seconds(embedder, both)
    return Readings(logits, states, Reading(both, seconds))
