"""`ots-audit`: Test whether a calibration still keeps its promised error rates.

FILE should be a random sample of new rows that people have labelled. The exit status is 3 if a
promise is broken.
"""

import argparse
import sys
from pathlib import Path

from ots.cli.applying import chosen, parser_for, stopping_tidily
from ots.cli.console import FORCE_HELP, command

BROKEN = 3


def _audit(given: argparse.Namespace) -> str:
    from ots.cli.printing import print_report
    from ots.jobs.backlog.auditing import audit_outputs, audit_rows
    from ots.jobs.backlog.questions import with_raters
    from ots.results.audit import AUDIT_FILE
    from ots.results.folders import PAGES
    from ots.tables.columns import Fields

    fitted, specs, options = chosen(given)
    specs, folder = with_raters(specs, given.raters), given.output.expanduser()
    inputs = [Path(each).expanduser() for each in [given.file, *given.calibration]]
    audit_outputs(folder, inputs, force=given.force).check([*PAGES, AUDIT_FILE])
    fields = Fields(
        state=given.state, group=given.group, sheet=given.sheet, encoding=given.encoding
    )
    audit = audit_rows(given.file, fitted, specs, fields, given.seed, options)
    audit.inputs = inputs
    print_report(audit.publish(folder, force=given.force), folder)
    return audit.verdict


def main() -> None:
    parser = parser_for("ots-audit", __doc__.partition(": ")[2])
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("outputs/audit"),
        metavar="OUT",
        help="the folder for the report and audit.json (default: %(default)s)",
    )
    parser.add_argument("--force", action="store_true", help=FORCE_HELP)
    parser.add_argument(
        "--group",
        metavar="COLUMN",
        help="a column that links rows that are not independent, such as a customer's id",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="the seed that chooses which row stands for each group (default: 0)",
    )
    parser.add_argument(
        "--raters",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns of several people's labels, whose majority is the label (default: those that "
        "the calibration was fitted on, if the file has them)",
    )
    given = parser.parse_args()
    with command(), stopping_tidily():
        verdict = _audit(given)
    if verdict == "broken":
        sys.exit(BROKEN)


if __name__ == "__main__":
    main()
