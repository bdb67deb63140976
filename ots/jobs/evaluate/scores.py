"""The main table, and what is wrong with the raw answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ots.arrays import Floats, normalise
from ots.jobs.evaluate.custom import Metric, as_measure
from ots.learn import calibrators
from ots.learn.dataset import Dataset, cross_fit
from ots.results.calibration import Fault, MethodScores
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

MOST_TAGS = 100
# Past this many probabilities, fewer resamples keep the run short; the intervals are narrow anyway.
_LARGE_CELLS = 500_000
_FEWER_RESAMPLES = 200


def score_methods(
    answers: Mapping[str, Floats],
    rows: Dataset,
    seed: int,
    recommended: str = "raw",
    custom: Mapping[str, Metric] | None = None,
    bins: int = metrics.BINS,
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
        draws[name] = bootstrap.draw(metrics.table_statistics(bootstrap, samples[name], bins))
        if custom:
            draws[name] |= slow.draw(
                {
                    key: slow.of_rows(as_measure(key, each, logprobs, labels))
                    for key, each in custom.items()
                }
            )
    is_thin = len(metrics.thin_classes(labels, groups)) > 0
    rarest = np.unique(np.unique([labels, groups], axis=1)[0], return_counts=True)[1].min()
    outcomes = {  # The groups with a right answer or those with a wrong one, whichever are fewer.
        name: min(len(np.unique(groups[own])) for own in (each.right, ~each.right))
        for name, each in samples.items()
    }

    def estimates(name: str, minus: str | None = None) -> dict[str, Estimate]:
        own = draws[name]
        found = {key: estimate(own[key] - (draws[minus][key] if minus else 0)) for key in own}
        if not minus:
            found["accuracy"] = as_share(found["accuracy"], groups)
            for key, count in (("auc", rarest), ("error_auc", outcomes[name])):
                if found[key].value in (0, 1):  # No resample can differ, which is no certainty.
                    found[key] = widened(found[key], count)
        # Resampling a handful of rows of one class, or of errors, understates the doubt.
        unsure = ["auc"] if is_thin else []
        if min(outcomes[name], outcomes[minus or name]) < metrics.FEWEST_OF_A_CLASS:
            unsure += ["aurc", "augrc", "error_auc"]
        return found | {key: found[key].without_interval() for key in unsure}

    table = {}
    for name, sample in samples.items():
        forecasts = sample.forecasts
        table[name] = MethodScores(
            **estimates(name),
            minus_raw=estimates(name, "raw") if "raw" in draws else {},
            minus_recommended=estimates(name, recommended),
            ece_floor=metrics.ece_noise_floor(*forecasts, groups, seed, bins),
            ece_debiased=metrics.debiased_ece(*forecasts, groups, bins),
            brier_parts=metrics.brier_parts(sample),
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


def diagnose(sample: Sample, held_out: Mapping[str, Floats], seed: int) -> Fault:
    """Bias and sharpness, each judged by what mending it gains out of sample."""
    bootstrap = Bootstrap(sample.groups, seed)
    probabilities, outcomes = replace(sample, logprobs=normalise(sample.logprobs)).forecasts
    losses = {name: metrics.log_losses(each, sample.labels) for name, each in held_out.items()}
    statistics = {"lean": bootstrap.mean(probabilities - outcomes)}
    if sample.type == "noul":
        top = np.maximum(probabilities, 1 - probabilities)
        statistics["overconfidence"] = bootstrap.mean(top - sample.right)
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
