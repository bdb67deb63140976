"""`ots-audit`: Test whether a calibration still keeps its promised error rates.

FILE should be a random sample of new rows that people have labelled. The exit status is 3 if a
promise is broken, and otherwise 4 if a class that has no promise is being lost.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

from ots.cli.applying import model_options, parser_for
from ots.cli.console import add_flag, command

BROKEN, CLASS_LOST = 3, 4
_KEYWORDS = ("state", "label", "raters", "group", "question", "sheet", "encoding", "seed")


def _audit(given: argparse.Namespace) -> None:
    from ots.jobs.backlog.auditing import audit, audit_outputs
    from ots.report.writing import print_report
    from ots.results.audit import AUDIT_FILE
    from ots.results.files import PAGES

    folder, keywords = given.output.expanduser(), {key: getattr(given, key) for key in _KEYWORDS}
    inputs = [Path(each).expanduser() for each in [given.file, *given.calibration]]
    audit_outputs(folder, inputs, force=given.force).check([*PAGES, AUDIT_FILE])
    keywords |= model_options(given)
    found = audit(given.file, given.calibration, options=given.option, **keywords)
    found.inputs = inputs
    print_report(found.publish(folder, force=given.force), folder)
    if found.verdict == "broken":
        sys.exit(BROKEN)
    if any(each.lost_classes for each in found.results.questions.values()):
        sys.exit(CLASS_LOST)


def main() -> None:
    add = partial(add_flag, parser := parser_for(__doc__))
    meaning = "the folder for the report and audit.json"
    add("--output OUT", meaning, type=Path, default="outputs/audit")
    add("--group COLUMN", "a column that links rows that are not independent, such as a customer")
    add("--seed N", "the seed that chooses which row stands for each group", type=int, default=0)
    add(
        "--raters COLUMN",
        "columns of several people's labels, whose majority is the label (default: those that "
        "the calibration was fitted on, if the file has them)",
        nargs="+",
        action="extend",
    )
    given = parser.parse_args()
    with command():
        _audit(given)


if __name__ == "__main__":
    main()
