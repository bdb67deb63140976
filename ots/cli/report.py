"""`ots-report`: Rebuild a saved run's report, or compare several runs. No model is loaded."""

from functools import partial
from pathlib import Path

from ots.cli.console import add_flag, command, command_parser
from ots.errors import OtsError


def rebuild(run: Path, output: Path, *, force: bool = False, pdf: bool = False) -> None:
    from ots.cli.printing import print_report
    from ots.report.pages import overview_page, run_page
    from ots.report.writing import write_document
    from ots.results.files import RESULTS_FILE, load_results
    from ots.results.folders import question_folders, replacing_run
    from ots.results.multi import QuestionResults

    with replacing_run(output, force=force, displacing=False) as draft:
        if (run / RESULTS_FILE).is_file():
            document = run_page(load_results(run), run)
        else:
            parts = {each.relative_to(run): load_results(each) for each in question_folders(run)}
            for place, results in parts.items():
                write_document(run_page(results, run), draft / place, pdf=pdf)
            document = overview_page(
                {at: each for at, each in parts.items() if isinstance(each, QuestionResults)},
                run,
            )
        write_document(document, draft, pdf=pdf)
    print_report(document, output)


def compare(
    runs: list[Path],
    failures: list[str],
    folder: Path,
    *,
    force: bool = False,
    displacing: bool = True,
    pdf: bool = False,
) -> None:
    from ots.cli.printing import print_report
    from ots.report import comparison
    from ots.report.writing import write_document
    from ots.results.comparison import compare_runs
    from ots.results.files import load_results
    from ots.results.folders import replacing_run

    document = comparison.build(
        compare_runs({run: load_results(run) for run in runs}), failures, folder
    )
    with replacing_run(folder, force=force, displacing=displacing) as draft:
        write_document(document, draft, pdf=pdf)
    print_report(document, folder)


def _report(folders: list[Path], output: Path | None, *, force: bool, pdf: bool) -> None:
    from ots.results.files import RESULTS_FILE
    from ots.results.folders import find_failures, find_runs, is_run

    if len(folders) == 1 and is_run(folders[0]):
        if output and output.resolve() != folders[0].resolve():
            _check_holds_no_run(output, force=force)
        rebuild(folders[0], output or folders[0], force=force, pdf=pdf)
        return
    runs: list[Path] = []
    for folder in folders:
        if not (found := [folder] if (folder / RESULTS_FILE).is_file() else find_runs(folder)):
            raise OtsError(
                f"There is no {RESULTS_FILE} in {folder}. Give the folder that a run wrote."
            )
        runs += found
    output = output or (folders[0] if len(folders) == 1 else Path("outputs/comparison"))
    _check_holds_no_run(output, force=force)
    failures = [failure for folder in folders for failure in find_failures(folder)]
    compare(runs, failures, output, force=force, displacing=not is_run(output), pdf=pdf)


def _check_holds_no_run(output: Path, *, force: bool) -> None:
    from ots.results.folders import is_run

    if is_run(output) and not force:
        raise OtsError(
            f"{output} holds a run's own report. Choose another --output, or add --force."
        )


def main() -> None:
    add = partial(add_flag, parser := command_parser(__doc__))
    meaning = "a folder that ots-run wrote, or one that holds several; several runs are compared"
    add("folders DIR", meaning, nargs="+", type=Path)
    default = "DIR if there is only one, and otherwise outputs/comparison"
    add("--output OUT", f"the folder to write to (default: {default})", type=Path)
    add("--pdf", "save each plot as a PDF too, beside its PNG and SVG")
    arguments = parser.parse_args()
    with command():
        _report(arguments.folders, arguments.output, force=arguments.force, pdf=arguments.pdf)
