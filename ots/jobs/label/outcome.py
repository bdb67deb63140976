"""What is said of a finished column, and the rule that its labels give for later rows."""

from dataclasses import replace

from ots.batch import NO_LABEL, PICKED
from ots.jobs.evaluate.certifying import Certifier
from ots.jobs.evaluate.export import as_calibration
from ots.jobs.label.column import Column
from ots.jobs.label.loop import Loop
from ots.learn.dataset import FOLDS
from ots.rules.file import Calibration
from ots.rules.promises import CONFIDENCE
from ots.tables.cells import listed
from ots.tables.task import UNLABELLED


def verdict(column: Column, loop: Loop) -> str:
    known, settings, rows = loop.known, loop.settings, len(column.task)
    risk, standing = f"{100 * settings.risk:g}%", known.standing
    if loop.promised:
        beyond = " beyond the tolerance" if settings.tolerance else ""
        text = (
            f"The column {column.name!r} is finished: with {CONFIDENCE:.0%} confidence, at most "
            f"{risk} of its rows differ{beyond} from what you would have written."
        )
        if standing and isinstance(miss := standing.check.promise.miss, dict):
            text += f" Nor do over {max(miss.values()):.0%} of any of {listed(list(miss), 5)}."
    elif loop.has_skipped_too_many:
        text = f"There is no promise, as over {risk} of the rows were skipped. Allow more risk."
    else:
        text = "There is no promise, as no check has passed yet. Run it again to go on."
    filled = rows - column.documents.rows[known.labels == NO_LABEL].sum()
    text += f" After {len(known.entries):,} answers, your labels fill {filled:,} of {rows:,} rows."
    if known.skipped_rows:
        text += f" Skipped rows, which count as wrong: {known.skipped_rows:,}."
    if blank := column.task.left_out.get("without a document"):
        text += f" Rows without a document, which are neither filled nor counted: {blank:,}."
    if loop.error is None:
        text += " There are too few labels to estimate the error."
    elif known.is_open.any():
        drawn = f"{len(standing.drawn):,}" if standing else "no"
        text += f" The estimated error is {loop.error:.1%}, and {drawn} random rows have tested it."
    return f"{text} {column.notice}".strip()


def fit_rule(column: Column, loop: Loop) -> Calibration | None:
    """None with too few labels. Only rows that the file marks as random may certify a threshold.

    A check's rows may not: they leave out the hard ones, and end where the errors were few.
    """
    with loop.lock:
        schema, known = column.final_schema(loop), loop.known
    task = column.task.without(lambda row: row.label is None, UNLABELLED)
    examples = [row._replace(mark=row.mark or PICKED) for row in task.examples]
    for at in known.entries:
        if (label := int(known.labels[at])) != NO_LABEL:
            examples.append(column.shown(at)._replace(label=label, mark=PICKED))
    if len({row.label for row in examples}) < 2 or len({row.group for row in examples}) < FOLDS:
        return None
    if known.classes != column.documents.schema.names:
        question = schema.question(column.instructions, column.name)
        examples = [row._replace(question=question) for row in examples]
    spec = replace(task.spec, type=schema.type)
    evidence, settings = column.read(replace(task, examples=examples, schema=schema, spec=spec))
    return as_calibration(evidence, Certifier(evidence, settings).saved.rules)
