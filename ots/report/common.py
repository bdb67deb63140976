"""What every report has around its own blocks: a title, notes, terms and provenance."""

from ots.report.document import Block, Code, Document, Table, section
from ots.report.next_step import rerun
from ots.report.words import MEANINGS, in_words, model_name, question_title, whose_answers
from ots.results.common import Results, TaskSummary
from ots.sources.source import COLUMNS, kind_of
from ots.tables.task import describe_left_out


def document_of(
    title: str, subtitle: str, blocks: list[Block], summary: list[Block], questions: int = 1
) -> Document:
    """It ends with the terms that stand in its tables of figures."""
    tables = [block for block in blocks if isinstance(block, Table) and not block.wrap]
    used = {cell for table in tables for row in [table.header, *table.rows] for cell in row}
    rows = [[term, meaning] for term, meaning in MEANINGS.items() if term in used]
    terms = section("What the terms mean", Table(["Term", "Meaning"], rows, wrap=True))
    subtitle += " Brackets hold 95% confidence intervals."
    return Document(title, subtitle, [*blocks, *terms], summary=summary, questions=questions)


def study_document(
    what: str, results: Results, blocks: list[Block], figures: Table, title: str | None = None
) -> Document:
    """`what` names the study. A terminal shows the first block and `figures`, and no notes."""
    task, title = results.task, title or task_title(results.task)
    rows = f"{task.rows:,} rows of {task.citation}"
    whose = model_name(results) if task.benchmark else whose_answers(results.model)
    told = [f"{what} report on {whose}, for {rows}."]
    if task.raters:
        told.append(f"The labels are the raters' majority in {in_words(task.raters)}.")
    elif task.label and task.question:
        told.append(f"The labels are in the column {task.label!r}.")
    if task.groups < task.rows:
        told.append(f"Related rows are kept together, in {task.groups:,} independent groups.")
    if task.left_out:
        told.append(f"Rows left out: {describe_left_out(task.left_out)}.")
    blocks = blocks + section("Notes on this run", *results.notes, *_caveats(results))
    document = document_of(title, " ".join(told), blocks, [blocks[0], figures])
    if results.prompt and kind_of(results.model) in ("local", "server"):
        document.blocks += section("The prompt for the first row", Code(results.prompt))
    document.blocks += section("How this run was made", _provenance(results, title))
    return document


def task_title(task: TaskSummary) -> str:
    if task.question is None:  # Each row asks its own.
        return task.name
    return question_title(task.question, f"The column {task.label!r} of {task.name}")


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
    local, kind = model.is_local, kind_of(model)
    source = {"columns": "Answers from", "encoder": "Sentence encoder"}.get(kind, "Model")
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
        "Prompt": local and not task.benchmark and f"version {origin.prompt_version}",
        "Option orders": kind in ("local", "server") and not task.benchmark and origin.orders,
        "Data": f"{task.source}, fingerprint {task.data_sha256[:16]}",
        "Credit": task.credit,
        "Readouts": kind != "columns"
        and f"{run.rows_computed:,} computed in {run.readout_seconds:.1f} s, and "
        f"{run.rows_cached:,} taken from the store of earlier ones",
        "Command": origin.overrides is not None and rerun(results),
        "Seed": str(origin.seed),
        "Machine": origin.hardware,
        "Versions": ", ".join(f"{name} {number}" for name, number in origin.versions.items()),
        "Date": origin.date,
    }
    known = [[item, text] for item, text in rows.items() if text]
    return Table(["Item", "Value"], known, wrap=True)
