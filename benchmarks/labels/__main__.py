"""Accuracy and the automated share against the number of labels, for ots and its rivals."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.labels.arguments import new_parser
from benchmarks.labels.page import REGRESSION, SETFIT, TFIDF, LabelResults, SetResults, publish
from benchmarks.labels.reading import read
from benchmarks.labels.rivals import Rival, regression, setfit, tfidf
from benchmarks.labels.row_times import RowTimes
from benchmarks.labels.scoring import measure, pool_and_test
from benchmarks.labels.sets import SETS
from benchmarks.labels.tuning import Tuning
from benchmarks.simulation.public import MODEL, Data
from ots.backends.models import find_model
from ots.cli.console import command, say
from ots.errors import OtsError
from ots.report.writing import print_report
from ots.results.common import hardware


def main() -> None:
    parser = new_parser("benchmarks.labels", __doc__, draws=5)
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--setfit-steps", type=int, default=0, help="0 leaves SetFit out")
    parser.add_argument("--output", type=Path, default=Path("outputs/labels"), metavar="DIR")
    given = parser.parse_args()
    data, dtype = Data(given.data, given.cache_dir), find_model(MODEL).identity.dtype
    rivals: dict[str, Rival] = {TFIDF: tfidf, REGRESSION: regression}
    if given.setfit_steps:
        if not find_spec("setfit"):
            raise OtsError("SetFit is missing.", 'Run pip install ".[setfit]".')
        tuning = Tuning(data.encoder, given.setfit_steps, mixed_precision=dtype == "bfloat16")
        rivals[SETFIT] = partial(setfit, tuning, data.cache_dir)

    found = []
    for labelled in [SETS[name](data.folder) for name in given.only]:
        for title, rows in read(labelled, data).items():
            (pool, test), scores = pool_and_test(rows, labelled.test_rows), []
            times = RowTimes(test, data.encoder)
            for labels in labelled.sizes:
                say(f"{title}: fitting on {labels:,} labels")
                scores += measure(pool, test, labels, given.draws, rivals, times)
            found.append(
                SetResults(
                    title=title,
                    credit=labelled.credit,
                    pool_rows=len(pool.labels),
                    test_rows=len(test.labels),
                    scores=scores,
                )
            )
    results = LabelResults(
        hardware=hardware(),
        model=Path(MODEL).name,
        dtype=dtype,
        encoder=Path(data.encoder).name,
        draws=given.draws,
        setfit_steps=given.setfit_steps,
        sets=found,
    )
    print_report(publish(results, given.output), given.output)


if __name__ == "__main__":
    with command():
        main()
