"""What every command shares: its flags' form, and what it prints when it warns or stops."""

import argparse
import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import Any

from ots.errors import Message, OtsError, worded_for
from ots.naming import FrontEnd


def command_parser(docstring: str | None) -> argparse.ArgumentParser:
    """For a module whose docstring opens with its command's name, in backticks, and a colon."""
    name, _, description = str(docstring).partition(": ")
    parser = argparse.ArgumentParser(prog=name.strip("`"), description=description)
    forcing = "replace a file even if this command did not write it, or it has changed since"
    add_flag(parser, "--force", f"{forcing}; the input is never replaced")
    return parser


def add_flag(to: argparse._ActionsContainer, usage: str, meaning: str, **options: Any) -> None:
    """`usage` is a switch, or a flag with a name for its value, such as `--state COLUMN`."""
    flag, _, value = usage.partition(" ")
    if "default" in options:
        meaning += " (default: %(default)s)"
    options |= {"metavar": value} if value else {"action": "store_true"}
    to.add_argument(flag, help=meaning, **options)


def say(message: str) -> None:
    """Progress and notices go to stderr, which leaves stdout to the results."""
    print(message, file=sys.stderr)


def explain(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free space, then run it again."
    return str(error)


class _AboveTheBar(logging.Handler):
    def __init__(self, front_end: FrontEnd) -> None:
        super().__init__()
        self._front_end = front_end

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if isinstance(record.msg, Message):
            record.msg.front_end = self._front_end
        tqdm.write(self.format(record), file=sys.stderr)


@contextmanager
def ending_quietly(front_end: FrontEnd) -> Iterator[None]:
    """An error becomes an exit with one message. Hydra passes that on, and adds no line to it."""
    try:
        try:
            with worded_for(front_end):
                yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (OtsError, OSError) as error:
        sys.exit(f"Error: {explain(error)}")


@contextmanager
def command(front_end: FrontEnd = "flag") -> Iterator[None]:
    if isinstance(sys.stdout, TextIOWrapper):  # Not every terminal can show every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports, fonts and rows make millions of lasting objects. At Python's own threshold, looking
    # through them for cycles takes a fifth of a rerun.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Nor need they be searched again on the way out.
    # The library's warnings become plain lines on stderr, whatever else has set logging up.
    log, handler = logging.getLogger("ots"), _AboveTheBar(front_end)
    log.addHandler(handler)
    propagate, log.propagate = log.propagate, False
    # A scheduler's SIGTERM is taken as Ctrl-C, which stores what was read and leaves no draft.
    on_sigterm = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ending_quietly(front_end):
            yield
    except KeyboardInterrupt:
        say("\nStopped. The answers read so far are stored: run the same command to go on.")
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
        log.removeHandler(handler)
        log.propagate = propagate
