"""How many rows a rule automates that are unlike the labelled ones, with the encoder alone."""

import numpy as np

from benchmarks.labels.arguments import new_parser
from benchmarks.labels.page import OUTCOME_HEADER, outcome_cells
from benchmarks.labels.scoring import mean_and_range
from benchmarks.simulation.draws import fit, judge, predict, settings_of
from benchmarks.simulation.public import Data, sampled
from ots.cli.console import command
from ots.report.document import Table
from ots.report.words import interval
from ots.report.writing import as_plain_text
from ots.results.common import hardware

_DOMAINS = ["banking", "credit_cards", "home"]
_LABELS = 400
_TUNING_ROWS = 100  # The gate's settings were chosen on the first so many out-of-scope rows.


def _cells(data: Data, domain: str, draws: int, unfamiliar: float) -> list[str]:
    pool, out_of_scope = data.clinc150([domain]), data.clinc150([domain], ["oos"])
    others = [
        out_of_scope.take(np.arange(_TUNING_ROWS, len(out_of_scope.labels))),
        data.clinc150([domain], [other for other in _DOMAINS if other != domain]),
    ]
    outcomes, passed = [], []
    for seed in range(draws):
        labelled, rest = sampled(pool, _LABELS, seed)
        rule = fit(labelled, settings_of(seed, unfamiliar=unfamiliar))
        outcomes.append(judge(rule, rest))
        passed.append([predict(rule, each).automated.mean() for each in others])
    shares = [interval(mean_and_range(each), ".0%") for each in np.transpose(passed)]
    return [*outcome_cells(outcomes), *shares]


def main() -> None:
    given = new_parser("benchmarks.labels.unfamiliar", __doc__, draws=10).parse_args()
    data = Data(given.data, given.cache_dir)
    rows = [
        [domain, str(unfamiliar), *_cells(data, domain, given.draws, unfamiliar)]
        for domain in _DOMAINS
        for unfamiliar in (settings_of(0).unfamiliar, 0)
    ]
    header = ["Domain", "unfamiliar", *OUTCOME_HEADER, "Out of scope", "Other domains"]
    print(f"{hardware()}\n{as_plain_text(Table(header, rows))}")


if __name__ == "__main__":
    with command():
        main()
