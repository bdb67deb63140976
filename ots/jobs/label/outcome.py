"""What is said of a finished column, and the rule that its labels give for later rows."""

from dataclasses import replace

import numpy as np

from ots.batch import NO_LABEL, PICKED, RANDOM, Example
from ots.errors import Message
from ots.jobs.evaluate.certifying import Certifier, choose_rule
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.label.column import Column
from ots.jobs.label.loop import Loop
from ots.learn.dataset import FOLDS
from ots.rules.file import Calibration
from ots.rules.promises import CONFIDENCE
from ots.tables.cells import listed


def verdict(column: Column, loop: Loop) -> str:
    known, rows, skipped = loop.known, len(column.task), loop.skipped_rows
    left = int(column.documents.rows[known.labels == NO_LABEL].sum())
    given = sum(entry.label is not None for entry in known.entries.values())
    filler = "the model filled" if loop.answers.max() != NO_LABEL else "nothing could fill"
    sentences = [
        _promise(column.name, loop) if loop.promised else _no_promise(column.name, loop),
        f"Labels given: {given:,}. With their copies and the file's own labels, they fill "
        f"{rows - left:,} of the {rows:,} rows"
        + (f", and {filler} the other {left:,}." if left else "."),
    ]
    if skipped:
        sentences.append(f"Skipped rows, which count as wrong: {skipped:,}.")
    if blank := column.task.left_out.get("without a document"):
        sentences.append(f"Rows without a document, which are left as they were: {blank:,}.")
    return " ".join([*sentences, _estimate(loop), column.notice]).strip()


def _promise(name: str, loop: Loop) -> str:
    standing, promise = loop.known.standing, loop.promise
    differ = f"differ by more than {promise.tolerance} level(s)" if promise.tolerance else "differ"
    text = (
        f"The column {name!r} is finished: with {CONFIDENCE:.0%} confidence, at most "
        f"{100 * promise.risk:g}% of its rows {differ} from what you would have written."
    )
    if standing and isinstance(miss := standing.check.promise.miss, dict):
        for limit in dict.fromkeys(miss.values()):
            classes = listed([each for each in miss if miss[each] == limit], 5)
            text += f" So do at most {100 * limit:g}% of the rows of each of {classes}."
    return text


def _no_promise(name: str, loop: Loop) -> str:
    opening = f"There is no promise about the column {name!r}"
    if loop.is_over:
        cause = f"{opening}: more rows were skipped than the {loop.allowed:,} that may be wrong."
        return str(Message(cause, "Label some of those, or raise {label_risk}."))
    return f"{opening}, since labelling stopped before a check had passed. Run it again to go on."


def _estimate(loop: Loop) -> str:
    if not loop.known.is_open.any():
        return ""
    if (error := loop.error) is None:
        return "There are too few labels to estimate the error."
    if loop.known.standing and (drawn := len(loop.known.standing.drawn)):
        return f"The estimated error is {error:.1%}, from {drawn:,} random rows."
    return (
        f"The estimated error is {error:.1%}. That is rough, since no random rows have tested it."
    )


def fit_rule(column: Column, loop: Loop) -> Calibration | None:
    """None with too few labels. Only a fair sample of the table's rows may certify a threshold."""
    with loop.lock:
        schema, known = column.final_schema(loop), loop.known
    if len(schema.names) < 2:
        return None
    is_same = schema.names == column.task.schema.names if column.task.schema else False
    question = column.task.only_question if is_same else None
    question = question or schema.question(column.instructions, column.name)
    examples: list[Example] = []
    for row, at in zip(column.task.examples, column.documents.of_row, strict=True):
        is_asked = (
            at in known.entries and column.task.examples[column.documents.shown_by[at]] is row
        )
        if row.label is not None:
            examples.append(row._replace(question=question, mark=row.mark or PICKED))
        elif is_asked and known.labels[at] != NO_LABEL:
            examples.append(
                row._replace(question=question, label=int(known.labels[at]), mark=PICKED)
            )
    if not known.is_open.any() and not loop.skipped_rows:
        examples = [row._replace(mark=RANDOM) for row in examples]
    spec = replace(column.task.spec, type=question.type)
    task = replace(column.task, examples=examples, schema=schema, spec=spec)
    if len(np.unique(task.labels)) < 2 or task.group_count < FOLDS:
        return None
    job, evidence = column.read(task)
    saved = choose_rule(Certifier(evidence, job.settings), job.settings.seed)
    return as_calibration(evidence, saved.rules)
