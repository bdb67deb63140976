"""`ots-report`: Rebuild a saved run's report, or compare several runs. No model is loaded."""

from functools import partial
from pathlib import Path

from ots.cli.console import add_flag, command, command_parser
from ots.errors import OtsError


def _report(folders: list[Path], output: Path | None, *, force: bool, pdf: bool) -> None:
    from ots.report.comparison import compare
    from ots.report.pages import rebuild
    from ots.report.writing import print_report
    from ots.results.files import RESULTS_FILE, find_failures, find_runs, is_run

    runs: list[Path] = []
    for folder in folders:
        if not (found := [folder] if (folder / RESULTS_FILE).is_file() else find_runs(folder)):
            raise OtsError(
                f"There is no {RESULTS_FILE} in {folder}. Give the folder that a run wrote."
            )
        runs += found
    output = output or (folders[0] if len(folders) == 1 else Path("outputs/comparison"))
    is_one_run, holds_run = len(folders) == 1 and is_run(folders[0]), is_run(output)
    is_in_place = is_one_run and output.resolve() == folders[0].resolve()
    if holds_run and not (force or is_in_place):
        raise OtsError(
            f"{output} holds a run's own report. Choose another --output, or add --force."
        )
    if is_one_run:
        document = rebuild(folders[0], output, force=force, pdf=pdf)
    else:
        failures = [failure for folder in folders for failure in find_failures(folder)]
        document = compare(runs, failures, output, force=force, displacing=not holds_run, pdf=pdf)
    print_report(document, output)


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
