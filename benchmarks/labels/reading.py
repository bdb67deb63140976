"""Read a set's rows with the model and the encoder, through the store, as a run does."""

from benchmarks.labels.sets import LabelledSet
from benchmarks.simulation.draws import Pool
from benchmarks.simulation.public import MODEL, Data
from ots.jobs.evaluate.evidence import add_encoder, from_model
from ots.prompting.prompt import is_long_list
from ots.questions import as_text
from ots.rules.featurizer import Featurizer, find_encoder
from ots.settings import Settings
from ots.sources.choosing import Checkpoint
from ots.tables.columns import Fields
from ots.tables.load import load_tasks
from ots.tables.spec import QuestionSpec


def read(labelled: LabelledSet, data: Data) -> dict[str, Pool]:
    """By question. A long list's logits take seconds a row, so it is read with head=only."""
    asked = {
        column: QuestionSpec.of(question, column) for column, question in labelled.questions.items()
    }
    tasks = load_tasks(labelled.rows, asked, Fields(), name=", ".join(asked))
    long_list = any(map(is_long_list, labelled.questions.values()))
    with Featurizer(Checkpoint(MODEL).source(), data.cache_dir) as featurizer:
        settings = Settings(head="only" if long_list else "always", effort="full")
        found = from_model(tasks, featurizer, settings)
        add_encoder(list(found.values()), featurizer, find_encoder(data.encoder), is_alone=False)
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
