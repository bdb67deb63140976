"""The flags that `ots-predict` and `ots-audit` share."""

import argparse
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from ots.reading.budget import Budget

if TYPE_CHECKING:
    from ots.jobs.backlog.answering import ModelOptions
    from ots.jobs.backlog.subjects import Subject
    from ots.rules.file import Calibration


def parser_for(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=name,
        description=description,
        usage="%(prog)s FILE --calibration C [--output OUT] [options]",
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="any file that a task can read")
    parser.add_argument(
        "--calibration",
        action="append",
        required=True,
        metavar="C",
        help="a run's calibration.json; give it again to merge several",
    )
    add = parser.add_argument_group(
        "columns and questions (default: the calibration's)"
    ).add_argument
    add("--state", action="append", metavar="COLUMN", help="the document; again for more columns")
    add(
        "--label",
        action="append",
        metavar="COLUMN",
        help="the label column: chooses among the questions, or, given for each, renames them",
    )
    add("--sheet", metavar="NAME", help="the sheet of a workbook, if several have the columns")
    add("--encoding", metavar="NAME", help="of a text file, such as cp1252 (default: utf-8)")
    add("--question", metavar="TEXT", help="the wording, where the calibration lacks it")
    add(
        "--option",
        action="append",
        metavar="NAME",
        help="a noul's label for no, then again for yes; with --question, each option in turn",
    )

    add = parser.add_argument_group("the model (default: the calibration's)").add_argument
    add("--model", metavar="M", help="a hub id or a folder; with --url, the server's name for it")
    add("--url", help="the server, if the calibration was fitted on one")
    add("--concurrency", type=_positive, default=4, metavar="N", help="with --url (default: 4)")
    add("--timeout", type=_positive, default=60, metavar="SECONDS", help="with --url (default: 60)")
    add("--backend", choices=["auto", "mlx", "torch"])
    add("--dtype", choices=["auto", "float32", "bfloat16", "float16"])
    add("--cache-dir", default=".ots_cache", metavar="DIR", help="the store (default: %(default)s)")
    for limit in fields(Budget):
        flag = f"--{limit.name.replace('_', '-')}"
        add(flag, type=int, default=limit.default, metavar="N", help="(default: %(default)s)")

    add = parser.add_argument_group("Ray (any of these flags turns it on)").add_argument
    add("--ray", action="store_true", help="read on Ray's workers")
    add("--ray-address", metavar="ADDRESS", help="a cluster (default: start Ray on this machine)")
    add("--ray-workers", type=_positive, metavar="N", help="(default: 2)")
    add("--ray-cpus-per-worker", type=_positive, metavar="N")
    add("--ray-gpus-per-worker", type=float, metavar="N")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def chosen(given: argparse.Namespace) -> "tuple[Calibration, list[Subject], ModelOptions]":
    from ots.jobs.backlog.answering import ModelOptions
    from ots.jobs.backlog.subjects import subjects_of
    from ots.rules.merging import load_calibrations
    from ots.sources.cluster import Cluster

    ray = {
        each.name: value
        for each in fields(Cluster)
        if (value := getattr(given, f"ray_{each.name}")) is not None
    }
    reading = ModelOptions(
        model=given.model,
        url=given.url,
        backend=given.backend,
        dtype=given.dtype,
        cache_dir=given.cache_dir,
        budget=Budget(*(getattr(given, limit.name) for limit in fields(Budget))),
        cluster=Cluster(**ray) if given.ray or ray else None,
        concurrency=given.concurrency,
        timeout=given.timeout,
    )
    fitted = load_calibrations(given.calibration)
    return fitted, subjects_of(fitted, given.label, given.question, given.option), reading


@contextmanager
def stopping_tidily() -> Iterator[None]:
    """A scheduler's SIGTERM is taken as Ctrl-C, which stores what was read and leaves no draft."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
