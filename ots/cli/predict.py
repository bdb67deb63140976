"""`ots-predict`: Answer every row of a file, and mark the rows that a person should check.

With --pick, it chooses rows for you to label instead. That needs no calibration, so it is also
the way to start when you have no labels.
"""

import argparse
from pathlib import Path

from ots.cli.applying import chosen, parser_for, stopping_tidily
from ots.cli.console import FORCE_HELP, command

_FIRST_SAMPLE = Path("to-label.xlsx")


def _predict(given: argparse.Namespace) -> None:
    from ots.batch import PICKED, RANDOM
    from ots.jobs.backlog.backlog import Backlog
    from ots.jobs.backlog.picking import Draw, Picker
    from ots.jobs.backlog.predicting import predict_file
    from ots.tables.cells import listed
    from ots.tables.columns import Fields
    from ots.tables.write import Destination

    fields = Fields(state=given.state, sheet=given.sheet, encoding=given.encoding)
    output = Destination(given.output, force=given.force, verbatim=given.verbatim)
    if not given.calibration:
        draw = Draw(given.pick, given.random_share, given.seed)
        picker = Picker.first(given.file, fields, given.label, given.option, draw)
        drawn = len(picker.write(output))
        print(
            f"{drawn:,} rows were drawn at random. Fill in {listed(given.label)} from the top, "
            "without skipping the hard rows, and then give this file to ots-run. For study=shares, "
            f"add the unlabelled rows to it first.\n{picker.outlook(drawn)}"
        )
        return
    fitted, specs, options = chosen(given)
    backlog = Backlog(given.file, fitted, specs, fields, options)
    if given.pick is None:
        for tally in predict_file(backlog, output):
            print(tally.summary())
        print("Counting these answers gives biased shares. For shares, use ots-run study=shares.")
        return
    picker = Picker.further(backlog, Draw(given.pick, given.random_share, given.seed))
    marks = picker.write(output)
    chosen_how = f"{marks.count(RANDOM):,} rows were drawn at random"
    if PICKED in marks:
        chosen_how += f", and {marks.count(PICKED):,} were picked as uncertain"
    print(
        f"{chosen_how}. Fill in {listed(list(picker.labels))}, add the rows with all their "
        "columns to your labelled ones, and run again."
    )
    if any(each.part for each in specs):
        print("Put a semicolon between several labels, and write none where no label applies.")


def main() -> None:
    parser = parser_for("ots-predict", __doc__.partition(": ")[2], needs_calibration=False)
    parser.usage = (
        "%(prog)s FILE --calibration C --output OUT [--pick N] [options]\n"
        "       %(prog)s FILE --pick N --label NAME [--output OUT] [--option NAME ...]"
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="OUT",
        help="the file to write, which ends in .csv, .tsv, .xlsx, .jsonl or .parquet "
        f"(default for a first sample: {_FIRST_SAMPLE})",
    )
    parser.add_argument("--force", action="store_true", help=FORCE_HELP)
    parser.add_argument(
        "--verbatim",
        action="store_true",
        help="write CSV text exactly as it is, for a program to read; by default, text that a "
        "spreadsheet would run as a formula is escaped",
    )
    parser.add_argument(
        "--pick", type=int, metavar="N", help="write N rows for you to label, and no answers"
    )
    parser.add_argument(
        "--random-share",
        type=float,
        default=1.0,
        metavar="S",
        help="the share of those N rows to draw at random; the rest are rows that the model is "
        "unsure of, which help to train it but cannot test it (default: 1)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the random seed for --pick (default: 0)"
    )
    given = parser.parse_args()
    if not (given.calibration or given.pick is not None):
        parser.error("give --calibration or, if you have no labels yet, --pick N --label NAME")
    if given.calibration and not given.output:
        parser.error("the following arguments are required: --output")
    given.output = given.output or _FIRST_SAMPLE
    with command(), stopping_tidily():
        _predict(given)
        print(f"Wrote {given.output}")


if __name__ == "__main__":
    main()
