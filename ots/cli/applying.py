"""The flags that `ots-predict`, `ots-audit` and `ots-label` share."""

import argparse
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ots.cli.console import add_flag, command_parser
from ots.prompting.budget import LIMIT_HELP, Budget
from ots.settings import Settings

if TYPE_CHECKING:
    from ots.jobs.backlog.models import ModelOptions

BACKENDS = ["auto", "mlx", "torch"]
DTYPES = ["auto", "float32", "bfloat16", "float16"]


def parser_for(docstring: str | None, *, needs_calibration: bool = True) -> argparse.ArgumentParser:
    parser = command_parser(docstring)
    parser.usage = "%(prog)s FILE --calibration C [--output OUT] [options]"
    add_flag(parser, "file FILE", "a CSV, TSV, XLSX, JSON Lines, JSON or Parquet file", type=Path)
    meaning = "the calibration.json that ots-run wrote; repeat the flag to merge several"
    add_flag(parser, "--calibration C", meaning, action="append", required=needs_calibration)
    state_help = "the column that holds the text to read; repeat the flag for several columns"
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
    add = partial(
        add_flag, parser.add_argument_group("columns and questions (by default, a calibration's)")
    )
    add("--state COLUMN", state_help, action="append")
    add("--label COLUMN", label_help, action="append")
    add("--sheet NAME", "the sheet to read, if several have the columns")
    add("--encoding NAME", "a text file's encoding, such as cp1252 (default: utf-8)")
    add("--question TEXT", "the question to ask, if the calibration does not hold one")
    add("--option NAME", option_help, action="append")

    add = partial(add_flag, parser.add_argument_group("the model (by default, a calibration's)"))
    count = partial(add, type=_positive)
    add("--model M", "a Hugging Face id or a folder; with --url, the server's name for the model")
    add("--url URL", "the server's base URL, if the calibration was fitted on a server")
    count("--concurrency N", "how many requests the server is sent at once", default=4)
    count("--timeout SECONDS", "how long to wait for each of those requests", default=60)
    add("--backend NAME", "the library that runs the model: %(choices)s", choices=BACKENDS)
    add("--dtype NAME", "the model's float type: %(choices)s", choices=DTYPES)
    meaning = "where the model's answers are stored, so that a stopped job can resume"
    add("--cache-dir DIR", meaning, default=Settings.cache_dir)
    for name, meaning in LIMIT_HELP.items():
        add(f"--{name.replace('_', '-')} N", meaning, type=int, default=getattr(Budget, name))

    add = partial(add_flag, parser.add_argument_group("Ray (any of these flags turns it on)"))
    count = partial(add, type=_positive)
    add("--ray", "run the model on Ray workers")
    add("--ray-address ADDRESS", "a cluster to join (default: start Ray here)")
    count("--ray-workers N", "how many copies of the model run (default: 2)")
    meaning = "CPUs for each worker (default: an equal share of this machine's, or 1 on a cluster)"
    count("--ray-cpus-per-worker N", meaning)
    add("--ray-gpus-per-worker N", "GPUs for each worker (default: 0)", type=float)
    return parser


def add_output_flags(parser: argparse.ArgumentParser, default: str) -> None:
    meaning = "the file to write, which ends in .csv, .tsv, .xlsx, .jsonl or .parquet"
    add_flag(parser, "--output OUT", f"{meaning} ({default})", type=Path)
    meaning = "by default, text that a spreadsheet would run as a formula is escaped"
    add_flag(parser, "--verbatim", f"write CSV text as it is, for a program to read; {meaning}")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def model_options(given: argparse.Namespace) -> "ModelOptions":
    from ots.jobs.backlog.models import ModelOptions
    from ots.sources.cluster import Cluster

    flags = vars(given)
    ray = {each.name: flags[f"ray_{each.name}"] for each in fields(Cluster)}
    ray = {name: value for name, value in ray.items() if value is not None}
    options = {name: flags[name] for name in ModelOptions.__annotations__ if name in flags}
    options["budget"] = Budget(**{name: flags[name] for name in LIMIT_HELP})
    options["cluster"] = Cluster(**ray) if given.ray or ray else None
    return cast(ModelOptions, options)
