"""On a benchmark, do hidden states tell when the model is wrong, beyond its logits?

python -m benchmarks.lm_eval_errors model=granite-350m task=mmlu

It takes the settings of ots-run, and shares its store. The answer is always the model's own, and
each detector is scored by the AUC with which it ranks right answers above wrong ones.
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import entr
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.config import load_settings
from ots.arrays import Flags, Floats, Indices, normalise
from ots.jobs.evaluate.evidence import from_model
from ots.learn.dataset import Dataset, folds
from ots.learn.heads import fit_head
from ots.learn.linear import Scaling
from ots.report.words import interval
from ots.rules.featurizer import Featurizer
from ots.stats.bootstrap import Bootstrap, estimate

_FOLDS, _COMPONENTS = 10, 256


def detectors(rows: Dataset, *, with_head: bool) -> dict[str, Floats]:
    """How sure each is of the model's answer to each row, without having seen the row's group."""
    shares = np.exp(normalise(rows.features["logits"]))
    answers, ranked = shares.argmax(axis=1), np.sort(shares, axis=1)
    right, states = answers == rows.labels, rows.features["states"]
    # A small model's liking for one letter shows in the logits too, so they get that credit.
    chosen = np.eye(shares.shape[1])[answers]
    of_logits = np.column_stack([ranked[:, -2:], entr(shares).sum(axis=1), chosen])
    scaling = Scaling.of(states)
    of_states = scaling.probe(scaling.directions(states, _COMPONENTS)[0]).logits(states)

    found = {name: np.empty(len(right)) for name in ("fitted logits", "with states")}
    for held in folds(rows.groups, 0, _FOLDS):
        probe, inner = RidgeCV(np.logspace(-2, 3, 11)), KFold(5, shuffle=True, random_state=0)
        scores = probe.fit(of_states[~held], right[~held]).predict(of_states)
        scores[~held] = cross_val_predict(probe, of_states[~held], right[~held] * 1.0, cv=inner)
        for name, inputs in zip(found, (of_logits, np.c_[of_logits, scores]), strict=True):
            fit = make_pipeline(StandardScaler(), LogisticRegression())
            found[name][held] = fit.fit(inputs[~held], right[~held]).decision_function(inputs[held])
    if with_head:
        found["head"] = fit_head(rows, 0).held_out[np.arange(len(right)), answers]
    return {"top probability": ranked[:, -1]} | found


def _auc(right: Flags, sure: Floats, rows: Indices) -> float:
    return float(roc_auc_score(right[rows], sure[rows]))


def main() -> None:
    settings = load_settings(sys.argv[1:])
    task, own = settings.task.load_benchmark(settings.settings.seed), settings.resolved
    source = settings.model_of(settings.model).source()
    with Featurizer(source, own.cache_dir) as featurizer:
        rows = from_model({"": task}, featurizer, replace(own, head="always"))[""].dataset
    right = rows.features["logits"].argmax(axis=1) == rows.labels
    subjects = np.unique([str(row.tag) for row in task.examples], return_inverse=True)[1]
    schemes = {"rows": rows.groups} | ({"subjects": subjects} if subjects.max() else {})
    bootstrap = Bootstrap(rows.groups, 0)
    print(f"{source.title} on {task.name}: {(~right).sum():,} of {len(task):,} are wrong.")
    for scheme, groups in schemes.items():
        found = detectors(replace(rows, groups=groups), with_head=task.has_shared_answers)
        draws = bootstrap.draw(
            {name: bootstrap.of_rows(partial(_auc, right, each)) for name, each in found.items()}
        )
        for name in list(found)[2:]:
            for base in list(found)[:2]:
                draws[f"{name} less {base}"] = draws[name] - draws[base]
        print(f"  With {scheme} held out:")
        for name, values in draws.items():
            print(f"    {name}: {interval(estimate(values))}")


if __name__ == "__main__":
    main()
