"""The figures that the project has targets for, as means over draws of the labels."""

from collections.abc import Sequence

import numpy as np

from benchmarks.labels.arguments import new_parser
from benchmarks.labels.page import AUTOMATION_HEADER, automation_cells
from benchmarks.labels.scoring import Automation
from benchmarks.simulation.draws import Outcome, Pool, fit, judge, predict, settings_of
from benchmarks.simulation.public import ENCODER, Data, sampled
from ots.cli.console import command
from ots.report.document import Table
from ots.report.writing import as_plain_text
from ots.results.common import hardware

HEADER = ["Accuracy", *AUTOMATION_HEADER, "Draws broken"]
_DOMAINS = ["banking", "credit_cards", "home"]
_TUNING_STRANGERS = 100  # The gate's settings were chosen on the first so many out-of-scope rows.


def _cells(outcomes: Sequence[Outcome]) -> list[str]:
    accuracy = np.mean([each.accuracy for each in outcomes])
    broken = sum(each.broken for each in outcomes)
    return [f"{accuracy:.3f}", *automation_cells(Automation.of(outcomes)), str(broken)]


def mean_cells(pool: Pool, labels: int, draws: int, test: Pool | None = None) -> list[str]:
    """Under `HEADER`. Without test rows, each draw is scored on the rest of the pool."""
    outcomes = []
    for seed in range(draws):
        labelled, rest = sampled(pool, labels, seed)
        outcomes.append(judge(fit(labelled, settings_of(seed, effort="full")), test or rest))
    return _cells(outcomes)


def _automation(data: Data, draws: int) -> Table:
    train, test = data.banking77("train"), data.banking77("test")
    rows = [
        ["BANKING77", "encoder", str(labels), *mean_cells(train, labels, draws, test)]
        for labels in (300, 770)
    ]
    for sources in (ENCODER, ("states", *ENCODER)):
        cells = mean_cells(data.nlupp("transfer", sources), 200, draws)
        rows.append(["NLU++ transfer", " and ".join(sources), "200", *cells])
    return Table(["Set", "Sources", "Labels", *HEADER], rows)


def _strangers(data: Data, draws: int) -> Table:
    rows = []
    for domain in _DOMAINS:
        pool, out_of_scope = data.clinc150([domain]), data.clinc150([domain], ["oos"])
        strangers = [
            out_of_scope.take(np.arange(_TUNING_STRANGERS, len(out_of_scope.labels))),
            data.clinc150([domain], [other for other in _DOMAINS if other != domain]),
        ]
        outcomes, passed = [], []
        for seed in range(draws):
            labelled, rest = sampled(pool, 400, seed)
            rule = fit(labelled, settings_of(seed))
            outcomes.append(judge(rule, rest))
            passed.append([predict(rule, each).automated.mean() for each in strangers])
        rows.append([domain, *_cells(outcomes), *(f"{x:.1%}" for x in np.mean(passed, axis=0))])
    return Table(["CLINC150, 400 labels", *HEADER, "Out of scope", "Other domains"], rows)


def main() -> None:
    given = new_parser("benchmarks.labels.targets", __doc__, draws=10).parse_args()
    data = Data(given.data, given.cache_dir)
    print(hardware())
    for table in (_automation, _strangers):
        print(f"\n{as_plain_text(table(data, given.draws))}", flush=True)


if __name__ == "__main__":
    with command():
        main()
