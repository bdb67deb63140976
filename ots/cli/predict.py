"""`ots-predict`: Answer every row of a file, and mark the rows that a person should check.

With --pick, it chooses rows for you to label instead. That needs no calibration, so it is also
the way to start when you have no labels.
"""

import argparse
from functools import partial
from pathlib import Path

from ots.cli.applying import add_output_flags, model_options, parser_for
from ots.cli.console import add_flag, command

_FIRST_SAMPLE = Path("to-label.xlsx")


def _predict(given: argparse.Namespace) -> None:
    from ots.batch import PICKED, RANDOM
    from ots.jobs.backlog.backlog import Backlog
    from ots.jobs.backlog.picking import Draw, Picker
    from ots.jobs.backlog.predicting import Answers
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
    asked = given.label, given.question, given.option
    backlog = Backlog(given.file, given.calibration, fields, *asked, model_options(given))
    if given.pick is None:
        answers = Answers(backlog)
        answers.write(output)
        for tally in answers.tallies:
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
    if any(each.part for each in backlog.specs):
        print("Put a semicolon between several labels, and write none where no label applies.")


def main() -> None:
    add = partial(add_flag, parser := parser_for(__doc__, needs_calibration=False))
    parser.usage = (
        "%(prog)s FILE --calibration C --output OUT [--pick N] [options]\n"
        "       %(prog)s FILE --pick N --label NAME [--output OUT] [--option NAME ...]"
    )
    add_output_flags(parser, f"default for a first sample: {_FIRST_SAMPLE}")
    add("--pick N", "write N rows for you to label, and no answers", type=int)
    add(
        "--random-share S",
        "the share of those N rows to draw at random; the rest are rows that the model is "
        "unsure of, which help to train it but cannot test it",
        type=float,
        default=1.0,
    )
    add("--seed N", "the random seed for --pick", type=int, default=0)
    given = parser.parse_args()
    if not (given.calibration or given.pick is not None):
        parser.error("give --calibration or, if you have no labels yet, --pick N --label NAME")
    if given.calibration and not given.output:
        parser.error("the following arguments are required: --output")
    given.output = given.output or _FIRST_SAMPLE
    with command():
        _predict(given)
        print(f"Wrote {given.output}")


if __name__ == "__main__":
    main()
