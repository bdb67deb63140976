"""A table with a column to finish: read it, open its journal, and write it back filled in."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from ots.batch import NO_LABEL, Example
from ots.errors import OtsError
from ots.jobs.evaluate.evidence import Evidence, choose_encoder, gather
from ots.jobs.evaluate.job import Job, check_tasks, promise_for
from ots.jobs.label.journal import Journal
from ots.jobs.label.labels import Documents
from ots.jobs.label.loop import Loop
from ots.learn.quick import QuickLearner
from ots.questions import as_text
from ots.rules.featurizer import Featurizer
from ots.settings import Settings
from ots.tables.cells import as_typed, label_text
from ots.tables.columns import SAMPLE_AT
from ots.tables.load import read_tasks
from ots.tables.rows import Rows
from ots.tables.schema import LabelSchema, Options
from ots.tables.task import Task
from ots.tables.write import Destination, check_new_columns, write_rows

_log = logging.getLogger(__name__)
JOURNAL_SUFFIX = ".labels.sqlite"


class Column:
    """With `open_ended`, the job's question stands in for a choice that has no classes yet."""

    def __init__(self, job: Job, *, open_ended: bool = False) -> None:
        (self.name, spec), *others = job.specs.items()
        if others or spec.is_multi:
            raise OtsError("One column is finished at a time. Give one noul, choice or score.")
        has_vectors = job.fields.document_at and (job.encoder or job.has_model)
        if spec.given or not has_vectors or job.settings.head == "never":
            raise OtsError("A head must learn from the documents.", "Name {state} and {encoder}.")
        if spec.raters or job.limit or job.settings.examples or job.calibrators or job.metrics:
            raise OtsError("Leave out raters, limit, examples, calibrators and metrics.")
        optional = [SAMPLE_AT, spec.label_at]
        self.source = Rows(job.data, job.fields, [*spec.columns, SAMPLE_AT], optional, whole=True)
        self._added = f"{self.name}_final", f"{self.name}_by"
        check_new_columns(self.source, self._added)
        self.job, self.rows, self.notice = job, list(self.source), ""
        (task,) = read_tasks(self.source, job.specs, keep_unlabelled=True).values()
        check_tasks(job, {self.name: task})
        assert task.schema and task.only_question
        self.task, self.instructions = task, as_text(task.only_question.instructions)
        schema = LabelSchema("choice", Options.of([])) if open_ended else task.schema
        if task.type == "score" and not schema.options.has_numbers and schema.find("1") is None:
            schema = LabelSchema("score", schema.options, 0)  # As `Score` counts its levels.
        self.documents = Documents(task.texts, task.labels, schema)
        # A frame has no place, so it is known by its rows.
        file = self.source.path or Path(f"{self.documents.digest[:12]}.csv")
        self.usual_output = file.with_stem(file.stem + "-" + re.sub(r"[^-\w]+", "_", self.name))

    def shown(self, document: int) -> Example:
        return self.task.examples[int(self.documents.shown_by[document])]

    @contextmanager
    def open(self, path: Path) -> Iterator[Loop]:
        settings = self.job.settings
        if not isinstance(settings.miss, str | float):
            limits = promise_for(self.task, settings).miss_limits(self.task.options[0]).tolist()
            named = zip(self.documents.schema.names, limits, strict=True)
            settings = replace(settings, miss={name: limit for name, limit in named if limit < 1})
        with Journal.open(path.expanduser()) as journal:
            self._match(journal)
            yield Loop(self.documents, journal, settings, self._learner)

    def _match(self, journal: Journal) -> None:
        """Refuse a journal of other work. A choice's options may change, since they go by name."""
        schema, entries = self.documents.schema, journal.entries
        levels = schema.names if schema.type == "score" else []
        question = as_text([self.name, schema.type, self.instructions, *levels])
        kept = len(entries.keys() & set(self.documents.keys))
        if entries and not (kept and journal.about["question"] == question):
            raise OtsError(
                f"The journal {journal.name} is of other work. It answers "
                f"{journal.about['question']}, for {kept:,} of these documents.",
                "Ask the same question of the same rows, or name another journal with {journal}.",
            )
        if entries and journal.about["rows"] != self.documents.digest:
            self.notice = (
                f"The rows of {self.source.name} have changed since the journal was last used. Its "
                f"labels fit {kept:,} of their {len(entries):,} documents. Any check starts anew."
            )
            _log.warning("%s", self.notice)
        journal.note("question", question)
        journal.note("rows", self.documents.digest)

    def read(self, task: Task) -> tuple[Evidence, Settings]:
        """A local model skips the options, which is faster, and lets a class be added."""
        settings = replace(self.job.settings, effort="full")
        source = self.job.model() if callable(self.job.model) else None
        if source and "states" in source.gives:
            settings = replace(settings, head="always" if settings.head == "always" else "only")
        elif source and not self.job.encoder:  # A server gives no vectors.
            settings = replace(settings, encoder=choose_encoder(self.job, [task])[0])
        with Featurizer(source, settings.cache_dir) as featurizer:
            gathered = gather(replace(self.job, settings=settings), {self.name: task}, featurizer)
        return gathered[self.name], settings

    def _learner(self) -> QuickLearner:
        rows = self.read(self.task.take(self.documents.shown_by))[0].dataset
        return QuickLearner(rows.features, rows.option_features)

    def final_schema(self, loop: Loop) -> LabelSchema:
        """With the added classes. It writes a label as the file does, or else as it was given."""
        schema, known = deepcopy(self.documents.schema), loop.known
        pairs, types = list(enumerate(schema.written.values())), self.source.types_in(self.name)
        if not self.documents.given_rows.any():
            given = [(known.labels[at], each.label) for at, each in known.entries.items()]
            types = {type(label) for _, label in given} - {type(None)}
            pairs = [(at, as_typed(it)) for at, it in given if at >= 0 and schema.type != "choice"]
            if schema.names == ["no", "yes"] and types and str not in types:  # One may be unused.
                pairs = list(enumerate(["false", "true"] if types == {bool} else ["0", "1"]))
        if known.classes != schema.names:
            options = {name: schema.options.described.get(name) for name in known.classes}
            schema = LabelSchema("choice", Options.of(options))
        schema.write_like(pairs, types)
        return schema

    def filled(self, loop: Loop) -> tuple[dict[str, type], list[list[Any]]]:
        """The added columns' types, and each row's cells. A row without a document stays open."""
        with loop.lock:
            schema, labels, answers = self.final_schema(loop), loop.known.labels, loop.answers
        words, label_at = schema.values(set()), self.task.spec.label_at
        given = (schema.find(label_text(row.values.get(label_at))) for row in self.rows)
        found = [(NO_LABEL if at is None else at, "person") for at in given]
        for row, at in zip(self.task.examples, self.documents.of_row, strict=True):
            label = labels[at] if row.label is None else row.label
            found[row.row] = (answers[at], "model") if label == NO_LABEL else (label, "person")
        cells = [[words[at], by] if at != NO_LABEL else [None, None] for at, by in found]
        return dict(zip(self._added, [type(words[0]) if words else str, str], strict=True)), cells

    def write(self, loop: Loop, output: Destination) -> None:
        types, cells = self.filled(loop)
        with write_rows(output, self.source, types) as write:
            for row, added in zip(self.rows, cells, strict=True):
                write([*row.cells, *added])
