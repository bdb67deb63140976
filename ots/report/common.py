"""The opening and the closing of every study's report."""

from ots.report.document import Block, Code, Document, Heading, Paragraph, Table
from ots.report.glossary import glossary
from ots.report.next_step import rerun
from ots.report.words import BRACKETS, in_words, question_title, whose_answers
from ots.results.common import Results, TaskSummary
from ots.sources.source import COLUMNS, kind_of
from ots.tables.task import describe_left_out


def study_document(
    what: str,
    results: Results,
    blocks: list[Block],
    files: dict[str, str] | None = None,
    *,
    title: str | None = None,
) -> Document:
    """`what` names the study. The title is the task's question, unless another is given."""
    # A terminal shows all up to the main table: the last with a highlight, or else the first.
    tables = {at: block for at, block in enumerate(blocks) if isinstance(block, Table)}
    highlighted = [at for at, table in tables.items() if table.highlight is not None]
    printed = (highlighted[-1] if highlighted else min(tables)) + 1
    if notes := [*results.notes, *_caveats(results)]:
        while printed < len(blocks) and not isinstance(blocks[printed], Heading):
            printed += 1
        blocks[printed:printed] = [Heading("Notes on this run"), *map(Paragraph, notes)]
        printed += 1 + len(notes)
    if results.prompt and _was_prompted(results):
        blocks += [Heading("The prompt for the first row"), Code(results.prompt)]
    title = title or task_title(results.task)
    blocks += [*glossary(blocks), Heading("How this run was made"), _provenance(results, title)]
    return Document(title, _subtitle(what, results, title), blocks, files or {}, printed)


def task_title(task: TaskSummary) -> str:
    if task.question is None:
        # The first files record no question, and no label column either.
        return f"{task.name}, where each row asks its own question" if task.label else task.name
    return question_title(task.question, f"The column {task.label!r} of {task.name}")


def _subtitle(what: str, results: Results, title: str) -> str:
    task = results.task
    sentences = [
        f"{what} report on {whose_answers(results.model)}, for {task.rows:,} rows of {task.source}."
    ]
    if title == task_title(task) and task.raters:
        sentences.append(f"The labels are the raters' majority in {in_words(task.raters)}.")
    elif title == task_title(task) and task.label:
        sentences.append(f"The labels are in the column {task.label!r}.")
    elif task.question:
        sentences.append(f"Each row was asked: {question_title(task.question, '')}")
    if task.groups < task.rows:
        sentences.append(f"Related rows are kept together, in {task.groups:,} independent groups.")
    if task.left_out:
        sentences.append(f"Rows left out: {describe_left_out(task.left_out)}.")
    return " ".join([*sentences, BRACKETS])


def _was_prompted(results: Results) -> bool:
    return kind_of(results.model) in ("local", "server")


def _caveats(results: Results) -> list[str]:
    caveats = []
    if rounded := results.run.rows_rounded:
        caveats.append(
            f"A probability was rounded to 0 or 1 in {rounded:,} answers. Each 0 counts as half "
            "the smallest probability that was reported (0.005 at most). The log loss depends on "
            "that choice, and a threshold cannot tell equal probabilities apart."
        )
    if bounded := results.run.rows_bounded:
        caveats.append(
            f"In {bounded:,} answers an option was missing from the server's list of likeliest "
            "tokens. Such an option is given the highest probability that it could have had."
        )
    return caveats


def _provenance(results: Results, title: str) -> Table:
    model, task, run, origin = results.model, results.task, results.run, results.provenance
    local = model.is_local
    source = {"columns": "Answers from", "encoder": "Sentence encoder"}.get(kind_of(model), "Model")
    yes = task.labels["yes"].name if task.labels and task.type == "noul" else "yes"
    rows = {
        "Question": task.question != title and task.question,
        "Label that means yes": yes != "yes" and yes,
        source: model.repo != COLUMNS and model.repo,
        "Answered as": model.answered_by,
        "Revision": model.revision,
        "Weights": local
        and f"{model.quantisation or 'unquantised'}, fingerprint {model.weights[:16]}",
        "Backend": local and f"{model.backend}, {model.dtype}, {model.device}",
        "Prompt": local and f"version {origin.prompt_version}",
        "Option orders": _was_prompted(results) and origin.orders,
        "Data": f"{task.source}, fingerprint {task.data_sha256[:16]}",
        "Credit": task.credit,
        "Readings": kind_of(model) != "columns"
        and f"{run.rows_computed:,} computed in {run.readout_seconds:.1f} s, and "
        f"{run.rows_cached:,} taken from the store of earlier ones",
        "Command": origin.overrides is not None and rerun(results),
        "Seed": str(origin.seed),
        "Machine": origin.hardware,
        "Versions": ", ".join(f"{name} {number}" for name, number in origin.versions.items()),
        "Date": origin.date,
    }
    return Table(
        ["Item", "Value"], [[name, value] for name, value in rows.items() if value], wrap=True
    )
