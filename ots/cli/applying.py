"""The flags that `ots-predict` and `ots-audit` share."""

import argparse
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from ots.prompting.budget import LIMIT_HELP, Budget

if TYPE_CHECKING:
    from ots.jobs.backlog.models import ModelOptions
    from ots.rules.file import Calibration
    from ots.tables.spec import QuestionSpec


def parser_for(
    name: str, description: str, *, needs_calibration: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=name,
        description=description,
        usage="%(prog)s FILE --calibration C [--output OUT] [options]",
    )
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="a CSV, TSV, XLSX, JSON Lines, JSON or Parquet file"
    )
    parser.add_argument(
        "--calibration",
        action="append",
        required=needs_calibration,
        metavar="C",
        help="the calibration.json that ots-run wrote; repeat the flag to merge several",
    )
    label_help = (
        "use only the question with this label column; if your label columns have other names, "
        "give the flag once for each question"
    )
    option_help = (
        "for a yes/no question, give the flag twice: your label for no, then your label for yes; "
        "with --question, give it once for each option"
    )
    if not needs_calibration:
        label_help += "; with --pick and no calibration, name the empty column to add"
        option_help += "; with --pick and no calibration, give it once for each label to offer"
    add = parser.add_argument_group(
        "columns and questions (by default, those that the calibration was fitted on)"
    ).add_argument
    add(
        "--state",
        action="append",
        metavar="COLUMN",
        help="the column that holds the text to read; repeat the flag for several columns",
    )
    add("--label", action="append", metavar="COLUMN", help=label_help)
    add("--sheet", metavar="NAME", help="the sheet to read, if several have the columns")
    add(
        "--encoding", metavar="NAME", help="a text file's encoding, such as cp1252 (default: utf-8)"
    )
    add(
        "--question",
        metavar="TEXT",
        help="the question to ask, if the calibration does not hold one",
    )
    add("--option", action="append", metavar="NAME", help=option_help)

    add = parser.add_argument_group(
        "the model (by default, the one that the calibration was fitted on)"
    ).add_argument
    add(
        "--model",
        metavar="M",
        help="a Hugging Face id or a folder; with --url, the server's name for the model",
    )
    add("--url", help="the server's base URL, if the calibration was fitted on a server")
    add(
        "--concurrency",
        type=_positive,
        default=4,
        metavar="N",
        help="how many requests the server is sent at once (default: 4)",
    )
    add(
        "--timeout",
        type=_positive,
        default=60,
        metavar="SECONDS",
        help="how long to wait for each of those requests (default: 60)",
    )
    add("--backend", choices=["auto", "mlx", "torch"], help="the library that runs the model")
    add(
        "--dtype", choices=["auto", "float32", "bfloat16", "float16"], help="the model's float type"
    )
    add(
        "--cache-dir",
        default=".ots_cache",
        metavar="DIR",
        help="where the model's answers are stored, so that a stopped job can resume "
        "(default: %(default)s)",
    )
    for limit in fields(Budget):
        flag = f"--{limit.name.replace('_', '-')}"
        meaning = f"{LIMIT_HELP[limit.name]} (default: %(default)s)"
        add(flag, type=int, default=limit.default, metavar="N", help=meaning)

    add = parser.add_argument_group("Ray (any of these flags turns it on)").add_argument
    add("--ray", action="store_true", help="run the model on Ray workers")
    add("--ray-address", metavar="ADDRESS", help="a cluster to join (default: start Ray here)")
    add(
        "--ray-workers",
        type=_positive,
        metavar="N",
        help="how many copies of the model run (default: 2)",
    )
    add(
        "--ray-cpus-per-worker",
        type=_positive,
        metavar="N",
        help="CPUs for each worker (default: an equal share of this machine's, or 1 on a cluster)",
    )
    add("--ray-gpus-per-worker", type=float, metavar="N", help="GPUs for each worker (default: 0)")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def chosen(given: argparse.Namespace) -> "tuple[Calibration, list[QuestionSpec], ModelOptions]":
    from ots.jobs.backlog.models import ModelOptions
    from ots.jobs.backlog.questions import saved_specs
    from ots.rules.matching import load_calibrations
    from ots.sources.cluster import Cluster

    ray = {
        each.name: value
        for each in fields(Cluster)
        if (value := getattr(given, f"ray_{each.name}")) is not None
    }
    options = ModelOptions(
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
    return fitted, saved_specs(fitted, given.label, given.question, given.option), options


@contextmanager
def stopping_tidily() -> Iterator[None]:
    """A scheduler's SIGTERM is taken as Ctrl-C, which stores what was read and leaves no draft."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
