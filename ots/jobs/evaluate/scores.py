"""The main table, its slices by tag, and what is wrong with the raw answers."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ots.arrays import Floats, normalise
from ots.jobs.evaluate.custom import Metric, as_measure
from ots.learn import calibrators
from ots.learn.dataset import Dataset, Sample
from ots.learn.folds import cross_fit
from ots.questions import QuestionType
from ots.results.calibration import Fault, MethodScores, TagScores
from ots.stats import metrics
from ots.stats.bootstrap import RESAMPLES, Bootstrap, estimate
from ots.stats.records import Estimate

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
    labels, groups, kind = rows.labels, rows.groups, rows.type
    bootstrap = Bootstrap(
        groups, seed, _FEWER_RESAMPLES if rows.offered.size > _LARGE_CELLS else RESAMPLES
    )
    slow = Bootstrap(groups, seed, _FEWER_RESAMPLES)
    draws = {}
    for name, logprobs in answers.items():
        draws[name] = bootstrap.draw(metrics.table_statistics(bootstrap, logprobs, labels, kind))
        if custom:
            draws[name] |= slow.draw(
                {
                    key: slow.of_rows(as_measure(key, each, logprobs, labels))
                    for key, each in custom.items()
                }
            )
    thin = len(metrics.thin_classes(labels, groups))

    def estimates(own: dict[str, Floats], minus: str | None = None) -> dict[str, Estimate]:
        found = {key: estimate(own[key] - (draws[minus][key] if minus else 0)) for key in own}
        return found | ({"auc": found["auc"].without_interval()} if thin else {})

    table = {}
    for name, own in draws.items():
        forecasts = metrics.forecasts(answers[name], labels, kind)
        table[name] = MethodScores(
            **estimates(own),
            minus_raw=estimates(own, "raw") if "raw" in draws else {},
            minus_recommended=estimates(own, recommended),
            ece_floor=metrics.ece_noise_floor(*forecasts, groups, seed),
            ece_debiased=metrics.debiased_ece(*forecasts, groups),
            brier_parts=metrics.brier_parts(answers[name], labels, kind),
        )
    return table


def accuracy_and_loss(sample: Sample, seed: int) -> dict[str, Estimate]:
    bootstrap = Bootstrap(sample.groups, seed)
    right = (sample.logprobs.argmax(axis=1) == sample.labels).astype(float)
    losses = metrics.log_losses(sample.logprobs, sample.labels)
    found = bootstrap.estimates(
        {"accuracy": bootstrap.mean(right), "log_loss": bootstrap.mean(losses)}
    )
    if bootstrap.group_count < metrics.FEWEST_OF_A_CLASS:
        return {name: each.without_interval() for name, each in found.items()}
    return found


def lead_over(own: Floats, rivals: Sequence[Floats], sample: Dataset, seed: int) -> Estimate:
    """Log loss minus that of the best rival, paired."""
    best = min((metrics.log_losses(each, sample.labels) for each in rivals), key=np.mean)
    bootstrap = Bootstrap(sample.groups, seed)
    return bootstrap.estimates({0: bootstrap.mean(metrics.log_losses(own, sample.labels) - best)})[
        0
    ]


def score_tags(tags: Sequence[str | None], sample: Sample, seed: int) -> dict[str, TagScores]:
    counts, column = Counter(filter(None, tags)), np.array(tags, dtype=object)
    return {
        tag: TagScores(rows=rows, **accuracy_and_loss(sample.take(column == tag), seed))
        for tag, rows in sorted(counts.most_common(MOST_TAGS))
    }


def diagnose(
    sample: Sample, held_out: Mapping[str, Floats], kind: QuestionType, seed: int
) -> Fault:
    """Bias and sharpness, each judged by what mending it gains out of sample."""
    bootstrap = Bootstrap(sample.groups, seed)
    probabilities, outcomes = metrics.forecasts(normalise(sample.logprobs), sample.labels, kind)
    losses = {name: metrics.log_losses(each, sample.labels) for name, each in held_out.items()}
    statistics = {"lean": bootstrap.mean(probabilities - outcomes)}
    if kind == "noul":
        shifted = cross_fit(calibrators.fit_offset, sample.logprobs, sample, seed)
        offset_losses = metrics.log_losses(shifted, sample.labels)
        statistics["sharpness_gain"] = bootstrap.mean(offset_losses - losses["platt"])
        fit = calibrators.fit_platt(sample.logprobs, sample.labels)
    else:
        statistics["sharpness_gain"] = bootstrap.mean(losses["none"] - losses["temperature"])
        fit = calibrators.fit_temperature(sample.logprobs, sample.labels)
    if "bias" in losses:
        statistics["bias_gain"] = bootstrap.mean(losses["temperature"] - losses["bias"])
    return Fault(slope=fit.scale, **bootstrap.estimates(statistics))
