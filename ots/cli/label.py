"""`ots-label`: Finish a column: label rows in your browser until its error can be promised.

It asks for the rows that teach a model most, and then checks the model's answers on random rows.
Every label is saved at once, and the same command goes on where it stopped.
"""

import argparse
import threading
import webbrowser
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ots.cli.applying import add_output_flags, model_options, parser_for
from ots.cli.console import add_flag, command, say
from ots.cli.page import serving
from ots.errors import CancelledError, OtsError
from ots.jobs.backlog.questions import saved_specs, with_documents
from ots.jobs.evaluate.api import Call
from ots.jobs.label.column import JOURNAL_SUFFIX, Column
from ots.jobs.label.loop import Loop
from ots.jobs.label.outcome import fit_rule, verdict
from ots.questions import Noul
from ots.rules.matching import load_calibrations
from ots.server.main import reserve
from ots.sources.choosing import Server
from ots.sources.source import kind_of
from ots.tables.cells import label_text
from ots.tables.columns import Fields
from ots.tables.labels import marks_no_label
from ots.tables.rows import Rows
from ots.tables.schema import means_yes_or_no
from ots.tables.spec import QuestionSpec
from ots.tables.write import Destination, write_rows

_HELP = {
    "calibration": "a calibration.json, to take the question, columns and model from",
    "label": "the column to finish, which the file may lack or have partly filled",
    "question": "the question to show; without options, it is a yes/no question",
    "option": "a label to offer; repeat the flag (default: those in the column)",
    "url": "the base URL of an OpenAI-style server",
}


def _open_column(given: argparse.Namespace) -> Column:
    fields = Fields(state=given.state, sheet=given.sheet, encoding=given.encoding)
    own: dict[str, Any] = {**model_options(given), "risk": given.risk, "miss": given.miss}
    limits = {name: own.pop(name) for name in ("concurrency", "timeout")}
    own["model"] = Server(url, given.model, **limits) if (url := own.pop("url")) else given.model
    if given.calibration:
        fitted, open_ended = load_calibrations(given.calibration), False
        saved = saved_specs(fitted, given.label, given.question, given.option)
        fields = with_documents(fields, fitted, saved)[0]
        if kind_of(fitted.model) == "local":
            own["model"] = own["model"] or fitted.model.name
        specs = [replace(each, rule=None, given=None) for each in saved]
    else:
        fields = replace(fields, state=given.state or Fields.state)
        specs = [QuestionSpec("noul", (name,), given.question or name) for name in given.label]
        names = given.option or _labels_in(given.file, fields, specs[0])
        is_noul = all(map(means_yes_or_no, names)) and (names or given.question)
        kind: Any = given.type or ("noul" if is_noul else "choice")
        if not (open_ended := kind == "choice" and not (names or url)):
            if kind != "noul" and len(names) < 2:
                raise OtsError(f"This {kind} needs two options or more. Name each with --option.")
            options = given.option and dict.fromkeys(given.option)
            specs = [replace(each, type=kind, options=options) for each in specs]
    own = vars(fields) | {name: value for name, value in own.items() if value is not None}
    job = Call(given.file, {"": Noul()}, encoder=given.encoder, seed=given.seed, **own).job()
    return Column(replace(job, specs={each.name: each for each in specs}), open_ended=open_ended)


def _labels_in(file: Path, fields: Fields, spec: QuestionSpec) -> set[str]:
    rows = Rows(file, fields, [spec.label_at], [spec.label_at])
    cells = {label_text(row.values.get(spec.label_at)) for row in rows if not row.aside}
    return {each for each in cells if each and not marks_no_label(each)}


def _label(given: argparse.Namespace) -> None:
    listener, column = reserve("127.0.0.1", given.port), _open_column(given)
    path = given.output or column.usual_output
    if not given.output and path.suffix.lower() not in (".tsv", ".xlsx", ".jsonl", ".parquet"):
        path = path.with_suffix(".csv")
    output = Destination(path, force=given.force, verbatim=given.verbatim)
    with suppress(CancelledError), write_rows(output, column.source, {}):
        raise CancelledError("An output that cannot be written is refused before anybody works.")
    saved = None
    with column.open(given.journal or path.with_suffix(JOURNAL_SUFFIX)) as loop:
        with suppress(KeyboardInterrupt), serving(column, loop, output, listener) as address:
            print(f"Label at {address}", flush=True)
            say(f"Your labels are saved in {loop.journal.name}. Press Ctrl-C when you are done.")
            if not given.no_browser:
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            while True:
                loop.changed.clear()
                loop.advance(at_once=False)
                if loop.is_over and saved is not (known := loop.known):
                    _save(column, loop, output)
                    saved = known
                loop.changed.wait()
        if saved is not loop.known and (loop.known.entries or column.documents.given_rows.any()):
            say("\nFilling in the column. Your labels are safe, so Ctrl-C may skip this.")
            loop.advance()
            _save(column, loop, output)


def _save(column: Column, loop: Loop, output: Destination) -> None:
    with loop.lock:
        column.write(loop, output)
        print(f"{verdict(column, loop)}\nWrote {output.path}", flush=True)
    if calibration := fit_rule(column, loop):
        calibration.save(path := output.path.with_suffix(".calibration.json"), force=output.force)
        promise = "a promise" if calibration.corrections[0].threshold else "no promise"
        print(f"Wrote {path}, a rule with {promise} about later rows", flush=True)


def main() -> None:
    add = partial(add_flag, parser := parser_for(__doc__, needs_calibration=False))
    for action in parser._actions:
        action.help = _HELP.get(action.dest, action.help)
    parser.usage = "%(prog)s FILE --label NAME [--question TEXT] [--option NAME ...] [options]"
    add_output_flags(parser, "default: beside FILE, with the label in its name")
    add("--type TYPE", "one of %(choices)s", choices=["noul", "choice", "score"])
    add("--risk R", "the share of all the rows that may be wrong", type=float, default=Call.risk)
    add("--miss M", "the same for each class; 1 leaves a rare class unprotected", type=float)
    add("--encoder M", "a sentence encoder's Hugging Face id or folder", default=Call.encoder)
    add("--seed N", "the random seed", type=int, default=0)
    add("--journal PATH", "the file that keeps your labels (default: beside OUT)", type=Path)
    add("--port N", "the page's port, where 0 is any free one", type=int, default=0)
    add("--no-browser", "only print the page's address")
    given = parser.parse_args()
    if not (given.label or given.calibration):
        parser.error("the following arguments are required: --label")
    with command():
        _label(given)


if __name__ == "__main__":
    main()
