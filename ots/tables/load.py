"""A table and what is asked of it -> batches of rows, with every row that is left out counted."""

import hashlib
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from ots.batch import Batch, Example
from ots.errors import OtsError
from ots.questions import Question, as_text
from ots.rules.predictor import BLANK_DOCUMENT
from ots.tables.cells import as_typed, is_blank, label_key, label_text, listed
from ots.tables.columns import FIRST_SAMPLE_REMEDY, ROW_AT, SAMPLE_AT, Column, Fields, mark_of
from ots.tables.groups import link_rows, originals, same_text
from ots.tables.labels import Vote, count_votes, read_votes
from ots.tables.multi import MultiSchema, parts_of
from ots.tables.probabilities import check_array_order
from ots.tables.rows import NOT_TEXT, Row, Rows
from ots.tables.schema import LabelSchema
from ots.tables.schemas import schemas_for
from ots.tables.shuffling import SHUFFLED, is_always_in_one_place, shuffled
from ots.tables.spec import QuestionSpec
from ots.tables.task import BEYOND_LIMIT, TIED, UNLABELLED, Task, describe_left_out

_log = logging.getLogger(__name__)


def load_tasks(
    data: Any,
    specs: Mapping[str, QuestionSpec],
    fields: Fields,
    *,
    optional: Collection[Column] = (),
    keep_unlabelled: bool = False,
    limit: int | None = None,
    seed: int = 0,
    name: str | None = None,
    credit: str | None = None,
) -> dict[str, Task]:
    """`data` is a path, a DataFrame, an Arrow table, a `datasets.Dataset` or a `HubDataset`.

    An `optional` column may be absent or blank.
    """
    if not specs:
        raise OtsError("There are no questions.", "Map each label column to its question.")
    if limit is not None and limit < 1:
        raise OtsError(f"The limit is {limit}.", "Give a number of rows, 1 or more.")
    columns = [column for spec in specs.values() for column in spec.columns]
    source = Rows(data, fields, [*columns, SAMPLE_AT, ROW_AT], [*optional, SAMPLE_AT])
    tasks = read_tasks(source, specs, keep_unlabelled=keep_unlabelled, limit=limit, seed=seed)
    name = name or (source.path.stem if source.path else source.name)
    return {key: replace(task, name=name, credit=credit) for key, task in tasks.items()}


def read_batch(rows: Sequence[Row], spec: QuestionSpec, source: Rows) -> Batch:
    """Some rows for a saved rule to answer. Their labels are not read."""
    problems = [_problem(row, source) for row in rows]
    sound = [row for row, problem in zip(rows, problems, strict=True) if not problem]
    read = iter(_examples(sound, spec, [spec.saved_schema] * len(sound)))
    pairs = zip(rows, problems, strict=True)
    examples = [Example(row=row.position, problem=why) if why else next(read) for row, why in pairs]
    return Batch(examples, bool(source.document_at))


def _problem(row: Row, source: Rows) -> str:
    if row.aside:
        return f"a row {row.aside}"
    if source.needs_documents and not row.document:
        return NOT_TEXT if row.document is None else BLANK_DOCUMENT
    return ""


def _examples(
    rows: Sequence[Row], spec: QuestionSpec, schemas: Sequence[LabelSchema]
) -> list[Example]:
    """Each row as fitting and predicting alike read it."""
    given = spec.given.read(rows, schemas) if spec.given else [()] * len(rows)
    questions: dict[tuple[str, LabelSchema], Question] = {}
    examples = []
    for row, schema, own in zip(rows, schemas, given, strict=True):
        if not (question := spec.ready):
            if (key := (spec.instructions_of(row), schema)) not in questions:
                questions[key] = schema.question(key[0], row.place)
            question = questions[key]
        problem = "a probability is blank" if spec.given and not own else ""
        examples.append(
            Example(row.document or "", question, row.place, None, own, problem, row.position)
        )
    return examples


def read_tasks(
    source: Rows,
    specs: Mapping[str, QuestionSpec],
    *,
    keep_unlabelled: bool = False,
    limit: int | None = None,
    seed: int = 0,
) -> dict[str, Task]:
    """A task for each question, and for each label of a multi."""
    rows, unused = _data_rows(source, specs.values())
    columns = _read_columns(rows, specs, source)
    is_labelled = [any(each.votes[at][0].label for each in columns) for at in range(len(rows))]
    usable = [at for at, has_label in enumerate(is_labelled) if has_label or keep_unlabelled]
    unused[UNLABELLED] = len(rows) - len(usable)
    if not usable:
        raise _no_rows(source.name, unused)
    # Labelled rows are numbered first, so that their ids do not depend on the others.
    numbered = sorted(usable, key=lambda at: not is_labelled[at])
    about, families = _describe([rows[at] for at in numbered], source, specs.values())
    chosen = sample_order(len(usable), seed)[:limit] if limit else range(len(usable))
    sampled = {rows[usable[at]].position for at in chosen}

    tasks, told = {}, set[tuple[str, str]]()
    for key, spec, votes, notes in columns:
        subject = source.name if len(specs) == 1 else f"{source.name} for {spec.label[0]!r}"
        kept = [votes[at] for at in usable if votes[at][0].label or keep_unlabelled]
        left_out = unused + Counter({UNLABELLED: len(usable) - len(kept)})
        may_be_blank = keep_unlabelled and spec.label_at in source.optional and not spec.rule
        if not (may_be_blank or any(own[0].label for own in kept)):
            raise _no_rows(subject, left_out + Counter({UNLABELLED: len(kept)}))
        task = _task(kept, spec, source, about)
        task = replace(task, left_out=dict(left_out), notes=(*notes, *task.notes))
        task = task if keep_unlabelled else task.answerable()
        task = task.without(lambda row: row.row not in sampled, BEYOND_LIMIT)
        kinds = {same_text(text) for text in task.texts}
        task = replace(
            task.without(attrgetter("is_tied"), TIED),
            ties=tuple(row for row in task.examples if row.is_tied),
            near_duplicates=len(kinds) - len({families[text] for text in kinds}),
        )
        if not task.examples:
            raise _no_rows(subject, Counter(task.left_out))
        reasons = describe_left_out({k: n for k, n in task.left_out.items() if k != BEYOND_LIMIT})
        if reasons and (subject, reasons) not in told:  # A multi's parts mostly lose the same rows.
            told.add((subject, reasons))
            _log.warning("Rows of %s left out: %s.", subject, reasons)
        tasks[key] = task if task.only_question else replace(task, schema=None)
    return tasks


def sample_order(count: int, seed: int) -> list[int]:
    """A shuffle that no library's version can change. A larger limit keeps a smaller one's rows."""
    return sorted(range(count), key=lambda row: hashlib.sha256(f"{seed}:{row}".encode()).digest())


def _data_rows(source: Rows, specs: Iterable[QuestionSpec]) -> tuple[list[Row], Counter[str]]:
    """The rows that hold data, and why the rest are unused."""
    rows = list(source)
    for spec in specs:
        if not spec.given or (array := spec.given.array) is None:
            continue
        if len(array) != len(rows):
            raise OtsError(
                f"The probabilities of {spec.name!r} have {len(array):,} rows, and the data "
                f"{len(rows):,}.",
                "Give one for each row, in the same order.",
            )
        for row, values in zip(rows, array.tolist(), strict=True):
            row.values.update(zip(spec.given.columns, values, strict=True))
    unused = source.table.left_out + Counter(row.aside for row in rows if row.aside)
    rows = [row for row in rows if not row.aside]
    if source.needs_documents:
        count, rows = len(rows), [row for row in rows if row.document != ""]
        unused["without a document"] = count - len(rows)
    return rows, unused


class _Column(NamedTuple):
    key: str
    spec: QuestionSpec
    votes: list[list[Vote]]  # By row.
    notes: list[str]


def _read_columns(
    rows: list[Row], specs: Mapping[str, QuestionSpec], source: Rows
) -> list[_Column]:
    columns, multis = [], {}
    for key, whole in specs.items():
        # A multi with no label at all is left whole, to be refused as any other column would be.
        is_split = whole.is_multi and any(not is_blank(r.values.get(whole.label_at)) for r in rows)
        for spec in parts_of(whole, rows, source) if is_split else [whole]:
            if not spec.part:
                columns.append(_Column(key, spec, read_votes(rows, spec, source), []))
                continue
            if spec.part.column not in multis:
                multis[spec.part.column] = MultiSchema(spec, source).votes(rows)
            votes, new = multis[spec.part.column]
            note = (
                f"The column {spec.part.column!r} has labels that the calibration lacks: "
                f"{listed(new)}. They are never answered, and no promise covers them. Fit again "
                "to include them."
            )
            columns.append(_Column(spec.name, spec, votes[spec.part.label], [note] if new else []))
    ((commonest, count),) = Counter(each.key for each in columns).most_common(1)
    if count > 1:
        raise OtsError(f"{commonest!r} is both a column and a label's name.", "Rename the column.")
    return columns


def _describe(
    rows: list[Row], source: Rows, specs: Iterable[QuestionSpec]
) -> tuple[dict[int, dict[str, Any]], dict[str, str]]:
    """What is known of each row whatever is asked of it, and each text's family of near-copies."""
    if unreadable := next((row for row in rows if row.document is None), None):
        raise OtsError(f"{unreadable.place}: {NOT_TEXT}.", "Convert or remove that value.")
    fields, texts = source.fields, [as_text(row.document) for row in rows]

    def column(at: Column) -> list[str]:
        return [as_typed(row.values.get(at)) for row in rows]

    names, ids = list(map(label_key, column(fields.at("group")))), column(fields.at("id"))
    if source.has(fields.at("group")) and "" in names:
        _log.warning(
            f"The column {fields.group!r} is blank in {names.count(''):,} of the rows, from "
            f"{rows[names.index('')].place} on. Each counts as a group of its own, so fill it in "
            "where rows belong together."
        )
    links = [families := originals(texts), names, list(map(label_text, ids))]
    if not fields.document_at:  # Then a row's question and options are all that is read.
        for spec in specs:
            parts = zip(*map(column, [spec.question_at, *spec.options_at]), strict=True)
            links.append([same_text(" ".join(own)) for own in parts])
    tags, groups = dict[str, str](), link_rows(len(rows), links)
    described = {
        rows[at].position: {
            "id": ids[at] or str(at),
            "group": groups[at],
            "tag": tags.setdefault(label_key(tag), tag) or None,  # In its first spelling.
            "mark": mark_of(rows[at].values),
            "name": label_key(rows[at].values.get(ROW_AT)),
        }
        for at, tag in enumerate(column(fields.at("tag")))
    }
    return described, dict(zip(map(same_text, texts), families, strict=True))


def _no_rows(source: str, left_out: Counter[str]) -> OtsError:
    remedies = ["Check that it is the right data.", "Check {state} and {label} too."]
    if left_out[UNLABELLED]:
        remedies.append(FIRST_SAMPLE_REMEDY)
    return OtsError(
        f"{source} has no usable rows ({describe_left_out(+left_out) or 'it is empty'}).", *remedies
    )


def _restates(name: str, label_at: Column, rows: Sequence[Row]) -> bool:
    """Whether a column only has other names for the labels, such as their numbers."""
    columns = Column(None, (name,)), label_at
    pairs = {tuple(as_typed(row.values.get(each)) for each in columns) for row in rows}
    return all(len(set(own)) == len(pairs) for own in zip(*pairs, strict=True))


def _task(
    by_row: list[list[Vote]], spec: QuestionSpec, source: Rows, about: Mapping[int, dict[str, Any]]
) -> Task:
    votes, schemas = schemas_for(list(chain.from_iterable(by_row)), spec, source.table)
    tally = count_votes(votes, schemas, allow_new=spec.rule is not None)
    notes = []
    if spec.type == "choice" and is_always_in_one_place(tally):
        tally = count_votes(votes, list(map(cache(shuffled), schemas)), allow_new=False)
        notes.append(SHUFFLED)
    rows, own_schemas = [each.row for each in tally], [each.schema for each in tally]
    label, *unused = [name for name in spec.label if source.has_name(name)] or spec.label[:1]
    if spec.given and not spec.rule:
        spec = replace(spec, given=spec.given.fitted(rows, own_schemas))
    examples = [
        example._replace(
            label=own.label, new_class=own.new_class, votes=own.votes, **about[example.row]
        )
        for example, own in zip(_examples(rows, spec, own_schemas), tally, strict=True)
    ]
    if spec.given and spec.given.array is not None and spec.given.options:
        check_array_order(examples, list(schemas[0].written.values()), spec.name)
    unused = [name for name in unused if not _restates(name, spec.label_at, rows)]
    if unused and not spec.raters:
        notes.append(
            f"The labels were read from the column {label!r} alone, which is the first of those "
            f"named that the table has. It also has {listed(unused)}. If these are several "
            "people's labels, list them in task.raters to use their majority."
        )
    if repeats := sum(len(each.options.listed) > len(each.names) for each in own_schemas):
        notes.append(f"Rows that list an option twice: {repeats:,}. It is offered once.")
    return Task(
        examples,
        bool(source.document_at),
        name=source.name,
        spec=spec if spec.raters else replace(spec, label=(label,)),
        schema=schemas[0],
        source=source.name,
        state_columns=tuple(column.names[0] for column in source.document_at),
        group_column=source.fields.group if source.has(source.fields.at("group")) else None,
        notes=tuple(notes),
    )
