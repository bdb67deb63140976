"""What does `ots-predict --pick` gain over random rows? Each seed's arms share rows and a start.

python -m benchmarks.picking BANKING77_TRAIN.csv NLUPP_BANKING.csv [--cache-dir DIR] [--seeds N]

A head is fitted on 100 random rows, and one round of picking brings the labels to 300 or 770. Rows
that no arm could choose score a head fitted on all those labels, and the rule that is certified.
"""

import argparse
from collections.abc import Iterator

import numpy as np

from ots.arrays import Floats, Indices
from ots.certify.promises import choose_promise
from ots.certify.split import fitting_groups, split_rows, split_trial
from ots.certify.thresholds import certify
from ots.jobs.backlog.picking import random_count
from ots.jobs.evaluate.evidence import Evidence, add_encoder, from_encoder, from_model
from ots.jobs.evaluate.export import as_rule
from ots.learn.heads import HeadLearner
from ots.learn.selection import HEAD
from ots.questions import as_text
from ots.results.common import hardware
from ots.sources.collect import Collector
from ots.sources.encoder import EncoderSource
from ots.sources.local import LocalSource
from ots.stats.metrics import log_losses
from ots.stats.picking import doubt, pick_rows
from ots.tables.asked import Asked
from ots.tables.fields import Fields
from ots.tables.load import load_tasks

MODEL, ENCODER = "ibm-granite/granite-4.0-350m", "sentence-transformers/all-MiniLM-L6-v2"
START, TOTALS, RISK = 100, (300, 770), 0.05
_BANK = "What is the intent of this message from a bank's customer?"
_NLU = {
    "transfer": "Is the message about a transfer, payment or deposit?",
    "problem": "Does the message say that something is wrong, not working or not showing?",
}


def gather(banking: str, nlupp: str, cache_dir: str) -> Iterator[tuple[str, Evidence, int]]:
    """Each task, with the number of its rows that are kept for scoring."""
    bank = load_tasks(
        banking, {"BANKING77": Asked("choice", ("category",), _BANK)}, Fields(), limit=3000
    )
    asked = {name: Asked("noul", (name,), wording) for name, wording in _NLU.items()}
    with Collector(LocalSource(MODEL), cache_dir) as collector:
        read = from_model(
            load_tasks(nlupp, asked, Fields(), limit=1000), collector, "balanced", "auto"
        )
        read |= from_model(bank, collector, "balanced", "only")
    # Of 1,000 rows, 770 leave little choice. The encoder alone is cheap enough for the whole file.
    with Collector(EncoderSource(ENCODER), cache_dir) as collector:
        add_encoder(list(read.values()), collector)
        alone = from_encoder(load_tasks(nlupp, asked, Fields()), collector, "balanced")
    whole = {f"{name}, all rows, encoder alone": each for name, each in alone.items()}
    for name, evidence in (read | whole).items():
        rows = len(evidence.task.examples)
        yield name, evidence, rows // 3 if rows > 1000 else 200


def score(
    evidence: Evidence, rows: Indices, picked: Indices, test: Indices, seed: int
) -> list[float]:
    """Accuracy and log loss from all the labels; the certified rule's accuracy and coverage."""
    rows = np.sort(rows)
    own, new = evidence.dataset.take(rows), evidence.dataset.take(test)
    answers = HeadLearner().fit(own).logprobs(new.features)
    promise = choose_promise(RISK, "auto", 0, own.labels, own.groups)
    fit_only = np.isin(rows, picked)
    extra = len(set(own.groups[fit_only]))
    fitting = extra + fitting_groups(len(set(own.groups)) - extra, RISK, answers.shape[1])
    split = split_rows(own.groups, fitting, seed, fit_only)
    assert split
    tried = split_trial({HEAD: HeadLearner()}, own, split, seed)
    rule = certify(as_rule(evidence, tried.scorer, rows, None), tried, own, promise).rule
    decided = rule.decide(rule.scores(new.features))
    return [
        float(np.mean(answers.argmax(axis=1) == new.labels)),
        float(log_losses(answers, new.labels).mean()),
        float(np.mean(decided.picks == new.labels)),
        0.0 if decided.automatable is None else float(decided.automatable.mean()),
    ]


def trial(evidence: Evidence, scored: int, seed: int) -> Floats:
    """Totals x (random, picked) x measures."""
    rows, task = evidence.dataset, evidence.task
    order = np.random.default_rng(seed).permutation(len(task.examples))
    test, rest = order[:scored], order[scored:]
    rest = rest[~np.isin(task.groups[rest], task.groups[test])]
    start = np.sort(rest[:START])
    doubts = doubt(np.exp(HeadLearner().fit(rows.take(start)).logprobs(rows.take(rest).features)))
    texts = [as_text(task.examples[row].document) for row in rest]
    found = []
    for total in TOTALS:
        drawn = START + random_count(total - START)
        picked = rest[drawn:][pick_rows(doubts[drawn:], texts[drawn:], total - drawn)]
        arms = [(rest[:total], picked[:0]), (np.append(rest[:drawn], picked), picked)]
        found.append([score(evidence, *arm, test, seed) for arm in arms])
    return np.array(found)


def report(name: str, trials: Floats) -> None:
    for total, found in zip(TOTALS, trials.transpose(1, 0, 2, 3), strict=True):
        gains = found[:, 1] - found[:, 0]
        errors = gains.std(axis=0, ddof=1) / np.sqrt(len(gains))
        cells = zip(found[:, 0].mean(axis=0), gains.mean(axis=0), errors, strict=True)
        told = " | ".join(f"{base:.3f}, {gain:+.3f} ± {error:.3f}" for base, gain, error in cells)
        print(f"| {name} | {total} | {told} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("banking77")
    parser.add_argument("nlupp")
    parser.add_argument("--cache-dir", default=".ots_cache")
    parser.add_argument("--seeds", type=int, default=30)
    given = parser.parse_args()
    print(f"{hardware()}\nEach cell: with random rows, then picking's gain ± its standard error.")
    print("| Task | Labels | Accuracy | Log loss | Certified rule's accuracy | Automated |")
    for title, gathered, kept in gather(given.banking77, given.nlupp, given.cache_dir):
        report(title, np.array([trial(gathered, kept, seed) for seed in range(given.seeds)]))
