"""Compare encoders, each with no language model, on the rows that are set aside for choices."""

import time
from contextlib import closing
from pathlib import Path

import pandas as pd

from benchmarks.labels.arguments import new_parser
from benchmarks.labels.sets import intents, shuffled
from benchmarks.labels.targets import HEADER, mean_cells
from benchmarks.simulation.public import ENCODER, NLUPP, Data
from ots import Noul
from ots.backends.sentences import SentenceEncoder
from ots.cli.console import command
from ots.report.document import Table
from ots.report.writing import as_plain_text
from ots.results.common import hardware

_CANDIDATES = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "ibm-granite/granite-embedding-small-english-r2",
    "ibm-granite/granite-embedding-english-r2",
]
_TIMED_ROWS = 200


def _row_seconds(name: str, texts: list[str]) -> float:
    with closing(SentenceEncoder(name)) as encoder:
        encoder.encode(texts[:2])  # Loads it.
        started = time.process_time()
        encoder.encode(texts)
        return (time.process_time() - started) / len(texts)


def compare(data: Data, draws: int) -> None:
    banking = shuffled(pd.read_csv(data.folder / "banking77/train.csv")).head(2000)
    nlupp = shuffled(pd.read_csv(data.folder / "nlupp/banking.csv")).head(1000)
    pool = data.pool(intents(banking), banking["text"], banking["category"], ENCODER)
    rows = [["BANKING77", str(labels), *mean_cells(pool, labels, draws)] for labels in (300, 770)]
    for column in ("transfer", "problem"):
        pool = data.pool(Noul(instructions=NLUPP[column]), nlupp["text"], nlupp[column], ENCODER)
        rows.append([f"NLU++ {column}", "200", *mean_cells(pool, 200, draws)])
    seconds = _row_seconds(data.encoder, list(banking["text"].head(_TIMED_ROWS)))
    print(f"\n{Path(data.encoder).name}: {1000 * seconds:.0f} CPU ms a row of BANKING77")
    print(as_plain_text(Table(["Set", "Labels", *HEADER], rows)), flush=True)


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
