"""`make bench`: time ots beside its peers, and write a table and a plot."""

import argparse
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from benchmarks.costs import COSTS
from benchmarks.races import RACES
from benchmarks.racing import Options, Results
from benchmarks.timing import Timing, own_process
from ots.backends.models import DTYPES
from ots.cli.console import command, say
from ots.report.canvas import BLUE, GREY, new_axes, plot, plot_style
from ots.report.document import Block, Document, Heading, Plots, Table
from ots.report.writing import print_report, write_document
from ots.results.common import hardware
from ots.results.files import write_json

_PACKAGES = ("torch", "transformers", "mlx", "llama-cpp-python", "lm-eval", "anyjev", "llm2jev")
_RACES = RACES | COSTS


def _remark(timing: Timing, first: Timing) -> str:
    remark = f"{timing['name']} {timing['remark']}"
    if timing["log_odds"]:
        gaps = np.abs(np.subtract(timing["log_odds"], first["log_odds"]))
        remark += f"; its log-odds were {gaps.mean():.3f} from ours (at worst {gaps.max():.3f})"
    return remark + "."


def _table(result: Results) -> Table:
    rows, peak = [], result["sustained_flops"]
    for timing in result["timings"]:
        seconds, tokens = timing["median"], timing["tokens"]
        rows.append(
            [
                timing["name"],
                f"{seconds:.2f} [{min(timing['seconds']):.2f}, {max(timing['seconds']):.2f}]",
                f"{seconds / result['timings'][0]['median']:.2f}x",
            ]
        )
        if tokens:
            share = tokens * result["flops_per_token"] / seconds / peak
            rows[-1] += [f"{tokens:,}", f"{tokens / seconds:,.0f}", f"{share:.0%}"]
    header = ["Tool", "Seconds", "Relative time", "Tokens computed", "Tokens/s", "Share of peak"]
    caption = (
        f"{result['setting']}. Rounds: {len(result['timings'][0]['seconds'])}. The peak is "
        f"{peak / 1e9:,.0f} GFLOP/s, which bare matrix products of this model's shapes sustained "
        f"in the same rounds. {result['note']}"
    )
    remarks = [_remark(t, result["timings"][0]) for t in result["timings"] if t["remark"]]
    return Table(header[: len(rows[0])], rows, " ".join([caption.strip(), *remarks]))


def _plot(result: Results) -> Axes:
    timings = result["timings"]
    axes = new_axes("", "Seconds: median and range", "", (6, 1 + 0.35 * len(timings)))
    axes.barh(
        [timing["name"] for timing in timings],
        [timing["median"] for timing in timings],
        xerr=[
            [timing["median"] - min(timing["seconds"]) for timing in timings],
            [max(timing["seconds"]) - timing["median"] for timing in timings],
        ],
        color=[BLUE if timing["name"].startswith("ots") else GREY for timing in timings],
    )
    axes.invert_yaxis()
    return axes


def publish(results: dict[str, Results], folder: Path) -> Document:
    # A peer that is skipped need not be installed.
    versions = {name: each.version for name in _PACKAGES for each in distributions(name=name)}
    blocks: list[Block] = []
    with plot_style():
        for name, result in results.items():
            bars = plot(_plot(result), name, "Shorter is faster.")
            blocks += [Heading(result["title"]), _table(result), Plots([bars])]
    folder.mkdir(parents=True, exist_ok=True)
    write_json(
        {"hardware": hardware(), "versions": versions, "races": results}, folder / "bench.json"
    )
    listed = ", ".join(f"{name} {number}" for name, number in versions.items())
    subtitle = f"{hardware()}. {listed}. Medians of interleaved rounds; brackets hold the range."
    document = Document("Speed beside the peers", subtitle, blocks)
    write_document(document, folder)
    return document


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--boolq", metavar="FILE", help="a local copy of BoolQ (default: the hub's)"
    )
    parser.add_argument(
        "--nlupp", metavar="FILE", help="NLU++'s banking messages (default: the example tickets)"
    )
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=3, metavar="N")
    parser.add_argument(
        "--boolq-rows", type=int, default=Options.scored_rows, metavar="N", help="for that race"
    )
    parser.add_argument("--dtype", choices=DTYPES, default="auto", help="for every tool")
    parser.add_argument(
        "--only", nargs="+", choices=_RACES, default=[n for n in _RACES if n != "mlx-stock"]
    )
    parser.add_argument("--skip", nargs="+", default=[], metavar="PEER", help="leave these out")
    parser.add_argument("--output", type=Path, default=Path("outputs/bench"), metavar="DIR")
    arguments = parser.parse_args()
    options = Options(
        arguments.boolq,
        arguments.nlupp,
        arguments.rounds,
        arguments.dtype,
        tuple(arguments.skip),
        arguments.boolq_rows,
    )
    results = {}
    for name in arguments.only:
        say(f"Timing {name}")
        with own_process() as process:  # So that no race inherits another's threads or memory.
            results[name] = process.submit(_RACES[name], options).result()
        document = publish(results, arguments.output)  # A stopped run keeps its finished races.
    print_report(document, arguments.output)


if __name__ == "__main__":
    with command():
        main()
