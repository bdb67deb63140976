"""Seconds to read one new row, with the models loaded and nothing stored."""

import tempfile
from contextlib import closing
from functools import cache

from benchmarks.simulation.draws import Pool
from benchmarks.simulation.public import MODEL
from benchmarks.timing import timed
from ots.prompting.readout import Extent, Item, Wants
from ots.rules.rule import Rule
from ots.sources.choosing import Checkpoint
from ots.sources.collect import Collector
from ots.sources.local import EncoderSource
from ots.sources.source import Source

_MODEL_ROWS = 100
_WARM_UP_ROWS = 4


def seconds_to_read(source: Source, items: list[Item]) -> float:
    """The first few items load the model, and are not timed."""
    with closing(source), tempfile.TemporaryDirectory() as store:
        collector, later = Collector(source, store), items[_WARM_UP_ROWS:]
        collector.collect(items[:_WARM_UP_ROWS], "the first rows", progress=False)

        def job() -> None:
            collector.collect(later, "the timed rows", progress=False)

        return timed(job)[0] / len(later)


class RowTimes:
    """For one set's test rows. Each way of reading them is timed once."""

    def __init__(self, test: Pool, encoder: str) -> None:
        self._items = [Item(text, test.question) for text in test.texts]
        self.encoder = seconds_to_read(EncoderSource(encoder), self._items)
        self._model = cache(self._time_model)

    def of(self, rule: Rule, *, has_model: bool) -> float:
        seconds = self.encoder if rule.encoder else 0.0
        if has_model and rule.reads_model:
            asked = rule.recipe("balanced")
            seconds += self._model(asked.wants, asked.extent)
        return seconds

    def _time_model(self, wants: Wants, extent: Extent) -> float:
        items = [item._replace(wants=wants, extent=extent) for item in self._items[:_MODEL_ROWS]]
        return seconds_to_read(Checkpoint(MODEL).source(), items)
