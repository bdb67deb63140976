"""Several labels a row: fit on GoEmotions' first rows, and score the answers to the others."""

from collections import Counter

import pandas as pd
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.labels.arguments import new_parser
from ots import Multi
from ots.cli.console import command
from ots.evaluation import audit, evaluate, predict
from ots.results.common import hardware

_LABELS = 1500


def main() -> None:
    given = new_parser("benchmarks.labels.multi", __doc__, draws=1).parse_args()
    rows = pd.read_csv(given.data / "goemotions/validation.csv")
    asked = {"emotions": Multi(instructions="Which emotions does this comment express?")}
    binary, rest = MultiLabelBinarizer(), rows[_LABELS:]
    truth = binary.fit_transform(rest["emotions"].str.split(";"))
    print(hardware())
    for seed in range(given.draws):
        fitted = evaluate(rows[:_LABELS], asked, seed=seed, cache_dir=given.cache_dir)
        held_out = fitted.table[fitted.table["label"].isna()].set_index("metric")["value"]
        answered = predict(rest[["text"]], fitted.calibration, cache_dir=given.cache_dir)
        found = binary.transform(answered["emotions_answer"])
        micro, macro = (f1_score(truth, found, average=each) for each in ("micro", "macro"))
        checked = audit(rest, fitted.calibration, cache_dir=given.cache_dir).results.questions
        verdicts = Counter(each.verdict for each in checked.values())
        print(
            f"{fitted.verdict}\nMicro and macro F1: {held_out['f1']:.3f} and "
            f"{held_out['macro_f1']:.3f} held out, {micro:.3f} and {macro:.3f} on the other "
            f"{len(rest):,} rows. Audit: {dict(verdicts)}"
        )


if __name__ == "__main__":
    with command():
        main()
