"""Certify each label of a multi as the yes/no question that it is, and sum them up."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from ots.arrays import Flags, Floats, Indices
from ots.jobs.evaluate import promises, scores
from ots.jobs.evaluate.certifying import Certifier
from ots.jobs.evaluate.describe import describe_run
from ots.jobs.evaluate.evidence import Evidence
from ots.jobs.evaluate.job import Job
from ots.jobs.evaluate.study import Finished, predictions_of, task_notes
from ots.learn import calibrators
from ots.learn.learners import HEAD
from ots.results.calibration import row_name
from ots.results.multi import AllLabels, LabelResult, MultiResults, TagResult
from ots.rules.rule import Rule
from ots.stats.bootstrap import UNDEFINED, Bootstrap, Estimate, Statistic, widened
from ots.tables.spec import QuestionSpec

_MACRO_WEIGHT = 0.4  # Beside micro F1's 1. Chosen on GoEmotions' first 1,500 rows.
_LOWEST_CUTOFF = 0.05  # A label that nothing was learnt of is not given to every row.


class _Marks(NamedTuple):
    """What became of each row. For several labels, each is rows x labels."""

    applies: Flags
    found: Flags  # By a fit that did not see the row.
    tested: Flags  # The next two mean something only on these rows.
    automated: Flags
    wrong: Flags


class _Label(NamedTuple):
    result: LabelResult
    marks: _Marks
    positions: Indices  # Of its rows, in the input.
    rules: list[Rule]
    predictions: pa.Table


def study_labels(parts: Sequence[Evidence], spec: QuestionSpec, job: Job) -> Finished:
    first, seed = parts[0], job.settings.seed
    assert first.task.spec.part
    column, names = first.task.spec.part.column, list(first.task.spec.part.written)
    fitting = tqdm(parts, f"Fitting the labels of {column}", unit="label", delay=5, mininterval=5)
    certifiers = [Certifier(each, job.settings) for each in fitting]
    cutoffs = choose_cutoffs([np.exp(each.planning_answers()[:, 1]) for each in certifiers])
    for evidence, cutoff in zip(parts, cutoffs, strict=True):
        evidence.dataset = replace(evidence.dataset, cutoff=cutoff)
    labels = {name: _study_label(each, seed) for name, each in zip(names, certifiers, strict=True)}

    # A row may be left out for one label alone, as when its probability is missing.
    shared = reduce(np.intersect1d, (each.positions for each in labels.values()))
    own = [np.array(each.marks)[:, np.isin(each.positions, shared)] for each in labels.values()]
    marks = _Marks(*np.stack(own, axis=2))
    kept = np.isin(labels[names[0]].positions, shared)
    groups, tags = first.task.groups[kept], np.array([row.tag for row in first.task.examples])[kept]

    common = describe_run("multi", first.task, first.answered, job.settings, job.invocation)
    digests = "".join(each.task.digest for each in parts)
    whole = {
        "label": column,
        "labels": None,
        "question": spec.question,
        "data_sha256": hashlib.sha256(digests.encode()).hexdigest(),
    }
    results = MultiResults(
        **common | {"task": common["task"].model_copy(update=whole)},
        labels={name: each.result for name, each in labels.items()},
        all_labels=_all_labels(marks, groups, seed),
        by_tag=_by_tag(marks, groups, tags, seed),
        notes=list(dict.fromkeys(note for each in parts for note in task_notes(each))),
    )
    tables = [
        each.predictions.add_column(0, "multi_label", pa.repeat(name, len(each.predictions)))
        for name, each in labels.items()
    ]
    rules = [rule for each in labels.values() for rule in each.rules]
    return Finished(results, pa.concat_tables(tables), rules)


def _study_label(certifier: Certifier, seed: int) -> _Label:
    """All that `study` certifies. Its other methods and its curves would take far longer."""
    evidence, task, saved = certifier.evidence, certifier.evidence.task, certifier.saved

    def table() -> promises.Methods:
        rows, methods = evidence.dataset, certifier.fits.methods
        answers = {"majority": calibrators.majority(rows.offered, rows.labels)}
        for name in methods.keys() & {"none", HEAD, saved.method}:
            answers[row_name(name)] = methods[name].held_out
        return scores.score_methods(answers, rows, seed, row_name(saved.method))

    # Trying higher risks is slow, and seldom helps a label that fails for being rare.
    threshold = promises.describe_threshold(certifier, table, offer=not certifier.promise.miss)
    predictions = predictions_of(certifier, {})
    rule = saved.rules[0]
    tested = np.isin(np.arange(len(task.labels)), saved.held_rows) | (not threshold.exported)
    marks = _Marks(
        applies=task.labels == 1,
        found=rule.decide(saved.cross_fitted).predicted == 1,
        tested=tested,
        automated=predictions["automated"].to_numpy(),
        wrong=rule.decide(saved.answers).predicted != task.labels,
    )
    bootstrap = Bootstrap(task.groups, seed)
    result = LabelResult(
        **_found(marks.applies[:, None], marks.found[:, None], task.groups, seed),
        automated=bootstrap.estimate(bootstrap.mean(marks.automated, marks.tested)),
        rows=int(marks.applies.sum()),
        method=saved.method,
        cutoff=rule.cutoff or 0.5,
        threshold=threshold,
        readings=promises.describe_readings(certifier),
    )
    return _Label(result, marks, predictions["row"].to_numpy(), saved.rules, predictions)


def _finding(bootstrap: Bootstrap, applies: Flags, found: Flags) -> dict[str, Statistic]:
    """Precision, recall and F1, of all the labels in these rows x labels together."""
    right, wanted, given = (each.sum(axis=1) for each in (applies & found, applies, found))
    return {
        "precision": bootstrap.ratio(right, given),
        "recall": bootstrap.ratio(right, wanted),
        "f1": bootstrap.ratio(2 * right, wanted + given),
    }


def _found(applies: Flags, found: Flags, groups: Indices, seed: int) -> dict[str, Estimate]:
    """With Wilson's intervals at least. The bootstrap alone takes 2 right of 2 for a certainty."""
    bootstrap = Bootstrap(groups, seed)
    drawn = bootstrap.estimates(_finding(bootstrap, applies, found))
    # F1 is a function of the Jaccard index, which is a share too.
    jaccard = widened(drawn["f1"].mapped(lambda f1: f1 / (2 - f1)), (applies | found).sum())
    return {
        "precision": widened(drawn["precision"], found.sum()),
        "recall": widened(drawn["recall"], applies.sum()),
        "f1": jaccard.mapped(lambda share: 2 * share / (1 + share)),
    }


def _all_labels(marks: _Marks, groups: Indices, seed: int) -> AllLabels:
    if not len(groups):
        return AllLabels(**dict.fromkeys(AllLabels.model_fields, UNDEFINED))
    bootstrap = Bootstrap(groups, seed)
    each_f1 = [
        _finding(bootstrap, marks.applies[:, [at]], marks.found[:, [at]])["f1"]
        for at in np.flatnonzero(marks.applies.any(axis=0))
    ]
    tested, automated = np.all([marks.tested, marks.automated], axis=2)
    statistics: dict[str, Statistic] = {
        # A resample that lacks a rare label counts its F1 as 0, as scikit-learn does.
        "macro_f1": lambda weights: np.nan_to_num([f1(weights) for f1 in each_f1]).mean(0),
        "automated": bootstrap.mean(automated, tested),
        "automated_wrong": bootstrap.mean(marks.wrong.sum(axis=1) > 0, tested & automated),
    }
    estimates = bootstrap.estimates(statistics)
    for name in ("macro_f1", "automated_wrong"):
        if estimates[name].low == estimates[name].high:  # No error was seen, which is no certainty.
            estimates[name] = estimates[name].without_interval()
    return AllLabels(**estimates, **_found(marks.applies, marks.found, groups, seed))


def _by_tag(marks: _Marks, groups: Indices, tags: np.ndarray, seed: int) -> dict[str, TagResult]:
    return {
        tag: TagResult(rows=rows, **_found(marks.applies[own], marks.found[own], groups[own], seed))
        for tag, rows in sorted(Counter(filter(None, tags.tolist())).most_common(scores.MOST_TAGS))
        for own in [tags == tag]
    }


def choose_cutoffs(probabilities: Sequence[Floats]) -> list[float]:
    """From each label's held-out P(yes) alone, so that where the errors fell cannot steer them.

    At 0.5, a rare label would almost never be given. With calibrated probabilities, one more yes
    raises an F1 just when its probability is above half of that F1 (Lipton, Elkan and Naryanaswamy
    2014). That step, for micro F1 plus a part of macro F1, mixes the overall F1 and the label's.
    """
    overall = _best_expected_f1(np.concatenate(probabilities))
    sizes = np.array([each.sum() for each in probabilities])
    own_part = _MACRO_WEIGHT * sizes.mean() / (sizes + _MACRO_WEIGHT * sizes.mean())
    mixed = own_part * list(map(_best_expected_f1, probabilities)) + (1 - own_part) * overall
    return list(np.maximum(mixed / 2, _LOWEST_CUTOFF).tolist())


def _best_expected_f1(probabilities: Floats) -> float:
    found = np.sort(probabilities)[::-1].cumsum()
    return float((2 * found / (np.arange(1, len(found) + 1) + found[-1])).max())
