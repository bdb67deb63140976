"""The main table, its slices by tag, and what is wrong with the raw answers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ots.arrays import Floats, normalise
from ots.jobs.evaluate.custom import Metric, as_measure
from ots.learn import calibrators
from ots.learn.dataset import Dataset, cross_fit
from ots.results.calibration import Fault, MethodScores, TagScores
from ots.stats import metrics
from ots.stats.bootstrap import (
    RESAMPLES,
    Bootstrap,
    Estimate,
    as_share,
    estimate,
    share_of,
    widened,
)
from ots.stats.metrics import Sample

MOST_TAGS = 50
# Past this many probabilities, fewer resamples keep the run short; the intervals are narrow anyway.
_LARGE_CELLS = 500_000
_FEWER_RESAMPLES = 200


def score_methods(
    answers: Mapping[str, Floats],
    rows: Dataset,
    seed: int,
    recommended: str = "raw",
    custom: Mapping[str, Metric] | None = None,
) -> dict[str, MethodScores]:
    """Every method on the same rows and resamples, so that differences are paired."""
    labels, groups = rows.labels, rows.groups
    samples = {name: rows.answered(logprobs) for name, logprobs in answers.items()}
    bootstrap = Bootstrap(
        groups, seed, _FEWER_RESAMPLES if rows.offered.size > _LARGE_CELLS else RESAMPLES
    )
    slow = Bootstrap(groups, seed, _FEWER_RESAMPLES)
    draws = {}
    for name, logprobs in answers.items():
        draws[name] = bootstrap.draw(metrics.table_statistics(bootstrap, samples[name]))
        if custom:
            draws[name] |= slow.draw(
                {
                    key: slow.of_rows(as_measure(key, each, logprobs, labels))
                    for key, each in custom.items()
                }
            )
    rarest = np.unique(np.unique([labels, groups], axis=1)[0], return_counts=True)[1].min()
    thin = len(metrics.thin_classes(labels, groups))

    def estimates(own: dict[str, Floats], minus: str | None = None) -> dict[str, Estimate]:
        found = {key: estimate(own[key] - (draws[minus][key] if minus else 0)) for key in own}
        if not minus:
            found["accuracy"] = as_share(found["accuracy"], groups)
            if found["auc"].value in (0, 1):  # No resample can differ, which is no certainty.
                found["auc"] = widened(found["auc"], rarest)
        return found | ({"auc": found["auc"].without_interval()} if thin else {})

    table = {}
    for name, own in draws.items():
        forecasts = samples[name].forecasts
        table[name] = MethodScores(
            **estimates(own),
            minus_raw=estimates(own, "raw") if "raw" in draws else {},
            minus_recommended=estimates(own, recommended),
            ece_floor=metrics.ece_noise_floor(*forecasts, groups, seed),
            ece_debiased=metrics.debiased_ece(*forecasts, groups),
            brier_parts=metrics.brier_parts(samples[name]),
        )
    return table


def accuracy_and_loss(sample: Sample, seed: int) -> dict[str, Estimate]:
    bootstrap = Bootstrap(sample.groups, seed)
    found = {
        "accuracy": share_of(sample.right, sample.groups, seed),
        "log_loss": bootstrap.estimate(bootstrap.mean(sample.losses)),
    }
    if bootstrap.group_count < metrics.FEWEST_OF_A_CLASS:
        return {name: each.without_interval() for name, each in found.items()}
    return found


def lead_over(own: Floats, rivals: Sequence[Floats], sample: Dataset, seed: int) -> Estimate:
    """Log loss minus that of the best rival, paired."""
    best = min((metrics.log_losses(each, sample.labels) for each in rivals), key=np.mean)
    bootstrap = Bootstrap(sample.groups, seed)
    return bootstrap.estimate(bootstrap.mean(metrics.log_losses(own, sample.labels) - best))


def score_tags(tags: Sequence[str | None], sample: Sample, seed: int) -> dict[str, TagScores]:
    counts, column = Counter(filter(None, tags)), np.array(tags, dtype=object)
    return {
        tag: TagScores(rows=rows, **accuracy_and_loss(sample.take(column == tag), seed))
        for tag, rows in sorted(counts.most_common(MOST_TAGS))
    }


def diagnose(sample: Sample, held_out: Mapping[str, Floats], seed: int) -> Fault:
    """Bias and sharpness, each judged by what mending it gains out of sample."""
    bootstrap = Bootstrap(sample.groups, seed)
    probabilities, outcomes = replace(sample, logprobs=normalise(sample.logprobs)).forecasts
    losses = {name: metrics.log_losses(each, sample.labels) for name, each in held_out.items()}
    statistics = {"lean": bootstrap.mean(probabilities - outcomes)}
    if sample.type == "noul":
        shifted = cross_fit(calibrators.fit_offset, sample.logprobs, sample, seed)
        offset_losses = metrics.log_losses(shifted, sample.labels)
        statistics["sharpness_gain"] = bootstrap.mean(offset_losses - losses["platt"])
        fit = calibrators.fit_platt(sample.logprobs, sample.labels)
    else:
        statistics["sharpness_gain"] = bootstrap.mean(losses["raw"] - losses["temperature"])
        fit = calibrators.fit_temperature(sample.logprobs, sample.labels)
    if "bias" in losses:
        statistics["bias_gain"] = bootstrap.mean(losses["temperature"] - losses["bias"])
    return Fault(slope=fit.scale, **bootstrap.estimates(statistics))
