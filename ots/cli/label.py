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
from typing import TYPE_CHECKING, Any

from ots.cli.applying import add_output_flags, model_options, parser_for
from ots.cli.console import add_flag, command, say
from ots.errors import CancelledError, OtsError
from ots.settings import Settings

if TYPE_CHECKING:
    from ots.jobs.label.column import Column
    from ots.jobs.label.loop import Loop
    from ots.tables.write import Destination

_HELP = {
    "calibration": "a calibration.json whose question, columns and local model are to be used",
    "label": "the column to finish, which the file may lack or have partly filled",
    "question": "the question to show; without options, it is a yes/no question",
    "option": "a label to offer; repeat the flag (default: those in the column)",
    "model": "a language model's Hugging Face id or folder; with --url, the server's name for it "
    "(default: a sentence encoder alone)",
    "url": "the base URL of an OpenAI-style server",
}


def _open_column(given: argparse.Namespace) -> "Column":
    from ots.jobs.backlog.questions import rule_of, saved_specs, with_documents
    from ots.jobs.evaluate.api import Call
    from ots.jobs.label.column import Column
    from ots.questions import Noul
    from ots.rules.matching import load_calibrations
    from ots.sources.choosing import Server
    from ots.sources.source import kind_of
    from ots.tables.columns import Fields

    fields = Fields(state=given.state, sheet=given.sheet, encoding=given.encoding)
    own: dict[str, Any] = dict(model_options(given))
    url, limits = own.pop("url"), (own.pop("concurrency"), own.pop("timeout"))
    own |= {"risk": given.risk, "miss": given.miss, "encoder": given.encoder, "seed": given.seed}
    if given.calibration:
        fitted = load_calibrations(given.calibration)
        saved = saved_specs(fitted, given.label, given.question, given.option)
        fields, rule = with_documents(fields, fitted, saved)[0], rule_of(saved[0])
        specs = [replace(each, rule=None, given=None, is_multi=bool(each.part)) for each in saved]
        if kind_of(fitted.model) == "local" and rule.reads_model:
            own["model"] = given.model or fitted.model.name
        own["encoder"] = given.encoder or (rule.encoder.name if rule.encoder else None)
        open_ended = False
    else:
        fields = replace(fields, state=given.state or Fields.state)
        specs, open_ended = _asked(given, fields)
    if url:
        own["model"] = Server(url, given.model, "openai", None, *limits)
    if url and open_ended:
        raise OtsError("A server must be told the options.", "Name each with {label_options}.")
    own = vars(fields) | {name: value for name, value in own.items() if value is not None}
    job = Call(given.file, {"stand-in": Noul()}, **own).job()
    return Column(replace(job, specs={each.name: each for each in specs}), open_ended=open_ended)


def _asked(given: argparse.Namespace, fields: Any) -> tuple[list[Any], bool]:
    """From the flags and the file's labels. With them, whether a choice has no classes yet."""
    from ots.tables.cells import label_text
    from ots.tables.labels import NO_VALUE, marks_no_label
    from ots.tables.rows import Rows
    from ots.tables.schema import means_yes_or_no
    from ots.tables.spec import QuestionSpec

    specs = [QuestionSpec("noul", (name,), given.question or f"{name}?") for name in given.label]
    at = specs[0].label_at
    cells = (
        label_text(row.values.get(at))
        for row in Rows(given.file, fields, [at], [at])
        if not row.aside
    )
    names = given.option or {each for each in cells if each and not marks_no_label(each)} - NO_VALUE
    is_noul = all(map(means_yes_or_no, names)) and bool(names or given.question)
    kind = given.type or ("noul" if is_noul else "choice")
    if (kind == "score" and not names) or len(given.option or "ab") < 2:
        raise OtsError(
            f"A {kind} needs at least two options.", "Name each in turn with {label_options}."
        )
    if kind == "choice" and not names:
        return specs, True
    options = dict.fromkeys(given.option) if given.option else None
    return [replace(each, type=kind, options=options) for each in specs], False


def _label(given: argparse.Namespace) -> None:
    from ots.cli.page import serving
    from ots.drafts import Outputs
    from ots.jobs.label.column import JOURNAL_SUFFIX, output_beside
    from ots.server.main import reserve
    from ots.tables.formats import FORMATS
    from ots.tables.write import Destination, write_rows

    with reserve("127.0.0.1", given.port) as listener:
        column, path = _open_column(given), given.output
        if not path:
            path = output_beside(given.file.expanduser(), column.name)
            is_written = (form := FORMATS.get(path.suffix.lower())) and form.write
            path = path if is_written else path.with_suffix(".csv")
        output = Destination(path.expanduser(), force=given.force, verbatim=given.verbatim)
        # An output that cannot be written is refused before anybody works.
        with suppress(CancelledError), write_rows(output, column.source, {}):
            raise CancelledError("")
        Outputs(output.path.parent, "save", given.force).check([_rule_path(output).name])
        journal, changed = given.journal or path.with_suffix(JOURNAL_SUFFIX), threading.Event()
        with column.open(journal) as loop:
            with serving(column, loop, output, listener, changed) as address:
                print(f"Label at {address}", flush=True)
                say(f"Your labels are saved in {journal}. Press Ctrl-C to stop.")
                if not given.no_browser:
                    threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
                is_saved = _work_behind(column, loop, output, changed)
            if not is_saved and (loop.known.entries or column.documents.given_rows.any()):
                say("\nFilling in the column. Your labels are safe, so Ctrl-C may skip this.")
                loop.advance()
                _save(column, loop, output)


def _work_behind(
    column: "Column", loop: "Loop", output: "Destination", changed: threading.Event
) -> bool:
    """Read and refit until Ctrl-C. Returns whether the output is up to date."""
    saved = None
    with suppress(KeyboardInterrupt):
        while True:
            changed.clear()
            loop.advance(at_once=False)
            if loop.is_over and saved is not (known := loop.known):
                try:
                    _save(column, loop, output)
                    saved = known
                    say("You may still correct labels on the page. Press Ctrl-C when you are done.")
                except OtsError as error:  # Such as a file that is open in another program.
                    say(f"Error: {error}")
            changed.wait()
    return saved is loop.known


def _rule_path(output: "Destination") -> Path:
    return output.path.with_suffix(".calibration.json")


def _save(column: "Column", loop: "Loop", output: "Destination") -> None:
    from ots.jobs.label.outcome import fit_rule, verdict

    with loop.lock:
        column.write(loop, output)
        print(f"{verdict(column, loop)}\nWrote {output.path}", flush=True)
    if calibration := fit_rule(column, loop):
        calibration.save(_rule_path(output), force=output.force)
        certified = "a" if calibration.corrections[0].threshold else "no"
        print(
            f"Wrote {_rule_path(output)}, a rule with {certified} promise about later rows",
            flush=True,
        )


def main() -> None:
    add = partial(add_flag, parser := parser_for(__doc__, needs_calibration=False, helps=_HELP))
    parser.usage = "%(prog)s FILE --label NAME [--question TEXT] [--option NAME ...] [options]"
    add_output_flags(parser, "default: beside FILE, with the label in its name")
    add(
        "--type TYPE",
        "%(choices)s (default: as the options suggest)",
        choices=["noul", "choice", "score"],
    )
    add(
        "--risk R", "the share of all the rows that may be wrong", type=float, default=Settings.risk
    )
    meaning = "the share of each class that may be wrong; 1 sets no limit (default: 0.25 if one class has 90%% of the rows)"
    add("--miss M", meaning, type=float)
    add("--encoder M", "a sentence encoder's Hugging Face id or folder")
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
