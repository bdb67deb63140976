"""A table with a column to finish: read it, open its journal, and write it back filled in."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ots.batch import NO_LABEL
from ots.errors import OtsError
from ots.jobs.evaluate.evidence import Evidence, gather
from ots.jobs.evaluate.job import AUTO_ENCODER, Job, check_tasks
from ots.jobs.evaluate.promising import promise_for
from ots.jobs.label.documents import Documents
from ots.jobs.label.journal import Journal
from ots.jobs.label.loop import Loop
from ots.jobs.picks import key_of
from ots.learn.quick import QuickLearner
from ots.questions import Score, as_text
from ots.rules.featurizer import Featurizer
from ots.rules.promises import Promise
from ots.tables.cells import INTEGER, label_text
from ots.tables.columns import SAMPLE_AT
from ots.tables.load import read_tasks
from ots.tables.rows import Rows
from ots.tables.schema import LabelSchema, Options
from ots.tables.task import Task
from ots.tables.write import Destination, check_new_columns, write_rows

_log = logging.getLogger(__name__)
PERSON, MODEL = "person", "model"
JOURNAL_SUFFIX = ".labels.sqlite"


def output_beside(file: Path, column: str) -> Path:
    return file.with_stem(file.stem + "-" + re.sub(r"[^-\w]+", "_", column))


class Column:
    """With `open_ended`, the job's question is a stand-in for a choice that has no classes yet."""

    def __init__(self, job: Job, *, open_ended: bool = False) -> None:
        _check_job(job)
        ((self.name, spec),) = job.specs.items()
        optional = [SAMPLE_AT, spec.label_at]
        self.source = Rows(job.data, job.fields, [*spec.columns, SAMPLE_AT], optional, whole=True)
        check_new_columns(self.source, [f"{self.name}_final", f"{self.name}_by"])
        self.rows = list(self.source)
        (task,) = read_tasks(self.source, job.specs, keep_unlabelled=True).values()
        self.job, self.task = job, replace(task, name=Path(task.name).stem)
        assert task.schema and task.only_question
        self.instructions = as_text(task.only_question.instructions)
        self.schema = LabelSchema("choice", Options.of([])) if open_ended else task.schema
        if (
            task.type == "score"
            and not self.schema.options.has_numbers
            and not self.schema.find("1")
        ):
            self.schema = _counting_from_zero(self.schema)
        self.documents = Documents.of(task.texts, task.labels, self.schema.names)
        check_tasks(
            replace(job, settings=replace(job.settings, miss=self._miss)), {self.name: task}
        )

    @property
    def _miss(self) -> Any:
        """The loop itself sees to auto, once there are labels."""
        settings = self.job.settings
        return 1.0 if settings.miss == "auto" else settings.miss

    @property
    def usual_journal(self) -> Path:
        """Where the command would put it. A frame has no place, so it is known by its rows."""
        file = self.source.path or Path(key_of(self.documents.digest, self._question)[:12] + ".csv")
        return output_beside(file, self.name).with_suffix(JOURNAL_SUFFIX)

    @property
    def _question(self) -> str:
        """A choice's options may change, since its labels are kept by name."""
        levels = self.schema.names if isinstance(self.task.only_question, Score) else []
        return as_text([self.name, self.schema.type, self.instructions, levels])

    @contextmanager
    def open(self, path: Path) -> Iterator[Loop]:
        settings = self.job.settings
        promise: Promise = promise_for(self.task, replace(settings, miss=self._miss))
        if isinstance(promise.miss, dict):  # The loop knows a class as the label column does.
            names = dict(zip(self.task.options[0], self.schema.names, strict=True))
            miss = {names[option]: limit for option, limit in promise.miss.items()}
            promise = promise.model_copy(update={"miss": miss})
        with Journal.open(path.expanduser()) as journal:
            self.notice = self._match(journal)
            auto, seed = settings.miss == "auto", settings.seed
            yield Loop(
                self.documents, self.schema, journal, promise, self._learner, auto=auto, seed=seed
            )

    def _match(self, journal: Journal) -> str:
        """Refuse a journal of other work. Returns a notice if the rows have changed."""
        entries, notice = journal.entries, ""
        kept = len(entries.keys() & set(self.documents.keys))
        if entries and journal.about["question"] != self._question:
            raise OtsError(
                f"The journal {journal.name} answers {journal.about['question']}, and not "
                f"{self._question}.",
                "Ask the same question, or name another journal with {journal}.",
            )
        if entries and not kept:
            raise OtsError(
                f"The journal {journal.name} is of other rows: {self.source.name} has none of its "
                f"{len(entries):,} documents.",
                "Check the file and {state}, or name another journal with {journal}.",
            )
        if entries and journal.about["rows"] != self.documents.digest:
            notice = (
                f"The rows of {self.source.name} have changed since the journal was last used. "
                f"{kept:,} of its {len(entries):,} labels still have their documents, and are used. "
                "Any check starts again."
            )
            _log.warning("%s", notice)
        journal.note(question=self._question, rows=self.documents.digest)
        return notice

    def read(self, task: Task) -> tuple[Job, Evidence]:
        """A local model skips the options, which is faster, and lets a class be added."""
        settings, source = self.job.settings, self.job.model() if callable(self.job.model) else None
        if source and "states" in source.gives:
            settings = replace(settings, head="only" if settings.head == "auto" else settings.head)
        elif source and settings.encoder == "auto":
            settings = replace(settings, encoder=AUTO_ENCODER)
        job = replace(self.job, settings=replace(settings, effort="full"))
        with Featurizer(source, settings.cache_dir) as featurizer:
            return job, gather(job, {self.name: task}, featurizer)[self.name]

    def _learner(self) -> QuickLearner:
        rows = self.read(self.task.take(self.documents.shown_by))[1].dataset
        return QuickLearner(rows.features, rows.option_features)

    def final_schema(self, loop: Loop) -> LabelSchema:
        """It has the added classes, and writes a label as the file does, or else the person."""
        schema, known = copy(self.schema), loop.known
        schema.written = dict(schema.written)
        in_file = set(np.flatnonzero(self.documents.given_rows).tolist())
        pairs = [(at, schema.written[schema.names[at]]) for at in in_file]
        types = self.source.types_in(self.name) if in_file else set()
        if not in_file or any(name != word for name, word in schema.written.items()):
            own = {(int(known.labels[at]), each.label) for at, each in known.entries.items()}
            own = {(at, label) for at, label in own if 0 <= at < len(schema.names)}
            types = types or {type(label) for _, label in own}
            pairs += sorted(
                (at, label_text(label))
                for at, label in own
                if at not in in_file
                and (schema.type == "noul" or INTEGER.fullmatch(label_text(label)))
            )
            if schema.names == ["no", "yes"] and types and str not in types:  # One may be unused.
                pairs += enumerate(["false", "true"] if types == {bool} else ["0", "1"])
            schema.write_like(pairs, types)
        if added := known.classes[len(schema.names) :]:
            options = Options.of({**schema.options.described, **dict.fromkeys(added)})
            written, schema = [*schema.written.values(), *added], LabelSchema("choice", options)
            schema.write_like(list(enumerate(written)), types)
        return schema

    def filled(self, loop: Loop) -> tuple[dict[str, type], list[list[Any]]]:
        """The added columns' types, and each row's cells. A row without a document is left open."""
        with loop.lock:
            schema, labels, answers = self.final_schema(loop), loop.known.labels, loop.answers
        words = schema.values(set())
        documents = dict(
            zip((row.row for row in self.task.examples), self.documents.of_row, strict=True)
        )
        given = {row.row: row.label for row in self.task.examples}
        cells: list[list[Any]] = []
        for row in self.rows:
            if (at := documents.get(row.position)) is None:
                label = schema.find(label_text(row.values.get(self.task.spec.label_at)))
            elif (label := given[row.position]) is None and labels[at] != NO_LABEL:
                label = labels[at]
            if label is not None:
                cells.append([words[label], PERSON])
            elif at is not None and answers[at] != NO_LABEL:
                cells.append([words[answers[at]], MODEL])
            else:
                cells.append([None, None])
        kind = type(words[0]) if words else str
        return {f"{self.name}_final": kind, f"{self.name}_by": str}, cells

    def write(self, loop: Loop, output: Destination) -> None:
        types, cells = self.filled(loop)
        with write_rows(output, self.source, types) as write:
            for row, added in zip(self.rows, cells, strict=True):
                write([*row.cells, *added])


def _counting_from_zero(schema: LabelSchema) -> LabelSchema:
    """Unless the file shows otherwise, a number is a level as `Score` counts them."""
    counting = LabelSchema("score", schema.options, 0)
    counting.written = schema.written
    return counting


def _check_job(job: Job) -> None:
    spec, settings = next(iter(job.specs.values())), job.settings
    if len(job.specs) > 1 or spec.is_multi:
        raise OtsError(
            "One column is finished at a time, with one label a row. Give one yes/no question, "
            "choice or score."
        )
    unsuited = {
        "probabilities and answers": spec.given,
        "raters": spec.raters,
        "limit": job.limit,
        "examples": settings.examples,
        "calibrators and metrics": job.calibrators or job.metrics,
        "head=never": settings.head == "never",
        "encoder=None": not (job.encoder or job.has_model),
        "state=None": not job.fields.document_at,
    }
    if names := [name for name, value in unsuited.items() if value]:
        raise OtsError(
            f"Finishing a column learns from every row's document, and has no use for {names[0]}. "
            "Leave that out."
        )
