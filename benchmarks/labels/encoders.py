"""Compare encoders, each with no language model, on the rows that are set aside for choices."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.labels.arguments import new_parser
from benchmarks.labels.page import OUTCOME_HEADER, outcome_cells
from benchmarks.labels.row_times import RowTimes
from benchmarks.labels.sets import intents, shuffled
from benchmarks.simulation.draws import Pool, World, run_draw
from benchmarks.simulation.public import ENCODER, NLUPP, Data, sampled
from ots import Noul
from ots.cli.console import command
from ots.report.document import Table
from ots.report.writing import as_plain_text
from ots.results.common import hardware

_CANDIDATES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "ibm-granite/granite-embedding-small-english-r2",
    "ibm-granite/granite-embedding-english-r2",
]
_TIMED_ROWS = 500


def mean_cells(pool: Pool, labels: int, draws: int) -> list[str]:
    """Each draw is scored on the rest of the pool."""
    return outcome_cells(
        [run_draw(World(partial(sampled, pool, labels)), seed) for seed in range(draws)]
    )


def compare(data: Data, draws: int) -> None:
    banking = shuffled(pd.read_csv(data.folder / "banking77/train.csv")).head(2000)
    nlupp = shuffled(pd.read_csv(data.folder / "nlupp/banking.csv")).head(1000)
    pool = data.pool(intents(banking), banking["text"], banking["category"], ENCODER)
    rows = [["BANKING77", str(labels), *mean_cells(pool, labels, draws)] for labels in (300, 770)]
    seconds = RowTimes(pool.take(np.arange(_TIMED_ROWS)), data.encoder).encoder
    for column in ("transfer", "problem"):
        pool = data.pool(Noul(instructions=NLUPP[column]), nlupp["text"], nlupp[column], ENCODER)
        rows.append([f"NLU++ {column}", "200", *mean_cells(pool, 200, draws)])
    print(f"\n{Path(data.encoder).name}: {1000 * seconds:.1f} ms a row of BANKING77")
    print(as_plain_text(Table(["Set", "Labels", *OUTCOME_HEADER], rows)), flush=True)


def main() -> None:
    parser = new_parser("benchmarks.labels.encoders", __doc__, draws=5)
    parser.add_argument("--encoders", nargs="+", default=_CANDIDATES)
    given = parser.parse_args()
    print(hardware())
    for encoder in given.encoders:
        compare(Data(given.data, given.cache_dir, encoder), given.draws)


if __name__ == "__main__":
    with command():
        main()
