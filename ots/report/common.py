"""The opening and the closing of every study's report."""

from ots.report.document import Block, Code, Document, Heading, Paragraph, Table
from ots.report.next_step import rerun
from ots.results.common import Results
from ots.sources.kinds import kind_of
from ots.tables.load import describe_left_out


def study_document(
    what: str, results: Results, blocks: list[Block], files: dict[str, str] | None = None
) -> Document:
    task = results.task
    kind = {"noul": "yes/no", "choice": "choice", "score": "score"}[task.type]
    subtitle = f"{task.rows:,} {kind} rows in {task.groups:,} independent groups. "
    if task.left_out:
        subtitle += f"Rows left out: {describe_left_out(task.left_out)}. "
    subtitle += "Brackets hold 95% intervals."
    opening = next(at for at, block in enumerate(blocks) if isinstance(block, Heading))
    blocks[opening:opening] = map(Paragraph, [*results.notes, *_caveats(results)])
    # A terminal shows all up to the main table, which is the one with a highlight, or the first.
    tables = [
        (block.highlight is None, at) for at, block in enumerate(blocks) if isinstance(block, Table)
    ]
    printed = min(tables)[1] + 1
    if results.prompt:
        blocks += [Heading("A real prompt"), Code(results.prompt)]
    blocks += [Heading("Provenance"), _provenance(results)]
    return Document(
        f"{what}: {results.model.name} on {task.name}", subtitle, blocks, files or {}, printed
    )


def _caveats(results: Results) -> list[str]:
    caveats = []
    if rounded := results.run.rows_rounded:
        caveats.append(
            f"A probability was rounded to 0 or 1 in {rounded:,} answers. Each 0 counts as half "
            "the smallest probability that was reported (0.005 at most). Log loss depends on that "
            "choice, and rounded answers tie."
        )
    if bounded := results.run.rows_bounded:
        caveats.append(
            f"In {bounded:,} answers an option was missing from the server's list of likeliest "
            "tokens. It counts as the most that it could have had."
        )
    return caveats


def _provenance(results: Results) -> Table:
    model, task, run, origin = results.model, results.task, results.run, results.provenance
    local = model.is_local
    rows = {
        "Model": model.repo,
        "Answered as": model.answered_by,
        "Revision": model.revision,
        "Weights": local
        and f"{model.quantisation or 'unquantised'}, fingerprint {model.weights[:16]}",
        "Backend": local and f"{model.backend}, {model.dtype}, {model.device}",
        "Prompt": local and f"version {origin.prompt_version}",
        "Option orders": kind_of(model) in ("local", "server") and origin.orders,
        "Data": f"{task.source}, fingerprint {task.data_sha256[:16]}",
        "Credit": task.credit,
        "Readouts": kind_of(model) != "columns"
        and f"{run.rows_computed:,} computed in {run.readout_seconds:.1f} s, "
        f"{run.rows_cached:,} from the store",
        "Command": origin.overrides is not None and rerun(results),
        "Seed": str(origin.seed),
        "Machine": origin.hardware,
        "Versions": ", ".join(f"{name} {number}" for name, number in origin.versions.items()),
        "Date": origin.date,
    }
    return Table(
        ["Item", "Value"], [[name, value] for name, value in rows.items() if value], wrap=True
    )
