"""The report of a run, or of a run's several questions."""

from collections.abc import Mapping
from pathlib import Path

from ots.report import calibration, length, multi, order, shares
from ots.report.canvas import plot_style
from ots.report.common import document_of, task_title
from ots.report.decision import AUTOMATION_CAPTION, automation_cells
from ots.report.document import Block, Decision, Document, Heading, Links, Table
from ots.report.next_step import Step
from ots.report.tables import table_of
from ots.report.words import in_words, method_name, whose_answers
from ots.report.writing import as_csv, write_document
from ots.results.calibration import CalibrationResults
from ots.results.common import Results
from ots.results.files import RESULTS_FILE, load_results, question_folders, replacing_run
from ots.results.multi import QuestionResults

# Each has `build`, and `key_rows`: the figures that a comparison shows. A new study is one more.
# Those of one label column also have `outcome`, `next_step` and `overview`.
STUDY_PAGES = {
    "calibration": calibration,
    "multi": multi,
    "shares": shares,
    "order": order,
    "length": length,
}


def run_page(results: Results, folder: Path | None) -> Document:
    """`folder` holds the calibration.json that the page's commands should name."""
    with plot_style():
        document: Document = STUDY_PAGES[results.study].build(results, folder)
    return document


def rebuild(run: Path, output: Path, *, force: bool, pdf: bool) -> Document:
    """Write a saved run's report again, with those of its questions."""
    with replacing_run(output, force=force, displacing=False) as draft:
        if (run / RESULTS_FILE).is_file():
            document = run_page(load_results(run), run)
        else:
            parts = {each.relative_to(run): load_results(each) for each in question_folders(run)}
            for place, results in parts.items():
                write_document(run_page(results, run), draft / place, pdf=pdf)
            own = {at: each for at, each in parts.items() if isinstance(each, QuestionResults)}
            document = overview_page(own, run)
        write_document(document, draft, pdf=pdf)
    return document


def decide(results: QuestionResults, folder: Path | None = None) -> Decision:
    page = STUDY_PAGES[results.study]
    decision: Decision = page.outcome(results).then(*page.next_step(results, folder))
    return decision


def overview_page(questions: Mapping[Path, QuestionResults], folder: Path) -> Document:
    """`questions` are by their folders, relative to this page's."""
    steps: dict[Step, list[str]] = {}  # One calibration.json serves all, so they often share one.
    details: list[Block] = []
    summary: list[Block] = []
    for place, each in questions.items():
        name, page = each.task.label or place.name, STUDY_PAGES[each.study]
        decision, own = page.outcome(each), page.overview(each)
        steps.setdefault(page.next_step(each, folder), []).append(name)
        summary.append(decision._replace(headline=f"{name}: {decision.headline}"))
        own = [block for block in [*own, *each.notes] if block not in details]
        details += [Heading(f"{name}: {task_title(each.task)}"), decision, *own]
        details.append(Links({f"The full report on {name}": place.as_posix()}))
    advice: list[Block] = [
        Decision(text, f"That step is for {in_words(names)}." if len(steps) > 1 else "", command)
        for (text, command), names in steps.items()
    ]
    single = [each for each in questions.values() if isinstance(each, CalibrationResults)]
    opening: list[Block] = [_automation(single)] if single else []

    task = next(iter(questions.values())).task
    sources = " and ".join(dict.fromkeys(whose_answers(each.model) for each in questions.values()))
    subtitle = f"Calibration report on {sources}, for the rows of {task.source}."
    if task.credit:
        subtitle += f" About the data: {task.credit}"
    tidy = [{"question": q.task.label} | row for q in questions.values() for row in q.tidy_rows()]
    count = len(questions)
    title = f"{count} questions about {task.name}" if count > 1 else task_title(task)
    blocks = [*opening, *advice, *details]
    document = document_of(title, subtitle, blocks, [*summary, *advice], count)
    document.files["table.csv"] = as_csv(tidy)
    return document


def _automation(questions: list[CalibrationResults]) -> Table:
    rows = [
        {
            "Question": task_title(each.task),
            **automation_cells(each),
            "Saved method": method_name(each.chosen),
            "Its accuracy": each.estimate(each.chosen, "accuracy"),
            "Majority": each.estimate("majority", "accuracy").point,
        }
        for each in questions
    ]
    return table_of(rows, f"{AUTOMATION_CAPTION} Accuracy is of all answers, automated or not.")
