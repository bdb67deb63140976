"""Read a set's rows with the model and the encoder, through the store, as a run does."""

from benchmarks.labels.sets import LabelledSet
from benchmarks.simulation.draws import Pool
from benchmarks.simulation.public import MODEL, Data
from ots.jobs.evaluate.evidence import add_encoder, from_model
from ots.questions import as_text
from ots.reading.prompt import is_long_list
from ots.sources.collect import Collector
from ots.sources.encoder import EncoderSource
from ots.sources.local import LocalSource
from ots.tables.asked import Asked
from ots.tables.fields import Fields
from ots.tables.load import load_tasks


def read(labelled: LabelledSet, data: Data) -> dict[str, Pool]:
    """By question. A long list's logits take seconds a row, so it is read with head=only."""
    asked = {column: Asked.of(question, column) for column, question in labelled.questions.items()}
    tasks = load_tasks(labelled.rows, asked, Fields(), name=", ".join(asked))
    long_list = any(map(is_long_list, labelled.questions.values()))
    with Collector(LocalSource(MODEL), data.cache_dir) as collector:
        found = from_model(tasks, collector, "balanced", "only" if long_list else "always")
    with Collector(EncoderSource(data.encoder), data.cache_dir) as collector:
        add_encoder(list(found.values()), collector)
    return {
        column: Pool(
            labelled.questions[column],
            [as_text(row.document) for row in evidence.task.examples],
            evidence.dataset.labels,
            dict(evidence.dataset.features),
            dict(evidence.dataset.option_features),
        )
        for column, evidence in found.items()
    }
